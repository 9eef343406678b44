"""Winograd's minimal filtering, for 3x3 kernels whose weights can be transformed ahead of time.

A square of m x m outputs takes (m + 2)^2 products for each pair of channels, in place of 9 m^2.
Its error is relative to the largest result of the square. So it serves only where a direct sum has
no exact result either, not even a zero or a sign, and where the windows are of like strength.
Only the compiled kernels use it.
"""

import math
from functools import cache

import numpy as np

from ...target.dtypes import FLOAT32, Array, DType, Shape, widen
from ..window import Window
from .exactness import MAX_WEIGHT, always_rounds

_WINDOW = Window((3, 3), (1, 1), (1, 1))
# The finite interpolation points for each side of square. Infinity is the last point.
# These keep the rounding error within a few times that of a direct sum.
_POINTS = {4: (0, 0.625, -0.625, 1.5, -1.5), 2: (0, 1, -1)}
_MIN_CHANNELS = 32
_MIN_SQUARES = 16
"""With fewer squares, loading the larger weights costs more than the products that are saved."""
_MAX_ZERO_SHARE = 1e-4
"""The share of the weights that may be 0, as a few trained ones are once rounded to float16."""
MAX_CONTRAST = 32
"""How many times the strongest window of an image may exceed the weakest, in norm."""


@cache
def matrices(side: int) -> tuple[Array, Array, Array]:
    """Returns the matrices that transform one axis of a square of input, weights and output."""

    def evaluation(terms: int) -> Array:
        at_infinity = np.eye(terms)[-1]
        return np.vstack([np.vander(_POINTS[side], terms, increasing=True), at_infinity])

    return np.linalg.inv(evaluation(side + 2)).T, evaluation(3), evaluation(side).T


def square_side(window: Window, weights: Shape, batch: int, field: Shape) -> int | None:
    """Returns the best side for the output squares, or None if a direct sum is faster."""
    if window != _WINDOW or weights[0] != 1 or min(weights[-2:]) < _MIN_CHANNELS:
        return None
    squares = {side: batch * math.prod(-(-extent // side) for extent in field) for side in _POINTS}
    return next((side for side, count in squares.items() if count >= _MIN_SQUARES), None)


def suits_weights(weights: Array, dtype: DType) -> bool:
    """Returns whether the weights `[1, 3, 3, C, O]` round their sums anyway, as trained ones do.

    They must be dense and of both signs, as a mask may give an exact 0 and a blur no negative
    result. An output with nothing but zeros stays 0, so it does not count.
    """
    wide, summed = widen(weights), tuple(range(weights.ndim - 1))
    low, high = wide.min(summed), wide.max(summed)
    unused = (low == 0) & (high == 0)
    is_mixed = (low < 0) & (high > 0) & (np.maximum(-low, high) <= MAX_WEIGHT)
    zeros = np.count_nonzero(wide == 0) - wide.size // unused.size * np.count_nonzero(unused)
    is_dense = zeros <= _MAX_ZERO_SHARE * wide.size
    return bool(is_dense and (is_mixed | unused).all()) and always_rounds(weights, -1, dtype)


@cache
def weight_matrix(side: int) -> Array:
    """Returns the matrix that takes a kernel's 9 taps to its (side + 2)^2 points."""
    one_axis = matrices(side)[1]
    return np.kron(one_axis, one_axis).astype(FLOAT32)
