"""Rewrites of single `onnx` ops that need only their operands' types, or one constant.

Each adds the ops that it makes to a detached block, and the sweep puts them in the op's place.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from onnx import helper
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Block, Operation, SSAValue

from ....dialects import onnx
from ....dialects.base import require
from ....dialects.limits import MAX_NODES
from ....dialects.onnx import UNKNOWN, OnnxOp, constant_of
from ....dialects.onnx.types import dtype_of, shape_of
from ....dialects.types import is_static, spec_of
from ....target.dtypes import Array
from .misfit_branches import inline_branch
from .subgraph_types import trip_count, yielded

MAX_UNROLLED = 64

Replacement: TypeAlias = Sequence[SSAValue] | None
"""What stands for the results of an op, or None to keep it."""


def _add(op: Operation, origin: Operation, new: Block) -> SSAValue:
    op.location = origin.location
    new.add_op(op)
    return op.results[0]


def add_constant(array: Array, origin: Operation, new: Block) -> SSAValue:
    """Adds a constant with the location of `origin` to `new`, and returns its result."""
    return _add(onnx.ConstantOp.of(array), origin, new)


def _identity(op: onnx.IdentityOp, new: Block) -> Replacement:
    return op.operands


def _shape(op: onnx.ShapeOp, new: Block) -> Replacement:
    if (shape := shape_of(op.data.type)) is None:
        return None
    extents = shape[op.start.data : op.end.data if op.end else None]
    if DYNAMIC_INDEX in extents:
        return None
    return [add_constant(np.array(extents, np.int64), op, new)]


def _size(op: onnx.SizeOp, new: Block) -> Replacement:
    if (shape := shape_of(op.data.type)) is None or DYNAMIC_INDEX in shape:
        return None
    return [add_constant(np.array(np.prod(shape, dtype=np.int64)), op, new)]


def _cast_like(op: onnx.CastLikeOp, new: Block) -> Replacement:
    if (dtype := dtype_of(op.target_type.type)) is None:
        return None
    to = int(helper.np_dtype_to_tensor_dtype(dtype))
    return [_add(onnx.CastOp.make([op.input], [UNKNOWN], to=to, **op.settings()), op, new)]


def _cast(op: onnx.CastOp, new: Block) -> Replacement:
    dtype = dtype_of(op.input.type)
    # Between float8 types, even equal ones, a cast saturates infinities.
    plain = dtype is not None and dtype.kind in "biufO" and dtype.name != "float8_e5m2"
    same = dtype is not None and plain and helper.np_dtype_to_tensor_dtype(dtype) == op.to.data
    return op.operands if same else None


def _if(op: onnx.IfOp, new: Block) -> Replacement:
    if (condition := constant_of(op.cond)) is None:
        return None
    require(condition.size == 1, "the condition must be one value")
    return inline_branch(op, bool(condition.item()), new)


def _unflatten_softmax(op: onnx.ReshapeOp, new: Block) -> Replacement:
    """Undoes the upgrade of an old Softmax, where its axis turns out to be the last."""
    rows = op.data.owner
    if not isinstance(rows, onnx.SoftmaxOp | onnx.LogSoftmaxOp | onnx.HardmaxOp):
        return None
    flatten, new_shape = rows.input.owner, constant_of(op.shape)
    if not isinstance(flatten, onnx.FlattenOp) or new_shape is None or rows.axis.data != -1:
        return None
    shape = shape_of(flatten.input.type)
    if (
        not shape
        or list(shape) != new_shape.tolist()
        or flatten.axis.data not in (-1, len(shape) - 1)
    ):
        return None
    return [_add(type(rows).make([flatten.input], [UNKNOWN]), rows, new)]


def _range(op: onnx.RangeOp, new: Block) -> Replacement:
    """Makes Range's operands scalars. Exporters and ONNX's function bodies pass vectors of one."""
    if all(shape_of(type) != (1,) for type in op.operand_types):
        return None
    rank_0 = add_constant(np.zeros(0, np.int64), op, new)
    scalars = [_add(onnx.ReshapeOp.make([v, rank_0], [UNKNOWN]), op, new) for v in op.operands]
    return [_add(onnx.RangeOp.make(scalars, [UNKNOWN], **op.settings()), op, new)]


def _pad(op: onnx.PadOp, new: Block) -> Replacement:
    """Widens Pad's constant axes from int32, which ONNX's inference cannot read."""
    if (axes := constant_of(op.axes)) is None or axes.dtype != np.int32:
        return None
    operands = [*op.positional_operands[:3], add_constant(axes.astype(np.int64), op, new)]
    return [_add(onnx.PadOp.make(operands, [UNKNOWN], **op.settings()), op, new)]


def _stft(op: onnx.STFTOp, new: Block) -> Replacement:
    """Gives a real signal its last axis of 1, which PyTorch's exporter may leave out."""
    if len(shape_of(op.signal.type) or ()) != 2:
        return None
    last_axis = add_constant(np.array([2], np.int64), op, new)
    signal = _add(onnx.UnsqueezeOp.make([op.signal, last_axis], [UNKNOWN]), op, new)
    operands = [signal, *op.positional_operands[1:]]
    return [_add(onnx.STFTOp.make(operands, [UNKNOWN], **op.settings()), op, new)]


def unroll(op: onnx.LoopOp, new: Block) -> Replacement:
    """Unrolls a short, typed loop whose shapes change from one iteration to the next."""
    body, count = op.body.block, trip_count(op)
    tensors = [t for inner in op.walk() for t in inner.result_types if dtype_of(t) is not None]
    if not 0 < count <= MAX_UNROLLED or all(map(is_static, tensors)):
        return None
    nodes = count * sum(1 for _ in op.walk())
    require(nodes <= MAX_NODES, f"unrolled, it has {nodes:,} nodes; the limit is {MAX_NODES:,}")
    counter_shape, condition_shape = (spec_of(argument).shape for argument in body.args[:2])
    condition = add_constant(np.ones(condition_shape, bool), op, new)
    first_axis = add_constant(np.zeros(1, np.int64), op, new)
    carried: Sequence[SSAValue] = op.v_initial
    scanned: list[list[SSAValue]] = [[] for _ in op.results[len(carried) :]]
    for iteration in range(count):
        counter = add_constant(np.full(counter_shape, iteration, np.int64), op, new)
        values = dict[SSAValue, SSAValue](
            zip(body.args, (counter, condition, *carried), strict=True)
        )
        new.add_ops([inner.clone(values) for inner in list(body.ops)[:-1]])
        condition, *outputs = (values.get(value, value) for value in yielded(op.body))
        carried = outputs[: len(carried)]
        for rows, row in zip(scanned, outputs[len(carried) :], strict=True):
            rows.append(_add(onnx.UnsqueezeOp.make([row, first_axis], [UNKNOWN]), op, new))
    stacks = [_add(onnx.ConcatOp.make(rows, [UNKNOWN], axis=0), op, new) for rows in scanned]
    return [*carried, *stacks]


SIMPLIFIERS: dict[type[OnnxOp], Callable[[Any, Block], Replacement]] = {
    onnx.CastOp: _cast,
    onnx.CastLikeOp: _cast_like,
    onnx.IdentityOp: _identity,
    onnx.IfOp: _if,
    onnx.PadOp: _pad,
    onnx.RangeOp: _range,
    onnx.ReshapeOp: _unflatten_softmax,
    onnx.STFTOp: _stft,
    onnx.ShapeOp: _shape,
    onnx.SizeOp: _size,
}
