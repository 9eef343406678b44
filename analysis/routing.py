"""What each tile sends and receives in an exchange that takes a list of rows."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..dialects.vertex import Layout
from ..target import Target
from ..target.dtypes import Array


class Routed(NamedTuple):
    """The cost of such an exchange. The messages are listed by position in each variable's grid."""

    received_bytes: int
    cycles: int
    """The cycles of the busiest sender or receiver."""
    sent_messages: Array
    received_messages: Array


def contiguous_run(layout: Layout, first: int = 0) -> int:
    """Returns how many consecutive elements lie together on a tile, on the axes from `first`."""
    run = 1
    for axis, extent in zip(reversed(layout.axes[first:]), reversed(layout.shape), strict=False):
        run *= min(axis.block, extent)
        if axis.block != extent:
            break
    return max(run, 1)


def _block_numbers(layout: Layout, axes: Sequence[int]) -> Array:
    """Returns the number of the block in which each position on `axes` lies, in row-major order."""
    numbers = np.zeros((), np.int64)
    for axis in axes:
        extent, block = layout.shape[axis], layout.block[axis]
        numbers = numbers[..., None] * -(-extent // block) + np.arange(extent) // block
    return numbers.reshape(-1)


def _by_tile(layout: Layout, axes: Sequence[int], weights: Array) -> Array:
    """Returns each tile's elements, if each position on `axes` counts `weights` times."""
    places = np.indices(layout.grid).reshape(len(layout.grid), layout.tile_count)
    own, others = np.zeros(layout.tile_count, np.int64), 1
    for number, (axis, extent) in enumerate(zip(layout.axes, layout.shape, strict=True)):
        place = 0 if axis.grid is None else places[axis.grid]
        if number in axes:
            own = own * -(-extent // axis.block) + place
        else:
            others = others * np.minimum(extent - place * axis.step, axis.block)
    return np.bincount(_block_numbers(layout, axes), weights)[own] * others


def _sendings(rows: Array, receivers: Array, extent: int) -> Array:
    """Returns how often each row is sent: once to many tiles, but again for each repeat on one."""
    pairs, repeats = np.unique(receivers * extent + rows, return_counts=True)
    times = np.zeros(extent, np.int64)
    np.maximum.at(times, pairs % extent, repeats)
    return times


def routed_traffic(
    target: Target, source: Layout, rows: Array, axis: int, result: Layout
) -> Routed:
    """Returns the cost of taking `rows` along `axis` of `source`, where -1 is filled instead.

    Each contiguous piece of a row is a message. Whole rows that follow each other on both tiles
    share one.
    """
    slots, size = range(axis, axis + rows.ndim), result.dtype.itemsize
    rows, extent = rows.reshape(-1), source.shape[axis]
    run = min(contiguous_run(source, axis + 1), contiguous_run(result, slots.stop))
    receivers, senders = _block_numbers(result, slots), rows // source.block[axis]
    is_sent = rows >= 0
    is_first = is_sent.copy()
    if run == math.prod(source.shape[axis + 1 :]):
        is_first[1:] &= (np.diff(rows) != 1) | (np.diff(receivers) != 0) | (np.diff(senders) != 0)

    def moved(which: Array) -> tuple[Array, Array]:
        times = _sendings(rows[which], receivers[which], extent)
        return _by_tile(source, [axis], times), _by_tile(result, slots, which)

    sent, received = (size * elements for elements in moved(is_sent))
    messages = [np.ceil(elements / run).astype(np.int64) for elements in moved(is_first)]
    filling = _by_tile(result, slots, ~is_sent) * size / target.vector_bytes
    rate, each = target.exchange_bytes_per_cycle, target.message_cycles
    busiest = max(
        (sent / rate + messages[0] * each).max(),
        (received / rate + messages[1] * each + filling).max(),
    )
    return Routed(int(received.sum()), math.ceil(busiest), *messages)
