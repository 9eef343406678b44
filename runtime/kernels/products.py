"""Chooses the step that computes a convolution or a matrix product."""

import math

from ...codelets.conv.base import ConvPartial
from ...target.dtypes import INT16, INT32, DType, Shape, compute_dtype, finite_range
from ..overflow import Watch
from .plan import Plan, cast
from .steps import Apply, Expression, Product, Rounding
from .tensors import Tensor, require

_THIN = 4
"""With no more rows or columns than this, a product is bound by memory, and needs no tiles."""
_WIDE = 16
"""So many columns fill the vectors of any machine."""
_INT16_MAX, _INT32_MAX = finite_range(INT16)[1], finite_range(INT32)[1]


def _taps_per_rounding(rounding: Rounding, depth: int) -> int | None:
    """Returns after how many steps of the depth half partials round, if that is all they do."""
    if rounding.part < rounding.channels:
        return None
    if rounding.channels == depth:
        return rounding.group
    return rounding.channels if rounding.group >= rounding.channels else None


def _with_dense_rows(plan: Plan, x: Tensor, dtype: DType) -> Tensor:
    """Returns `x` as tiles read it: contiguous along its last axis, and float16 widened."""
    dtype = compute_dtype(dtype)
    is_dense = x.dtype == dtype and (x.shape[-1] == 1 or x.strides[-1] == 1)
    return x if is_dense else plan.row_major(x, dtype)


def _fits_pairs(plan: Plan, x: Tensor, w: Tensor) -> bool:
    """Returns whether the operands are integers so small that int32 holds any sum of products."""
    if x.shape[-1] % 2 or (most := plan.integer_bound(w)) > _INT16_MAX:
        return False
    largest = plan.integer_bound(x)
    return largest <= _INT16_MAX and largest * most * w.shape[1] <= _INT32_MAX


def _as(product: Product, dtype: DType) -> Expression:
    return cast(product, dtype) if product.dtype == INT16 else product


def convolve(
    plan: Plan,
    codelet: ConvPartial,
    image: Tensor,
    weights: Tensor,
    shape: Shape,
    rounding: Rounding | None,
    windows: Tensor | None = None,
    watch: Watch | None = None,
) -> Tensor:
    """Returns the convolution of `[N, *input field, G, C]` and `[G, *kernel, C, O]`.

    Its `shape` is `[N, *field, G, O]`. Half partials are rounded, and then their parts are added in
    float32. `windows`, `[N, *field, G, *depth]`, may stand for the image.
    """
    window, (*positions, groups, columns) = codelet.window, shape
    rows, depth, g = math.prod(positions), math.prod(weights.shape[1:-1]), len(positions)
    by_group = (g, *range(g))
    x = windows or image.slide(window, shape[1:-2])
    fits = x.shape[: g + 1] == shape[:-1] and x.size == rows * groups * depth
    require(fits and (weights.shape[0], weights.shape[-1]) == shape[-2:], "the operands disagree")
    w = plan.reshape(weights, groups, depth, columns)

    sums_dtype = compute_dtype(codelet.partials)
    dtype = sums_dtype if codelet.takes_float8 else codelet.dtype
    group = rounding and _taps_per_rounding(rounding, depth)
    if rounding is None:
        is_thin = columns <= _THIN or (rows <= _THIN and (w.is_constant or w.strides[1] == 1))
    else:
        is_thin = group is not None and columns <= _THIN <= groups
    if is_thin:
        # In the order [G, O, N, *field, *depth], a row of weights is used up before the next.
        # The scores of a few queries over a streamed cache are read along its rows.
        is_scores = g == 1 and 1 < columns < _WIDE <= rows and not w.is_constant
        y = Tensor.empty(shape, sums_dtype, (1, 2, 0) if is_scores else range(len(shape)))
        taps = x.shape[g + 1 :]
        x = x.transpose((*by_group, *range(g + 1, len(x.shape)))).expand(1)
        w = plan.reshape(w.transpose((0, 2, 1)), groups, columns, *[1] * g, *taps)
        sums = y.transpose((g, g + 1, *range(g))).expand(g + 2, len(taps))
        plan.reduce_into(sums, "add", Apply("mul", (x, w), sums_dtype), group, watch)
        return y

    is_expanded = windows is not None and windows.dtype == compute_dtype(dtype)
    if rounding is None and not is_expanded and _fits_pairs(plan, image, w):
        dtype = INT16

    # Constants are best on the side that is packed, and so is the longer of two short sides.
    is_matrix = windows is None and depth == image.shape[-1]
    is_fixed = image.is_constant and not w.is_constant and rows >= _WIDE
    if is_matrix and (is_fixed or columns < min(rows, _WIDE // 2)):
        y = Tensor.empty(shape, sums_dtype, (g + 1, g, *range(g)))
        turned = plan.reshape(x.transpose((g, len(x.shape) - 1, *range(g))), groups, depth, rows)
        x = _with_dense_rows(plan, w.transpose((0, 2, 1)), dtype)
        result = plan.reshape(y.transpose((g, g + 1, *range(g))), groups, columns, rows)
        plan.add(result, _as(Product(x, turned, 1, dtype, rounding, watch=watch), sums_dtype))
        return y

    y, source = Tensor.empty(shape, sums_dtype), None
    if not is_expanded:
        source = _with_dense_rows(plan, image, dtype), window
        x = source[0].slide(window, shape[1:-2])
    x = x.transpose((*by_group, *range(g + 1, len(x.shape))))
    product = Product(x, w, len(x.shape) - g - 1, dtype, rounding, source, watch)
    plan.add(y.transpose((*by_group, g + 1)), _as(product, sums_dtype))
    return y
