"""Reductions, and the ops that need whole rows."""

import math

import numpy as np

from ...codelets.combiners import identity
from ...codelets.reduction import Normalise, Reduce, Softmax
from ...dialects import ipu
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.module import target_of
from ...dialects.types import spec_of
from ...dialects.vertex import Axis, layout_of
from ...target.dtypes import compute_dtype
from ..emitter import Emitter, lowers
from ..tiling.lazy_tensor import Pending
from ..tiling.working_layout import Frame, new_frame, own_frame

_SHORT_ROW = 2048
"""Elements. Up to here, a tile is done with a row before exchanges for its partials would be."""


def _suits_one_tile(row: int, size: int, tiles: int) -> bool:
    return row <= _SHORT_ROW or size // row >= tiles // 2


@lowers(ipu.ReduceOp)
def lower_reduce(emit: Emitter, op: ipu.ReduceOp) -> Pending:
    operand, spec, combiner = emit[op.input], spec_of(op.result), op.combines_with
    if not (size := math.prod(operand.shape)):
        return Pending(spec, fill=np.array(identity(combiner, spec.dtype)).astype(spec.dtype))
    frame = own_frame(emit, operand)
    if frame is None or frame.axes_of(op.axes.data) is None:
        short = _suits_one_tile(size // math.prod(spec.shape), size, emit.target.tiles)
        frame = new_frame(emit, operand.spec, operand.axis_order, op.axes.data if short else ())
    variable, axes = frame.enter(emit, operand), frame.axes_of(op.axes.data) or ()
    layout = layout_of(variable)
    is_split = any(layout.axes[axis].grid is not None for axis in axes)
    partials = compute_dtype(spec.dtype) if is_split else spec.dtype
    from_end = tuple(axis - len(layout.shape) for axis in axes)
    reduced = emit.run(Reduce(combiner, spec.dtype, partials, from_end), variable)
    return frame.leave(emit, emit.reduce_partials(reduced, spec.dtype), spec.shape)


def row_frame(emit: Emitter, operand: Pending, axis: int) -> tuple[Frame, int]:
    """A frame with whole rows along `axis` in order on each tile, and that axis, from the end."""
    frame = own_frame(emit, operand)
    axes = list((frame and frame.axes_of([axis])) or ())
    whole = [Axis.whole(operand.shape[axis])]
    if frame and [frame.layout.axes[a] for a in axes] == whole and frame.keeps_order(axis):
        return frame, axes[0] - len(frame.layout.shape)
    order = operand.axis_order
    return new_frame(emit, operand.spec, order, [axis]), order.index(axis) - len(order)


@lowers(ipu.SoftmaxOp, ipu.NormaliseOp)
def lower_row_op(emit: Emitter, op: ipu.RowOp) -> Pending:
    operand = emit[op.input]
    frame, axis = row_frame(emit, operand, op.axis.data)
    if isinstance(op, ipu.NormaliseOp):
        codelet = Normalise(operand.spec.dtype, axis, op.epsilon.data)
    else:
        codelet = Softmax(operand.spec.dtype, axis)
    return frame.leave(emit, emit.run(codelet, frame.enter(emit, operand)))


def split_long_rows(op: ipu.RowOp, graph: GraphBuilder) -> Tensor | None:
    """Spells out an op whose rows are too long to give one tile each."""
    x, axis = graph.tensor(op.input), op.axis.data
    if not x.size or _suits_one_tile(x.shape[axis], x.size, target_of(op).tiles):
        return None
    wide = x.widen()
    if isinstance(op, ipu.NormaliseOp):
        centred = wide - wide.mean(axis, keepdims=True)
        variance = centred.map("square").mean(axis, keepdims=True)
        return (centred * (variance + op.epsilon.data).map("rsqrt")).astype(x.dtype)
    powers = (wide - wide.max(axis, keepdims=True)).map("exp")
    return (powers / powers.sum(axis, keepdims=True)).astype(x.dtype)
