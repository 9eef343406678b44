"""Vertex rules for reductions, and for the ops that need whole rows, such as softmax."""

import math
from dataclasses import replace

import numpy as np

from ...codelets import Codelet
from ...codelets.combiners import identity
from ...codelets.reduction import Extremes, Normalise, Reduce, RmsNormalise, Softmax
from ...codelets.split_rows import FinishRows, SummariseRows
from ...dialects import ipu
from ...dialects.types import spec_of
from ...dialects.vertex import Axis, Layout, layout_of
from ...dialects.vertex.signatures import result_layouts
from ...target.dtypes import FLOAT16, FLOAT32, Shape, compute_dtype
from ...utils.memo import memoised
from ..emitter import Emitter, lowers
from ..tiling.costs import block_transfer_cycles, move_cycles, vertex_cycles
from ..tiling.lazy_tensor import LazyTensor
from ..tiling.reduction_plan import plan_reduction
from .working_layout import (
    WorkingLayout,
    cheapest_layout,
    even_layout,
    existing_layout,
    is_uneven,
)


def _before_widening(emit: Emitter, op: ipu.ReduceOp) -> LazyTensor:
    """The operand of `op`, or the float16 that it was cast from, which the vertex widens itself."""
    source, views = ipu.viewed_source(op.input)
    if not isinstance(cast := source.owner, ipu.CastOp) or cast.parent is not op.parent:
        return emit[op.input]
    widens = (spec_of(cast.input).dtype, cast.to.data) == (FLOAT16, FLOAT32)
    return emit.view(emit[cast.input], *views) if widens else emit[op.input]


@lowers(ipu.ReduceOp)
def lower_reduce(emit: Emitter, op: ipu.ReduceOp) -> LazyTensor:
    operand, spec, combiner = _before_widening(emit, op), spec_of(op.result), op.combines_with
    if not math.prod(operand.shape):
        return LazyTensor(spec, fill=np.array(identity(combiner, spec.dtype)).astype(spec.dtype))

    def on_each_tile(layout: Layout, axes: Shape) -> Reduce:
        is_split = any(layout.axes[axis].grid is not None for axis in axes)
        partials = compute_dtype(spec.dtype) if is_split else spec.dtype
        return Reduce(combiner, operand.spec.dtype, partials, axes)

    def cycles(layout: Layout, axes: Shape) -> float:
        codelet = on_each_tile(layout, axes)
        (partials,) = result_layouts(codelet, [layout])
        rest = plan_reduction(emit.target, partials, spec.dtype)
        return vertex_cycles(emit.target, codelet, layout) + rest.cycles

    working, axes = cheapest_layout(emit, operand, op.axes.data, cycles)
    reduced = emit.run(on_each_tile(working.layout, axes), working.place_operand(emit, operand))
    return working.wrap_result(emit, emit.reduce_partials(reduced, spec.dtype), spec.shape)


@lowers(ipu.ExtremesOp)
def lower_extremes(emit: Emitter, op: ipu.ExtremesOp) -> list[LazyTensor]:
    lows, highs, target = emit[op.lows], emit[op.highs], emit.target

    def cycles(layout: Layout, axes: Shape) -> float:
        first = vertex_cycles(target, Extremes(axes), layout, layout)
        partials, _ = result_layouts(Extremes(axes), [layout, layout])
        return first + plan_reduction(target, partials, partials.dtype).cycles

    working, axes = cheapest_layout(emit, lows, op.axes.data, cycles)
    low = working.place_operand(emit, lows)
    high = low if op.highs is op.lows else working.place_operand(emit, highs)
    results = emit.run_all(Extremes(axes), low, high)
    partials = layout_of(results[0])
    for gathered, codelet in plan_reduction(target, partials, partials.dtype).stages:
        results = emit.run_all(codelet, *(emit.move(x, gathered) for x in results))
    return [working.wrap_result(emit, x, spec_of(op.least).shape) for x in results]


def row_layout(emit: Emitter, operand: LazyTensor, axis: int) -> tuple[WorkingLayout, int]:
    """A working layout that keeps each row along `axis` whole and in order on one tile.

    Also returns the layout's axis for those rows, as a negative number, which is how a codelet
    takes it.
    """
    working = existing_layout(emit, operand)
    axes = list((working and working.axes_of([axis])) or ())
    whole = [Axis.whole(operand.shape[axis])]
    if working and [working.layout.axes[a] for a in axes] == whole and working.keeps_order(axis):
        return working, axes[0] - len(working.layout.shape)
    order = operand.axis_order
    return even_layout(emit, operand.spec, order, [axis]), order.index(axis) - len(order)


def _row_codelets(op: ipu.RowOp, axis: int) -> tuple[Codelet, SummariseRows, FinishRows]:
    """The vertex that computes `op` on whole rows, and the two that do so on split ones."""
    shape, dtype = spec_of(op.input)
    if not isinstance(op, ipu.NormaliseOp):
        guarded = isinstance(op, ipu.SoftmaxOp) and op.guarded is not None and op.guarded.data
        function, epsilon = "guarded_softmax" if guarded else "softmax", 0.0
        whole = Softmax(dtype, axis, guarded)
    elif op.centre.data:
        function, epsilon = "normalise", op.epsilon.data
        whole = Normalise(dtype, axis, epsilon)
    else:
        function, epsilon = "rms_normalise", op.epsilon.data
        whole = RmsNormalise(dtype, axis, epsilon)
    length = shape[op.axis.data]
    finish = FinishRows(function, dtype, axis, length, epsilon)
    return whole, SummariseRows(function, dtype, axis, length), finish


@memoised
def _shared(summarise: SummariseRows, layout: Layout) -> tuple[Layout, Layout]:
    """The layout of the summaries as they are made, and once each tile has all of its rows'."""
    (made,) = result_layouts(summarise, [layout])
    pairs = zip(made.axes, made.shape, strict=True)
    axes = tuple(Axis(None, n, n, partial=True) if axis.partial else axis for axis, n in pairs)
    return made, replace(made, axes=axes)


@lowers(ipu.SoftmaxOp, ipu.NormaliseOp)
def lower_row_op(emit: Emitter, op: ipu.RowOp) -> LazyTensor:
    operand, target = emit[op.input], emit.target
    length, order = operand.shape[op.axis.data], None
    if isinstance(op, ipu.SoftmaxOp) and op.axis.data == len(operand.shape) - 1:
        # The product that sums over attention's weights wants each row in one run.
        order = tuple(sorted(operand.axis_order, key=lambda axis: axis == op.axis.data))

    def cycles(layout: Layout, axes: Shape) -> float:
        if len(axes) != 1:
            return math.inf
        whole, summarise, finish = _row_codelets(op, axes[0])
        # Whatever reads the result has to fetch it from these tiles.
        leaving = block_transfer_cycles(target, layout)
        leaving += target.sync_cycles * is_uneven(emit, layout)
        if layout.axes[axes[0]] == Axis.whole(length):
            return vertex_cycles(target, whole, layout) + leaving
        made, shared = _shared(summarise, layout)
        first = vertex_cycles(target, summarise, layout) + move_cycles(target, made, shared)
        return first + vertex_cycles(target, finish, layout, shared) + leaving

    if length == 1:
        working, axis = row_layout(emit, operand, op.axis.data)
    else:
        working, (axis,) = cheapest_layout(emit, operand, [op.axis.data], cycles, order)
    whole, summarise, finish = _row_codelets(op, axis)
    rows = working.place_operand(emit, operand)
    if working.layout.axes[axis] == Axis.whole(length):
        return working.wrap_result(emit, emit.run(whole, rows))
    summaries = emit.move(emit.run(summarise, rows), _shared(summarise, working.layout)[1])
    return working.wrap_result(emit, emit.run(finish, rows, summaries))
