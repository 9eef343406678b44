"""What a published decoder's inputs and outputs mean, found from their names and their readers."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NoReturn

from xdsl.dialects.builtin import DYNAMIC_INDEX, ModuleOp
from xdsl.ir import Operation, SSAValue

from ...dialects import onnx
from ...dialects.module import node_of
from ...dialects.onnx.types import shape_of
from ...dialects.traits import OutputPort
from ...errors import UnsupportedError
from ...target.dtypes import Shape

TOKENS, MASK, POSITIONS, LOGITS = "input_ids", "attention_mask", "position_ids", "logits"
SWITCHES = {"use_cache_branch": True, "num_logits_to_keep": 0}
"""The inputs that are fixed, if a decoder has them."""
_PAST = re.compile(r"past(?:_key_values)?(?=[._])")
_PRESENT = "present", "present_key_values"
_LENGTH = re.compile("seq|len|past", re.IGNORECASE)
_GROUP_QUERY_ATTENTION = "GroupQueryAttention"


def refuse(reason: str) -> NoReturn:
    raise UnsupportedError(f"cannot generate with this model: {reason}")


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

    @property
    def state(self) -> dict[str, str | None]:
        return {name: cache.present for name, cache in self.caches.items()}

    def shapes(self, batch: int, tokens: int, context: int) -> dict[str, Shape]:
        """Returns the inputs' shapes for so many new tokens, in a cache of `context`."""
        shapes: dict[str, Shape] = {TOKENS: (batch, tokens), MASK: (batch, context)}
        shapes |= {POSITIONS: (batch, tokens)} if self.has_positions else {}
        for name, cache in self.caches.items():
            shape = [batch, *cache.shape[1:]]
            shape[cache.axis] = context - tokens * self.appends
            shapes[name] = tuple(shape)
        return shapes


def _downstream(value: SSAValue) -> Iterator[Operation]:
    """Yields each op that depends on the elements of `value`, and not only on its shape."""
    seen, waiting = set[Operation](), [value]
    while waiting:
        for op in {use.operation for use in waiting.pop().uses} - seen:
            seen.add(op)
            if node_of(op).op != "Shape":
                waiting += op.results
                yield op


def _width(value: SSAValue) -> int | None:
    """Returns the last extent of a projection's result, from the types or else the weights."""
    while not (shape := shape_of(value.type)) or shape[-1] == DYNAMIC_INDEX:
        op = value.owner
        if not isinstance(op, onnx.OnnxOp) or not op.operands:
            return None
        if node_of(op).op == "MatMulNBits":
            return (shape_of(op.operands[1].type) or (None,))[0]
        is_weight = [isinstance(x.owner, onnx.ParameterOp) for x in op.operands]
        value = op.operands[node_of(op).op == "MatMul" or is_weight[0]]
    return shape[-1]


def _head_size(attention: onnx.CustomOp) -> int | None:
    """Returns the size of a head of GroupQueryAttention, whose queries may hold the keys too."""
    settings, (query, key) = attention.node_attributes, attention.node_inputs[:2]
    heads = settings["num_heads"] + (2 * settings["kv_num_heads"] if key is None else 0)
    width = query and _width(query)
    return width // heads if width and heads > 0 else None


def _group_query_attention(past: onnx.InputOp) -> onnx.CustomOp | None:
    readers = [use.operation for use in past.result.uses]
    for cast in [op for op in readers if node_of(op).op == "Cast"]:
        readers += [use.operation for use in cast.results[0].uses]
    found = (op for op in readers if node_of(op).op == _GROUP_QUERY_ATTENTION)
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
        attention = _group_query_attention(past) if axis == len(shape) - 1 else None
        if not (extent := dims.get(names[axis]) or (attention and _head_size(attention))):
            refuse(f"the dimension {names[axis]!r} of {name!r} is open: set it with dims (--dim)")
        shape[axis] = extent
    return Cache(present, tuple(shape), lengths[0])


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
        refuse(f"only some of its layers use {_GROUP_QUERY_ATTENTION}")
    counts_mask = any(node_of(op).op == "CumSum" for op in _downstream(inputs[MASK].result))
    if not (POSITIONS in inputs or any(attentions) or counts_mask):
        refuse(
            f"it has no {POSITIONS!r}, and does not count its {MASK!r}. So its positions follow "
            f"from the length of its past, which is fixed here: export it with {POSITIONS!r}"
        )
    caches = {name: _cache(inputs[name], outputs, dims) for name in pasts}
    return Decoder(caches, POSITIONS in inputs, appends=not any(attentions))
