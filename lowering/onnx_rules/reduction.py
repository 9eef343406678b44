"""Reductions along axes."""

from functools import partial

from ...dialects.base import require
from ...dialects.ipu import Tensor
from ...dialects.ipu.reducers import REDUCERS, onnx_name_of, reduce
from ...target.dtypes import INT64, Array, kind
from .registry import rule


def _reduce(
    reducer: str,
    x: Tensor,
    axes: Array | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int,
) -> Tensor:
    listed: list[int] = [] if axes is None else axes.reshape(-1).tolist()
    chosen = x.axes(listed if listed or noop_with_empty_axes else None)
    if reducer == "mean" and not x.size:
        reducer = "sum"  # ONNX leaves the mean of nothing undefined. onnxruntime gives 0.
    return reduce(reducer, x, chosen, bool(keepdims))


def equals_extreme(x: Tensor, extreme: Tensor) -> Tensor:
    """A mask of where `x` equals `extreme`, its maximum or minimum. A NaN counts as extreme."""
    found = x.equal(extreme)
    return found | x.map("is_nan") if kind(x.dtype) == "f" else found


def _position_of(
    combiner: str, x: Tensor, *, axis: int, keepdims: int, select_last_index: int
) -> Tensor:
    axis = x.axis(axis)
    extent = x.shape[axis]
    require(extent > 0, f"an empty axis has no {combiner}imum")
    positions = x.builder.iota(extent).reshape(extent, *[1] * (x.rank - axis - 1))
    found = equals_extreme(x, x.reduce(combiner, axis, keepdims=True))
    choose, miss = ("max", -1) if select_last_index else ("min", extent)
    return found.where(positions, miss).reduce(choose, axis, bool(keepdims)).astype(INT64)


for _reducer in REDUCERS:
    rule(onnx_name_of(_reducer), constants=["axes"])(partial(_reduce, _reducer))
rule("ArgMax")(partial(_position_of, "max"))
rule("ArgMin")(partial(_position_of, "min"))
