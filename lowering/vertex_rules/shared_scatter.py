"""Rewrites a scatter with many indices as several, each into its own copy of the table.

Every tile that holds rows of a table reads all the indices, so more tiles do not shorten a long
list. Cutting the list does, at the price of the copies and of a reduction over them.
"""

import math

from ...codelets.combiners import Updater, identity
from ...codelets.indexing import MultiUpdate
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.ipu.indexing import GatherOp, ScatterOp
from ...dialects.ipu.state import writes_state_in_place
from ...dialects.module import target_of
from ...target import Target
from ...target.dtypes import BOOL, INT32, DType, Shape, compute_dtype
from ..tiling.splitting import block_for
from .scatter import plan_scatter

_MEMORY_SHARE = 0.1
"""The share of the tiles' memory that the copies may take."""
_GAIN = 3
"""How many times faster the scatter must become, to pay for the steps that join the copies."""
_JOIN_SYNCS = 16
"""What those steps take at least, in syncs."""


def _copies(target: Target, codelet: MultiUpdate, dtype: DType, table: Shape, count: int) -> int:
    """Into how many parts to cut `count` indices, each with a copy of `table` in `dtype`."""
    limit = _MEMORY_SHARE * target.data_bytes
    direct = plan_scatter(codelet, table, count, target, target.data_bytes).cycles
    best = direct / _GAIN - _JOIN_SYNCS * target.sync_cycles, 1
    if codelet.combiner == "replace":
        codelet, table = MultiUpdate("max", dtype), (table[0], 1, table[2], 1)
    most = min(limit * target.tiles // (math.prod(table) * dtype.itemsize), count, target.tiles)
    for copies in (1 << power for power in range(1, int(most).bit_length()) if best[0] > 0):
        shape = (table[0] * copies, *table[1:])
        plan = plan_scatter(codelet, shape, block_for(count, copies), target, target.data_bytes)
        best = min(best, (plan.cycles, copies))
    return best[1]


def share_scatter(op: ScatterOp, graph: GraphBuilder) -> Tensor | None:
    """`op` with its indices shared among copies of the table if that is much faster, or None."""
    data, indices, updates = map(graph.tensor, op.operands)
    axis, batch, combiner = op.axis.data, op.batch_axes.data, op.combines_with
    if not (data.size and updates.size) or (data.dtype == BOOL and combiner != "replace"):
        return None
    if writes_state_in_place(op):
        return None
    spans = data.shape[:batch], data.shape[batch:axis], data.shape[axis : axis + 1]
    groups, outer, rows, width = shape = tuple(map(math.prod, (*spans, data.shape[axis + 1 :])))
    count, lenient = indices.size // groups, op.drop_out_of_range.data
    dtype = INT32 if combiner == "replace" else compute_dtype(data.dtype)
    copies = _copies(target_of(op), MultiUpdate(combiner, data.dtype), dtype, shape, count)
    if copies == 1:
        return None
    part = block_for(count, copies)
    extra = copies * part - count

    def combined(terms: Tensor, how: Updater, neutral: float) -> Tensor:
        """A table of `neutral` into which `terms`, which are `[G, A, I, D]`, are scattered."""
        _, before, _, after = terms.shape
        places = graph.pad(indices.reshape(groups, count), [0], [extra])
        terms = graph.pad(terms, [0, 0], [extra, 0], neutral)
        tables = graph.op(
            ScatterOp,
            graph.full((groups, copies, before, rows, after), neutral, dtype),
            places.reshape(groups, copies, part),
            terms.reshape(groups, before, copies, part, after).moveaxis(2, 1),
            axis=3,
            batch_axes=2,
            combiner=how,
            drop_out_of_range=lenient,
        )
        return tables.reduce(how, 1)

    table, updates = data.reshape(*shape), updates.reshape(groups, outer, count, width)
    if combiner != "replace":
        totals = combined(updates.widen(), combiner, identity(combiner, dtype))
        return table.widen().map(combiner, totals).astype(data.dtype).reshape(*data.shape)
    # The last of equal indices wins, so each row takes the update with the highest number.
    numbers = graph.iota(count).reshape(count, 1).broadcast_to((groups, 1, count, 1))
    last = combined(numbers, "max", -1)
    winners = last.reshape(groups, rows)
    chosen = graph.op(GatherOp, updates, winners, axis=2, batch_axes=1, zero_out_of_range=True)
    return last.map("less", 0).where(table, chosen).reshape(*data.shape)
