"""The vertex rule for scatters. `gather` defines the axes G, A, R, D and I.

The table is split over the tiles. Tiles that divide its rows among them each receive all the
updates, and apply those for their own rows.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from xdsl.ir import Block, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ...analysis.traffic import transfer_cycles
from ...codelets.combiners import Updater
from ...codelets.indexing import MultiUpdate
from ...dialects import vertex
from ...dialects.ipu.indexing import ScatterOp
from ...dialects.ipu.state import writes_state_in_place
from ...dialects.module import ipu_of
from ...dialects.types import Spec
from ...dialects.vertex import Axis, Layout, VariableType
from ...dialects.views import Reshape
from ...target import Target
from ...target.dtypes import INT32, Shape, compute_dtype
from ..emitter import Emitter, StoredTensor, lowers
from ..tiling.lazy_tensor import LazyTensor
from ..tiling.splitting import MIN_TILE_BYTES, all_splits, block_for, cheapest, grid_axes
from .gather import as_table, resolve_indices, serial_stack
from .state import update_in_place


class ScatterPlan(NamedTuple):
    """The layouts of a scatter's operands, and the number of serial iterations over its indices."""

    table: Layout
    """The layout of the table, `[G, A, R, D]`."""
    indices: Layout
    """The layout of one iteration's indices, `[G, I]`."""
    updates: Layout
    """The layout of one iteration's updates, `[G, A, I, D]`."""
    serial: int
    cycles: float = 0
    """The estimate by which the plan was chosen."""


@lru_cache(maxsize=256)
def plan_scatter(
    codelet: MultiUpdate, table: Shape, count: int, target: Target, limit: float
) -> ScatterPlan:
    """The fastest plan for `count` indices in each group that fits in `limit` bytes of a tile."""
    size = codelet.dtype.itemsize
    total = math.prod(table) * size
    useful_tiles = (total + total // table[2] * count) // MIN_TILE_BYTES
    blocks, _ = all_splits(table, (1,) * 4, max(min(target.tiles, useful_tiles), 1))
    groups, outer, rows, width = blocks
    table_bytes_per_tile = groups * outer * rows * width * size
    index_bytes = groups * (outer * width * size + INT32.itemsize)
    chunk_sizes = np.clip((limit - table_bytes_per_tile) // index_bytes, 1, count).astype(np.int64)
    serial = -(-count // chunk_sizes)
    cycles = codelet.estimate(target, groups * outer * chunk_sizes, width) + target.sync_cycles
    cycles = serial * (cycles + transfer_cycles(target, chunk_sizes * index_bytes, width * size))
    cycles = cycles + 2 * transfer_cycles(target, table_bytes_per_tile, width * size)
    best = cheapest(cycles, table_bytes_per_tile + chunk_sizes * index_bytes, limit)
    axes, grid = grid_axes(table, blocks[:, best].tolist())
    chunk = block_for(count, int(serial[best]))
    whole, updates = Axis.whole(chunk), Spec((*table[:2], chunk, table[3]), codelet.dtype)
    return ScatterPlan(
        Layout.split(Spec(table, codelet.dtype), axes, grid),
        Layout.split(Spec((table[0], chunk), INT32), [axes[0], whole], grid),
        Layout.split(updates, [*axes[:2], whole, axes[3]], grid),
        int(serial[best]),
        float(cycles[best]),
    )


def _repeat(
    emit: Emitter, count: int, initial: SSAValue, update: Callable[[SSAValue, SSAValue], SSAValue]
) -> SSAValue:
    """Emits a loop that carries one variable through `update(index, variable)`, and returns it."""
    body = Block(arg_types=[VariableType(Layout((), INT32, ())), initial.type])
    with emit.at(InsertPoint.at_end(body)):
        emit.insert(vertex.YieldOp.make([update(*body.args)]))
    loop = vertex.LoopOp.make([initial], [initial.type], [Region(body)], count=count)
    return emit.insert(loop).results[0]


@lowers(ScatterOp)
def lower_scatter(emit: Emitter, op: ScatterOp) -> LazyTensor:
    data, updates, axis = emit[op.data], emit[op.updates], op.axis.data
    if not math.prod(updates.shape):
        return data
    if writes_state_in_place(op):
        return _update_state(emit, op)
    positions = resolve_indices(emit, emit[op.indices], data.shape[axis], op.drop_out_of_range.data)
    return scatter(emit, data, positions, updates, axis, op.batch_axes.data, op.combines_with)


def _update_state(emit: Emitter, op: ScatterOp) -> LazyTensor:
    data, axis, lenient = emit[op.data], op.axis.data, op.drop_out_of_range.data
    if (key := (op.indices, data.shape[axis], lenient)) not in emit.positions:
        emit.positions[key] = resolve_indices(emit, emit[op.indices], *key[1:])

    def update(table: StoredTensor) -> SSAValue:
        around, positions = (emit.location, emit.ipu), emit.positions[key]
        emit.location, emit.ipu = op.location, ipu_of(op)
        with emit.at(emit.top_level):
            if (updated := update_in_place(emit, op, table, positions)) is None:
                moved = scatter(emit, data, positions, emit[op.updates], axis, op.batch_axes.data)
                updated = emit.place_like(moved, table)
        emit.location, emit.ipu = around
        return updated

    return emit.defer_update(op.result, op.data, update)


def scatter(
    emit: Emitter,
    data: LazyTensor,
    indices: LazyTensor,
    updates: LazyTensor,
    axis: int,
    batch: int = 0,
    combiner: Updater = "replace",
) -> LazyTensor:
    """The result of `ipu.scatter`, for indices that `resolve_indices` has made."""
    table, dtype = as_table(emit, data, axis, batch), data.spec.dtype
    groups, outer, _, width = table.shape
    count = math.prod(indices.shape) // groups
    indices = emit.view(indices, Reshape((groups, count)))
    updates = emit.view(updates, Reshape((groups, outer, count, width)))
    codelet = MultiUpdate(combiner, dtype)
    plan = plan_scatter(codelet, table.shape, count, emit.target, emit.memory_limit)
    if plan.serial == 1:
        operands = map(emit.place, (table, indices, updates), plan[:3])
        return emit.view(
            LazyTensor.of(emit.run(codelet, *operands, inplace=0)), Reshape(data.shape)
        )
    if combiner in ("add", "mul"):  # or a narrow float would be rounded in each iteration
        codelet = MultiUpdate(combiner, compute_dtype(dtype))
        plan = plan_scatter(codelet, table.shape, count, emit.target, emit.memory_limit)
    index_stack = serial_stack(emit, indices, 1, plan.serial, fill=-1)
    update_stack = serial_stack(emit, updates, 2, plan.serial, fill=0)

    def update(number: SSAValue, current: SSAValue) -> SSAValue:
        rows = emit.move(emit.take(index_stack, number), plan.indices)
        terms = emit.move(emit.cast(emit.take(update_stack, number), codelet.dtype), plan.updates)
        return emit.run(codelet, current, rows, terms, inplace=0)

    initial = emit.cast(emit.place(table, plan.table.broadcasting(table.spec)), codelet.dtype)
    result = emit.cast(_repeat(emit, plan.serial, initial, update), dtype)
    return emit.view(LazyTensor.of(result), Reshape(data.shape))
