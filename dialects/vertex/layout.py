"""A variable's logical shape, and which part of it each tile holds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np

from ...codelets.combiners import Combiner
from ...target.dtypes import FLOAT16, Array, DType, Shape, on_tiles
from ...utils.memo import memoised
from ..base import require
from ..types import Spec

ALIGNMENT = 8
"""The number of bytes that every address is a multiple of."""
_placing = attrgetter("shape", "axes", "grid", "tiles", "combiner")
"""Gives all fields of a layout but its dtype."""


class Axis(NamedTuple):
    """How one axis of a variable is divided among the tiles.

    Position i on grid axis `grid` holds `[i * step, i * step + block)`. With no grid axis, every
    tile holds the whole axis. What lies past the extent is padding. The entries along a `partial`
    axis are partial results, which are still to be combined.
    """

    grid: int | None
    step: int
    block: int
    partial: bool = False

    @classmethod
    def whole(cls, extent: int) -> "Axis":
        """Returns an axis of `extent` that each tile holds all of."""
        return cls(None, extent, extent)


@dataclass(frozen=True)
class Layout:
    """A variable's shape and dtype, and the block of it that each tile of a grid holds.

    A grid axis that no axis is divided over is a multicast: each tile along it holds a copy.
    """

    shape: Shape
    dtype: DType
    axes: tuple[Axis, ...]
    grid: Shape = ()
    tiles: int | tuple[int, ...] = 0
    """The first of a range of tiles, or a tile for each grid position in row-major order."""
    combiner: Combiner | None = None
    """The operation that will reduce the partial axes, or None if there are none."""

    @classmethod
    def split(cls, spec: Spec, axes: Sequence[Axis], grid: Sequence[int], first: int = 0) -> Self:
        """Returns the layout of `spec` over a grid on consecutive tiles from `first`.

        Grid axes of extent 1 are dropped, so that equal placements compare equal.
        """
        kept = [axis for axis, parts in enumerate(grid) if parts > 1]
        renamed = tuple(
            axis._replace(grid=kept.index(axis.grid))
            if axis.grid in kept
            else Axis.whole(max(axis.block, extent))._replace(partial=axis.partial)
            for axis, extent in zip(axes, spec.shape, strict=True)
        )
        return cls(spec.shape, spec.dtype, renamed, tuple(grid[axis] for axis in kept), first)

    @memoised
    def verify(self) -> None:
        require(on_tiles(self.dtype), f"the tiles cannot hold the type {self.dtype}")
        require(len(self.axes) == len(self.shape), "a layout needs an entry for each axis")
        require(min(self.grid, default=1) >= 1, "a grid cannot be empty")
        named = [axis.grid for axis in self.axes if axis.grid is not None]
        require(len(named) == len(set(named)), "two axes are split over one grid axis")
        require(all(0 <= g < len(self.grid) for g in named), "an axis names no axis of the grid")
        for number, (axis, extent) in enumerate(zip(self.axes, self.shape, strict=True)):
            covered = self.covered(axis)
            require(0 <= axis.step <= axis.block, f"axis {number} has gaps between its blocks")
            require(
                covered >= extent, f"the blocks cover {covered} of the {extent} on axis {number}"
            )
            used = axis.grid is None or (self.grid[axis.grid] - 1) * axis.step < extent
            require(used, f"axis {number} leaves a tile with nothing but padding")
            advances = axis.grid is None or axis.step > 0 or covered == extent
            require(advances, f"axis {number} has a step of 0, so it cannot be padded")
        has_partials = any(axis.partial for axis in self.axes)
        require(has_partials == (self.combiner is not None), "partial axes go with a combiner")
        if isinstance(self.tiles, tuple):
            count = len(self.tiles)
            require(
                count == self.tile_count, f"the grid needs {self.tile_count} tiles, not {count}"
            )
        require(self.tile_span[0] >= 0, "a tile number cannot be negative")

    @cached_property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)

    @cached_property
    def block(self) -> Shape:
        """The shape of the block on each tile, with its halo and padding."""
        return tuple(axis.block for axis in self.axes)

    @cached_property
    def tile_count(self) -> int:
        """The number of grid positions. A tile that `tiles` repeats counts each time."""
        return math.prod(self.grid)

    @property
    def tile_span(self) -> tuple[int, int]:
        """The lowest tile, and one past the highest."""
        if isinstance(self.tiles, int):
            return self.tiles, self.tiles + self.tile_count
        return min(self.tiles), max(self.tiles) + 1

    @property
    def tile_numbers(self) -> Array:
        """The tile of each grid position, in row-major order."""
        return np.arange(*self.tile_span) if isinstance(self.tiles, int) else np.array(self.tiles)

    @cached_property
    def slots(self) -> Array:
        """For each grid position, how many earlier ones are on its tile. Their blocks stack up."""
        tiles = self.tile_numbers
        order = np.argsort(tiles, kind="stable")
        slots = np.empty_like(order)
        slots[order] = np.arange(len(tiles)) - np.searchsorted(tiles[order], tiles[order])
        return slots

    @cached_property
    def block_bytes(self) -> int:
        """The bytes of one block, rounded up to the alignment."""
        return -(-math.prod(self.block) * self.dtype.itemsize // ALIGNMENT) * ALIGNMENT

    @cached_property
    def tile_bytes(self) -> int:
        """The bytes that the variable takes on each of its tiles, starting at its address."""
        depth = 1 if isinstance(self.tiles, int) else int(self.slots.max()) + 1
        return depth * self.block_bytes

    def covered(self, axis: Axis) -> int:
        """The extent of an axis with its padding."""
        return axis.block + (0 if axis.grid is None else (self.grid[axis.grid] - 1) * axis.step)

    @property
    def multicast_axes(self) -> Shape:
        """The grid axes along which the tiles hold copies of the same block."""
        named = {axis.grid for axis in self.axes}
        return tuple(g for g, parts in enumerate(self.grid) if g not in named and parts > 1)

    @cached_property
    def copies(self) -> int:
        """The number of tiles that hold each block, through a multicast."""
        return math.prod(self.grid[axis] for axis in self.multicast_axes)

    @property
    def has_copies(self) -> bool:
        """Whether an element is on several tiles, through a multicast or a halo."""
        return bool(self.multicast_axes) or any(axis.block > axis.step for axis in self.axes)

    @property
    def whole_shape(self) -> Shape:
        """The shape of the variable as one whole array, in which partial axes are already reduced.

        Partial sums in float16 keep their axis, so that they round as they do on the tiles.
        """
        if self.combiner == "add" and self.dtype == FLOAT16:
            return self.shape
        return tuple(1 if a.partial else n for a, n in zip(self.axes, self.shape, strict=True))

    def same_tiles(self, other: "Layout") -> bool:
        return (self.grid, self.tiles) == (other.grid, other.tiles)

    def same_storage(self, other: "Layout") -> bool:
        """Whether equal elements of the two would lie at equal addresses."""
        return self.dtype.itemsize == other.dtype.itemsize and _placing(self) == _placing(other)

    @memoised
    def broadcasting(self, spec: Spec) -> "Layout":
        """Returns the layout of an elementwise operand of type `spec` on the same tiles.

        Each tile holds a copy along the axes on which the operand is broadcast.
        """
        pairs = zip(self.axes, self.shape, spec.shape, strict=True)
        axes = tuple(axis if mine == its else Axis.whole(1) for axis, mine, its in pairs)
        return Layout(spec.shape, spec.dtype, axes, self.grid, self.tiles)

    @memoised
    def starting_at(self, first: int) -> "Layout":
        """Returns the same blocks on consecutive tiles from `first`."""
        return Layout(self.shape, self.dtype, self.axes, self.grid, first, self.combiner)

    def scalar(self, dtype: DType) -> "Layout":
        """Returns the layout of a scalar that has a copy on each of the same tiles."""
        return Layout((), dtype, (), self.grid, self.tiles)

    def stacked(self, count: int) -> "Layout":
        """Returns the layout of `count` such variables, on a new first axis that is not divided."""
        return replace(self, shape=(count, *self.shape), axes=(Axis.whole(count), *self.axes))
