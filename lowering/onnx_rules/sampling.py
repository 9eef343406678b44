"""Ops that read an image between its pixels, at positions known only at run time."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import product
from operator import add, mul
from typing import NamedTuple

import numpy as np

from ...dialects.base import require
from ...dialects.ipu import Tensor
from ...evaluator.resampling import cubic_far, cubic_near
from ...target.dtypes import FLOAT32, INT32, Array, Shape
from .registry import rule
from .resize import interpolable

CUBIC_COEFFICIENT = -0.75


class Neighbour(NamedTuple):
    """A pixel near each sample along one axis: its position, as a whole float, and its weight."""

    position: Tensor
    weight: Tensor


def linear_neighbours(at: Tensor) -> list[Neighbour]:
    """The two pixels around each position in `at`, weighted for linear interpolation."""
    low = at.map("floor")
    share = at - low
    return [Neighbour(low, 1 - share), Neighbour(low + 1, share)]


def cubic_neighbours(at: Tensor) -> list[Neighbour]:
    """The four pixels around each position in `at`, weighted for cubic interpolation."""
    low, a = at.map("floor"), CUBIC_COEFFICIENT
    t = at - low
    weights = cubic_far(1 + t, a), cubic_near(t, a), cubic_near(1 - t, a), cubic_far(2 - t, a)
    return [Neighbour(low + offset, weight) for offset, weight in enumerate(weights, -1)]


def clamp(at: Tensor, low: float, high: float) -> Tensor:
    return at.maximum(low).minimum(high)


def read_pixels(image: Tensor, positions: Sequence[Tensor]) -> Tensor:
    """The pixels of an [N, C, ...] image as [N, ..., C], and zeros outside it.

    There is a tensor of whole positions for each spatial axis. They broadcast to [N, ...].
    """
    (batch, channels), field = image.shape[:2], image.shape[2:]
    axes = list(zip(positions, field, strict=True))
    inside = reduce(Tensor.__and__, ((at >= 0) & (at < extent) for at, extent in axes))
    flat = positions[0].astype(INT32)
    for at, extent in axes[1:]:
        flat = flat * extent + at.astype(INT32)
    rows = image.reshape(batch, channels, math.prod(field)).transpose(0, 2, 1)
    indices = inside.where(flat, -1)
    return image.builder.gather(rows, indices, 1, batch_axes=1, zero_out_of_range=True)


def weighted_corners(image: Tensor, axes: Sequence[Sequence[Neighbour]]) -> Iterator[Tensor]:
    """The terms of an interpolation: one for each choice of a neighbour on every axis."""
    for corner in product(*axes):
        weight = reduce(mul, (neighbour.weight for neighbour in corner))
        yield read_pixels(image, [neighbour.position for neighbour in corner]) * weight[..., None]


def interpolate(image: Tensor, axes: Sequence[Sequence[Neighbour]]) -> Tensor:
    """The samples of an [N, C, ...] image as [N, ..., C], given their neighbours on each axis."""
    return reduce(add, weighted_corners(image, axes))


def _padded(at: Tensor, extent: int, padding_mode: str, align_corners: int) -> Tensor:
    """The position inside the image that `at` stands for under the padding mode."""
    if padding_mode == "zeros":
        return at
    margin = 0 if align_corners else 0.5
    span = extent - 1 + 2 * margin
    if padding_mode == "reflection" and span:
        distance = (at + margin).map("abs") % (2 * span)
        at = distance.minimum(2 * span - distance) - margin
    return clamp(at, 0, extent - 1).with_gradient_of(((at > 0) & (at < extent - 1)).where(at, 0))


@rule("GridSample")
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int, mode: str, padding_mode: str
) -> Tensor:
    """`x` sampled at the points of `grid`. The padding applies to each neighbour, as in PyTorch."""
    require(mode in ("nearest", "linear", "cubic"), f"the mode {mode!r} is unknown")
    known = padding_mode in ("zeros", "border", "reflection")
    require(known, f"the padding_mode {padding_mode!r} is unknown")
    field = x.shape[2:]
    require(grid.shape[-1] == len(field), f"the grid needs {len(field)} coordinates a point")

    def position(axis: int) -> Tensor:
        unit, extent = grid[..., -1 - axis].widen() + 1, field[axis]
        at = unit / 2 * (extent - 1) if align_corners else (unit * extent - 1) / 2
        # Further out nothing changes, and an infinite position would have no weights.
        return at if padding_mode == "reflection" else clamp(at, -3, extent + 2)

    def padded(at: Tensor, axis: int) -> Tensor:
        return _padded(at, field[axis], padding_mode, align_corners)

    axes = range(len(field))
    if mode == "nearest":
        y = read_pixels(x, [padded(position(axis).map("round"), axis) for axis in axes])
    else:
        around = linear_neighbours if mode == "linear" else cubic_neighbours
        neighbours = [
            [Neighbour(padded(at, axis), w) for at, w in around(position(axis))] for axis in axes
        ]
        y = interpolate(interpolable(x), neighbours).astype(x.dtype)
    if mode == "linear" and padding_mode != "zeros":
        # PyTorch pads the position instead. Only the slopes on a pixel's centre differ.
        neighbours = [linear_neighbours(padded(position(axis), axis)) for axis in axes]
        y = y.with_gradient_of(interpolate(interpolable(x), neighbours))
    return y.moveaxis(-1, 1)


@rule("AffineGrid", constants=["size"])
def affine_grid(theta: Tensor, size: Array, *, align_corners: int) -> Tensor:
    field: Shape = tuple(size[2:].tolist())
    rank = len(field)
    require(theta.shape[1:] == (rank, rank + 1), f"theta must be [N, {rank}, {rank + 1}]")
    columns = theta.widen().reshape(theta.shape[0], *[1] * rank, rank, rank + 1)
    grid = columns[..., rank]
    for axis, extent in enumerate(field):
        edge = 1 if align_corners else 1 - 1 / extent
        steps = np.linspace(-edge, edge, extent).reshape(-1, *[1] * (rank - axis))
        grid += columns[..., rank - 1 - axis] * steps.astype(FLOAT32)
    return grid.astype(theta.dtype)
