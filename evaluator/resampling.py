"""Which elements a Resize reads, and how it weighs them. The host and the tiles share this.

The formulas that take `Any` serve both numpy arrays and the tensors of a graph being built.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..dialects import onnx
from ..target.dtypes import Array, Shape

RADII = {"linear": 1, "cubic": 2}
"""For each interpolation mode, how many elements its kernel reaches to either side."""
_TIE = 1e-6
"""A coordinate this close to halfway between two elements is a tie, as in onnxruntime."""
ROUNDINGS = {
    "floor": (0.0, "floor"),
    "ceil": (0.0, "ceil"),
    "round_prefer_floor": (-0.5 - _TIE, "ceil"),
    "round_prefer_ceil": (0.5 + _TIE, "floor"),
}
"""For each nearest_mode, a shift and the function to apply after it."""


class Stretch(NamedTuple):
    """The resizing of one axis from `extent` elements to `length`."""

    axis: int
    extent: int
    length: int
    scale: float


class Taps(NamedTuple):
    """The input elements that each output reads along one axis, and their weights.

    `indices` and `weights` are [taps, outputs]. A single tap has no weights.
    """

    axis: int
    indices: Array
    weights: Array | None
    outside: Array
    """A mask of the outputs that take the extrapolation value."""


def crops(op: onnx.ResizeOp) -> bool:
    """Returns whether `op` resizes only its region of interest."""
    return op.coordinate_transformation_mode.data == "tf_crop_and_resize"


def stretches(
    op: onnx.ResizeOp, shape: Shape, scales: Array | None, sizes: Array | None
) -> list[Stretch]:
    """Returns how `op` resizes each of its axes, from either `scales` or `sizes`."""
    axes = [axis % len(shape) for axis in op.settings().get("axes") or range(len(shape))]
    extents = np.array([shape[axis] for axis in axes])
    if sizes is not None and sizes.size:
        if sizes[extents == 0].any():
            raise ValueError("an empty axis cannot grow")
        factors, counts = sizes / np.maximum(extents, 1), sizes
        if (policy := op.keep_aspect_ratio_policy.data) != "stretch":
            factors[:] = factors.min() if policy == "not_larger" else factors.max()
            counts = np.floor(factors * extents + 0.5)
    elif scales is not None and scales.size:
        factors, counts = scales, np.floor(scales * extents.astype(scales.dtype))
    else:
        raise ValueError("it needs scales or sizes")
    rows = zip(axes, counts, factors, strict=True)
    return [Stretch(axis, shape[axis], int(count), float(factor)) for axis, count, factor in rows]


def plan(op: onnx.ResizeOp, axes: Sequence[Stretch], roi: Array | None) -> Iterator[Taps]:
    """Yields the taps of each axis that changes, shrinking ones first to keep the tensor small."""
    if not crops(op) and all(stretch.length == stretch.extent for stretch in axes):
        return  # onnxruntime copies a tensor whose shape stays, whatever the scales.
    windows = [[0, 1]] * len(axes)
    if crops(op) and roi is not None and roi.size:
        windows = roi.reshape(2, -1).T.tolist()
    for stretch, window in sorted(zip(axes, windows, strict=True), key=lambda row: row[0].scale):
        axis, extent, length, scale = stretch
        if scale == 1 and window == [0, 1]:
            continue
        source = _source_coordinates(op, extent, scale, length, window)
        outside = ((source < 0) | (source > extent - 1)) & crops(op)
        if op.mode.data == "nearest":
            shift, direction = ROUNDINGS[op.nearest_mode.data]
            indices, weights = getattr(np, direction)(source.astype(float) + shift)[None], None
        else:
            indices = np.floor(source) + tap_offsets(op, scale)
            weights = tap_weights(op, stretch, indices, np.abs(indices - source), np.where)
            used = weights.any(1)
            indices, weights = indices[used], weights[used] / weights.sum(0)
        yield Taps(axis, indices.clip(0, extent - 1).astype(np.int32), weights, outside)


def crop_shares(count: int) -> Array:
    """Returns how far through the region of interest each of `count` outputs lies, from 0 to 1."""
    return np.arange(count) / (count - 1) if count > 1 else np.full(count, 0.5)


def cropped(shares: Any, start: Any, end: Any, extent: int) -> Any:
    """Returns the input coordinates that lie `shares` of the way from `start` to `end`."""
    return (start + shares * (end - start)) * (extent - 1)


def _source_coordinates(
    op: onnx.ResizeOp, extent: int, scale: float, count: int, window: Sequence[float]
) -> Array:
    """Returns the coordinate in the input of each of `count` outputs.

    For the nearest element it is rounded as onnxruntime's is, to float32, since that decides ties.
    """
    at: Array = np.arange(count, dtype=np.float32 if op.mode.data == "nearest" else np.float64)
    centred = (at + 0.5) / scale - 0.5
    match mode := op.coordinate_transformation_mode.data:
        case "half_pixel":
            return centred
        case "half_pixel_symmetric":
            real = at.dtype.type
            offset = extent / 2 * (1 - real(count) / (real(scale) * extent))
            return (offset + (at.astype(float) + 0.5) / real(scale) - 0.5).astype(real)
        case "pytorch_half_pixel":
            return centred * (count > 1)
        case "tf_half_pixel_for_nn":
            return centred + 0.5
        case "asymmetric":
            return at / scale
        case "align_corners":
            return at * (extent - 1) / (count - 1) if count > 1 else at
        case "tf_crop_and_resize":
            return cropped(crop_shares(count), window[0], window[1], extent).astype(at.dtype)
        case _:
            raise ValueError(f"the coordinate_transformation_mode {mode!r} is unknown")


def _antialias_scale(op: onnx.ResizeOp, scale: float) -> float:
    return min(scale, 1) if op.antialias.data else 1


def tap_offsets(op: onnx.ResizeOp, scale: float) -> Array:
    """Returns a column of the taps' offsets from the element at or before the source coordinate."""
    reach = math.ceil(RADII[op.mode.data] / _antialias_scale(op, scale))
    return np.arange(1 - reach, reach + 1)[:, None]


def tap_weights(
    op: onnx.ResizeOp, stretch: Stretch, indices: Any, distances: Any, where: Callable[..., Any]
) -> Any:
    """Returns the unnormalised weights of taps at `distances` from the source coordinate."""
    d = distances * _antialias_scale(op, stretch.scale)
    if op.mode.data == "linear":
        weights = where(d < 1, 1 - d, 0)
    else:
        a = op.cubic_coeff_a.data
        weights = where(d < 1, cubic_near(d, a), where(d < 2, cubic_far(d, a), 0))
    if op.exclude_outside.data:
        return where((indices >= 0) & (indices < stretch.extent), weights, 0)
    return weights


def cubic_near(distance: Any, a: float) -> Any:
    """Keys' cubic kernel, for distances up to 1."""
    return ((a + 2) * distance - (a + 3)) * distance * distance + 1


def cubic_far(distance: Any, a: float) -> Any:
    """Keys' cubic kernel, for distances from 1 to 2."""
    return a * (((distance - 5) * distance + 8) * distance - 4)
