"""Shares the constants of shape arithmetic, which exporters repeat in every layer."""

import math
from collections.abc import Hashable, Sequence

from xdsl.ir import Operation, SSAValue
from xdsl.traits import Pure

from ....dialects.onnx import ConstantOp
from ....dialects.types import type_key
from ....target.dtypes import BOOL, INT64

_MAX_ELEMENTS = 64
"""Enough for a shape or a list of pads, at the greatest rank."""


def _content(owner: object) -> Hashable | None:
    """What identifies a constant that could be a shape, an axis or a test of one, or else None."""
    if not isinstance(owner, ConstantOp) or owner.attributes:
        return None
    blob = owner.value.data
    shape, dtype = blob.spec
    if dtype not in (INT64, BOOL) or math.prod(shape) > _MAX_ELEMENTS:
        return None
    return dtype, shape, blob.array.tobytes()


def _computation(op: Operation) -> Hashable | None:
    """All that decides the results of a pure op on constants, or None for another op."""
    operands = tuple(op.operands)
    if op.attributes or op.regions or not all(isinstance(x.owner, ConstantOp) for x in operands):
        return None
    if not op.has_trait(Pure):
        return None
    return type(op), operands, tuple(op.properties.items()), *map(type_key, op.result_types)


class ShapeConstants:
    """The small integer and boolean constants so far in one block, and the ops that gave them.

    An op with attributes, such as a pin or an IPU's number, shares nothing.
    """

    def __init__(self) -> None:
        self._first: dict[Hashable, SSAValue] = {}
        self._folded: dict[Hashable, list[Hashable]] = {}

    def earlier(self, op: Operation) -> Sequence[SSAValue] | None:
        """Earlier constants that equal the results of `op`. Call it on each op in program order."""
        if (content := _content(op)) is not None:
            first = self._first.setdefault(content, op.results[0])
            return None if first.owner is op else [first]
        contents = self._folded.get(_computation(op)) if op.operands else None
        if contents is None or not all(content in self._first for content in contents):
            return None
        return [self._first[content] for content in contents]

    def record(self, op: Operation, values: Sequence[SSAValue]) -> None:
        """Notes that `values` replace `op`, so that an equal op needs no inference or folding."""
        if (computation := _computation(op)) is not None:
            self._folded[computation] = [_content(value.owner) for value in values]
