"""The vertex rule for gathers, and helpers on lazy tensors that other rules share.

The data is seen as a table `[G, A, R, D]`. G counts the groups, which are the batch axes that the
data shares with the indices. A is the other axes before the gathered one, R the rows along the
gathered axis, and D the axes after it. Each group has I indices, so the result is `[G, A, I, D]`.

The indices go to the tiles that hold the table. If R is split, each tile gives a partial result for
its own rows, and the partials are merged.
"""

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from xdsl.ir import SSAValue

from ...analysis.strides import access
from ...analysis.traffic import transfer_cycles
from ...codelets.indexing import MultiSlice, ResolveIndices
from ...codelets.reduction import column_sum_cycles
from ...codelets.transposed import MultiSliceRows
from ...dialects import ipu, vertex
from ...dialects.types import Spec, spec_of
from ...dialects.vertex import Axis, Layout, layout_of
from ...dialects.views import Broadcast, Chain, Reshape, Slice, Transpose
from ...errors import UnsupportedOnTilesError
from ...target import Target
from ...target.dtypes import INT32, Shape
from ..emitter import Emitter, is_wasteful, lowers
from ..tiling.lazy_tensor import LazyTensor
from ..tiling.splitting import all_splits, block_for, cheapest, grid_axes
from .working_layout import elementwise


class GatherPlan(NamedTuple):
    """The layouts of a gather's operands, and the number of serial iterations over its indices."""

    table: Layout
    """The layout of the table, `[G, A, R, D]`."""
    indices: Layout
    """The layout of one iteration's indices, `[G, I]`."""
    serial: int


@lru_cache(maxsize=256)
def plan_gather(
    table: Spec, count: int, is_stored: bool, target: Target, limit: float
) -> GatherPlan:
    """The plan for `count` indices in each group, in the fewest iterations that fit `limit` bytes.

    A table that `is_stored` has no variable yet, so it can take the plan's layout without an
    exchange.
    """
    size, codelet = table.dtype.itemsize, MultiSlice(table.dtype)
    found: list[tuple[float, float, GatherPlan]] = []
    for serial in (1 << power for power in range(count.bit_length())):
        extents = (*table.shape, block_for(count, serial))
        blocks, parts = all_splits(extents, (1,) * 5, target.tiles)
        groups, outer, rows, width, indices = blocks
        _, _, row_splits, _, index_splits = parts
        table_bytes_per_tile = groups * outer * rows * width * size
        table_is_exchanged = (index_splits > 1) | (not is_stored)
        result_elements = groups * outer * indices * width
        cycles = codelet.estimate(target, groups * outer * indices, width) + groups * indices
        cycles = cycles + table_is_exchanged * transfer_cycles(
            target, table_bytes_per_tile, width * size
        )
        merge_cycles = (
            transfer_cycles(target, result_elements * size, width * size) + target.sync_cycles
        )
        merge_cycles += column_sum_cycles(
            target, table.dtype, row_splits, -(-result_elements // row_splits)
        )
        cycles = serial * (cycles + (row_splits > 1) * merge_cycles)
        # A stored table keeps its layout, so what a tile holds over its even share is lost.
        extra_bytes = (
            table_bytes_per_tile
            - (~table_is_exchanged) * math.prod(table.shape) * size / target.tiles
        )
        cycles = cycles + (~table_is_exchanged) * extra_bytes
        memory = (
            extra_bytes
            + 4 * groups * indices
            + result_elements * size * np.where(row_splits > 1, 2, 1)
        )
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


def resolve_indices(
    emit: Emitter, indices: LazyTensor, extent: int, lenient: bool = False
) -> LazyTensor:
    """`indices` as int32 positions along an axis of `extent`; see `ResolveIndices`."""
    codelet = ResolveIndices(indices.spec.dtype, extent, lenient)
    return elementwise(emit, [indices], indices.shape, partial(emit.run, codelet))


def padded(emit: Emitter, x: LazyTensor, axis: int, extent: int, fill: float) -> LazyTensor:
    """`x` padded with `fill` at the end of `axis`, to `extent` elements."""
    if extent == x.shape[axis]:
        return x
    parts = x.parts if x.fill is None else emit.joined(x).parts
    spec = Spec((*x.shape[:axis], extent, *x.shape[axis + 1 :]), x.spec.dtype)
    return LazyTensor(spec, parts, np.array(fill).astype(spec.dtype))


def slice_axis(emit: Emitter, x: LazyTensor, axis: int, start: int, stop: int) -> LazyTensor:
    """The elements of `x` from `start` up to `stop` along `axis`."""
    starts, stops = [0] * len(x.shape), list(x.shape)
    starts[axis], stops[axis] = start, stop
    return emit.view(x, Slice(tuple(starts), tuple(stops), (1,) * len(stops)))


def chunked(emit: Emitter, x: LazyTensor, axis: int, count: int, fill: float) -> LazyTensor:
    """`x` with `axis` made into two: `count` padded chunks, and the elements of each."""
    chunk = block_for(x.shape[axis], count)
    shape = (*x.shape[:axis], count, chunk, *x.shape[axis + 1 :])
    return emit.view(padded(emit, x, axis, count * chunk, fill), Reshape(shape))


def moving_axis(rank: int, source: int, destination: int) -> Transpose:
    """The transposition that moves the axis `source` to `destination`."""
    perm = [axis for axis in range(rank) if axis != source]
    perm.insert(destination, source)
    return Transpose(tuple(perm))


def serial_stack(emit: Emitter, x: LazyTensor, axis: int, count: int, fill: float) -> SSAValue:
    """`x` cut into `count` padded chunks along `axis`, as a variable for `VertexBuilder.take`."""
    stack = emit.view(chunked(emit, x, axis, count, fill), moving_axis(len(x.shape) + 1, axis, 0))
    return emit.place(stack, emit.spread(Spec(stack.shape[1:], x.spec.dtype)).stacked(count))


def as_table(emit: Emitter, data: LazyTensor, axis: int, batch: int) -> LazyTensor:
    """`data` reshaped to `[G, A, R, D]`, where G is the first `batch` axes, and R is `axis`."""
    shape = data.shape
    groups = shape[:batch], shape[batch:axis], (shape[axis],), shape[axis + 1 :]
    return emit.view(data, Reshape(tuple(map(math.prod, groups))))


@lowers(ipu.GatherOp)
def lower_gather(emit: Emitter, op: ipu.GatherOp) -> LazyTensor:
    data, axis, spec = emit[op.data], op.axis.data, spec_of(op.result)
    extent = data.shape[axis]
    if not extent and not op.zero_out_of_range.data:
        raise UnsupportedOnTilesError("every index is out of range for an empty axis")
    if not extent:
        return LazyTensor(spec, fill=np.zeros((), spec.dtype))
    positions = resolve_indices(emit, emit[op.indices], extent, op.zero_out_of_range.data)
    table = _stored_for_product(emit, op.data) if axis == 0 else None
    if table and (rows := _gather_in_place(emit, table, positions)):
        return emit.view(LazyTensor.of(rows), Transpose((0, 2, 1, 3)), Reshape(spec.shape))
    return gather(emit, data, positions, axis, op.batch_axes.data)


def _stored_for_product(emit: Emitter, matrix: SSAValue) -> SSAValue | None:
    """The variable `[R, B, D]` of a weight's R rows, if a product reads it where it lies.

    B counts the blocks of a quantised weight, and is 1 for any other.
    """
    shape = spec_of(matrix).shape
    if len(shape) < 2 or not isinstance(matrix.owner, ipu.ConstantOp | ipu.ParameterOp):
        return None
    for views, layout in _placements(matrix):
        in_order = access(shape, views).run == math.prod(shape) == math.prod(layout.shape)
        has_rows = len(layout.shape) == 3 and layout.shape[0] == shape[0]
        if in_order and has_rows and not is_wasteful(layout):
            part = emit.view(emit[matrix], *views).only_part
            if part and not (stored := emit.resolve(part, layout)).views:
                return stored.source
    return None


def _placements(tensor: SSAValue, views: Chain = ()) -> Iterator[tuple[Chain, Layout]]:
    """Each view of `tensor` that an earlier pass asked to have on the tiles, and its layout."""
    for use in tensor.uses:
        if isinstance(op := use.operation, ipu.ViewOp):
            yield from _placements(op.result, (*views, op.view))
        elif isinstance(op, vertex.PlaceOp):
            yield views, layout_of(op.result)


def _gather_in_place(emit: Emitter, table: SSAValue, indices: LazyTensor) -> SSAValue | None:
    """Rows of a variable `[R, B, D]`, or None if the partial results would outweigh the table."""
    layout, count = layout_of(table), math.prod(indices.shape)
    rows, width = layout.block[0], math.prod(layout.block[1:])
    # A partial result is written, sent and merged, and a table that moves is only sent.
    if 3 * count > rows or 2 * count * width * layout.dtype.itemsize > emit.memory_limit:
        return None
    shape, axes = (layout.shape[1], count), (layout.axes[1], Axis.whole(count))
    everywhere = Layout(shape, INT32, axes, layout.grid, layout.tiles)
    positions = emit.place(emit.view(indices, Reshape((1, count)), Broadcast(shape)), everywhere)
    return emit.reduce_partials(
        emit.run(MultiSliceRows(layout.dtype), table, positions), layout.dtype
    )


def gather(
    emit: Emitter, data: LazyTensor, indices: LazyTensor, axis: int, batch: int = 0
) -> LazyTensor:
    """The result of `ipu.gather`, for indices that `resolve_indices` has made."""
    shape = (*data.shape[:axis], *indices.shape[batch:], *data.shape[axis + 1 :])
    table, dtype = as_table(emit, data, axis, batch), data.spec.dtype
    groups, outer, _, width = table.shape
    count = math.prod(indices.shape) // groups
    indices = emit.view(indices, Reshape((groups, count)))
    is_stored = table.only_part is not None and not emit.is_on_tiles(table.only_part)
    plan = plan_gather(table.spec, count, is_stored, emit.target, emit.memory_limit)
    placed_table = emit.place(table, plan.table)

    def take(positions: SSAValue) -> SSAValue:
        return emit.reduce_partials(emit.run(MultiSlice(dtype), placed_table, positions), dtype)

    if plan.serial == 1:
        return emit.view(LazyTensor.of(take(emit.place(indices, plan.indices))), Reshape(shape))
    stack = serial_stack(emit, indices, 1, plan.serial, fill=-1)
    stacked = emit.serial(
        plan.serial,
        lambda index: take(emit.move(emit.take(stack, index), plan.indices)),
        summed=False,
    )
    return emit.view(
        LazyTensor.of(stacked),
        Transpose((1, 2, 3, 0, 4, 5)),
        Reshape((groups, outer, plan.serial * plan.indices.shape[1], width)),
        Slice((0,) * 4, (groups, outer, count, width), (1,) * 4),
        Reshape(shape),
    )
