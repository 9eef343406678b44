"""How much of each tile's memory an allocated vertex program takes."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp, NameLoc
from xdsl.ir import Block, BlockArgument, Operation

from ..dialects.entries import entries_of
from ..dialects.module import Node, chip_of, node_at, node_of, tile_count
from ..dialects.types import Spec
from ..dialects.vertex import Layout
from ..target import Target
from ..target.dtypes import Array
from .liveness import Buffer, Liveness, address_of


class LiveVariable(NamedTuple):
    """The origin and the size of a variable that is live at some step."""

    node: Node
    """What it holds: the result of a node, or what a loop says that it carries."""
    spec: Spec
    tile_bytes: int
    permanent: bool
    total_bytes: int
    """Its bytes on all tiles, with its padding and copies."""
    partial: bool
    made_by: Node
    """The node of the op that first writes it."""


@dataclass(frozen=True)
class MemoryUsage:
    """The memory figures of an allocated vertex program, by tile and by step."""

    target: Target
    tile_bytes: Array
    """For each tile: the top address in use, plus the allowance for code and stacks."""
    live_bytes: Array
    """For each step: the bytes of the live variables on all tiles, with padding and copies."""
    largest_live: list[LiveVariable]
    """The variables on the fullest tile at the step where it holds the most, the largest first."""
    steps: list[Operation]
    live_at_peak: list[LiveVariable]
    """The variables at the step where all tiles together hold the most, the largest first."""

    @property
    def ipus(self) -> int:
        return len(self.tile_bytes) // self.target.tiles

    @property
    def fullest_tile(self) -> int:
        return int(self.tile_bytes.argmax())

    @property
    def peak_tile_bytes(self) -> int:
        return int(self.tile_bytes.max())

    @property
    def peak_total_bytes(self) -> int:
        return int(self.live_bytes.max(initial=0))

    @property
    def always_live_bytes(self) -> int:
        """The bytes of the weights and other constants, on all tiles."""
        return sum(variable.total_bytes for variable in self.live_at_peak if variable.permanent)

    @property
    def fits(self) -> bool:
        return self.peak_tile_bytes <= self.target.tile_bytes


def tile_key(layout: Layout) -> slice | Array:
    """Returns the index that selects a variable's tiles from a vector over all tiles."""
    return slice(*layout.tile_span) if isinstance(layout.tiles, int) else layout.tile_numbers


def emptiest_tiles(load: Array, count: int) -> int:
    """Returns the first of the `count` consecutive tiles that have the least `load` in all."""
    sums = np.append(0, load.cumsum())
    return int((sums[count:] - sums[:-count]).argmin())


def memory_usage(module: ModuleOp) -> MemoryUsage:
    """Returns the memory figures of an allocated vertex program."""
    target, liveness = chip_of(module), Liveness(module)
    buffers, steps = liveness.buffers, len(liveness.steps)
    top = np.zeros(tile_count(module), np.int64)
    for buffer in buffers:
        if size := buffer.layout.tile_bytes:
            tiles = tile_key(buffer.layout)
            top[tiles] = np.maximum(top[tiles], address_of(buffer.values[0]) + size)
    total = _live_bytes_by_step(buffers, [_total_bytes(buffer.layout) for buffer in buffers], steps)
    at_peak = _live_at(buffers, int(total.argmax())) if steps else []
    at_peak.sort(key=lambda variable: -variable.total_bytes)

    on_fullest = [buffer for buffer in buffers if _is_on(buffer.layout, int(top.argmax()))]
    peak = int(
        _live_bytes_by_step(
            on_fullest, [b.layout.tile_bytes for b in on_fullest], max(steps, 1)
        ).argmax()
    )
    live = _live_at(on_fullest, peak)
    live.sort(key=lambda variable: -variable.tile_bytes)
    return MemoryUsage(target, top + target.reserved_bytes, total, live, liveness.steps, at_peak)


def least_tile_bytes(module: ModuleOp) -> float:
    """Returns the bytes that the tiles of one IPU must hold on average, however ops are planned.

    It counts the weights and what passes from node to node, without padding, copies or gaps.
    """
    tiles, liveness = chip_of(module).tiles, Liveness(module)
    nodes = list(map(node_of, liveness.steps))
    starts = [n for n in range(1, len(nodes)) if nodes[n] != nodes[n - 1]] + [len(nodes)]
    change = np.zeros((tile_count(module) // tiles, len(nodes) + 1), np.int64)
    for buffer in liveness.buffers:
        if (layout := buffer.layout).combiner is None:
            size, ipu = (
                math.prod(layout.shape) * layout.dtype.itemsize,
                layout.tile_span[0] // tiles,
            )
            for made, last in buffer.spans:
                first = made if buffer.permanent else starts[bisect_right(starts, made)]
                if first <= last and (buffer.permanent or not layout.has_copies):
                    change[ipu, first] += size
                    change[ipu, last + 1] -= size
    return change.cumsum(axis=1).max() / tiles


def _live_at(buffers: list[Buffer], step: int) -> list[LiveVariable]:
    return [_describe(each) for each in buffers if any(a <= step <= b for a, b in each.spans)]


def _total_bytes(layout: Layout) -> int:
    return layout.block_bytes * layout.tile_count


def _is_on(layout: Layout, tile: int) -> bool:
    return tile in (range(*layout.tile_span) if isinstance(layout.tiles, int) else layout.tiles)


def _live_bytes_by_step(buffers: list[Buffer], sizes: list[int], steps: int) -> Array:
    change = [0] * (steps + 1)
    for buffer, size in zip(buffers, sizes, strict=True):
        for first, last in buffer.spans:
            change[first] += size
            change[last + 1] -= size
    return np.cumsum(change)[:-1]


def _describe(buffer: Buffer) -> LiveVariable:
    owner = buffer.values[0].owner
    op = owner.parent_op() if isinstance(owner, Block) else owner
    assert op is not None
    layout = buffer.layout
    carried = (x.location for x in buffer.values if isinstance(x, BlockArgument))
    named = (location for location in carried if isinstance(location, NameLoc))
    return LiveVariable(
        node_at(op.location if buffer.permanent else next(named, op.location), op.name),
        layout.spec,
        layout.tile_bytes,
        buffer.permanent,
        _total_bytes(layout),
        partial=layout.combiner is not None,
        made_by=node_of(op),
    )


def find_overlap(module: ModuleOp) -> tuple[LiveVariable, LiveVariable] | None:
    """Returns two variables that are live at once and share bytes on some tile, or None."""
    if entries := entries_of(module):
        return next(filter(None, map(find_overlap, entries)), None)
    lives = [(b, span) for b in Liveness(module).buffers if b.layout.tile_bytes for span in b.spans]
    buffers = [buffer for buffer, _ in lives]
    rows = [
        (first, last + 1, *b.layout.tile_span, address, address + b.layout.tile_bytes)
        for b, (first, last) in lives
        for address in (address_of(b.values[0]),)
    ]
    boxes = np.array(rows, np.int64).reshape(-1, 3, 2)
    for number, (buffer, box) in enumerate(zip(buffers, boxes, strict=True)):
        earlier = boxes[:number]
        meets = ((earlier[..., 0] < box[:, 1]) & (box[:, 0] < earlier[..., 1])).all(axis=1)
        for other in (buffers[index] for index in np.flatnonzero(meets).tolist()):
            if np.intersect1d(other.layout.tile_numbers, buffer.layout.tile_numbers).size:
                return _describe(other), _describe(buffer)
    return None
