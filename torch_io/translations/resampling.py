"""Interpolation, and sampling at the points of a grid."""

# pyright: basic, reportMissingImports=false

from typing import Any

import numpy as np
import torch

from ...onnx_io.builder import Value
from ...target.dtypes import Array, kind
from ..table import HostOnlyError, NoTranslationError, Site, expand, reshape, translates

_MOST_WEIGHTS = 1 << 24
"""The largest matrix of an axis's weights that is worked out. Beyond it, PyTorch decomposes."""


def _weights_along(b: Site, x: Value, axis: int, arguments: dict[str, Any]) -> Array:
    """Returns how much each input counts towards each output along one axis, as PyTorch has it.

    An interpolation treats its axes apart, so it shows that on one channel for each input.
    """
    assert b.call is not None
    op, extent, rank = b.call.op, x.size(axis), x.rank - 2
    if extent * max(extent, b.shape[axis]) > _MOST_WEIGHTS:
        raise NoTranslationError
    # PyTorch's antialiasing goes wrong on a single column, so the other axes have two entries.
    along = [[n if a == axis else 2 for a in range(2, x.rank)] for n in (extent, b.shape[axis])]
    dtype = torch.float64 if x.dtype == np.float64 else torch.float32
    units = torch.eye(extent, dtype=dtype, device="cpu")
    units = units.reshape(1, extent, extent, *[1] * (rank - 1)).movedim(2, axis)
    units = units.expand(1, extent, *along[0]).contiguous()
    scales = [name for name in arguments if name.startswith("scales")]
    others = dict.fromkeys(scales[a] for a in range(rank) if a != axis - 2)
    with torch.autocast("cpu", enabled=False):
        found = op(units, **arguments | others | {"output_size": along[1]})  # type: ignore[operator]
    return found.movedim(axis, 2).reshape(extent, b.shape[axis], -1)[..., 0].T.numpy()


def _nearest(b: Site, x: Value, arguments: dict[str, Any]) -> Value:
    """Returns the elements that PyTorch picks, which it shows on an image of coordinates.

    That has the true extents and layout, by which PyTorch chooses between kernels that differ.
    """
    assert b.call is not None
    op: Any = b.call.op
    is_channels_last = b.call.operands[0].strides[1] == 1 and x.rank > 3
    field, channels = x.shape[2:], min(x.size(1), 4)
    for axis, coordinates in enumerate(np.indices(field, np.float64), 2):
        image = torch.from_numpy(coordinates).expand(1, channels, *field)
        image = image.movedim(1, -1).contiguous().movedim(-1, 1) if is_channels_last else image
        with torch.autocast("cpu", enabled=False):
            picks = op(image, b.shape[2:], **arguments).movedim(axis, 0)
        x = _picked(b, x, axis, picks.flatten(1)[:, 0].long().numpy())
    return x


def _interpolated(b: Site, x: Value, **arguments: Any) -> Value:
    if "align_corners" not in arguments:
        return _nearest(b, x, arguments)
    if kind(x.dtype) != "f":  # which PyTorch interpolates in fixed point
        raise HostOnlyError
    weights = {axis: _weights_along(b, x, axis, arguments) for axis in range(2, x.rank)}
    for axis, matrix in weights.items():
        taps = int((matrix != 0).sum(1).max())
        places = np.argsort(matrix == 0, 1, kind="stable")[:, :taps]
        factors = np.take_along_axis(matrix, places, 1)
        places = np.where(factors != 0, places, places[:, :1])
        if (factors == 1).all():
            x = _picked(b, x, axis, places[:, 0])
            continue
        x, shape = x.widen(), (-1, *[1] * (x.rank - 1 - axis))
        terms = [
            _picked(b, x, axis, where) * b.constant(share.reshape(shape), x.dtype)
            for where, share in zip(places.T, factors.T, strict=True)
        ]
        x = sum(terms[1:], terms[0])
    return x


def _picked(b: Site, x: Value, axis: int, places: Array) -> Value:
    """Returns `x` at `places` along `axis`, as a view where each element is only repeated."""
    shape, times = x.shape, len(places) // x.size(axis)
    if not np.array_equal(places, np.arange(shape[axis]).repeat(times)):
        return b.op("Gather", x, b.constant(places), axis=axis)
    repeated = expand(x.unsqueeze(axis + 1), (*shape[: axis + 1], times, *shape[axis + 1 :]))
    return reshape(repeated, (*shape[:axis], len(places), *shape[axis + 1 :]))


@translates("upsample_nearest1d _upsample_nearest_exact1d upsample_linear1d", unused="output_size")
def resize_line(
    b: Site, x: Value, scales: float | None, align_corners: bool | None = None
) -> Value:
    return _interpolated(b, x, **_corners(align_corners), scales=scales)


@translates(
    """
    upsample_nearest2d _upsample_nearest_exact2d upsample_bilinear2d upsample_bicubic2d
    _upsample_bilinear2d_aa _upsample_bicubic2d_aa
    """,
    unused="output_size",
)
def resize_image(
    b: Site,
    x: Value,
    scales_h: float | None,
    scales_w: float | None,
    align_corners: bool | None = None,
) -> Value:
    return _interpolated(b, x, **_corners(align_corners), scales_h=scales_h, scales_w=scales_w)


@translates(
    "upsample_nearest3d _upsample_nearest_exact3d upsample_trilinear3d", unused="output_size"
)
def resize_volume(
    b: Site,
    x: Value,
    scales_d: float | None,
    scales_h: float | None,
    scales_w: float | None,
    align_corners: bool | None = None,
) -> Value:
    scales = {"scales_d": scales_d, "scales_h": scales_h, "scales_w": scales_w}
    return _interpolated(b, x, **_corners(align_corners), **scales)


def _corners(align_corners: bool | None) -> dict[str, bool]:
    return {} if align_corners is None else {"align_corners": align_corners}


@translates("grid_sampler_2d grid_sampler_3d")
def sample(
    b: Site, x: Value, grid: Value, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Value:
    settings = {
        "mode": ("linear", "nearest", "cubic")[interpolation_mode],
        "padding_mode": ("zeros", "border", "reflection")[padding_mode],
    }
    return b.op("GridSample", x, grid, align_corners=int(align_corners), **settings)
