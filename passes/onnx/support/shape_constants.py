"""Shares the constants of shape arithmetic, which exporters repeat in every layer."""

import math
from collections.abc import Callable, Hashable, Sequence

from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import Pure

from ....dialects.dense import Dense
from ....dialects.onnx import ConstantOp, ShapeOp, SizeOp
from ....dialects.types import type_key
from ....target.dtypes import BOOL, INT64
from ....utils.memo import cached_on
from ...rewriting import replace_op

MAX_SHAPE_ELEMENTS = 64
"""Enough for a shape or a list of pads, at the greatest rank."""


def _content(owner: object) -> Hashable | None:
    """What identifies a constant that could be a shape, an axis or a test of one, or else None."""
    if not isinstance(owner, ConstantOp) or owner.attributes:
        return None
    return cached_on(owner.value, "_shape_content", _content_of)


def _content_of(dense: Dense) -> Hashable | None:
    shape, dtype = dense.data.spec
    if dtype not in (INT64, BOOL) or math.prod(shape) > MAX_SHAPE_ELEMENTS:
        return None
    return dtype, shape, dense.array.tobytes()


def _computation(op: Operation) -> Hashable | None:
    """All that decides the results of a pure op on constants or on a type, or None for another."""
    operands: list[Hashable] = [*op.operands]
    if isinstance(op, ShapeOp | SizeOp):
        operands = [type_key(op.data.type)]
    elif not all(isinstance(x.owner, ConstantOp) for x in op.operands):
        return None
    if op.attributes or op.regions or not op.has_trait(Pure):
        return None
    return type(op), *operands, *op.properties.items(), *map(type_key, op.result_types)


class ShapeConstants:
    """The small integer and boolean constants so far in one block, and the ops that gave them.

    An op with attributes, such as a pin or an IPU's number, shares nothing.
    """

    def __init__(self) -> None:
        self._first: dict[Hashable, SSAValue] = {}
        self._folded: dict[Hashable, list[Hashable]] = {}

    def earlier(self, op: ConstantOp) -> Sequence[SSAValue] | None:
        """An earlier constant that equals `op`, if it is of the kind that is shared."""
        if (content := _content(op)) is None:
            return None
        first = self._first.setdefault(content, op.output)
        return None if first.owner is op else [first]

    def replacement(
        self, op: Operation, fold: Callable[[], Sequence[SSAValue] | None]
    ) -> Sequence[SSAValue] | None:
        """Earlier constants that equal the results of `op`, or else what `fold` makes of it.

        Call it on each op in program order.
        """
        if isinstance(op, ConstantOp):
            return self.earlier(op)
        if (computation := _computation(op)) is None:
            return fold()
        contents = self._folded.get(computation)
        if contents is not None and all(map(self._first.__contains__, contents)):
            return [self._first[content] for content in contents]
        if (values := fold()) is not None:
            self._folded[computation] = [_content(value.owner) for value in values]
        return values


def share_constants(block: Block) -> None:
    """Merges the equal constants that folding would, for a module that is yet to be copied."""
    shapes = ShapeConstants()
    for op in block.ops:
        if isinstance(op, ConstantOp) and (values := shapes.earlier(op)):
            replace_op(op, values)
