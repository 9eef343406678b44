"""Compares an array with the one that a reference gives."""

from typing import NamedTuple

import numpy as np

from ..target.dtypes import Array, kind

_TOLERANCES = {1: 0.25, 2: 2e-2}
"""The default tolerance of 8-bit and 16-bit floats, by their size in bytes."""


class Comparison(NamedTuple):
    """Whether two arrays agree, and a phrase that says how closely."""

    agrees: bool
    verdict: str


def compare(
    actual: Array | None,
    expected: Array | None,
    tolerance: float | None = None,
    precision: str = "float32",
    least: float = 0,
) -> Comparison:
    """Compares an array with the expected one. None stands for an empty optional or sequence.

    Integers must be equal. Floats may differ by `tolerance` times the largest expected magnitude,
    which counts as at least `least`.
    """
    if actual is None or expected is None:
        return Comparison(actual is expected, "equal" if actual is expected else "one is empty")
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return Comparison(False, f"expected {expected.dtype} of shape {list(expected.shape)}")
    if kind(actual.dtype) != "f":
        wrong = np.count_nonzero(actual != expected)
        return Comparison(not wrong, f"{wrong} of {actual.size} differ" if wrong else "equal")
    narrowest = min(actual.itemsize, int(precision.removeprefix("float")) // 8)
    allowed = _TOLERANCES.get(narrowest, 1e-4) if tolerance is None else tolerance
    ours, theirs = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(ours) & np.isfinite(theirs)
    if not np.array_equal(ours[~finite], theirs[~finite], equal_nan=True):
        return Comparison(False, "the infinities or NaNs differ")
    difference = float(np.abs(ours[finite] - theirs[finite]).max(initial=0))
    error = difference / (float(np.abs(theirs[finite]).max(initial=least)) or 1)
    return Comparison(error <= allowed, f"off by {error:.1e} of the largest, {allowed:.0e} allowed")
