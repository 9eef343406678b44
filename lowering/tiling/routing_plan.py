"""The planner for a gather or a scatter whose indices are constants.

An exchange can then send each row straight to its place. A gather is one such exchange. A scatter
that combines its updates lines up the terms of each row for a reduction. If a few rows have far
more terms than the rest, as a graph's hubs do, it reduces short lines in several stages, and a last
exchange collects each row from the stage that finished it.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...analysis.code import MESSAGE_BYTES
from ...analysis.routing import routed_traffic
from ...analysis.starts import start_cycles, step_cycles
from ...codelets.combiners import Combiner
from ...codelets.reduction import Reduce
from ...dialects.types import Spec
from ...dialects.vertex import Layout
from ...dialects.vertex.signatures import result_layouts
from ...target import Target
from ...target.dtypes import INT32, Array, compute_dtype
from .costs import block_transfer_cycles, vertex_cycles
from .splitting import spread

_CODE_SHARE = 1 / 32
"""The share of the room for temporaries that the exchanges' code may take, which it keeps."""
_MOST_REDUCTIONS = 4
_LATER_SLOT = 2
"""What a slot costs once it holds a partial result, which is wider and is collected too."""


class Stage(NamedTuple):
    """An exchange that takes rows of a variable, and the reduction that follows it, if any."""

    rows: Array
    """The row for each slot, or -1 for none. A reduction joins the slots along a second axis."""
    axis: int
    layout: Layout
    reduction: Reduce | None
    joined: Layout | None
    """If set, the source is the results of all earlier stages, end to end, in this layout."""


def _line_up(terms: Array, counts: Array, lines: Array, slots: int) -> Array:
    """`terms`, of which each row has `counts`, in that row's number of `lines` of `slots`.

    With 2 slots, the terms [7, 8, 9] of one row become the lines [7, 8] and [9, -1].
    """
    gaps = slots * lines - counts
    rows = np.full(int(lines.sum()) * slots, -1, INT32)
    rows[np.arange(len(terms)) + np.repeat(gaps.cumsum() - gaps, counts)] = terms
    return rows.reshape(-1, slots)


def _slots(counts: Array, stage_cost: float, busy: int) -> tuple[float, tuple[int, ...]]:
    """The least cost, in slots, to reduce rows of `counts` terms, and each stage's line.

    A line lies on one tile, so fewer lines than keep all tiles `busy` take no less time.
    """
    lengths, rows = np.unique(counts[counts > 0], return_counts=True)

    @lru_cache
    def best(joined: int, stages: int) -> tuple[float, tuple[int, ...]]:
        left = -(-lengths // joined) * ((lengths > joined) | (joined == 1))
        if not (longest := int(left.max())):
            return 0, ()
        shorter = [1 << power for power in range(1, (longest - 1).bit_length()) if stages > 1]
        options: list[tuple[float, tuple[int, ...]]] = []
        for slots in (*shorter, longest):
            cost, later = best(joined * slots, stages - 1) if slots < longest else (0, ())
            lines = max(int(-(-left // slots) @ rows), busy)
            cost += stage_cost + lines * (slots * (_LATER_SLOT if joined > 1 else 1) + _LATER_SLOT)
            options.append((cost, (slots, *later)))
        return min(options)

    return best(1, _MOST_REDUCTIONS)


def lines_of_terms(targets: Array, extent: int, row: Spec, target: Target) -> list[Array]:
    """The `rows` of the stages that reduce term i into row `targets[i]`, unless that is -1."""
    terms = np.argsort(targets, kind="stable")[np.count_nonzero(targets < 0) :]
    counts = np.bincount(targets[terms], minlength=extent)
    if (longest := max(int(counts.max()), 1)) == 1:
        return [_line_up(terms, counts, np.ones_like(counts), 1)[:, 0]]
    row_bytes = math.prod(row.shape) * row.dtype.itemsize
    rows_a_cycle = target.tiles * target.exchange_bytes_per_cycle / row_bytes
    stage_cost = step_cycles(target, target.tiles) * rows_a_cycle
    busy = target.tiles * target.vector_bytes // row_bytes
    cost, widths = _slots(counts, stage_cost, busy)
    if longest * max(extent, busy) <= cost + _LATER_SLOT * extent:
        return [_line_up(terms, counts, np.ones_like(counts), longest)]
    stages: list[Array] = []
    finished, first = np.full(extent, -1), 0
    for slots in widths:
        lines = -(-counts // slots)
        stages.append(_line_up(terms, counts, lines, slots))
        finished = np.where(lines == 1, first + lines.cumsum() - 1, finished)
        terms, counts = np.flatnonzero(np.repeat(lines > 1, lines)), lines * (lines > 1)
        first += len(stages[-1])
    return [*stages, finished]


def plan_routing(
    source: Layout,
    axis: int,
    lines: Sequence[Array],
    combiner: Combiner,
    target: Target,
    limit: float,
) -> tuple[list[Stage], float]:
    """The stages that take `lines` of rows along `axis` of `source`, and what they cost.

    The cost is their cycles, and one more for each byte by which a tile's code exceeds the indices
    that it replaces. It is infinite if the code or the padded lines do not suit `limit`.
    """
    stages: list[Stage] = []
    outer, width = math.prod(source.shape[:axis]), math.prod(source.shape[axis + 1 :])
    cycles, code = 0.0, -lines[0].size * INT32.itemsize / target.tiles
    for rows in lines:
        joined = None
        if rows.ndim == 1 and len(stages) > 1:
            shape = outer, sum(len(stage.rows) for stage in stages), width
            joined = source = spread(Spec(shape, source.dtype), target.tiles)
            cycles, axis = cycles + target.sync_cycles + block_transfer_cycles(target, joined), 1
        spec = Spec((*source.shape[:axis], *rows.shape, *source.shape[axis + 1 :]), source.dtype)
        layout = spread(spec, target.tiles, (axis + 1,) * (rows.ndim - 1))
        moved = routed_traffic(target, source, rows, axis, layout)
        cycles += target.sync_cycles + moved.cycles
        code += MESSAGE_BYTES * int(moved.sent_messages.max() + moved.received_messages.max())
        source, reduction = layout, None
        if rows.ndim > 1:
            slots = (axis + 1 - len(spec.shape),)
            reduction = Reduce(combiner, spec.dtype, compute_dtype(spec.dtype), slots)
            cycles += start_cycles(target, layout.tile_count)
            cycles += vertex_cycles(target, reduction, layout)
            cycles += math.inf if layout.block_bytes > limit else 0
            (source,) = result_layouts(reduction, [layout])
        stages.append(Stage(rows, axis, layout, reduction, joined))
    return stages, cycles + max(code, 0) if code <= _CODE_SHARE * limit else math.inf
