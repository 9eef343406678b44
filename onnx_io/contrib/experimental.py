"""The experimental ops that ONNX has dropped, and that onnxruntime still runs."""

from ...dialects.base import require
from ..builder import Builder, Value
from .table import contrib_op


@contrib_op("Affine", "X", domain="")
def affine(b: Builder, x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return x * alpha + beta


@contrib_op("ImageScaler", "input", "output", domain="")
def image_scaler(
    b: Builder, x: Value, *, scale: float = 1.0, bias: tuple[float, ...] = ()
) -> Value:
    if not bias:
        return x * scale
    fits = x.has_shape(None, len(bias), None, None)
    require(fits, f"{x.ssa.type} is not a batch of images with {len(bias)} channels")
    return x * scale + b.constant(bias, x.dtype).reshape(-1, 1, 1)


@contrib_op("Crop", "input", "output", domain="")
def crop(b: Builder, x: Value, *, border: tuple[int, ...], scale: tuple[int, ...] = ()) -> Value:
    require(x.has_shape(None, None, None, None), "its input must have four axes")
    require(len(border) == 4 and len(scale) in (0, 2), "border needs four values, and scale two")
    left, top, right, bottom = border
    for axis, start, margin in ((2, top, bottom), (3, left, right)):
        extent = x.extent(axis)
        stop = start + scale[axis - 2] if scale else extent - margin
        if isinstance(extent, int) and isinstance(stop, int):
            require(0 <= start <= stop <= extent, f"it crops beyond an axis of {extent}")
        x = x.slice(axis, start, stop)
    return x
