"""The vertex rule for gathers, and helpers on lazy tensors that other rules share.

`gather_plan` defines the axes G, A, R, D and I, and how they are split over the tiles.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from xdsl.ir import SSAValue

from ...analysis.strides import access
from ...codelets.indexing import MultiSlice, PickRows, ResolveIndices
from ...codelets.transposed import MultiSliceRows
from ...dialects import ipu, vertex
from ...dialects.ipu.constants import uniform_value, viewed_source
from ...dialects.types import Spec, spec_of
from ...dialects.vertex import Axis, Layout, layout_of
from ...dialects.views import Broadcast, Chain, Reshape, Slice, Transpose
from ...errors import UnsupportedOnTilesError
from ...target.dtypes import INT32, extremes, kind
from ..emitter import Emitter, is_wasteful, lowers
from ..tiling.gather_plan import GatherPlan, parts_of, plan_gather
from ..tiling.lazy_tensor import LazyTensor
from ..tiling.splitting import block_for
from .routing import constant_positions, route_gather
from .working_layout import elementwise

_SHORT_LIST = 192
"""The most indices that a tile resolves as it gathers. For more, a step of its own is quicker."""


def indices_of(
    emit: Emitter, indices: SSAValue, extent: int, lenient: bool
) -> tuple[LazyTensor, ResolveIndices]:
    """The indices of a gather or a scatter along an axis of `extent`, and what resolves them.

    Clearing the sign bit, which puts a negative index out of range, then needs no vertex.
    """
    (source, views), dtype = viewed_source(indices), spec_of(indices).dtype
    if (
        isinstance(op := source.owner, ipu.AndOp)
        and op.parent is emit.inserter.insertion_point.block
        and op.operands[0].type == source.type
        and kind(dtype) == "i"
        and uniform_value(op.operands[1]) == extremes(dtype)[1]
    ):
        codelet = ResolveIndices(dtype, extent, lenient, clears_sign=True)
        return emit.view(emit[op.operands[0]], *views), codelet
    return emit[indices], ResolveIndices(dtype, extent, lenient)


def resolve_indices(emit: Emitter, indices: LazyTensor, codelet: ResolveIndices) -> LazyTensor:
    """`indices` as int32 positions, in a step of their own."""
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
    batch, lenient = op.batch_axes.data, op.zero_out_of_range.data
    stored = _stored_for_product(emit, op.data) if axis == 0 else None
    constants = constant_positions(op.indices, math.prod(data.shape[:batch]), extent, lenient)
    if constants is not None and stored is None:
        table = as_table(emit, data, axis, batch)
        budget = _plan(emit, table, constants.shape[1]).cycles
        if routed := route_gather(emit, table, constants, budget):
            return emit.view(routed, Reshape(spec.shape))
    indices, resolves = indices_of(emit, op.indices, extent, lenient)
    if stored and (rows := _gather_in_place(emit, stored, indices, resolves)):
        return emit.view(LazyTensor.of(rows), Transpose((0, 2, 1, 3)), Reshape(spec.shape))
    return gather(emit, data, indices, axis, batch, resolves)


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


def _gather_in_place(
    emit: Emitter, table: SSAValue, indices: LazyTensor, resolves: ResolveIndices
) -> SSAValue | None:
    """Rows of a variable `[R, B, D]`, or None if the partial results would outweigh the table."""
    layout, count = layout_of(table), math.prod(indices.shape)
    rows, width = layout.block[0], math.prod(layout.block[1:])
    # A partial result is written, sent and merged, and a table that moves is only sent.
    if 3 * count > rows or 2 * count * width * layout.dtype.itemsize > emit.memory_limit:
        return None
    indices = resolve_indices(emit, indices, resolves)
    shape, axes = (layout.shape[1], count), (layout.axes[1], Axis.whole(count))
    everywhere = Layout(shape, INT32, axes, layout.grid, layout.tiles)
    positions = emit.place(emit.view(indices, Reshape((1, count)), Broadcast(shape)), everywhere)
    codelet = MultiSliceRows(layout.dtype, parts_of(layout, 0))
    return emit.reduce_partials(emit.run(codelet, table, positions), layout.dtype)


def _plan(emit: Emitter, table: LazyTensor, count: int) -> GatherPlan:
    is_stored = table.only_part is not None and not emit.is_on_tiles(table.only_part)
    return plan_gather(table.spec, count, is_stored, emit.target, emit.memory_limit)


def _second_stage(
    emit: Emitter, codelet: PickRows, partials: SSAValue, indices: SSAValue
) -> SSAValue:
    """The rows that a first stage gave for `indices`, if it left `partials` to pick from."""
    if layout_of(partials).combiner is None:
        return partials
    even, (shape, dtype) = emit.spread(layout_of(partials).spec, (0,)), layout_of(indices).spec
    axes = even.axes[0]._replace(partial=True), *even.axes[1:]
    layout = replace(even, axes=axes, combiner="merge")
    beside = replace(layout.scalar(dtype), shape=shape, axes=layout.axes[1::2])
    return emit.run(codelet, emit.move(partials, layout), emit.move(indices, beside))


def gather(
    emit: Emitter,
    data: LazyTensor,
    indices: LazyTensor,
    axis: int,
    batch: int = 0,
    resolves: ResolveIndices | None = None,
) -> LazyTensor:
    """The result of `ipu.gather`. Without `resolves`, the indices are positions already."""
    shape = (*data.shape[:axis], *indices.shape[batch:], *data.shape[axis + 1 :])
    table, dtype = as_table(emit, data, axis, batch), data.spec.dtype
    groups, outer, _, width = table.shape
    count = math.prod(indices.shape) // groups
    plan = _plan(emit, table, count)
    if resolves and plan.serial * math.prod(plan.indices.block) > _SHORT_LIST:
        indices, resolves = resolve_indices(emit, indices, resolves), None
    indices = emit.view(indices, Reshape((groups, count)))
    placed_table, layout = (
        emit.place(table, plan.table),
        replace(plan.indices, dtype=indices.spec.dtype),
    )
    first = MultiSlice(dtype, parts_of(plan.table), resolves)
    second = PickRows(dtype, plan.table.block[2], resolves)

    def take(chunk: SSAValue) -> SSAValue:
        return _second_stage(emit, second, emit.run(first, placed_table, chunk), chunk)

    if plan.serial == 1:
        return emit.view(LazyTensor.of(take(emit.place(indices, layout))), Reshape(shape))
    stack = serial_stack(emit, indices, 1, plan.serial, fill=0)
    stacked = emit.serial(
        plan.serial, lambda index: take(emit.move(emit.take(stack, index), layout)), summed=False
    )
    return emit.view(
        LazyTensor.of(stacked),
        Transpose((1, 2, 3, 0, 4, 5)),
        Reshape((groups, outer, plan.serial * plan.indices.shape[1], width)),
        Slice((0,) * 4, (groups, outer, count, width), (1,) * 4),
        Reshape(shape),
    )
