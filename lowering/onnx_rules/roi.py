"""Pools over regions of interest.

A region's size decides how many samples its bins take. So a loop takes one sample of every bin at
a time, until the largest region is done.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add

import numpy as np

from ...dialects.base import require
from ...dialects.ipu import Tensor
from ...target.dtypes import FLOAT32, INT32, extremes
from .registry import rule
from .sampling import Neighbour, clamp, linear_neighbours, read_pixels, weighted_corners


def _stacked(x: Tensor) -> Tensor:
    """The batch as one tall image, [1, C, N * H, W]."""
    batch, channels, height, width = x.shape
    return x.transpose(1, 0, 2, 3).reshape(1, channels, batch * height, width)


def _per_region(vector: Tensor) -> Tensor:
    """A value for each region, shaped to broadcast against `[1, regions, rows, columns]`."""
    return vector[None, :, None, None]


def _first_rows(x: Tensor, images: Tensor) -> Tensor:
    """Where each region's image starts in `_stacked`. A gather, so that a bad index is an error."""
    batch, _, height, _ = x.shape
    rows = x.builder.constant(np.arange(batch) * height, FLOAT32)
    return _per_region(x.builder.gather(rows, (images < 0).where(batch, images)))


def _bins(x: Tensor, count: int, axis: int) -> Tensor:
    return x.builder.constant(np.arange(count).reshape(-1, *[1] * (1 - axis)), FLOAT32)


def _over_samples(
    counts: Sequence[Tensor],
    initial: Tensor,
    accumulate: Callable[[Tensor, Sequence[Tensor]], Tensor],
    max_count: int | None = None,
) -> Tensor:
    """Folds `accumulate` over each bin's samples, whose rows and columns `counts` gives."""
    rows, columns = (count.maximum(0).astype(INT32) for count in counts)
    totals, divisor = rows * columns, columns.maximum(1)
    longest = totals.max()

    def body(i: Tensor, _: Tensor, so_far: Tensor) -> list[Tensor]:
        following = accumulate(
            so_far, [(i / divisor).astype(FLOAT32), (i % divisor).astype(FLOAT32)]
        )
        return [i + 1 < longest, (i < totals)[..., None].where(following, so_far)]

    return initial.builder.loop(max_count, [longest > 0, initial], body, conditional=True)[1]


@rule("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    batch_indices: Tensor,
    *,
    coordinate_transformation_mode: str,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
) -> Tensor:
    """RoiAlign. The mode "max" takes the largest weighted corner, as ONNX's reference does."""
    require(mode in ("avg", "max"), f"the mode {mode!r} is unknown")
    centred = coordinate_transformation_mode == "half_pixel"
    graph, output = x.builder, (output_height, output_width)
    image, first_rows = _stacked(x.widen()), _first_rows(x, batch_indices)
    corners = rois.widen() * spatial_scale - (0.5 if centred else 0)
    starts = [_per_region(corners[:, 1 - axis]) for axis in (0, 1)]
    spans = [_per_region(corners[:, 3 - axis]) - starts[axis] for axis in (0, 1)]
    sizes = [(s if centred else s.maximum(1)) / n for s, n in zip(spans, output, strict=True)]
    fixed = graph.full(sizes[0].shape, sampling_ratio, FLOAT32)
    counts = [fixed if sampling_ratio > 0 else size.map("ceil").maximum(0) for size in sizes]

    def neighbours(axis: int, sample: Tensor) -> list[Neighbour]:
        size, extent = sizes[axis], x.shape[2 + axis]
        at = starts[axis] + _bins(x, output[axis], axis) * size
        at += (sample + 0.5) * size / counts[axis]
        near = (at >= -1) & (at <= extent)
        return [
            Neighbour(p.minimum(extent - 1) + (0 if axis else first_rows), near.where(weight, 0))
            for p, weight in linear_neighbours(clamp(at, 0, extent - 1))
        ]

    def accumulate(so_far: Tensor, sample: Sequence[Tensor]) -> Tensor:
        terms = weighted_corners(image, [neighbours(axis, at) for axis, at in enumerate(sample)])
        return reduce(add if mode == "avg" else Tensor.maximum, terms, so_far)

    shape = (1, rois.shape[0], *output, x.shape[1])
    initial = graph.full(shape, 0 if mode == "avg" else -np.inf, FLOAT32)

    def fixed_body(i: Tensor, so_far: Tensor) -> list[Tensor]:
        return [
            accumulate(
                so_far, [at.astype(FLOAT32) for at in (i / sampling_ratio, i % sampling_ratio)]
            )
        ]

    if sampling_ratio > 0:  # A loop of fixed length has a gradient.
        (y,) = graph.loop(sampling_ratio**2, [initial], fixed_body)
    else:
        y = _over_samples(counts, initial, accumulate)
    samples = (counts[0] * counts[1])[..., None]
    y = y / samples.maximum(1) if mode == "avg" else (samples > 0).where(y, 0)
    return y[0].moveaxis(-1, 1).astype(x.dtype)


@rule("MaxRoiPool")
def max_roi_pool(
    x: Tensor, rois: Tensor, *, pooled_shape: Sequence[int], spatial_scale: float
) -> Tensor:
    image, first_rows = _stacked(x.widen()), _first_rows(x, rois[:, 0].astype(INT32))
    scaled = rois[:, 1:].widen() * spatial_scale
    corners = (scaled.map("abs") + 0.5).map("floor") * scaled.map("sign")
    firsts: list[Tensor] = []
    counts: list[Tensor] = []
    for axis, (count, extent) in enumerate(zip(pooled_shape, x.shape[2:], strict=True)):
        start, bins = _per_region(corners[:, 1 - axis]), _bins(x, count, axis)
        size = (_per_region(corners[:, 3 - axis]) - start + 1).maximum(1) / count
        firsts.append(clamp((bins * size).map("floor") + start, 0, extent))
        counts.append(clamp(((bins + 1) * size).map("ceil") + start, 0, extent) - firsts[-1])

    def accumulate(so_far: Tensor, sample: Sequence[Tensor]) -> Tensor:
        row, column = firsts[0] + sample[0] + first_rows, firsts[1] + sample[1]
        return so_far.maximum(read_pixels(image, [row, column]))

    shape = (1, rois.shape[0], *pooled_shape, x.shape[1])
    initial = x.builder.full(shape, extremes(FLOAT32)[0], FLOAT32)
    y = _over_samples(counts, initial, accumulate, x.shape[2] * x.shape[3])
    filled = (counts[0] > 0) & (counts[1] > 0)
    return filled[..., None].where(y, 0)[0].moveaxis(-1, 1).astype(x.dtype)
