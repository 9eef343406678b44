"""A gather is a contraction: the table stays, the indices go to it, and the partials merge."""

import math
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from ...analysis.traffic import transfer_cycles
from ...codelets.indexing import MultiSlice, ResolveIndices
from ...codelets.reduction import column_sum_cycles
from ...dialects import ipu
from ...dialects.types import Spec, spec_of
from ...dialects.vertex import Layout
from ...dialects.views import Reshape, Slice, Transpose
from ...target import Target
from ...target.dtypes import INT32, Shape
from ..emitter import Emitter, lowers
from ..tiling.lazy_tensor import Pending
from ..tiling.splitting import all_splits, block_for, cheapest, grid_axes
from ..tiling.working_layout import elementwise


class GatherPlan(NamedTuple):
    table: Layout
    """`[G, A, R, D]`"""
    indices: Layout
    """`[G, I]`, for one serial step."""
    serial: int


@lru_cache(maxsize=256)
def plan_gather(table: Spec, count: int, stays: bool, target: Target, limit: float) -> GatherPlan:
    """For `count` indices in each group. A table that `stays` is stored as the plan says."""
    size, codelet = table.dtype.itemsize, MultiSlice(table.dtype)
    found: list[tuple[float, float, GatherPlan]] = []
    for serial in (1 << power for power in range(count.bit_length())):
        extents = (*table.shape, block_for(count, serial))
        blocks, parts = all_splits(extents, (1,) * 5, target.tiles)
        groups, outer, rows, width, indices = blocks
        held = groups * outer * rows * width * size
        moves = (parts[4] > 1) | (not stays)
        taken = groups * outer * indices * width
        cycles = codelet.estimate(target, groups * outer * indices, width) + groups * indices
        cycles = cycles + moves * transfer_cycles(target, held, width * size)
        merging = transfer_cycles(target, taken * size, width * size) + target.sync_cycles
        merging += column_sum_cycles(target, table.dtype, parts[2], -(-taken // parts[2]))
        cycles = serial * (cycles + (parts[2] > 1) * merging)
        # A table that stays costs memory for good wherever it is not spread evenly.
        uneven = held - (~moves) * math.prod(table.shape) * size / target.tiles
        cycles = cycles + (~moves) * uneven
        memory = uneven + 4 * groups * indices + taken * size * np.where(parts[2] > 1, 2, 1)
        best = cheapest(cycles, memory, limit)
        plan = _plan(table, extents, blocks[:, best].tolist(), -(-count // extents[-1]))
        found.append((cycles[best], memory[best], plan))
        if memory[best] <= limit:
            return plan
    least = min(memory for _, memory, _ in found)
    return next(plan for _, memory, plan in found if memory <= 1.1 * least)


def _plan(table: Spec, extents: Shape, blocks: list[int], serial: int) -> GatherPlan:
    axes, grid = grid_axes(extents, blocks)
    indices = Layout.split(Spec((extents[0], extents[-1]), INT32), [axes[0], axes[-1]], grid)
    return GatherPlan(Layout.split(table, axes[:-1], grid), indices, serial)


def resolve_indices(emit: Emitter, indices: Pending, extent: int, lenient: bool = False) -> Pending:
    """As int32 positions along an axis of `extent`; see `ResolveIndices`."""
    codelet = ResolveIndices(indices.spec.dtype, extent, lenient)
    return elementwise(emit, [indices], indices.shape, partial(emit.run, codelet))


def padded(emit: Emitter, x: Pending, axis: int, extent: int, fill: float) -> Pending:
    """`x`, filled up at the end of `axis` to `extent`."""
    if extent == x.shape[axis]:
        return x
    parts = x.parts if x.fill is None else emit.joined(x).parts
    spec = Spec((*x.shape[:axis], extent, *x.shape[axis + 1 :]), x.spec.dtype)
    return Pending(spec, parts, np.array(fill).astype(spec.dtype))


def cut(emit: Emitter, x: Pending, axis: int, start: int, stop: int) -> Pending:
    """A slice along one axis."""
    starts, stops = [0] * len(x.shape), list(x.shape)
    starts[axis], stops[axis] = start, stop
    return emit.view(x, Slice(tuple(starts), tuple(stops), (1,) * len(stops)))


def chunked(emit: Emitter, x: Pending, axis: int, count: int, fill: float) -> Pending:
    """`x` with `axis` made into two: `count` padded chunks, and the elements of each."""
    chunk = block_for(x.shape[axis], count)
    shape = (*x.shape[:axis], count, chunk, *x.shape[axis + 1 :])
    return emit.view(padded(emit, x, axis, count * chunk, fill), Reshape(shape))


def moving_axis(rank: int, source: int, destination: int) -> Transpose:
    perm = [axis for axis in range(rank) if axis != source]
    perm.insert(destination, source)
    return Transpose(tuple(perm))


def serial_stack(emit: Emitter, x: Pending, axis: int, count: int, fill: float) -> SSAValue:
    """`x` cut into `count` padded chunks along `axis`, as a variable for `VertexBuilder.take`."""
    stack = emit.view(chunked(emit, x, axis, count, fill), moving_axis(len(x.shape) + 1, axis, 0))
    return emit.place(stack, emit.spread(Spec(stack.shape[1:], x.spec.dtype)).stacked(count))


def as_table(emit: Emitter, data: Pending, axis: int, batch: int) -> Pending:
    """As `[G, A, R, D]`, where G are the first `batch` axes, and R is `axis`."""
    shape = data.shape
    groups = shape[:batch], shape[batch:axis], (shape[axis],), shape[axis + 1 :]
    return emit.view(data, Reshape(tuple(map(math.prod, groups))))


@lowers(ipu.GatherOp)
def lower_gather(emit: Emitter, op: ipu.GatherOp) -> Pending:
    data, axis, spec = emit[op.data], op.axis.data, spec_of(op.result)
    extent = data.shape[axis]
    if not extent and not op.zero_out_of_range.data:
        raise NotImplementedError("every index is out of range for an empty axis")
    if not extent:
        return Pending(spec, fill=np.zeros((), spec.dtype))
    positions = resolve_indices(emit, emit[op.indices], extent, op.zero_out_of_range.data)
    return gather(emit, data, positions, axis, op.batch_axes.data)


def gather(emit: Emitter, data: Pending, indices: Pending, axis: int, batch: int = 0) -> Pending:
    """As `ipu.gather`, for indices that `resolve_indices` has made."""
    shape = (*data.shape[:axis], *indices.shape[batch:], *data.shape[axis + 1 :])
    table, dtype = as_table(emit, data, axis, batch), data.spec.dtype
    groups, outer, _, width = table.shape
    count = math.prod(indices.shape) // groups
    indices = emit.view(indices, Reshape((groups, count)))
    stays = table.only_part is not None and not emit.is_on_tiles(table.only_part)
    plan = plan_gather(table.spec, count, stays, emit.target, emit.memory_limit)
    held = emit.place(table, plan.table)

    def take(positions: SSAValue) -> SSAValue:
        return emit.reduce_partials(emit.run(MultiSlice(dtype), held, positions), dtype)

    if plan.serial == 1:
        return emit.view(Pending.of(take(emit.place(indices, plan.indices))), Reshape(shape))
    stack = serial_stack(emit, indices, 1, plan.serial, fill=-1)
    taken = emit.serial(
        plan.serial,
        lambda step: take(emit.move(emit.take(stack, step), plan.indices)),
        summed=False,
    )
    return emit.view(
        Pending.of(taken),
        Transpose((1, 2, 3, 0, 4, 5)),
        Reshape((groups, outer, plan.serial * plan.indices.shape[1], width)),
        Slice((0,) * 4, (groups, outer, count, width), (1,) * 4),
        Reshape(shape),
    )
