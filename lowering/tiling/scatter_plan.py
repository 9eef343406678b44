"""The planners for a scatter whose indices are known only at run time.

`gather_plan` defines the axes G, A, R, D and I. Tiles that divide the rows among them each read the
same indices, so only splitting I shortens a long list. Each part of I then needs its own copy of
the table, and a reduction joins the copies.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...analysis.starts import step_cycles
from ...codelets.combiners import Combiner
from ...codelets.indexing import MultiUpdate, slicing_cycles
from ...codelets.reduction import column_sum_cycles
from ...codelets.scattering import RUN, Fill, MultiUpdateOp, MultiUpdateSorted, StartTable
from ...codelets.sorting import Sort
from ...dialects.types import Spec
from ...dialects.vertex import Layout
from ...target import Target
from ...target.dtypes import INT32, Array, DType, Shape, compute_dtype
from .gather_plan import rows_cycles, table_splits
from .splitting import MIN_TILE_BYTES, Splits, all_splits, block_for, cheapest, grid_axes

_LEAST_ROOM = 1 / 8
"""The share of the memory limit that an iteration's updates may take, however large the table."""
_LONG_LIST = 1 << 15
"""Up to so many indices, a scatter keeps to PopLibs' method, which does not sort them."""
_TAKING_STEPS = 2
"""The steps in which an iteration takes its indices and updates from their stacks."""


class ScatterPlan(NamedTuple):
    """The layouts of a scatter's operands, and the number of serial iterations over its indices."""

    table: Layout
    """The layout of the table, `[G, A, R, D]`. Tiles that divide I each hold a copy."""
    indices: Layout
    """The layout of one iteration's indices, `[G, I]`."""
    updates: Layout
    """The layout of one iteration's updates, `[G, A, I, D]`."""
    serial: int
    cycles: float
    fits: bool
    """Whether it stays within the memory limit."""
    sorts: bool = False
    """Whether the indices are first sorted in runs."""


class _Method(NamedTuple):
    """What one way to scatter costs."""

    table: DType
    update_bytes: int
    """The size of an element of the updates, or 0 if they are not sent."""
    index_bytes: int
    update_cycles: Callable[..., Any]
    """The vertex's `estimate`."""
    start: Fill | None
    """The vertex that starts copies of the table, or None if the data itself is sent to and fro."""
    grain: int = 1
    """What the length of a tile's list must be a multiple of."""


def _plan(
    method: _Method, table: Spec, count: int, splits: Splits, target: Target, limit: float
) -> ScatterPlan:
    """The fastest of `splits` that fits in `limit` bytes of a tile, or else the smallest."""
    (groups, outer, rows, width, indices), (_, _, row_parts, _, copies) = splits
    size, full, matrices = method.table.itemsize, table.shape[3], groups * outer
    elements, tiles = matrices * rows * width, splits.parts.prod(axis=0)
    entry_bytes = groups * (outer * width * method.update_bytes + method.index_bytes)
    room = np.maximum(limit - elements * size, _LEAST_ROOM * limit)
    longest = np.maximum(room // (entry_bytes * method.grain), 1).astype(np.int64) * method.grain
    serial = -(-indices // longest)
    chunk: Array = block_for(indices, serial, method.grain)

    turn = groups * chunk * method.index_bytes / target.exchange_bytes_per_cycle
    turn += method.update_cycles(target, groups, outer, chunk, width, row_parts)
    if method.update_bytes:
        turn += rows_cycles(target, method.update_bytes, matrices, chunk, width, full)
    step = step_cycles(target, tiles) + target.launch_cycles
    turn += step_cycles(target, tiles, tiles // copies // splits.parts[0]) + target.launch_cycles
    cycles = serial * (turn + (serial > 1) * _TAKING_STEPS * step)
    moving = rows_cycles(target, size, matrices, rows, width, full)
    if method.start is None:
        cycles += 2 * moving
    else:
        joining = column_sum_cycles(target, method.table, copies, -(-elements // copies))
        cycles += method.start.estimate(elements) + (copies > 1) * (step + moving + joining)
    memory = elements * size + np.maximum(chunk * entry_bytes, (copies > 1) * elements * size)
    best = cheapest(cycles, memory, max(limit, 1.1 * memory.min()))

    length = (
        int(chunk[best] * copies[best]) if serial[best] > 1 else block_for(count, 1, method.grain)
    )
    axes, grid = grid_axes((*table.shape, length), [*splits.blocks[:4, best], chunk[best]])
    updates = Spec((*table.shape[:2], length, full), table.dtype)
    return ScatterPlan(
        Layout.split(Spec(table.shape, method.table), axes[:4], grid),
        Layout.split(Spec((table.shape[0], length), INT32), [axes[0], axes[4]], grid),
        Layout.split(updates, [*axes[:2], axes[4], axes[3]], grid),
        -(-count // length),
        float(cycles[best]),
        bool(memory[best] <= limit),
    )


@lru_cache(maxsize=256)
def plan_in_place(
    codelet: MultiUpdate, table: Shape, count: int, target: Target, limit: float
) -> ScatterPlan:
    """The plan to update the table itself with `count` indices in each group. I is not split."""
    size = codelet.dtype.itemsize
    total = math.prod(table) * size
    useful_tiles = (total + total // table[2] * count) // MIN_TILE_BYTES
    splits = all_splits(
        (*table, count), (1, 1, 1, 1, count), min(max(useful_tiles, 1), target.tiles)
    )
    method = _Method(codelet.dtype, size, INT32.itemsize, codelet.estimate, None)
    return _plan(method, Spec(table, codelet.dtype), count, splits, target, limit)


@lru_cache(maxsize=256)
def plan_copies(
    combiner: Combiner, table: Spec, count: int, target: Target, limit: float
) -> ScatterPlan:
    """The plan to combine the updates into new copies of the table, in float32 if that is wider.

    A long list is sorted first, if that saves more than it costs.
    """
    wide, size = compute_dtype(table.dtype), table.dtype.itemsize
    start = StartTable(combiner, wide)

    def plan(codelet: type[MultiUpdateOp], index_bytes: int, grain: int) -> ScatterPlan:
        estimate = codelet(combiner, table.dtype, wide).estimate
        method = _Method(wide, size, index_bytes, estimate, start, grain)
        splits = table_splits(table.shape, wide, count, target.tiles, grain)
        return _plan(method, table, count, splits, target, limit)

    plain = plan(MultiUpdateOp, INT32.itemsize, 1)
    if count <= _LONG_LIST:
        return plain
    runs = block_for(table.shape[0] * block_for(count, RUN), target.tiles)
    sorting = Sort(INT32, RUN).cycles(target, [(runs, RUN)], [])
    by_runs = plan(MultiUpdateSorted, 2 * INT32.itemsize, RUN)
    by_runs = by_runs._replace(cycles=by_runs.cycles + sorting, sorts=True)
    return min(plain, by_runs, key=lambda each: (not each.fits, each.cycles))


@lru_cache(maxsize=256)
def plan_last_updates(
    groups: int, rows: int, count: int, target: Target, limit: float
) -> ScatterPlan:
    """The plan to find, for each row, the last of `count` indices that names it."""

    def estimate(target: Target, groups: Any, _: Any, count: Any, width: Any, parts: Any) -> Any:
        return slicing_cycles(target, INT32, groups * count, width, parts)

    method = _Method(INT32, 0, INT32.itemsize, estimate, Fill("max", INT32))
    table = Spec((groups, 1, rows, 1), INT32)
    return _plan(method, table, count, table_splits(*table, count, target.tiles), target, limit)
