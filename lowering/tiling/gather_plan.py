"""The planner for a gather whose indices are known only at run time.

The data is seen as a table `[G, A, R, D]`. G counts the groups, which are the batch axes that the
data shares with the indices. A is the other axes before the gathered one, R the rows along the
gathered axis, and D the axes after it. Each group has I indices, so the result is `[G, A, I, D]`.

Any of the five axes may be split over tiles. Splitting I sends copies of the table to more tiles.
Splitting R makes each tile skip most indices, and needs a second stage to pick the right rows.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...analysis.starts import start_cycles, step_cycles
from ...analysis.traffic import transfer_cycles
from ...codelets.indexing import MultiSlice, PickRows
from ...dialects.types import Spec
from ...dialects.vertex import Layout
from ...target import Target
from ...target.dtypes import INT32, DType, Shape
from .splitting import Splits, all_splits, block_for, cheapest, grid_axes

_WORD_BYTES = 4
"""The least that a tile writes at once."""


class GatherPlan(NamedTuple):
    """The layouts of a gather's operands, and the number of serial iterations over its indices."""

    table: Layout
    """The layout of the table, `[G, A, R, D]`."""
    indices: Layout
    """The layout of one iteration's indices, `[G, I]`."""
    serial: int
    cycles: float


def table_splits(table: Shape, dtype: DType, count: int, tiles: int, grain: int = 1) -> Splits:
    """The ways to split `[G, A, R, D, I]`, with whole words of D and multiples of `grain` of I."""
    word = max(_WORD_BYTES // dtype.itemsize, 1)
    return all_splits((*table, count), (1, 1, 1, math.gcd(word, table[3]), grain), tiles)


def rows_cycles(target: Target, size: int, matrices: Any, rows: Any, width: Any, of: int) -> Any:
    """The cycles to send or receive blocks of `rows` and `width`, from a tensor `of` that width."""
    run = width * (1 + (width >= of) * (rows - 1))
    return transfer_cycles(target, matrices * rows * width * size, run * size)


def parts_of(table: Layout, axis: int = -2) -> int:
    """Among how many tiles the rows of a table are divided."""
    return -(-table.shape[axis] // table.block[axis])


@lru_cache(maxsize=256)
def plan_gather(
    table: Spec, count: int, is_stored: bool, target: Target, limit: float
) -> GatherPlan:
    """The plan for `count` indices in each group, in the fewest iterations that fit `limit` bytes.

    A table that `is_stored` has no variable yet, so it can take the plan's layout without an
    exchange. Like PopLibs' planner, this one weighs transfers and copies, but not the fixed cost
    of a second stage.
    """
    size, codelet, full = table.dtype.itemsize, MultiSlice(table.dtype), table.shape[3]
    idle = codelet.estimate(target, 0, 0)
    found: list[tuple[float, GatherPlan]] = []
    for serial in (1 << power for power in range(count.bit_length())):
        chunk = block_for(count, serial)
        blocks, parts = table_splits(table.shape, table.dtype, chunk, target.tiles)
        groups, outer, rows, width, indices = blocks
        _, _, row_parts, _, index_parts = parts
        matrices, is_staged = groups * outer, row_parts > 1
        table_bytes = matrices * rows * width * size
        # A stored table keeps its layout, so what a tile holds over its even share is lost.
        stays = (index_parts == 1) & is_stored
        extra_bytes = table_bytes - stays * math.prod(table.shape) * size / target.tiles
        sending = rows_cycles(target, size, matrices, rows, width, full)
        first = groups * indices + codelet.estimate(target, matrices * indices, width, row_parts)
        tiles = parts.prod(axis=0)
        copies = np.maximum(index_parts, tiles // (index_parts * parts[0]))
        first = first + start_cycles(target, tiles, copies)
        second = rows_cycles(target, size, matrices, indices, width, full) - idle
        second += codelet.estimate(target, -(-matrices * indices // row_parts), width)
        cycles = stays * extra_bytes + ~stays * sending + serial * (first + is_staged * second)
        result_bytes = matrices * indices * width * size
        # Copies of the table are dead by the time that the last partials are sent.
        held = (stays | (serial > 1)) * extra_bytes
        memory = np.maximum(extra_bytes, held + is_staged * result_bytes)
        memory += INT32.itemsize * groups * indices + result_bytes
        best = cheapest(cycles, memory, limit)
        staging = step_cycles(target, tiles[best]) + idle + PickRows.FIXED_CYCLES
        fixed = serial * (target.sync_cycles + is_staged[best] * staging)
        axes, grid = grid_axes((*table.shape, chunk), blocks[:, best].tolist())
        plan = GatherPlan(
            Layout.split(table, axes[:-1], grid),
            Layout.split(Spec((table.shape[0], chunk), INT32), [axes[0], axes[-1]], grid),
            -(-count // chunk),
            float(cycles[best] + fixed),
        )
        if memory[best] <= limit:
            return plan
        found.append((memory[best], plan))
    least = min(memory for memory, _ in found)
    return next(plan for memory, plan in found if memory <= 1.1 * least)
