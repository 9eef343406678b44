"""Finds the constant operands of a product, and tells whether they make it round."""

from collections.abc import Iterator
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...codelets.conv.exactness import always_rounds
from ...dialects.blobs import Blob
from ...dialects.ipu import ConvOp, ProductOp
from ...dialects.ipu.constants import blob_of
from ...target.dtypes import kind


class Weights(NamedTuple):
    """A constant operand of a product."""

    op: ProductOp
    position: int
    blob: Blob
    result_axis: int
    """The axis of the result that this operand alone spans, counted from the end."""
    own_axis: int
    """The operand's own axis for that."""


def weights_of(result: SSAValue) -> Iterator[Weights]:
    """Yields the constant operands of the product that gives `result`, if one does."""
    if isinstance(op := result.owner, ProductOp):
        axes = {1: op.channel_axes} if isinstance(op, ConvOp) else {1: op.channel_axes, 0: (-2, -2)}
        for position, (own_axis, result_axis) in axes.items():
            if (blob := blob_of(op.operands[position])) is not None:
                yield Weights(op, position, blob, result_axis, own_axis)


def is_rounded_product(result: SSAValue) -> bool:
    """Whether `result` is a product whose last digits already depend on the order of its sums."""
    return any(
        all(always_rounds(blob.read(part), axis, blob.dtype) for part in blob.parts(axis))
        for *_, blob, _, axis in weights_of(result)
        if kind(blob.dtype) == "f"
    )
