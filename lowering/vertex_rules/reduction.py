"""Vertex rules for reductions, and for the ops that need whole rows, such as softmax."""

import math

import numpy as np

from ...codelets.combiners import identity
from ...codelets.reduction import Normalise, Reduce, RmsNormalise, Softmax
from ...dialects import ipu
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.module import target_of
from ...dialects.types import spec_of
from ...dialects.vertex import Axis, layout_of
from ...target.dtypes import compute_dtype
from ..emitter import Emitter, lowers
from ..tiling.lazy_tensor import LazyTensor
from ..tiling.working_layout import WorkingLayout, even_layout, existing_layout

_SHORT_ROW = 2048
"""The longest row, in elements, that one tile reduces sooner than partials could be exchanged."""


def _suits_one_tile(row: int, size: int, tiles: int) -> bool:
    return row <= _SHORT_ROW or size // row >= tiles // 2


@lowers(ipu.ReduceOp)
def lower_reduce(emit: Emitter, op: ipu.ReduceOp) -> LazyTensor:
    operand, spec, combiner = emit[op.input], spec_of(op.result), op.combines_with
    if not (size := math.prod(operand.shape)):
        return LazyTensor(spec, fill=np.array(identity(combiner, spec.dtype)).astype(spec.dtype))
    working = existing_layout(emit, operand)
    if working is None or working.axes_of(op.axes.data) is None:
        short = _suits_one_tile(size // math.prod(spec.shape), size, emit.target.tiles)
        working = even_layout(emit, operand.spec, operand.axis_order, op.axes.data if short else ())
    variable, axes = working.place_operand(emit, operand), working.axes_of(op.axes.data) or ()
    layout = layout_of(variable)
    is_split = any(layout.axes[axis].grid is not None for axis in axes)
    partials = compute_dtype(spec.dtype) if is_split else spec.dtype
    from_end = tuple(axis - len(layout.shape) for axis in axes)
    reduced = emit.run(Reduce(combiner, spec.dtype, partials, from_end), variable)
    return working.wrap_result(emit, emit.reduce_partials(reduced, spec.dtype), spec.shape)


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


row_frame = row_layout
"""A stable name, which vertex rules outside ipuc import."""


@lowers(ipu.SoftmaxOp, ipu.NormaliseOp)
def lower_row_op(emit: Emitter, op: ipu.RowOp) -> LazyTensor:
    operand = emit[op.input]
    working, axis = row_layout(emit, operand, op.axis.data)
    if isinstance(op, ipu.NormaliseOp):
        codelet = (Normalise if op.centre.data else RmsNormalise)(
            operand.spec.dtype, axis, op.epsilon.data
        )
    else:
        codelet = Softmax(operand.spec.dtype, axis)
    return working.wrap_result(emit, emit.run(codelet, working.place_operand(emit, operand)))


def split_long_rows(op: ipu.RowOp, graph: GraphBuilder) -> Tensor | None:
    """`op` as reductions and elementwise ops if its rows are too long for one tile, or None."""
    x, axis = graph.tensor(op.input), op.axis.data
    if not x.size or _suits_one_tile(x.shape[axis], x.size, target_of(op).tiles):
        return None
    wide = x.widen()
    if isinstance(op, ipu.NormaliseOp):
        centred = wide - wide.mean(axis, keepdims=True) if op.centre.data else wide
        variance = centred.map("square").mean(axis, keepdims=True)
        return (centred * (variance + op.epsilon.data).map("rsqrt")).astype(x.dtype)
    powers = (wide - wide.max(axis, keepdims=True)).map("exp")
    return (powers / powers.sum(axis, keepdims=True)).astype(x.dtype)
