"""Chooses the step that computes a convolution or a matrix product."""

import math

from ...codelets.conv.base import ConvPartial
from ...codelets.window import Window
from ...target.dtypes import DType, Shape, compute_dtype
from ..overflow import Watch
from .plan import Plan
from .steps import Apply, Convolution, Product, Rounding
from .tensors import Tensor, require

_THIN = 4
"""With no more rows or columns than this, a product is bound by memory, and needs no tiles."""
_WIDE = 16
"""So many columns fill the vectors of any machine."""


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


def convolve(
    plan: Plan,
    codelet: ConvPartial,
    image: Tensor,
    weights: Tensor,
    shape: Shape,
    rounding: Rounding | None,
    window: Window | None = None,
    watch: Watch | None = None,
) -> Tensor:
    """Returns the convolution of `[N, *input field, G, C]` and `[G, *kernel, C, O]`.

    Its `shape` is `[N, *field, G, O]`. Half partials are rounded, and then their parts are added in
    float32. A `window` stands for the codelet's, and the weights' kernel may then be flattened.
    """
    window, (*positions, groups, columns) = window or codelet.window, shape
    rows, depth, g = math.prod(positions), math.prod(weights.shape[1:-1]), len(positions)
    by_group = (g, *range(g))
    x = image.slide(window, shape[1:-2])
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

    # Constants are best on the side that is packed, and so is the longer of two short sides.
    is_matrix = depth == image.shape[-1]
    is_fixed = image.is_constant and not w.is_constant and rows >= _WIDE
    if is_matrix and (is_fixed or columns < min(rows, _WIDE // 2)):
        y = Tensor.empty(shape, sums_dtype, (g + 1, g, *range(g)))
        turned = plan.reshape(x.transpose((g, len(x.shape) - 1, *range(g))), groups, depth, rows)
        x = _with_dense_rows(plan, w.transpose((0, 2, 1)), dtype)
        result = plan.reshape(y.transpose((g, g + 1, *range(g))), groups, columns, rows)
        plan.add(result, Product(x, turned, 1, dtype, rounding, watch=watch))
        return y

    y, image = Tensor.empty(shape, sums_dtype), _with_dense_rows(plan, image, dtype)
    x = image.slide(window, shape[1:-2]).transpose((*by_group, *range(g + 1, len(x.shape))))
    product = Product(
        x, w, len(x.shape) - g - 1, dtype, rounding, Convolution(image, window, weights), watch
    )
    plan.add(y.transpose((*by_group, g + 1)), product)
    return y
