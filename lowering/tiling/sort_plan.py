"""Chooses how rows are sorted: whole, by a tree of chunks, or by a bitonic network."""

from collections.abc import Iterator
from typing import NamedTuple

from ...analysis.starts import start_cycles
from ...analysis.traffic import transfer_cycles
from ...codelets.sorting import Sort
from ...target import Target
from ...target.dtypes import INT32, DType
from .splitting import block_for

_FANS = (2, 4, 8, 16, 32, 64, 256, 1024)


class SortPlan(NamedTuple):
    """Each row is cut into `fan ** depth` chunks, which are sorted and then joined."""

    fan: int
    """How many chunks each level of the tree joins. Two are merged, and more are sorted anew."""
    depth: int
    is_bitonic: bool = False
    """Whether a network joins the chunks, so that no tile ever holds more than two of a row."""


def plan_sort(
    target: Target, dtype: DType, rows: int, length: int, count: int, longest: int
) -> SortPlan:
    """The fastest plan for the first `count` of each row, in which no tile sorts over `longest`."""

    def step(chunks: int, size: int, merges: bool = False, exchanges: int = 1) -> float:
        if size > longest:
            return float("inf")
        block = (block_for(rows * chunks, target.tiles), size)
        work = Sort(dtype, min(count, size), merges=merges).cycles(target, [block], [block])
        pair = dtype.itemsize + INT32.itemsize
        exchange = target.sync_cycles + transfer_cycles(target, block[0] * size * pair, size * pair)
        start = start_cycles(target, -(-rows * chunks // block[0]))
        return start + target.launch_cycles + work + exchanges * exchange

    def tree(fan: int, depth: int) -> float:
        size = block_for(length, fan**depth)
        cycles = step(fan**depth, size)
        for level in reversed(range(depth)):
            size = fan * min(size, count)
            cycles += step(fan**level, size, merges=fan == 2)
        return cycles

    def network(depth: int) -> float:
        size = block_for(length, 2**depth)
        merge = step(2 ** (depth - 1), 2 * size, merges=True, exchanges=3)
        return step(2**depth, size) + depth * (depth + 1) // 2 * merge

    def candidates() -> Iterator[tuple[float, SortPlan]]:
        yield tree(2, 0), SortPlan(2, 0)
        for depth in range(1, (length - 1).bit_length() + 1):
            yield network(depth), SortPlan(2, depth, is_bitonic=True)
            for fan in (fan for fan in _FANS if fan**depth <= length):
                yield tree(fan, depth), SortPlan(fan, depth)

    return min(candidates())[1]
