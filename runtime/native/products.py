"""Chooses the step that computes a convolution or a matrix product."""

import math

from ...codelets.conv.base import ConvPartial
from ...target.dtypes import FLOAT32, Shape
from .plan import Plan, apply
from .steps import Product, Rounding, Step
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


def _with_dense_rows(plan: Plan, x: Tensor) -> Tensor:
    """Returns `x` as tiles read it: in float32, and contiguous along its last axis."""
    is_dense = x.dtype == FLOAT32 and (x.shape[-1] == 1 or x.strides[-1] == 1)
    return x if is_dense else plan.row_major(x, FLOAT32)


def convolve(
    plan: Plan,
    codelet: ConvPartial,
    image: Tensor,
    weights: Tensor,
    shape: Shape,
    rounding: Rounding | None,
    windows: Tensor | None = None,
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

    group = rounding and _taps_per_rounding(rounding, depth)
    if rounding is None:
        is_thin = columns <= _THIN or (rows <= _THIN and (w.is_constant or w.strides[1] == 1))
    else:
        is_thin = group is not None and columns <= _THIN <= groups
    if is_thin:
        # In the order [G, O, N, *field, *depth], a row of weights is used up before the next.
        y, taps = Tensor.empty(shape, FLOAT32), x.shape[g + 1 :]
        x = x.transpose((*by_group, *range(g + 1, len(x.shape)))).expand(1)
        w = plan.reshape(w.transpose((0, 2, 1)), groups, columns, *[1] * g, *taps)
        sums = y.transpose((g, g + 1, *range(g))).expand(g + 2, len(taps))
        plan.reduce_into(sums, "add", apply("mul", x, w), group)
        return y

    # Constants are best on the side that is packed, and so is the longer of two short sides.
    is_matrix = windows is None and depth == image.shape[-1]
    is_fixed = image.is_constant and not w.is_constant and rows >= _WIDE
    if is_matrix and (is_fixed or columns < min(rows, _WIDE // 2)):
        y = Tensor.empty(shape, FLOAT32, (g + 1, g, *range(g)))
        turned = plan.reshape(x.transpose((g, len(x.shape) - 1, *range(g))), groups, depth, rows)
        x = _with_dense_rows(plan, w.transpose((0, 2, 1)))
        result = plan.reshape(y.transpose((g, g + 1, *range(g))), groups, columns, rows)
        plan.steps.append(Step(result, Product(x, turned, 1, codelet.dtype, rounding)))
        return y

    y, source = Tensor.empty(shape, FLOAT32), None
    if windows is None or windows.dtype != FLOAT32:
        source = _with_dense_rows(plan, image), window
        x = source[0].slide(window, shape[1:-2])
    x = x.transpose((*by_group, *range(g + 1, len(x.shape))))
    product = Product(x, w, len(x.shape) - g - 1, codelet.dtype, rounding, source)
    plan.steps.append(Step(y.transpose((*by_group, g + 1)), product))
    return y
