"""Resize on the host, one axis at a time."""

import numpy as np

from ..dialects import onnx
from ..target.dtypes import Array, finite_range, kind
from .resampling import plan, stretches
from .standard import computes


@computes(onnx.ResizeOp)
def _resize(
    op: onnx.ResizeOp,
    x: Array,
    roi: Array | None = None,
    scales: Array | None = None,
    sizes: Array | None = None,
) -> Array:
    y, outside = x, np.zeros((), bool)
    for axis, indices, weights, beyond in plan(op, stretches(op, x.shape, scales, sizes), roi):
        trailing = (-1, *[1] * (x.ndim - 1 - axis))
        outside = outside | beyond.reshape(trailing)
        if weights is None:
            y = np.take(y, indices[0], axis)
        else:
            taps = zip(indices, weights, strict=True)
            y = np.asarray(sum(np.take(y, i, axis) * w.reshape(trailing) for i, w in taps))
    if kind(x.dtype) in "iu" and y.dtype != x.dtype:
        y = np.clip(np.rint(y), *finite_range(x.dtype))
    return np.where(outside, op.extrapolation_value.data, y) if outside.any() else y
