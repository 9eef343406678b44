"""The sums of a convolution on numpy, with any number of leading grid axes."""

import math

import numpy as np

from ...target.dtypes import FLOAT16, FLOAT32, Array, Shape, widen
from ..window import Window


def patches(x: Array, window: Window, field: Shape) -> Array:
    """Returns a view of `[..., N, *input field, G, C]` as `[..., G, N, *field, *kernel, C]`."""
    return window.slide(np.moveaxis(x, -2, -3 - window.rank), field)


def convolve(x: Array, weights: Array, window: Window, field: Shape) -> Array:
    """Convolves `[..., N, *input field, G, C]` with the weights `[..., G, *kernel, C, O]`.

    The result is `[..., N, *field, G, O]`. Narrow floats give float32.
    """
    x, weights = widen(x), widen(weights)
    if weights.shape[-2] == 1 and weights.shape[-1] < 4 and window.rank:
        return _depthwise(x, weights, window, field)
    *lead, batch = x.shape[: -2 - window.rank]
    groups, outputs = x.shape[-2], weights.shape[-1]
    positions, depth = batch * math.prod(field), math.prod(weights.shape[-2 - window.rank : -1])
    if math.prod(window.kernel + window.strides) == 1:
        rows = x.reshape(*lead, positions, groups, depth).swapaxes(-3, -2)
    else:
        rows = patches(x, window, field).reshape(*lead, groups, positions, depth)
    product = _matmul(rows, weights.reshape(*lead, groups, depth, outputs))
    return product.swapaxes(-3, -2).reshape(*lead, batch, *field, groups, outputs)


def _depthwise(x: Array, weights: Array, window: Window, field: Shape) -> Array:
    """Convolves groups of one input channel, tap by tap, which beats a product for each group."""
    taps = window.slide(x[..., 0], field)
    spread = (*[None] * (window.rank + 1), slice(None), slice(None))
    total: Array | None = None
    for tap in np.ndindex(window.kernel):
        factors = np.ascontiguousarray(weights[..., *tap, 0, :])[..., *spread]
        term = taps[..., *tap, :, None] * factors
        total = term if total is None else np.add(total, term, out=total)
    assert total is not None
    return total


def _matmul(a: Array, b: Array) -> Array:
    if a.dtype.kind == "f":
        return np.matmul(_for_blas(a), _for_blas(b))
    # numpy has no BLAS for integers, but floats are exact while every sum fits their mantissa.
    bound = math.prod(max(int(m.max()), -int(m.min())) for m in (a, b)) * a.shape[-1]
    for exact_below, float_type in ((2**24, np.float32), (2**53, np.float64)):
        if bound < exact_below:
            return (
                np.matmul(a.astype(float_type), b.astype(float_type))
                .astype(np.int64)
                .astype(a.dtype)
            )
    return np.matmul(a, b)


def _for_blas(matrices: Array) -> Array:
    """Returns `matrices` with dense rows or columns that do not overlap, copied if need be.

    On any other layout numpy falls back to a slow loop.
    """
    (rows, columns), (row_step, column_step) = matrices.shape[-2:], matrices.strides[-2:]
    size = matrices.itemsize
    by_rows = column_step == size and row_step >= columns * size
    by_columns = row_step == size and column_step >= rows * size
    return matrices if by_rows or by_columns else np.ascontiguousarray(matrices)


def accumulate_in_half(
    x: Array, weights: Array, window: Window, field: Shape, group: int, start: Array | None = None
) -> Array:
    """Convolves as `convolve`, but rounds to float16 after each tap of each `group` of channels.

    The sums begin at `start`, which has the shape of the result, or else at zero.
    """
    x, weights = widen(x), widen(weights)
    *lead, batch = x.shape[: -2 - window.rank]
    groups, channels = x.shape[-2:]
    windows = patches(x, window, field)
    total = np.zeros((*lead, groups, batch * math.prod(field), weights.shape[-1]), FLOAT16)
    if start is not None:
        total = start.reshape(*lead, -1, groups, weights.shape[-1]).swapaxes(-3, -2)
    for first in range(0, channels, group):
        cut = slice(first, first + group)
        for tap in np.ndindex(window.kernel):
            rows = windows[..., *tap, cut].reshape(*total.shape[:-1], -1)
            term = _matmul(rows, weights[..., *tap, cut, :])
            term += total.astype(FLOAT32)
            total = term.astype(FLOAT16)
    return total.swapaxes(-3, -2).reshape(*lead, batch, *field, groups, -1)
