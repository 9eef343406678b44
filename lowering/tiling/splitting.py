"""The ways to cut a tensor into blocks, one for each tile."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...codelets.window import Window
from ...dialects.types import Spec
from ...dialects.vertex import Axis, Layout
from ...target.dtypes import Array, Shape

MIN_TILE_BYTES = 128
"""The smallest block that is worth the exchange which brings it to a tile of its own."""


def block_for(extent: int, parts: Any, grain: int = 1) -> Any:
    """The smallest multiple of `grain` with which `parts` blocks cover `extent`."""
    return -(-extent // (parts * grain)) * grain


@lru_cache(maxsize=4096)
def _cuts(extent: int, grain: int, tiles: int) -> tuple[Array, Array]:
    """Each distinct block size for one axis, and its number of parts, with parts ascending."""
    counts = np.arange(1, min(tiles, -(-extent // grain)) + 1)
    blocks = np.unique(block_for(extent, counts, grain))[::-1]
    return blocks, -(-extent // blocks)


def _extend(used: Array, parts: Array, tiles: int) -> tuple[Array, Array]:
    """The pairs of a candidate and a cut of one more axis that fit in `tiles`."""
    choices = np.searchsorted(parts, tiles // used, side="right")
    candidate = np.repeat(np.arange(len(used)), choices)
    return candidate, np.arange(len(candidate)) - np.repeat(choices.cumsum() - choices, choices)


class Splits(NamedTuple):
    """Candidate splits: block sizes and numbers of blocks, as `[axis, candidate]` arrays."""

    blocks: Array
    parts: Array


@lru_cache(maxsize=16)
def all_splits(extents: Shape, grains: Shape, tiles: int) -> Splits:
    """Every distinct way to cut `extents` into multiples of `grains` on at most `tiles` tiles."""
    blocks, used = np.zeros((0, 1), np.int64), np.ones(1, np.int64)
    for extent, grain in zip(extents, grains, strict=True):
        sizes, parts = _cuts(extent, grain, tiles)
        candidate, cut = _extend(used, parts, tiles)
        blocks, used = np.vstack([blocks[:, candidate], sizes[cut]]), used[candidate] * parts[cut]
    return Splits(blocks, -(-np.array(extents)[:, None] // blocks))


def cheapest(cycles: Array, memory: Array, limit: float) -> int:
    """The index of the fastest candidate within the memory limit, or else of the smallest."""
    fits = memory <= limit
    return int(np.where(fits, cycles, np.inf).argmin() if fits.any() else memory.argmin())


@lru_cache(maxsize=4096)
def spread(spec: Spec, tiles: int, whole: Shape = (), min_bytes: int = MIN_TILE_BYTES) -> Layout:
    """An even layout without copies, with long contiguous runs. The `whole` axes are not split."""
    shape, size = spec.shape, spec.dtype.itemsize
    tiles = min(tiles, math.prod(shape) * size // min_bytes)
    if tiles <= 1:
        return Layout(shape, spec.dtype, tuple(map(Axis.whole, shape)))
    # From the innermost axis out, keeping the cheapest candidate for each number of tiles.
    blocks, used, run = np.zeros((0, 1), np.int64), np.ones(1, np.int64), np.ones(1)
    cost = run
    for axis in reversed(range(len(shape))):
        sizes, parts = _cuts(shape[axis], 1, 1 if axis in whole else tiles)
        candidate, cut = _extend(used, parts, tiles)
        run = run[candidate] * np.where(used[candidate] == 1, sizes[cut], 1)
        blocks, used = np.vstack([sizes[cut], blocks[:, candidate]]), used[candidate] * parts[cut]
        cost = blocks.prod(axis=0, dtype=float) * (size / 4 + 1 / run)
        order = np.lexsort((cost, used))
        best = order[np.unique(used[order], return_index=True)[1]]
        blocks, used, run, cost = blocks[:, best], used[best], run[best], cost[best]
    chosen = [int(block) for block in blocks[:, cost.argmin()]]
    grid = [-(-extent // block) for extent, block in zip(shape, chosen, strict=True)]
    return Layout.split(spec, [Axis(axis, block, block) for axis, block in enumerate(chosen)], grid)


def grid_axes(extents: Sequence[int], blocks: Sequence[int]) -> tuple[list[Axis], list[int]]:
    """The layout axes that cut `extents` into `blocks`, one grid axis each, and that grid."""
    axes = [Axis(number, int(block), int(block)) for number, block in enumerate(blocks)]
    return axes, [-(-extent // axis.block) for extent, axis in zip(extents, axes, strict=True)]


def halo_blocks(window: Window, outputs: Sequence[Any]) -> list[Any]:
    """The input extents under a window for output blocks of `outputs`, which may be arrays."""
    axes = zip(outputs, window.spans, window.strides, strict=True)
    return [block * stride + max(span - stride, 0) for block, span, stride in axes]


def halo_axes(window: Window, outputs: Sequence[Axis], grid: Sequence[int]) -> list[Axis]:
    """The overlapping layout axes of a window's input, when its output is split as `outputs`."""
    blocks = halo_blocks(window, [axis.block for axis in outputs])
    return [
        Axis(axis.grid, axis.step * stride, block) if grid[axis.grid or 0] > 1 else Axis.whole(0)
        for axis, stride, block in zip(outputs, window.strides, blocks, strict=True)
    ]
