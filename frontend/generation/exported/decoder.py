"""What a published decoder's inputs and outputs mean, found from their names and their readers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NoReturn

from xdsl.dialects.builtin import DYNAMIC_INDEX, DictionaryAttr, ModuleOp
from xdsl.ir import Operation

from ....dialects import onnx
from ....dialects.onnx.types import shape_of
from ....dialects.traits import OutputPort
from ....target.dtypes import Shape
from ..model import LOGITS, MASK, POSITIONS, TOKENS, refuse
from .extents import Sizes, types_at

SWITCHES = {"use_cache_branch": True, "num_logits_to_keep": 0}
"""The inputs that are fixed, if a decoder has them."""
_PAST = re.compile(r"past(?:_key_values)?(?=[._])")
_PRESENT = "present", "present_key_values"
_LENGTH = re.compile("seq|len|past", re.IGNORECASE)
GROUP_QUERY_ATTENTION = "GroupQueryAttention"


@dataclass(frozen=True)
class Cache:
    """An input of past keys or values, and the output that has the new ones too."""

    present: str
    shape: Shape
    """Its shape, in which the first axis and `axis` are open."""
    axis: int


@dataclass(frozen=True)
class Decoder:
    """The interface of a decoder."""

    caches: Mapping[str, Cache]
    has_positions: bool
    appends: bool
    """Whether the present is longer than the past. If not, the model writes into its cache."""
    has_one_row: bool
    """Whether the file fixes the batch at 1."""

    @property
    def state(self) -> dict[str, str | None]:
        return {name: cache.present for name, cache in self.caches.items()}

    def shapes(self, batch: int, sizes: Sizes) -> dict[str, Shape]:
        """Returns the shapes of the inputs."""
        past, new, spare = sizes
        shapes: dict[str, Shape] = {TOKENS: (batch, new), MASK: (batch, past + new)}
        shapes |= {POSITIONS: (batch, new)} if self.has_positions else {}
        for name, cache in self.caches.items():
            shape = [batch, *cache.shape[1:]]
            shape[cache.axis] = past + spare
            shapes[name] = tuple(shape)
        return shapes

    def sizes(self, tokens: int, context: int) -> Sizes:
        """Returns the sizes of a program for so many new tokens, with a cache of `context`."""
        return Sizes(context - tokens, tokens, 0 if self.appends else tokens)


def op_type(op: Operation) -> str:
    """Returns the name that the op has in an ONNX file."""
    return op.op_type.data if isinstance(op, onnx.CustomOp) else getattr(op, "OP_TYPE", op.name)


def _group_query_attention(past: onnx.InputOp) -> onnx.CustomOp | None:
    readers = [use.operation for use in past.result.uses]
    for cast in [op for op in readers if isinstance(op, onnx.CastOp)]:
        readers += [use.operation for use in cast.results[0].uses]
    found = (op for op in readers if op_type(op) == GROUP_QUERY_ATTENTION)
    return next((op for op in found if isinstance(op, onnx.CustomOp)), None)


def _cache(past: onnx.InputOp, outputs: Mapping[str, Operation], dims: Mapping[str, int]) -> Cache:
    name, shape = past.tensor.data, list(shape_of(past.result.type) or ())
    presents = [_PAST.sub(prefix, name, 1) for prefix in _PRESENT]
    if (present := next((each for each in presents if each in outputs), None)) is None:
        refuse(f"it has the input {name!r}, and no output {presents[0]!r}")
    names = past.dims.data if past.dims else ("",) * len(shape)
    open_axes = [axis for axis, extent in enumerate(shape) if extent == DYNAMIC_INDEX and axis]
    lengths = [axis for axis in open_axes if _LENGTH.search(names[axis])] or open_axes[:1]
    if len(lengths) != 1:
        refuse(f"{name!r} must have one open axis for the past tokens")
    for axis in set(open_axes) - {*lengths}:
        is_head = axis == len(shape) - 1 and _group_query_attention(past) is not None
        if names[axis] not in dims and not is_head:
            _refuse_open(past, axis)
        shape[axis] = dims.get(names[axis], DYNAMIC_INDEX)
    return Cache(present, tuple(shape), lengths[0])


def _refuse_open(past: onnx.InputOp, axis: int) -> NoReturn:
    dim = past.dims.data[axis] if past.dims else ""
    refuse(f"the dimension {dim!r} of {past.tensor.data!r} is open: set it with dims (--dim)")


def _with_head_sizes(decoder: Decoder, module: ModuleOp) -> Decoder:
    """Fills in each head size that the file leaves open, from the type of the layer's queries."""
    caches = dict(decoder.caches)
    unsized = [name for name, x in caches.items() if x.axis != 3 and DYNAMIC_INDEX in x.shape[3:]]
    types = types_at(module, decoder.shapes(1, Sizes(1, 1))) if unsized else {}
    for past in (op for op in module.ops if isinstance(op, onnx.InputOp)):
        if (name := past.tensor.data) in unsized and (attention := _group_query_attention(past)):
            settings, (query, key) = attention.node_attributes, attention.node_inputs[:2]
            # Without keys of their own, the queries hold the keys and the values too.
            heads = settings["num_heads"] + (2 * settings["kv_num_heads"] if key is None else 0)
            shape = query and shape_of(types[query])
            if not shape or shape[-1] == DYNAMIC_INDEX:
                _refuse_open(past, -1)
            caches[name] = replace(
                caches[name], shape=(*caches[name].shape[:3], shape[-1] // heads)
            )
    return replace(decoder, caches=caches)


def drop_windowed_caches(module: ModuleOp) -> None:
    """Makes each cache hold all tokens, which changes no result. Attention keeps its window."""
    for op in module.walk():
        if isinstance(op, onnx.CustomOp) and op_type(op) == GROUP_QUERY_ATTENTION and op.attrs:
            kept = {k: v for k, v in op.attrs.data.items() if k != "sliding_window_cache"}
            op.attrs = DictionaryAttr(kept)


def find_decoder(module: ModuleOp, dims: Mapping[str, int]) -> Decoder:
    """Returns the interface of a model whose `SWITCHES` are fixed, or says why it is no decoder."""
    inputs = {op.tensor.data: op for op in module.ops if isinstance(op, onnx.InputOp)}
    outputs, pasts = dict(OutputPort.find_all(module)), list(filter(_PAST.match, inputs))
    if TOKENS not in inputs or LOGITS not in outputs:
        refuse(f"a decoder takes {TOKENS!r} and gives {LOGITS!r}")
    if not pasts:
        refuse("it takes no 'past_key_values.*', so it has no cache: export it with its past")
    if others := [name for name in inputs if name not in (TOKENS, MASK, POSITIONS, *pasts)]:
        refuse(f"it is not known what to give {others[0]!r}: fix that input with values (--value)")
    if MASK not in inputs:
        refuse(f"it has no {MASK!r}, which must hide the unused part of a cache of fixed capacity")
    attentions = [_group_query_attention(inputs[name]) is not None for name in pasts]
    if any(attentions) and not all(attentions):
        refuse(f"only some of its layers use {GROUP_QUERY_ATTENTION}")
    caches = {name: _cache(inputs[name], outputs, dims) for name in pasts}
    has_one_row = (shape_of(inputs[TOKENS].result.type) or ())[:1] == (1,)
    decoder = Decoder(caches, POSITIONS in inputs, not any(attentions), has_one_row)
    return _with_head_sizes(decoder, module)
