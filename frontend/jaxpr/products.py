"""Products and convolutions."""

# pyright: basic, reportMissingImports=false

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...dialects import ipu
from ...dialects.ipu import Tensor
from ...target.dtypes import BOOL, INT32, DType, Shape, kind
from .recognition import is_softmax
from .translator import Translator, rule


def _alike(lhs: Tensor, rhs: Tensor, result: DType) -> tuple[Tensor, Tensor]:
    """Returns the operands in one type: their own if they are floats of one, or the result's."""
    if lhs.dtype == rhs.dtype and kind(lhs.dtype) == "f":
        return lhs, rhs
    if kind(result) == "f":
        return lhs.astype(np.float32), rhs.astype(np.float32)
    dtype = INT32 if result == BOOL else result
    return lhs.astype(dtype), rhs.astype(dtype)


def _as_matrices(x: Tensor, batch: Shape, contracted: Shape) -> Tensor:
    """Returns `x` as [*batch, all other axes, contracted]."""
    free = [axis for axis in range(x.rank) if axis not in (*batch, *contracted)]
    rows, columns = (math.prod(x.shape[axis] for axis in axes) for axes in (free, contracted))
    lead = (x.shape[axis] for axis in batch)
    return x.transpose(*batch, *free, *contracted).reshape(*lead, rows, columns)


@rule("dot_general")
def dot(
    t: Translator, lhs: Tensor, rhs: Tensor, *, dimension_numbers: Any, preferred_element_type: Any
) -> Tensor:
    (contracted, batch), (shape, dtype) = dimension_numbers, t.result
    if not lhs.size:
        return t.constant(0, dtype)
    # `ipu-chunk-attention` looks for the weights on the left.
    is_swapped = is_softmax(rhs.value)
    operands = [*map(_as_matrices, _alike(lhs, rhs, dtype), batch, contracted)]
    left, right = operands[::-1] if is_swapped else operands
    to = INT32 if dtype == BOOL else dtype
    product = t.op(ipu.MatMulToOp, left, right.moveaxis(-1, -2), to=to)
    return (product.moveaxis(-1, -2) if is_swapped else product).reshape(*shape)


@rule("conv_general_dilated")
def convolve(
    t: Translator,
    lhs: Tensor,
    rhs: Tensor,
    *,
    window_strides: Shape,
    padding: Sequence[Shape],
    lhs_dilation: Shape,
    rhs_dilation: Shape,
    dimension_numbers: Any,
    feature_group_count: int,
    batch_group_count: int,
    preferred_element_type: Any,
) -> Tensor:
    dtype, (of_lhs, of_rhs, of_result) = t.result.dtype, dimension_numbers
    if not lhs.size or not rhs.size:
        return t.constant(0, dtype)
    x, weights = _alike(lhs.transpose(*of_lhs), rhs.transpose(*of_rhs), dtype)
    if kind(dtype) == "f" and dtype.itemsize > x.dtype.itemsize:
        x, weights = x.astype(dtype), weights.astype(dtype)
    # A group of the batch is a group of channels, in a smaller batch.
    batch, _, *field = x.shape
    grouped = x.reshape(batch_group_count, batch // batch_group_count, *x.shape[1:])
    x = (
        grouped.moveaxis(0, 1).reshape(batch // batch_group_count, -1, *field)
        if batch_group_count > 1
        else x
    )
    groups = feature_group_count * batch_group_count
    if field:
        before, after = zip(*padding, strict=True)
        x = t.pad(x, before, after, 0, lhs_dilation)
        y = t.conv(x, weights, window_strides, rhs_dilation, groups)
    else:
        y = t.conv(x[..., None], weights[..., None], groups=groups)[..., 0]
    return y.transpose(*np.argsort(of_result).tolist())
