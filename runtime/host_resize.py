"""Resize on the host, one axis at a time."""

import math
from collections.abc import Sequence

import numpy as np

from ..dialects import onnx
from ..target.dtypes import Array, finite_range, kind
from .host_standard import computes


@computes(onnx.ResizeOp)
def _resize(
    op: onnx.ResizeOp,
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
) -> Array:
    axes = op.axes.data if op.axes else range(x.ndim)
    extents = np.array([x.shape[axis] for axis in axes])
    if sizes is not None and sizes.size:
        factors, counts = sizes / extents, sizes
        if (policy := op.keep_aspect_ratio_policy.data) != "stretch":
            factors[:] = factors.min() if policy == "not_larger" else factors.max()
            counts = np.floor(factors * extents + 0.5)
    elif scales is not None and scales.size:
        factors, counts = scales, np.floor(scales * extents.astype(scales.dtype))
    else:
        raise ValueError("it needs scales or sizes")
    crops = op.coordinate_transformation_mode.data == "tf_crop_and_resize"
    windows = roi.reshape(2, -1).T.tolist() if crops and roi is not None else [[0, 1]] * len(axes)
    y, outside = x, np.zeros((), bool)
    for axis, factor, count, window in zip(axes, factors, counts, windows, strict=True):
        scale, extent = float(factor), x.shape[axis]
        if scale == 1 and window == [0, 1]:
            continue
        source = _sources(op, extent, scale, int(count), window)
        trailing = (-1, *[1] * (x.ndim - 1 - axis % x.ndim))
        if crops:
            outside = outside | ((source < 0) | (source > extent - 1)).reshape(trailing)
        if op.mode.data == "nearest":
            y = np.take(y, _nearest(op.nearest_mode.data, source), axis, mode="clip")
        else:
            taps = zip(*_taps(op, source, extent, scale), strict=True)
            y = np.asarray(
                sum(np.take(y, i, axis, mode="clip") * w.reshape(trailing) for i, w in taps)
            )
    if kind(x.dtype) in "iu" and y.dtype != x.dtype:
        y = np.clip(np.rint(y), *finite_range(x.dtype))
    return np.where(outside, op.extrapolation_value.data, y) if outside.any() else y


def _sources(
    op: onnx.ResizeOp, extent: int, scale: float, count: int, window: Sequence[float]
) -> Array:
    """Where each output element lies in the input."""
    at: Array = np.arange(count, dtype=np.float64)
    centred = (at + 0.5) / scale - 0.5
    match mode := op.coordinate_transformation_mode.data:
        case "half_pixel":
            return centred
        case "half_pixel_symmetric":
            return centred + extent / 2 * (1 - count / (scale * extent))
        case "pytorch_half_pixel":
            return centred * (count > 1)
        case "tf_half_pixel_for_nn":
            return centred + 0.5
        case "asymmetric":
            return at / scale
        case "align_corners":
            return at * (extent - 1) / (count - 1) if count > 1 else at
        case "tf_crop_and_resize":
            share = at / (count - 1) if count > 1 else at + 0.5
            return (window[0] + share * (window[1] - window[0])) * (extent - 1)
        case _:
            raise ValueError(f"the coordinate_transformation_mode {mode!r} is unknown")


def _nearest(mode: str, source: Array) -> Array:
    source = source.round(9)  # So that rounding error in a scale does not break a tie.
    shift, direction = {
        "floor": (0, np.floor),
        "ceil": (0, np.ceil),
        "round_prefer_floor": (-0.5, np.ceil),
        "round_prefer_ceil": (0.5, np.floor),
    }[mode]
    return direction(source + shift).astype(np.int64)


def _taps(op: onnx.ResizeOp, source: Array, extent: int, scale: float) -> tuple[Array, Array]:
    """The indices and the weights, as [taps, outputs]."""
    radius = {"linear": 1, "cubic": 2}[op.mode.data]
    squeeze = min(scale, 1) if op.antialias.data else 1
    reach = math.ceil(radius / squeeze)
    indices = np.floor(source).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    d, a = np.abs(indices - source) * squeeze, op.cubic_coeff_a.data
    if radius == 1:
        weights = np.maximum(1 - d, 0)
    else:
        near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
        weights = np.where(d <= 1, near, far * (d < 2))
    if op.exclude_outside.data:
        weights *= (indices >= 0) & (indices < extent)
    return indices, weights / weights.sum(0)
