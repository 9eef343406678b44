"""The vertex rule for scatters, which follows the plans of `scatter_plan`.

A scatter that combines reduces its updates into a table of totals, which then joins the data. One
that replaces writes into the data, or for a long list finds each row's last update and gathers it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from xdsl.ir import Block, Region, SSAValue
from xdsl.rewriter import InsertPoint

from ...analysis.starts import step_cycles
from ...codelets.combiners import Combiner, Updater, identity
from ...codelets.elementwise import Iota, Map
from ...codelets.indexing import MultiUpdate
from ...codelets.scattering import (
    RUN,
    Fill,
    LastUpdate,
    MultiUpdateOp,
    MultiUpdateSorted,
    StartTable,
)
from ...codelets.sorting import Sort
from ...dialects import vertex
from ...dialects.ipu.indexing import ScatterOp
from ...dialects.ipu.state import writes_state_in_place
from ...dialects.module import ipu_of
from ...dialects.types import Spec
from ...dialects.vertex import Axis, Layout, VariableType
from ...dialects.views import Broadcast, Reshape
from ...target.dtypes import BOOL, INT32, Array, DType, compute_dtype
from ..emitter import Emitter, StoredTensor, lowers
from ..tiling.gather_plan import parts_of, plan_gather
from ..tiling.lazy_tensor import LazyTensor
from ..tiling.scatter_plan import ScatterPlan, plan_copies, plan_in_place, plan_last_updates
from ..tiling.splitting import spread
from .gather import as_table, gather, indices_of, padded, resolve_indices, serial_stack
from .routing import constant_positions, route_replacements, route_totals
from .state import update_in_place
from .working_layout import elementwise, updates_in_place

_FOR_BOOLEANS: dict[Updater, Updater] = {"add": "max", "mul": "min"}
_SELECTING_STEPS = 4
"""The syncs and compute sets with which the last updates take the place of the data's rows."""


@lowers(ScatterOp)
def lower_scatter(emit: Emitter, op: ScatterOp) -> LazyTensor:
    data, updates, axis, batch = emit[op.data], emit[op.updates], op.axis.data, op.batch_axes.data
    if not math.prod(updates.shape):
        return data
    if writes_state_in_place(op):
        return _update_state(emit, op)
    extent, lenient = data.shape[axis], op.drop_out_of_range.data
    constants = constant_positions(op.indices, math.prod(data.shape[:batch]), extent, lenient)
    positions = partial(resolve_indices, emit, *indices_of(emit, op.indices, extent, lenient))
    return _scatter(emit, data, positions, updates, axis, batch, op.combines_with, constants)


def _update_state(emit: Emitter, op: ScatterOp) -> LazyTensor:
    data, axis, lenient = emit[op.data], op.axis.data, op.drop_out_of_range.data
    if (key := (op.indices, data.shape[axis], lenient)) not in emit.positions:
        emit.positions[key] = resolve_indices(emit, *indices_of(emit, *key))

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
) -> LazyTensor:
    """`data` with rows replaced by `updates`, for indices that `resolve_indices` has made."""
    return _scatter(emit, data, lambda: indices, updates, axis, batch, "replace", None)


def _scatter(
    emit: Emitter,
    data: LazyTensor,
    resolved: Callable[[], LazyTensor],
    updates: LazyTensor,
    axis: int,
    batch: int,
    combiner: Updater,
    constants: Array | None,
) -> LazyTensor:
    """The result of `ipu.scatter`. `resolved` emits the positions, which may be `constants` too."""
    table = as_table(emit, data, axis, batch)
    groups, outer, _, width = table.shape
    count = math.prod(updates.shape) // (groups * outer * width)
    updates = emit.view(updates, Reshape((groups, outer, count, width)))

    def indices() -> LazyTensor:
        return emit.view(resolved(), Reshape((groups, count)))

    if data.spec.dtype == BOOL:
        combiner = _FOR_BOOLEANS.get(combiner, combiner)
    if combiner == "replace":
        result = _replace(emit, table, indices, updates, constants)
    else:
        result = _combine(emit, table, indices, updates, constants, combiner)
    return emit.view(result, Reshape(data.shape))


def _replace(
    emit: Emitter,
    table: LazyTensor,
    indices: Callable[[], LazyTensor],
    updates: LazyTensor,
    constants: Array | None,
) -> LazyTensor:
    """`table` with rows replaced, by the cheapest of the three ways."""
    (groups, _, rows, _), count = table.shape, updates.shape[2]
    target, limit, codelet = (
        emit.target,
        emit.memory_limit,
        MultiUpdate("replace", table.spec.dtype),
    )
    direct = plan_in_place(codelet, table.shape, count, target, limit).cycles
    search, by_search = None, _SELECTING_STEPS * step_cycles(target, target.tiles)
    if by_search < direct:
        search = plan_last_updates(groups, rows, count, target, limit)
        by_search += search.cycles + plan_gather(updates.spec, rows, False, target, limit).cycles
    if search is None or search.serial > 1 or not search.fits:
        search, by_search = None, math.inf
    if constants is not None and (
        routed := route_replacements(emit, table, constants, updates, min(direct, by_search))
    ):
        return routed
    if search is None or direct <= by_search:
        return _in_place(emit, table, indices(), updates, codelet)
    start = emit.generate(Fill("max", INT32), _copies_layout(search, "max", INT32))
    noted = emit.run(
        LastUpdate(parts_of(search.table)), start, emit.place(indices(), search.indices), inplace=0
    )
    last = LazyTensor.of(emit.reduce_partials(noted, INT32))
    chosen = gather(emit, updates, emit.view(last, Reshape((groups, rows))), 2, 1)
    last = emit.view(last, Reshape((groups, 1, rows, 1)))
    is_kept = elementwise(
        emit, [last], last.shape, partial(emit.run, Map("less", INT32, (None, 0)))
    )
    select = partial(emit.run, Map("where", table.spec.dtype))
    return elementwise(emit, [is_kept, table, chosen], table.shape, select, leader=2)


def _combine(
    emit: Emitter,
    table: LazyTensor,
    indices: Callable[[], LazyTensor],
    updates: LazyTensor,
    constants: Array | None,
    combiner: Combiner,
) -> LazyTensor:
    """`table` with the updates combined into its rows."""
    assert combiner in ("add", "mul", "max", "min")
    dtype, count, target, limit = table.spec.dtype, updates.shape[2], emit.target, emit.memory_limit
    plan, codelet = plan_copies(combiner, table.spec, count, target, limit), None
    if not plan.fits or updates_in_place(emit, table):
        own = plan_in_place(MultiUpdate(combiner, dtype), table.shape, count, target, limit)
        if not plan.fits or own.cycles < plan.cycles:
            plan, codelet = own, MultiUpdate(combiner, dtype)
    is_blank = not table.parts and table.fill == np.array(identity(combiner, dtype)).astype(dtype)
    totals = None
    if constants is not None:
        totals = route_totals(emit, updates, constants, table.shape[2], combiner, plan.cycles)
    if totals is None and codelet is not None:
        return _in_place(emit, table, indices(), updates, codelet)
    if totals is None:
        wanted = dtype if is_blank else compute_dtype(dtype)
        totals = _totals(emit, plan, indices(), updates, combiner, wanted)
        totals = emit.view(totals, Reshape(table.shape))

    def join(*terms: SSAValue) -> SSAValue:
        if len(terms) == 1:
            return emit.cast(terms[0], dtype)
        wide = compute_dtype(dtype)
        return emit.cast(emit.run(Map(combiner, wide), *(emit.cast(x, wide) for x in terms)), dtype)

    if is_blank and totals.spec.dtype == dtype:
        return totals
    return elementwise(emit, [totals] if is_blank else [totals, table], table.shape, join)


def _copies_layout(plan: ScatterPlan, combiner: Combiner, dtype: DType) -> Layout:
    """The layout of the plan's copies of the table, as partials along a new first axis."""
    layout, grid = replace(plan.table, dtype=dtype), plan.indices.axes[1].grid
    if grid is None:
        return layout.stacked(1)
    axes = (Axis(grid, 1, 1, partial=True), *layout.axes)
    return replace(layout, shape=(layout.grid[grid], *layout.shape), axes=axes, combiner=combiner)


def _totals(
    emit: Emitter,
    plan: ScatterPlan,
    indices: LazyTensor,
    updates: LazyTensor,
    combiner: Combiner,
    dtype: DType,
) -> LazyTensor:
    """The reduction of each row's updates, as `[1, G, A, R, D]` of `dtype`."""
    is_one_step = plan.serial == 1 and plan.indices.axes[1].grid is None
    wide, length = dtype if is_one_step else plan.table.dtype, plan.serial * plan.indices.shape[1]
    operands = [padded(emit, indices, 1, length, -1), padded(emit, updates, 2, length, 0)]
    if plan.sorts:
        operands[0], order = _sorted_in_runs(emit, operands[0])
        operands.append(order)
    kind = MultiUpdateSorted if plan.sorts else MultiUpdateOp
    codelet = kind(combiner, updates.spec.dtype, wide, parts_of(plan.table))
    start = partial(emit.generate, StartTable(combiner, wide), _copies_layout(plan, combiner, wide))
    copies = _in_chunks(emit, plan, start, operands, partial(emit.run, codelet, inplace=0))
    return LazyTensor.of(emit.reduce_partials(copies, dtype))


def _sorted_in_runs(emit: Emitter, indices: LazyTensor) -> list[LazyTensor]:
    """`indices` with each run in order, and where in its run each one stood."""
    runs = emit.view(indices, Reshape((math.prod(indices.shape) // RUN, RUN)))
    layout = spread(runs.spec, emit.target.tiles, (1,))
    places = LazyTensor.of(emit.generate(Iota(), emit.spread(Spec((RUN,), INT32))))
    pair = runs, emit.view(places, Broadcast(runs.shape))
    results = emit.run_all(Sort(INT32, RUN), *(emit.place(x, layout) for x in pair))
    return [emit.view(LazyTensor.of(result), Reshape(indices.shape)) for result in results]


def _in_place(
    emit: Emitter, table: LazyTensor, indices: LazyTensor, updates: LazyTensor, codelet: MultiUpdate
) -> LazyTensor:
    """`table` after `codelet`, which every tile that holds rows of it runs on all the indices."""
    dtype, sizes = codelet.dtype, (table.shape, indices.shape[1], emit.target, emit.memory_limit)
    plan = plan_in_place(codelet, *sizes)
    if plan.serial > 1 and codelet.combiner in ("add", "mul"):
        # A narrow float would be rounded in each iteration.
        codelet = replace(codelet, dtype=compute_dtype(dtype))
        plan = plan_in_place(codelet, *sizes)
    plan = plan._replace(updates=replace(plan.updates, dtype=dtype))
    codelet, length = (
        replace(codelet, parts=parts_of(plan.table)),
        plan.serial * plan.indices.shape[1],
    )

    def start() -> SSAValue:
        return emit.cast(emit.place(table, replace(plan.table, dtype=dtype)), codelet.dtype)

    def update(current: SSAValue, rows: SSAValue, terms: SSAValue) -> SSAValue:
        return emit.run(codelet, current, rows, emit.cast(terms, codelet.dtype), inplace=0)

    operands = padded(emit, indices, 1, length, -1), padded(emit, updates, 2, length, 0)
    return LazyTensor.of(emit.cast(_in_chunks(emit, plan, start, operands, update), dtype))


def _in_chunks(
    emit: Emitter,
    plan: ScatterPlan,
    start: Callable[[], SSAValue],
    operands: Sequence[LazyTensor],
    update: Callable[..., SSAValue],
) -> SSAValue:
    """The table from `start`, after `update(table, *chunks)` for each of the plan's iterations.

    The operands are the indices, the updates, and any more that lie as the indices do.
    """
    places = list(
        zip(operands, (plan.indices, plan.updates, plan.indices), (1, 2, 1), strict=False)
    )
    if plan.serial == 1:
        placed = [emit.place(x, layout) for x, layout, _ in places]
        return update(start(), *placed)
    stacks = [(serial_stack(emit, x, axis, plan.serial, 0), layout) for x, layout, axis in places]
    table = start()
    body = Block(arg_types=[VariableType(Layout((), INT32, ())), table.type])
    with emit.at(InsertPoint.at_end(body)):
        chunks = [emit.move(emit.take(stack, body.args[0]), layout) for stack, layout in stacks]
        emit.insert(vertex.YieldOp.make([update(body.args[1], *chunks)]))
    loop = vertex.LoopOp.make([table], [table.type], [Region(body)], count=plan.serial)
    return emit.insert(loop).results[0]
