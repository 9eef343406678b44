"""The ten reductions of ONNX and PopART, as formulas over `ipu.reduce`."""

import math
from collections.abc import Callable
from functools import partial

from ...target.dtypes import FLOAT32, INT64, Shape, finite_range, kind
from .builder import Tensor

Reducer = Callable[[Tensor, Shape], Tensor]
"""A function that reduces a tensor over axes. It keeps them, and may return a wider type."""


def _combine(combiner: str, x: Tensor, axes: Shape) -> Tensor:
    return x.reduce(combiner, axes, keepdims=True)


_sum = partial(_combine, "add")


def _mean(x: Tensor, axes: Shape) -> Tensor:
    if kind(x.dtype) != "f" and x.dtype.itemsize < INT64.itemsize:
        x = x.astype(INT64)  # the sum may overflow where the mean does not
    return _sum(x.widen(), axes) / math.prod(x.shape[axis] for axis in axes)


def _log_sum_exp(x: Tensor, axes: Shape) -> Tensor:
    x = x.astype(FLOAT32)
    # Kept finite, as an infinite shift would turn an infinite element into NaN.
    shift = x.max(axes, keepdims=True).map("clip", *finite_range(FLOAT32)).detach()
    return _sum((x - shift).map("exp"), axes).map("log") + shift


REDUCERS: dict[str, Reducer] = {
    "sum": _sum,
    "prod": partial(_combine, "mul"),
    "max": partial(_combine, "max"),
    "min": partial(_combine, "min"),
    "mean": _mean,
    "l1": lambda x, axes: _sum(x.map("abs"), axes),
    "l2": lambda x, axes: _sum(x.astype(FLOAT32).map("square"), axes).map("sqrt"),
    "sum_square": lambda x, axes: _sum(x.widen().map("square"), axes),
    "log_sum": lambda x, axes: _sum(x.astype(FLOAT32), axes).map("log"),
    "log_sum_exp": _log_sum_exp,
}


def onnx_name_of(reducer: str) -> str:
    """Returns the name of a reducer's op in ONNX and PopART: ReduceLogSum for log_sum."""
    return "Reduce" + reducer.title().replace("_", "")


def reduced_shape(shape: Shape, axes: Shape, keepdims: bool) -> Shape:
    kept = ((axis, n) for axis, n in enumerate(shape) if keepdims or axis not in axes)
    return tuple(1 if axis in axes else n for axis, n in kept)


def reduce(reducer: str, x: Tensor, axes: Shape, keepdims: bool) -> Tensor:
    """Applies the reducer of this name in `REDUCERS`. The result has the element type of `x`."""
    result = REDUCERS[reducer](x, axes).astype(x.dtype)
    return result.reshape(*reduced_shape(x.shape, axes, keepdims))
