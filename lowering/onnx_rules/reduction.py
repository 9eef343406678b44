"""Reductions along axes."""

import math
from collections.abc import Callable
from functools import partial

from ...dialects.base import require
from ...dialects.ipu import Tensor
from ...target.dtypes import FLOAT32, INT64, Array, Shape, finite_range, kind
from .registry import rule

_Reducer = Callable[[Tensor, Shape], Tensor]
"""Keeps the reduced axes, and may give a wider type than it takes."""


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
    shift = x.max(axes, keepdims=True).map("clip", *finite_range(FLOAT32))
    return _sum((x - shift).map("exp"), axes).map("log") + shift


_REDUCERS: dict[str, _Reducer] = {
    "ReduceSum": _sum,
    "ReduceProd": partial(_combine, "mul"),
    "ReduceMax": partial(_combine, "max"),
    "ReduceMin": partial(_combine, "min"),
    "ReduceMean": _mean,
    "ReduceL1": lambda x, axes: _sum(x.map("abs"), axes),
    "ReduceL2": lambda x, axes: _sum(x.astype(FLOAT32).map("square"), axes).map("sqrt"),
    "ReduceSumSquare": lambda x, axes: _sum(x.widen().map("square"), axes),
    "ReduceLogSum": lambda x, axes: _sum(x.astype(FLOAT32), axes).map("log"),
    "ReduceLogSumExp": _log_sum_exp,
}


def _squeeze(x: Tensor, axes: Shape) -> Tensor:
    return x.reshape(*(extent for axis, extent in enumerate(x.shape) if axis not in axes))


def _reduce(
    reducer: _Reducer,
    x: Tensor,
    axes: Array | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int,
) -> Tensor:
    listed: list[int] = [] if axes is None else axes.reshape(-1).tolist()
    chosen = x.axes(listed if listed or noop_with_empty_axes else None)
    result = reducer(x, chosen).astype(x.dtype)
    return result if keepdims else _squeeze(result, chosen)


def holds(x: Tensor, extreme: Tensor) -> Tensor:
    """Where `x` is its maximum or minimum `extreme`, which is NaN if any element is."""
    found = x.equal(extreme)
    return found | x.map("is_nan") if kind(x.dtype) == "f" else found


def _position_of(
    combiner: str, x: Tensor, *, axis: int, keepdims: int, select_last_index: int
) -> Tensor:
    axis = x.axis(axis)
    extent = x.shape[axis]
    require(extent > 0, f"an empty axis has no {combiner}imum")
    positions = x.builder.iota(extent).reshape(extent, *[1] * (x.rank - axis - 1))
    found = holds(x, x.reduce(combiner, axis, keepdims=True))
    choose, miss = ("max", -1) if select_last_index else ("min", extent)
    return found.where(positions, miss).reduce(choose, axis, bool(keepdims)).astype(INT64)


for _op_type, _reducer in _REDUCERS.items():
    rule(_op_type, constants=["axes"])(partial(_reduce, _reducer))
rule("ArgMax")(partial(_position_of, "max"))
rule("ArgMin")(partial(_position_of, "min"))
