"""Tells the trained weights of products and tables from other constants, such as masks."""

from collections.abc import Iterator

import numpy as np
from xdsl.ir import SSAValue, Use

from ...dialects import ipu
from ...dialects.blobs import Blob
from ...dialects.ipu.constants import stored_blob
from ...dialects.types import spec_of
from ...dialects.views import Slice
from ...target.dtypes import kind
from ..strides import access

_SPARSE = 0.8
"""A matrix with a larger share of zeros is taken to select or to interpolate."""
_NEARLY_ONE = 0.999


def _passes_on(use: Use) -> bool:
    """Whether the reader only views a float value, or casts it to another float type."""
    op = use.operation
    return isinstance(op, ipu.ViewOp) or (isinstance(op, ipu.CastOp) and kind(op.to.data) == "f")


def _readers(value: SSAValue) -> Iterator[Use]:
    for use in value.uses:
        yield from _readers(use.operation.results[0]) if _passes_on(use) else [use]


def _only_scales(rows: SSAValue) -> bool:
    """Whether gathered rows only multiply activations, as those of a rotary embedding do."""

    def scales(use: Use) -> bool:
        if isinstance(op := use.operation, ipu.ConcatOp | ipu.NegOp):
            return _only_scales(op.result)
        return isinstance(op, ipu.MulOp) and stored_blob(op.operands[1 - use.index]) is None

    return all(map(scales, _readers(rows)))


def _reads_weights(use: Use) -> bool:
    if isinstance(op := use.operation, ipu.GatherOp):
        return not _only_scales(op.result)
    return isinstance(op, ipu.MatMulOp) or (isinstance(op, ipu.ConvOp) and use.index == 1)


def _is_sinusoid(blob: Blob) -> bool:
    """Whether it peaks at 1, and starts with the sines or cosines of 0 along some axis."""
    if not _NEARLY_ONE <= blob.statistics.magnitude <= 1:
        return False
    shape, rank = blob.shape, len(blob.shape)
    stops = ((*shape[:axis], 1, *shape[axis + 1 :]) for axis in range(rank))
    return any(blob.view(Slice((0,) * rank, x, (1,) * rank)).statistics.is_whole for x in stops)


def _looks_trained(blob: Blob) -> bool:
    low, high, is_finite, is_whole = blob.statistics
    if not is_finite or is_whole or 0 in (low, high) or _is_sinusoid(blob):
        return False
    parts = map(blob.read, blob.parts())
    return any(int(np.count_nonzero(part)) >= (1 - _SPARSE) * part.size for part in parts)


def is_trained_weight(op: ipu.ConstantOp) -> bool:
    """Whether only products and gathers read a float matrix, and it looks like trained weights.

    These do not: `[[0, -inf], [0, 0]]`, which is not finite; `[[3, 1], [2, 5]]`, which is whole;
    `[[1, 0], [0.5, 0.5]]`, whose range ends at zero; one that is mostly zeros; and a sinusoid.
    """
    blob = op.value.data
    is_matrix = sum(extent > 1 for extent in blob.shape) > 1 and blob.stored_size == blob.size > 0
    if kind(blob.dtype) != "f" or not is_matrix:
        return False
    return all(map(_reads_weights, _readers(op.result))) and _looks_trained(blob)


def summed_axes(value: SSAValue) -> Iterator[tuple[ipu.ProductOp, int]]:
    """Yields each product that reads `value` or its rows, and the axis of `value` that it sums."""
    shape = spec_of(value).shape
    for use in value.uses:
        match op := use.operation:
            case ipu.MatMulOp():
                yield op, len(shape) - 1 - use.index
            case ipu.ConvOp():
                yield op, 1
            case ipu.ViewOp():
                own, viewed = access(shape, ()).strides, access(shape, (op.view,)).strides
                by_stride = {stride: axis for axis, stride in enumerate(own) if shape[axis] > 1}
                for product, axis in summed_axes(op.result):
                    if viewed[axis] in by_stride:
                        yield product, by_stride[viewed[axis]]
            case ipu.GatherOp():
                added = len(spec_of(op.result).shape) - len(shape)
                later = ((product, axis - added) for product, axis in summed_axes(op.result))
                yield from (each for each in later if each[1] > op.axis.data)
            case _ if _passes_on(use):
                yield from summed_axes(op.results[0])
            case _:
                pass
