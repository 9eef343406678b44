"""What each tile sends and receives in an exchange. Data that stays on its tile counts too."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Operation

from ..codelets.conv import ConvPartial, ExpandKernel
from ..codelets.packed_product import PackedProduct
from ..dialects.module import target_of
from ..dialects.vertex import ExchangeOp, Layout, Piece, RunOp, layout_of
from ..dialects.views import Broadcast, Slice, chain_shape
from ..target import Target
from ..target.dtypes import Array
from .routing import Routed, contiguous_run, routed_traffic
from .strides import access


class Traffic(NamedTuple):
    """The bytes that an exchange moves, and the cycles that it takes."""

    received_bytes: int
    """The bytes that all tiles receive together. Each copy of a multicast counts."""
    cycles: int
    """The cycles of the busiest sender or receiver. A multicast is sent once."""


def transfer_cycles(target: Target, size: Any, run_bytes: Any, paired: Any = False) -> Any:
    """Returns a tile's cycles to exchange `size` bytes in contiguous runs of `run_bytes`.

    It takes numbers or arrays. Two neighbours that receive the same data (`paired`) share their
    bus, at twice the width. The rates follow the planners in Graphcore's PopLibs, which count on
    that only for a product's activations, if its output channels are split an even number of ways.
    """
    width = target.exchange_bytes_per_cycle * (1 + paired)
    return size / width + size / run_bytes * target.message_cycles


def traffic(op: ExchangeOp, target: Target) -> Traffic:
    """Returns the bytes and the cycles of an exchange."""
    if routed := _routed(op, target):
        return Traffic(routed.received_bytes, routed.cycles)
    sources = tuple(layout_of(source) for source in op.operands)
    result, readers = layout_of(op.result), op.result.uses
    paired = (
        len(result.grid) - 1 in result.multicast_axes
        and result.grid[-1] % 2 == 0
        and any(use.index == 0 and _starts_product(use.operation) for use in readers)
    )
    return layout_traffic(target, sources, op.pieces.data, result, paired)


def _routed(op: ExchangeOp, target: Target) -> Routed | None:
    if (taken := op.taken) is None:
        return None
    return routed_traffic(target, layout_of(op.operands[0]), *taken, layout_of(op.result))


def _starts_product(op: Operation) -> bool:
    starts = ConvPartial | ExpandKernel | PackedProduct
    return isinstance(op, RunOp) and isinstance(op.codelet.data, starts)


@lru_cache(maxsize=4096)
def layout_traffic(
    target: Target,
    sources: tuple[Layout, ...],
    pieces: tuple[Piece, ...],
    result: Layout,
    paired: bool = False,
) -> Traffic:
    """Returns the traffic of an exchange that makes `result` of a piece of each source."""
    size = result.dtype.itemsize
    sending = np.zeros(max((source.tile_span[1] for source in sources), default=0))
    receiving, total = np.zeros(result.grid), 0
    for source, piece in zip(sources, pieces, strict=True):
        ranges = piece.ranges(chain_shape(source.shape, piece.views))
        run = min(
            access(source.shape, piece.views).run, contiguous_run(source), contiguous_run(result)
        )
        run_bytes = size * (1 if piece.strides and piece.strides[-1] > 1 else run)
        received = _elements_held(result, ranges) * size
        total += int(received.sum())
        receiving += transfer_cycles(target, received, run_bytes, paired)
        sent = transfer_cycles(target, _elements_sent(source, piece) * size, run_bytes)
        np.add.at(sending, source.tile_numbers, sent.reshape(-1))
    by_tile = np.bincount(result.tile_numbers, receiving.reshape(-1))
    return Traffic(total, math.ceil(max(sending.max(initial=0), by_tile.max())))


def messages(op: ExchangeOp) -> Iterator[tuple[Layout, Array]]:
    """Yields variables of an exchange, with the messages that each of their tiles sends or takes.

    A sender streams its part of a piece once. A receiver takes a message from each of its senders.
    """
    result = layout_of(op.result)
    if routed := _routed(op, target_of(op)):
        yield layout_of(op.operands[0]), routed.sent_messages
        yield result, routed.received_messages
        return
    for value, piece, ranges in op.placed_pieces():
        source = layout_of(value)
        received = _elements_held(result, ranges) / _message_elements(source, piece, result)
        yield source, _elements_sent(source, piece).reshape(-1) > 0
        yield result, np.ceil(received).astype(np.int64).reshape(-1)


def _message_elements(source: Layout, piece: Piece, result: Layout) -> float:
    """Returns how many elements a block of `source` and one of `result` have in common.

    Along each axis, a block spans the steps from its stride to its stride times its extent, in the
    source's row-major order. What the two blocks share is the product of the spans' overlaps.
    """
    own, viewed = access(source.shape, ()).strides, access(source.shape, piece.views).strides
    held = list(zip(own, source.block, strict=True))
    wanted = list(zip(map(abs, viewed), result.block, strict=True))
    overlaps = (min(a * m, b * n) / max(a, b, 1) for a, m in held for b, n in wanted)
    repeats = (extent for stride, extent in wanted if not stride)
    return math.prod(max(factor, 1) for factor in (*overlaps, *repeats))


def _elements_held(layout: Layout, ranges: Sequence[range]) -> Array:
    """Returns how many of the positions in `ranges` each tile holds, as an array over the grid."""
    counts = np.ones(layout.grid, np.int64)
    for axis, positions in zip(layout.axes, ranges, strict=True):
        if axis.grid is None:
            counts *= len(positions)
            continue
        starts = np.arange(layout.grid[axis.grid]) * axis.step
        edges = np.stack([starts, starts + axis.block])
        before = np.clip(-((positions.start - edges) // positions.step), 0, len(positions))
        counts *= (before[1] - before[0]).reshape(-1, *[1] * (len(layout.grid) - 1 - axis.grid))
    return counts


def _elements_sent(source: Layout, piece: Piece) -> Array:
    """Returns how many elements each tile of `source` sends for `piece`, over the grid.

    It is exact if only the first view is a slice. A later slice is spread evenly over the tiles.
    """
    views, shape = list(piece.views), source.shape
    ranges = [range(extent) for extent in shape]
    if views and isinstance(first := views[0], Slice):
        ranges = list(map(range, first.starts, first.stops, first.steps))
        shape = views.pop(0).shape_after(shape)
    share = 1.0
    for view in views:
        viewed = view.shape_after(shape)
        if not isinstance(view, Broadcast):
            share *= math.prod(viewed) / max(math.prod(shape), 1)
        shape = viewed
    return _elements_held(source, ranges) * share
