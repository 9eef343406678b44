"""Rules for Col2Im and DeformConv, which treat an image as columns of patches."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np

from ...codelets.window import Window
from ...dialects.base import require
from ...dialects.ipu import Tensor
from ...target.dtypes import BOOL, FLOAT32, Array, Shape
from .linear import biased, checked_kernel
from .padding import Border, explicit_border, window_of
from .registry import rule
from .sampling import Neighbour, clamp, interpolate, linear_neighbours


def _patch_counts(field: Shape, window: Window, border: Border) -> Shape:
    axes = zip(field, *border, window.spans, window.strides, strict=True)
    return tuple((low + n + high - span) // stride + 1 for n, low, high, span, stride in axes)


@rule("Col2Im", constants=["image_shape", "block_shape"])
def col2im(
    x: Tensor,
    image_shape: Array,
    block_shape: Array,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    field: Shape = tuple(image_shape.tolist())
    window, rank = window_of(field, block_shape.tolist(), strides, dilations), len(field)
    border = explicit_border(rank, pads, "NOTSET")
    counts = _patch_counts(field, window, border)
    blocks = math.prod(counts)
    require(x.shape[2] == blocks, f"the image has {blocks} blocks, but the input {x.shape[2]}")
    y = x.widen().reshape(x.shape[0], -1, *window.kernel, *counts)
    for axis, extent in enumerate(field):
        pair = y.moveaxis(2 + rank - axis, -1).moveaxis(2, -2)
        steps = window.dilations[axis], window.strides[axis]
        y = _overlap_add(pair, steps, border.before[axis], extent)
    return y.astype(x.dtype)


def _overlap_add(x: Tensor, steps: tuple[int, int], before: int, extent: int) -> Tensor:
    """Merges the last two axes: element (i, j) lands at `i * steps[0] + j * steps[1] - before`."""
    if x.shape[-2] > x.shape[-1]:
        return _overlap_add(x.moveaxis(-1, -2), (steps[1], steps[0]), before, extent)
    span = (x.shape[-1] - 1) * steps[1] + 1
    starts = (row * steps[0] - before for row in range(x.shape[-2]))
    rows = (
        x.builder.pad(x[..., row, :], [start], [extent - span - start], 0, steps[1:])
        for row, start in enumerate(starts)
    )
    return reduce(Tensor.__or__ if x.dtype == BOOL else add, rows)


@rule("DeformConv")
def deform_conv(
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int,
    offset_group: int,
    dilations: Sequence[int] = (),
    kernel_shape: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Tensor:
    """A convolution at shifted positions: the patches are sampled, then multiplied by `weights`."""
    (batch, channels), field, rank = x.shape[:2], x.shape[2:], x.rank - 2
    window = window_of(field, checked_kernel(weights, kernel_shape), strides, dilations)
    border = explicit_border(rank, pads, "NOTSET")
    output, size = _patch_counts(field, window, border), math.prod(window.kernel)
    expected = (batch, offset_group * size * rank, *output)
    require(offsets.shape == expected, f"the offsets must have the shape {list(expected)}")
    images = batch * offset_group
    shifts = offsets.widen().reshape(images, size, rank, *output)
    in_kernel = np.indices(window.kernel).reshape(rank, size, *[1] * rank)
    neighbours: list[list[Neighbour]] = []
    for axis, extent in enumerate(field):
        starts = np.arange(output[axis]) * window.strides[axis] - border.before[axis]
        at = x.builder.constant(starts.reshape(-1, *[1] * (rank - 1 - axis)), FLOAT32)
        at += (in_kernel[axis] * window.dilations[axis]).astype(FLOAT32)
        neighbours.append(linear_neighbours(clamp(at + shifts[:, :, axis], -1, extent)))
    if mask is not None:
        scale = mask.widen().reshape(images, size, *output)
        neighbours[0] = [Neighbour(at, weight * scale) for at, weight in neighbours[0]]
    patches = interpolate(x.widen().reshape(images, channels // offset_group, *field), neighbours)
    columns = patches.moveaxis(-1, 1).reshape(batch, group, -1, math.prod(output))
    y = weights.reshape(group, weights.shape[0] // group, -1) @ columns.astype(x.dtype)
    return biased(y.reshape(batch, weights.shape[0], *output), bias)
