"""Gathers and scatters with constant indices, as exchanges that take a list of rows.

Tables are `[G, A, R, D]` and positions `[G, I]`, as in `gather_plan`. Each function returns None,
and leaves the work to vertices, unless it costs less than the `budget` in cycles.
"""

import math

import numpy as np
from xdsl.ir import SSAValue

from ...codelets.combiners import Combiner, identity
from ...codelets.indexing import ResolveIndices
from ...dialects import vertex
from ...dialects.ipu.constants import constant_of
from ...dialects.types import Spec
from ...dialects.vertex import VariableType, layout_of
from ...dialects.views import Reshape, Transpose
from ...target.dtypes import INT32, INT64, Array, Shape
from ..emitter import Emitter
from ..tiling.lazy_tensor import LazyTensor, Part
from ..tiling.routing_plan import lines_of_terms, plan_routing

_SWAP = Transpose((1, 0, 2, 3))


def constant_positions(indices: SSAValue, groups: int, extent: int, lenient: bool) -> Array | None:
    """`indices` as `ResolveIndices` gives them, or None unless they are valid constants."""
    if (array := constant_of(indices)) is None:
        return None
    try:
        positions = ResolveIndices(array.dtype, extent, lenient).resolve(array)
    except IndexError:  # which the run then raises, if it comes this far
        return None
    return positions.astype(INT64).reshape(groups, -1)


def _across_groups(positions: Array, extent: int) -> Array:
    """`positions` as a vector that counts the `extent` rows of all groups in turn."""
    firsts = extent * np.arange(len(positions))[:, None]
    return np.where(positions < 0, -1, positions + firsts).reshape(-1)


def _where_it_lies(emit: Emitter, table: LazyTensor) -> tuple[SSAValue, int] | None:
    """The variable that a table `[A, R, D]` is a reshape of, and its axis R, if it has both."""
    if (part := table.only_part) is None or not emit.is_on_tiles(part):
        return None
    variable, views, _ = emit.resolve(part)
    layout = layout_of(variable)
    if layout.has_copies or not all(isinstance(view, Reshape) for view in views):
        return None
    places: list[Shape] = [
        (math.prod(layout.shape[:axis]), n) for axis, n in enumerate(layout.shape)
    ]
    return (variable, places.index(table.shape[:2])) if table.shape[:2] in places else None


def _route(
    emit: Emitter,
    table: LazyTensor,
    lines: list[Array],
    fill: Array | float,
    budget: float,
    combiner: Combiner = "add",
) -> LazyTensor | None:
    """The result of the stages that take `lines` from the rows of all groups of `table`."""
    groups, outer, extent, width = table.shape
    table = emit.view(table, _SWAP, Reshape((outer, groups * extent, width)))
    variable, axis = _where_it_lies(emit, table) or (None, 1)
    source = emit.spread(table.spec) if variable is None else layout_of(variable)
    stages, cost = plan_routing(source, axis, lines, combiner, emit.target, emit.memory_limit)
    if variable is None and any(map(emit.is_on_tiles, table.parts)):
        cost += emit.target.sync_cycles + source.block_bytes / emit.target.exchange_bytes_per_cycle
    if cost >= budget:
        return None
    variable = emit.place(table, source) if variable is None else variable
    results: list[Part] = []
    first = 0
    for rows, axis, layout, reduction, joined in stages:
        if joined is not None:
            variable = emit.place(LazyTensor(joined.spec, tuple(results)), joined)
        op = vertex.ExchangeOp.make(
            [variable],
            [VariableType(layout)],
            pieces=[vertex.Piece()],
            rows=rows.astype(INT32),
            axis=axis,
            fill=np.array(fill).astype(layout.dtype) if (rows < 0).any() else None,
        )
        variable = emit.insert(op).result
        variable = emit.run(reduction, variable) if reduction else variable
        result = emit.view(LazyTensor.of(variable), Reshape((outer, len(rows), width)))
        results += result.shifted((0, first, 0), (1, 1, 1))
        first += len(rows)
    shape = outer, groups, len(lines[-1]) // groups, width
    return emit.view(LazyTensor.of(variable), Reshape(shape), _SWAP)


def route_gather(
    emit: Emitter, table: LazyTensor, positions: Array, budget: float
) -> LazyTensor | None:
    """The rows of `table` at `positions`."""
    return _route(emit, table, [_across_groups(positions, table.shape[2])], 0, budget)


def route_totals(
    emit: Emitter,
    updates: LazyTensor,
    positions: Array,
    extent: int,
    combiner: Combiner,
    budget: float,
) -> LazyTensor | None:
    """A table of `extent` rows, each the reduction of its updates, in float32 if that is wider."""
    (groups, outer, _, width), dtype = updates.spec
    targets = _across_groups(positions, extent)
    lines = lines_of_terms(targets, groups * extent, Spec((outer, width), dtype), emit.target)
    return _route(emit, updates, lines, identity(combiner, dtype), budget, combiner)


def route_replacements(
    emit: Emitter, table: LazyTensor, positions: Array, updates: LazyTensor, budget: float
) -> LazyTensor | None:
    """`table` with the rows at `positions` replaced. The last of equal positions wins."""
    (groups, outer, extent, width), count = table.shape, positions.shape[1]
    last = np.full((groups, extent + 1), -1)  # a position of -1 goes to the spare row
    group, number = np.indices((groups, count))
    np.maximum.at(last, (group, positions), number)
    last = last[:, :extent]
    if not table.parts or (last >= 0).all():
        fill = 0 if table.fill is None else table.fill
        return _route(emit, updates, [_across_groups(last, count)], fill, budget)
    table = table if table.fill is None else emit.joined(table)
    parts = (*updates.parts, *table.shifted((0, 0, count, 0), (1,) * 4))
    spec = Spec((groups, outer, count + extent, width), table.spec.dtype)
    last = np.where(last < 0, count + np.arange(extent), last)
    both = LazyTensor(spec, parts, updates.fill)
    return _route(emit, both, [_across_groups(last, count + extent)], 0, budget)
