"""The fast run holds float16 values in float32 arrays, as numpy converts between the two slowly."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...target.dtypes import FLOAT16, FLOAT32, UINT32, Array, DType
from ..common import as_results

_PIECE = 1 << 15
_SIGN, _EXPONENT = UINT32.type(0x80000000), UINT32.type(0x7F800000)
_LEAST_EXPONENT = np.full(_PIECE, (127 - 14) << 23, UINT32)
_TOP_EXPONENT = (127 + 15) << 23
_SHIFT = UINT32.type((13 << 23) | (1 << 22))
"""Added to the bits of a power of two, this multiplies it by 1.5 * 2^13."""


def carrier(dtype: DType) -> DType:
    return FLOAT32 if dtype == FLOAT16 else dtype


def carried(array: Array) -> Array:
    return array.astype(carrier(array.dtype), copy=False)


def round_to_half(x: Array) -> Array:
    """Rounds float32 values to those of float16, in place."""
    flat = x.ravel("K")
    if not np.may_share_memory(flat, x):
        x[...] = x.astype(FLOAT16)
        return x
    for start in range(0, flat.size, _PIECE):
        _round_piece(flat[start : start + _PIECE])
    return x


def _round_piece(x: Array) -> None:
    bits = x.view(UINT32)
    magic = bits & _EXPONENT
    if magic.max() >= _TOP_EXPONENT:  # it may overflow
        x[...] = x.astype(FLOAT16)
        return
    # A sum with a number whose last place is that of x as a half drops just the extra bits.
    signs = bits & _SIGN
    np.maximum(magic, _LEAST_EXPONENT[: x.size], out=magic)
    magic += _SHIFT
    x += magic.view(FLOAT32)
    x -= magic.view(FLOAT32)
    bits |= signs


def rounding(function: Callable[..., Array]) -> Callable[..., Array]:
    def rounded(*operands: Array) -> Array:
        return round_to_half(function(*operands))

    return rounded


def with_true_halves(function: Callable[..., Any], dtypes: Sequence[DType]) -> Callable[..., Any]:
    """For a function that needs operands of these types, and returns float16 as it is."""

    def converted(*operands: Array) -> Array | list[Array]:
        given = (x.astype(dtype, copy=False) for x, dtype in zip(operands, dtypes, strict=True))
        results = list(map(carried, as_results(function(*given))))
        return results[0] if len(results) == 1 else results

    return converted
