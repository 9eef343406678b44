"""float16 and the chip's float8, which the fast run stores as float32: numpy is slow with them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...target.dtypes import FLOAT16, FLOAT32, UINT32, Array, DType, is_quarter
from ..common import as_results
from ..overflow import (
    HALF_OVERFLOWS_AT,
    HalfWatch,
    QuarterWatch,
    Watch,
    count_new_faults,
    count_saturated,
)

_PIECE = 1 << 15
_SIGN, _EXPONENT = UINT32.type(0x80000000), UINT32.type(0x7F800000)
_MIN_EXPONENT = np.full(_PIECE, (127 - 14) << 23, UINT32)
_MAX_EXPONENT = (127 + 15) << 23
_SHIFT = UINT32.type((13 << 23) | (1 << 22))
"""Added to the bits of a power of two, this multiplies it by 1.5 * 2^13."""


def storage_dtype(dtype: DType) -> DType:
    """Returns the type of the arrays in which the fast run stores values of `dtype`."""
    return FLOAT32 if dtype == FLOAT16 or is_quarter(dtype) else dtype


def to_storage_dtype(array: Array) -> Array:
    """Returns `array` in its `storage_dtype`, without a copy if it has that type already."""
    return array.astype(storage_dtype(array.dtype), copy=False)


def round_to_half(x: Array, watch: HalfWatch | None = None) -> Array:
    """Rounds a float32 array in place to the nearest float16 values, and returns it."""
    flat = x.ravel("K")
    if not np.may_share_memory(flat, x):
        _round_slowly(x, watch)
        return x
    for start in range(0, flat.size, _PIECE):
        _round_piece(flat[start : start + _PIECE], watch)
    return x


def _round_slowly(x: Array, watch: HalfWatch | None) -> None:
    if watch is not None:
        watch.check(int((np.isfinite(x) & (np.abs(x) >= HALF_OVERFLOWS_AT)).sum()))
    x[...] = x.astype(FLOAT16)


def _round_piece(x: Array, watch: HalfWatch | None) -> None:
    bits = x.view(UINT32)
    magic = bits & _EXPONENT
    if magic.max() >= _MAX_EXPONENT:  # it may overflow
        _round_slowly(x, watch)
        return
    # Adding a number whose last place matches that of x in float16 rounds off the extra bits.
    signs = bits & _SIGN
    np.maximum(magic, _MIN_EXPONENT[: x.size], out=magic)
    magic += _SHIFT
    x += magic.view(FLOAT32)
    x -= magic.view(FLOAT32)
    bits |= signs


def with_half_rounding(
    function: Callable[..., Array], watch: HalfWatch | None
) -> Callable[..., Array]:
    """Wraps `function` so that its float32 result is rounded to float16 values."""

    def rounded(*operands: Array) -> Array:
        return round_to_half(function(*operands), watch)

    return rounded


def with_float16_operands(
    function: Callable[..., Any], dtypes: Sequence[DType], watch: Watch | None
) -> Callable[..., Any]:
    """Wraps a function that needs real float16 arrays, so that it takes and returns stored ones.

    `dtypes` are the types that `function` needs for its operands.
    """

    def converted(*operands: Array) -> Array | list[Array]:
        given = (x.astype(dtype, copy=False) for x, dtype in zip(operands, dtypes, strict=True))
        results = list(map(to_storage_dtype, as_results(function(*given))))
        if isinstance(watch, QuarterWatch):
            watch.check(count_saturated(results[0]))
        elif watch is not None:
            watch.check(count_new_faults(results[0], operands))
        return results[0] if len(results) == 1 else results

    return converted
