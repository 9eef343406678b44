"""The checks that keep a number from wrapping. A program calls them on the host, by name."""

import numpy as np

from ..target.dtypes import Array, kind

CHECK_CAST, CHECK_INTEGER = "ipuc.check_cast", "ipuc.check_integer"
CHECK_DIVISOR = "ipuc.check_divisor"


def check_cast(source: Array, result: Array) -> None:
    """Raises ValueError if the cast from `source` to `result` wrapped or overflowed."""
    if kind(result.dtype) == "b":
        return
    with np.errstate(all="ignore"):
        if kind(result.dtype) == "f":
            lost = np.isfinite(source) & ~np.isfinite(result)
        else:
            lost = result != (np.trunc(source) if kind(source.dtype) == "f" else source)
    if lost.any():
        raise ValueError(f"{source[lost].flat[0]} does not fit in {result.dtype}")


def check_integer(estimate: Array) -> None:
    """Raises ValueError unless int64 can hold a result on integers, which is given as a float."""
    if (lost := ~(abs(estimate) < 2.0**63) | (np.trunc(estimate) != estimate)).any():
        raise ValueError(f"the result, {estimate[lost].flat[0]:g}, does not fit in int64")


def check_divisor(divisor: Array) -> None:
    if not divisor.all():
        raise ZeroDivisionError("integer division by zero")


CHECKS = {CHECK_CAST: check_cast, CHECK_INTEGER: check_integer, CHECK_DIVISOR: check_divisor}
