"""Finds where a decoder's data reads its controls, and computes those for their true lengths."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ....dialects import onnx
from ....dialects.module import node_of
from ....dialects.weight_store import WeightStore
from ....target.dtypes import Array
from ....utils.xdsl_internals import Snapshot
from ..model import MASK, TOKENS, refuse
from .controls import ControlFunction, Controls
from .decoder import GROUP_QUERY_ATTENTION, Decoder, op_type
from .exposing import look_up_angles, node_inputs, take_constant_branches
from .extents import Extents, Sizes
from .slots import check_slots

_SHAPING = {"Reshape": (1,), "Expand": (1,), "CastLike": (1,), GROUP_QUERY_ATTENTION: (6,)}
"""The inputs that give an op the shape or the type of a result, and so have the program's sizes."""
_CUTTING = {"Slice": (1, 2), "Split": (1,), "Pad": (1,), "Tile": (1,)}
"""The inputs that do so if the op works on a tensor whose shape depends on the sizes."""


class Crossing(NamedTuple):
    """A control that data reads."""

    value: SSAValue
    uses: Sequence[tuple[Operation, int]]
    query_axes: Sequence[int]
    key_axes: Sequence[int]
    is_mask: bool
    is_offset: bool
    """Whether it tells an op where the tokens of a run begin or end, as `seqlens_k` does."""


class Lengths:
    """A decoder's crossings, in a copy of its module in which all of them are plain values."""

    def __init__(self, module: ModuleOp, decoder: Decoder, context: int) -> None:
        self.original, self.decoder, self.context = Snapshot(module), decoder, context
        self.module = self.original.restore()
        self._weights = WeightStore([self.module])
        self._controls = take_constant_branches(self.module)
        if counters := look_up_angles(self.module, decoder, self._controls):
            self._controls = Controls(self.module)
        inputs = {x.tensor.data: x.result for x in self.module.ops if isinstance(x, onnx.InputOp)}
        # The first size shows up an axis that stops growing, and the last one that is a product.
        points = [decoder.sizes(1, max(context, 5)), Sizes(1, 1), Sizes(3, 1), Sizes(2, 3)]
        self._extents = Extents(self.module, {x: decoder.shapes(1, x) for x in points})
        self.takes_prompts = self._extents.takes_prompts
        ports = (self._extents.of(inputs[name]) for name in (TOKENS, MASK))
        self._query, self._key = (shape[-1] if shape else None for shape in ports)
        check_slots(self._controls, self._extents, context)

        reads = [read for read in self._reads() if read[0] not in counters]
        places = self.function([value for value, *_ in reads]).places
        groups: dict[tuple[int, bool], list[tuple[Operation, int]]] = defaultdict(list)
        for value, op, index, is_offset in reads:
            groups[places[value], is_offset].append((op, index))
        self.crossings = [self._crossing(uses, offset) for (_, offset), uses in groups.items()]

    def function(self, values: Sequence[SSAValue]) -> ControlFunction:
        return ControlFunction(self._controls, values, self._extents)

    def call(self, start: int, prompt: int) -> Sizes:
        """Returns the call that takes the token at `start`, when the model is run the usual way.

        That is with the whole prompt, of `prompt` tokens, and then with one token at a time.
        """
        is_in_prompt = start < prompt and self.takes_prompts
        return Sizes(0, prompt) if is_in_prompt else Sizes(start, 1)

    def marks_later_keys(self) -> bool:
        """Whether a control tells a token's own key from the next one, as a causal mask does."""
        of_pairs = [x for x in self.crossings if len(x.query_axes) == len(x.key_axes) == 1]
        function = self.function([x.value for x in of_pairs])
        values = true_values(function, Sizes(0, 2))
        for crossing in of_pairs:
            axes = *crossing.query_axes, *crossing.key_axes
            own, later = np.moveaxis(values[function.places[crossing.value]], axes, (0, 1))[0]
            if (own != later).all():
                return True
        return False

    def _reads(self) -> Iterator[tuple[SSAValue, Operation, int, bool]]:
        """Yields each control that data reads, the op and its operand, and if it is an offset."""
        for op in (inner for outer in self._controls.data_ops for inner in outer.walk()):
            inputs = node_inputs(op) if isinstance(op, onnx.OnnxOp) else op.operands
            present = ((place, value) for place, value in enumerate(inputs) if value is not None)
            for index, (place, value) in enumerate(present):
                if value in self._controls.values and not self._is_size(op, place, value):
                    is_first = op_type(op) == "RotaryEmbedding" and place == 1
                    is_first = is_first and len(self._extents.of(value) or ()) < 2
                    is_last = op_type(op) == GROUP_QUERY_ATTENTION and place == 5
                    yield value, op, index, is_first or is_last

    def _is_size(self, op: Operation, place: int, value: SSAValue) -> bool:
        if place in _SHAPING.get(op_type(op), ()):
            return True
        if op.parent_op() is not self.module or self._extents.is_fixed(op.operands[0]):
            return False
        if isinstance(op, onnx.GatherOp | onnx.GatherElementsOp) and place == 1:
            # It picks a token, such as the last.
            extent = (self._extents.of(op.operands[0]) or {op.axis.data: None})[op.axis.data]
            return extent == self._query and self._extents.is_fixed(value)
        return place in _CUTTING.get(op_type(op), ())

    def _crossing(self, uses: Sequence[tuple[Operation, int]], is_offset: bool) -> Crossing:
        op, index = uses[0]
        value = op.operands[index]
        shape = self._extents.linear(value)
        open_axes = {axis: x for axis, x in enumerate(shape or ()) if not x.is_fixed}
        if shape is None or {*open_axes.values()} - {self._query, self._key}:
            refuse(
                f"{node_of(op)} reads a tensor whose shape depends on the length of the text, with "
                "an axis that is neither for the new tokens nor for all of them"
            )
        queries, keys = (
            [axis for axis, extent in open_axes.items() if extent == wanted]
            for wanted in (self._query, self._key)
        )
        return Crossing(value, uses, queries, keys, value in self._controls.from_mask, is_offset)


def true_values(function: ControlFunction, call: Sizes) -> list[Array]:
    """Returns the controls in a call that has no padding."""
    total = call.past + call.new
    return function(call, np.ones((1, total), bool), np.arange(call.past, total)[None])
