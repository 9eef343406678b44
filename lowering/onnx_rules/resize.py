"""Resize, one axis at a time."""

from collections.abc import Iterable
from functools import reduce
from operator import add
from typing import Any, cast

import numpy as np

from ...dialects import onnx
from ...dialects.base import require
from ...dialects.ipu import Tensor
from ...dialects.limits import check_folded
from ...errors import UnsupportedOnTilesError
from ...evaluator import resampling
from ...target.dtypes import FLOAT32, INT32, Array, DType, finite_range, kind
from .registry import RuleContext, rule

_TABLE_BYTES = 128
"""The memory that computing the indices and weights takes, for one position along an axis."""


@rule("Resize", constants=["scales", "sizes"])
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
    *,
    mode: str,
    extrapolation_value: float,
    site: RuleContext,
    **settings: Any,
) -> Tensor:
    op, graph = cast(onnx.ResizeOp, site.op), x.builder
    require(mode in ("nearest", *resampling.RADII), f"the mode {mode!r} is unknown")
    rounding = op.nearest_mode.data
    require(rounding in resampling.ROUNDINGS, f"the nearest_mode {rounding!r} is unknown")
    stretches = resampling.stretches(op, x.shape, scales, sizes)
    check_folded(_TABLE_BYTES * sum(max(s.length, s.extent) for s in stretches))
    y = x if mode == "nearest" else interpolable(x)
    outside: list[Tensor] = []
    if resampling.crops(op) and roi is not None and roi.size and roi.constant is None:
        starts, ends = (roi.astype(FLOAT32).reshape(2, -1)[row] for row in (0, 1))
        for row, stretch in enumerate(stretches):
            shares = graph.constant(resampling.crop_shares(stretch.length), FLOAT32)
            source = resampling.cropped(shares, starts[row], ends[row], stretch.extent)
            y = _resample_at(op, y, stretch, source)
            outside.append(_along(y, stretch.axis, (source < 0) | (source > stretch.extent - 1)))
    else:
        for table in resampling.plan(op, stretches, None if roi is None else roi.constant):
            y = _resample(y, table)
            if table.outside.any():
                outside.append(_along(y, table.axis, graph.constant(table.outside)))
    y = rounded_to(y, x.dtype)
    for mask in outside:
        y = mask.where(np.asarray(extrapolation_value).astype(x.dtype), y)
    return y


def interpolable(x: Tensor) -> Tensor:
    """`x` as float32. Integers of more than 16 bits are unsupported, as they would be rounded."""
    if kind(x.dtype) != "f" and x.dtype.itemsize > 2:
        raise UnsupportedOnTilesError(f"interpolating {x.dtype} exactly takes float64")
    return x.astype(FLOAT32)


def rounded_to(y: Tensor, dtype: DType) -> Tensor:
    """`y` as `dtype`. For an integer type, it is rounded to the nearest and saturated."""
    if kind(dtype) in "iu" and y.dtype != dtype:
        lowest, highest = finite_range(dtype)
        y = y.map("round").maximum(lowest).minimum(highest)
    return y.astype(dtype)


def _along(x: Tensor, axis: int, vector: Tensor) -> Tensor:
    return vector.reshape(-1, *[1] * (x.rank - 1 - axis))


def _weighted(x: Tensor, axis: int, terms: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    return reduce(add, (term * _along(x, axis, weights) for term, weights in terms))


def _resample(x: Tensor, table: resampling.Taps) -> Tensor:
    """`x` resampled along one axis, at positions that are known at compile time."""
    picked = (_take(x, row, table.axis) for row in table.indices)
    if table.weights is None:
        return next(picked)
    weights = (x.builder.constant(row, x.dtype) for row in table.weights)
    return _weighted(x, table.axis, zip(picked, weights, strict=True))


def _take(x: Tensor, indices: Array, axis: int) -> Tensor:
    """The elements of `x` at `indices` along `axis`, as views if possible, or else as a gather.

    Views need no vertex. They serve for evenly spaced indices, and for equal repeats that may be
    shifted against the edges.
    """
    extent, count = x.shape[axis], len(indices)
    first, step = int(indices[0]), int(indices[1] - indices[0]) if count > 1 else 1
    if step > 0 and (np.diff(indices) == step).all():
        return x.along(axis, slice(first, int(indices[-1]) + 1, step))
    factor = count // extent
    if factor * extent == count:
        repeated = np.arange(extent).repeat(factor)
        shift = int((indices == 0).sum()) - factor
        if shift <= 0:
            shift = factor - int((indices == extent - 1).sum())
        if (
            abs(shift) < count
            and (indices == repeated.take(np.arange(count) - shift, mode="clip")).all()
        ):
            return _shifted(_repeat(x, factor, axis), shift, axis)
    return x.builder.gather(x, x.builder.constant(indices), axis)


def _repeat(x: Tensor, times: int, axis: int) -> Tensor:
    before, extent, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    copies = x.reshape(*before, extent, 1, *after).broadcast_to((*before, extent, times, *after))
    return copies.reshape(*before, extent * times, *after)


def _shifted(x: Tensor, shift: int, axis: int) -> Tensor:
    """`x` moved by `shift` towards the end of `axis`. The edge's element fills the gap."""
    if shift > 0:
        parts = [_repeat(x.along(axis, slice(1)), shift, axis), x.along(axis, slice(-shift))]
    elif shift < 0:
        edge = _repeat(x.along(axis, slice(-1, None)), -shift, axis)
        parts = [x.along(axis, slice(-shift, None)), edge]
    else:
        parts = [x]
    return x.builder.concat(parts, axis)


def _resample_at(
    op: onnx.ResizeOp, x: Tensor, stretch: resampling.Stretch, source: Tensor
) -> Tensor:
    """`x` resampled along one axis at the positions `source`, which are known only at run time."""

    def take(indices: Tensor) -> Tensor:
        inside = indices.maximum(0).minimum(stretch.extent - 1)
        return x.builder.gather(x, inside.astype(INT32), stretch.axis)

    if op.mode.data == "nearest":
        shift, direction = resampling.ROUNDINGS[op.nearest_mode.data]
        return take((source + shift).map(direction))
    indices = source.map("floor") + resampling.tap_offsets(op, stretch.scale).astype(FLOAT32)
    distances = (indices - source).map("abs")
    weights = resampling.tap_weights(op, stretch, indices, distances, Tensor.where)
    weights /= weights.sum(0)
    terms = ((take(indices[row]), weights[row]) for row in range(indices.shape[0]))
    return _weighted(x, stretch.axis, terms)
