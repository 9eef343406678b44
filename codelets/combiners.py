"""The ways in which a reduction combines elements."""

from typing import Any, Literal, TypeAlias

import numpy as np

from ..target.dtypes import Array, DType, Shape, extremes, widen

Combiner: TypeAlias = Literal["add", "mul", "max", "min", "merge", "summary", "extremes"]
"""The operator of a reduction.

`merge` is a bitwise or, for any type. It joins partials of which at most one is not all zeros.
`summary` marks what `SummariseRows` gives, which only `FinishRows` can join.
`extremes` marks the partial minima and maxima of `Extremes`, which joins them itself.
"""

Updater: TypeAlias = Literal["replace", "add", "mul", "max", "min"]
"""How a scatter combines an update with the element that is already there."""

UFUNCS: dict[Combiner, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


def identity(combiner: Combiner, dtype: DType) -> float:
    """Returns the value that leaves any other unchanged under `combiner`."""
    if combiner in ("max", "min"):
        return extremes(dtype)[combiner == "min"]
    return int(combiner == "mul")


def combine(combiner: Combiner, x: Array, axes: Shape) -> Array:
    """Returns `x` with `axes` reduced to extent 1. Narrow floats give float32."""
    if combiner == "merge":
        bits = x.view(f"u{x.itemsize}")
        return np.bitwise_or.reduce(bits, axes, keepdims=True).view(x.dtype)
    wide = widen(x)
    start = identity(combiner, x.dtype)
    ufunc: Any = UFUNCS[combiner]
    return np.asarray(ufunc.reduce(wide, axes, wide.dtype, keepdims=True, initial=start))
