"""The memory of an IPU as one array, `[tiles, bytes]`, and the variables in it."""

import math

import numpy as np

from ...dialects.vertex import Layout
from ...target.dtypes import Array, DType

_POISON = 0x7FFF
"""The 16-bit word that fills unused memory: NaN as a float, and far out of range as an index."""


def _unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def _poison_for(dtype: DType) -> Array:
    return np.full(4, _POISON, np.uint16).view(_unsigned(dtype))[-1]


class TileMemory:
    """The bytes of every tile. All that are not part of a live value hold poison."""

    def __init__(self, tiles: int, size: int) -> None:
        self._bytes = np.full((tiles, size // 2), _POISON, np.uint16).view(np.uint8)

    def _byte_index(
        self, layout: Layout, address: int, size: int
    ) -> tuple[slice | Array, slice | Array]:
        """Returns the index into `[tiles, bytes]` of the first `size` bytes of each block."""
        if isinstance(layout.tiles, int):
            return slice(*layout.tile_span), slice(address, address + size)
        starts = address + layout.slots * layout.block_bytes
        return layout.tile_numbers[:, None], starts[:, None] + np.arange(size)

    def _blocks(self, layout: Layout, address: int) -> Array:
        """Returns `[*grid, *block]` as raw bits: a view for a range of tiles, else a copy."""
        size = math.prod(layout.block) * layout.dtype.itemsize
        rows = self._bytes[self._byte_index(layout, address, size)]
        return rows.view(_unsigned(layout.dtype)).reshape(layout.grid + layout.block)

    def poison(self, layout: Layout, address: int) -> None:
        """Overwrites the variable at `address` with poison."""
        key = self._byte_index(layout, address, layout.block_bytes)
        if isinstance(layout.tiles, int):
            self._bytes[key].view(np.uint16)[...] = _POISON
        else:
            self._bytes[key] = np.full(layout.block_bytes // 2, _POISON, np.uint16).view(np.uint8)

    def load_blocks(self, layout: Layout, address: int, padding: float | None = None) -> Array:
        """Returns a copy of a variable as `[*grid, *block]`, with any `padding` value filled in."""
        blocks = self._blocks(layout, address).copy().view(layout.dtype)
        if padding is not None:
            _fill_padding(blocks, layout, np.array(padding).astype(layout.dtype))
        return blocks

    def store_blocks(self, layout: Layout, address: int, blocks: Array) -> None:
        """Writes `[*grid, *block]` to a variable, and poisons its padding."""
        assert blocks.dtype == layout.dtype, f"a {layout.spec} was given {blocks.dtype}"
        stored = self._blocks(layout, address)
        stored[...] = blocks.view(stored.dtype)
        _fill_padding(stored, layout, _poison_for(layout.dtype))
        if not isinstance(layout.tiles, int):
            rows = stored.reshape(layout.tile_count, math.prod(layout.block)).view(np.uint8)
            self._bytes[self._byte_index(layout, address, rows.shape[1])] = rows

    def load(self, layout: Layout, address: int) -> Array:
        """Returns a variable as a whole tensor, gathered from the tiles."""
        padded = np.empty([layout.covered(axis) for axis in layout.axes], _unsigned(layout.dtype))
        copies = layout.multicast_axes
        one_copy = [
            slice(-1, None) if g in copies else slice(None) for g in range(len(layout.grid))
        ]
        _as_blocks(padded, layout)[...] = self._blocks(layout, address)[(*one_copy, ...)]
        return padded[(*map(slice, layout.shape), ...)].view(layout.dtype)

    def store(self, layout: Layout, address: int, value: Array) -> None:
        """Writes a whole tensor to a variable, giving each tile its block."""
        padded = value.view(_unsigned(layout.dtype))
        covered = tuple(layout.covered(axis) for axis in layout.axes)
        if covered != layout.shape:
            padded, inner = np.empty(covered, padded.dtype), padded
            padded[tuple(map(slice, layout.shape))] = inner
        self.store_blocks(layout, address, _as_blocks(padded, layout).view(layout.dtype))


def _as_blocks(padded: Array, layout: Layout) -> Array:
    """Returns a view of a padded tensor as `[*grid, *block]`, with extent 1 on multicast axes."""
    parts, steps = [1] * len(layout.grid), [0] * len(layout.grid)
    for axis, stride in zip(layout.axes, padded.strides, strict=True):
        if axis.grid is not None:
            parts[axis.grid], steps[axis.grid] = layout.grid[axis.grid], axis.step * stride
    return np.lib.stride_tricks.as_strided(
        padded, (*parts, *layout.block), (*steps, *padded.strides)
    )


def without_padding(blocks: Array, layout: Layout) -> Array:
    """Returns a copy of `[*grid, *block]`, or of what broadcasts to it, with zeros as padding."""
    cleared = np.array(np.broadcast_to(blocks, layout.grid + layout.block))
    _fill_padding(cleared, layout, np.zeros((), blocks.dtype))
    return cleared


def _fill_padding(blocks: Array, layout: Layout, value: Array) -> None:
    """Writes `value` to the elements of `blocks` that lie beyond the tensor's shape."""
    for number, (axis, extent) in enumerate(zip(layout.axes, layout.shape, strict=True)):
        excess = layout.covered(axis) - extent
        if excess <= 0:
            continue
        along = np.moveaxis(blocks, len(layout.grid) + number, -1)
        if axis.grid is None:
            along[..., extent:] = value
            continue
        # With a halo, the padding can begin before the last tile.
        for back, beyond in enumerate(range(excess, 0, -axis.step)[: layout.grid[axis.grid]]):
            np.moveaxis(along, axis.grid, 0)[-1 - back, ..., -beyond:] = value
