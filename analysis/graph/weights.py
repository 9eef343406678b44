"""Finds the constant operands of a product, and tells whether they make it round."""

from collections.abc import Iterator
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...codelets.conv.exactness import always_rounds
from ...dialects.ipu import ConvOp, ProductOp, constant_of
from ...dialects.types import spec_of
from ...target.dtypes import Array, kind


class Weights(NamedTuple):
    """A constant operand of a product."""

    op: ProductOp
    position: int
    array: Array
    result_axis: int
    """The axis of the result that this operand alone spans, counted from the end."""
    own_axis: int
    """The operand's own axis for that."""


def weights_of(result: SSAValue) -> Iterator[Weights]:
    """Yields the constant operands of the product that gives `result`, if one does."""
    if isinstance(op := result.owner, ProductOp):
        rank = len(spec_of(result).shape)
        axes = {1: (1 - rank, -rank)} if isinstance(op, ConvOp) else {1: (-1, -1), 0: (-2, -2)}
        for position, (result_axis, own_axis) in axes.items():
            if (array := constant_of(op.operands[position])) is not None:
                yield Weights(op, position, array, result_axis, own_axis)


def is_rounded_product(result: SSAValue) -> bool:
    """Whether `result` is a product whose last digits already depend on the order of its sums."""
    floats = (w for w in weights_of(result) if kind(w.array.dtype) == "f")
    return any(always_rounds(w.array, w.own_axis, w.array.dtype) for w in floats)
