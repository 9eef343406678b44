"""Recognises the initializers that look like constants, although a file stores them as weights."""

from collections.abc import Iterator, Mapping

import numpy as np
from xdsl.ir import Operation, SSAValue, Use

from ...dialects import onnx
from ...target.dtypes import Array

_EPSILON, _MASK = 1e-4, -1e4
_SCALAR_ROLES: Mapping[tuple[type, int], str] = {
    (onnx.PowOp, 1): "an exponent",
    (onnx.DivOp, 1): "a divisor",
    **{(onnx.ClipOp, index): "a bound" for index in (1, 2)},
    **{(op, index): "a bound" for op in (onnx.MinOp, onnx.MaxOp) for index in (0, 1)},
    **{(onnx.WhereOp, index): "a fill value" for index in (1, 2)},
}
"""What a single number most likely is, by the op that reads it and its position there."""
_COPIES = onnx.CastOp | onnx.CastLikeOp | onnx.IdentityOp
_VIEWS = onnx.ExpandOp | onnx.ReshapeOp | onnx.SliceOp | onnx.UnsqueezeOp


def constant_role(parameter: onnx.ParameterOp) -> str | None:
    """The kind of constant that a float initializer seems to be, from its data and its uses."""
    array = parameter.value.array
    for use in _uses(parameter.result):
        op = use.operation
        if array.size == 1 and (role := _scalar_role(use, array)):
            return role
        if (isinstance(op, onnx.AddOp | onnx.MaxOp) or array.size == 1) and np.any(array <= _MASK):
            return "a mask"
        if isinstance(op, onnx.MulOp) and _is_binary_matrix(array):
            return "a mask"
    return None


def _scalar_role(use: Use, array: Array) -> str | None:
    op = use.operation
    if isinstance(op, onnx.AddOp) and 0 < float(array.item()) <= _EPSILON:
        is_bias = array.ndim == 1 and any(isinstance(x.owner, onnx.MatMulOp) for x in op.operands)
        return None if is_bias else "an epsilon"
    if isinstance(op, onnx.MulOp) and _feeds_softmax(op):
        return "the scale of a softmax"
    return _SCALAR_ROLES.get((type(op), use.index))


def _feeds_softmax(op: Operation) -> bool:
    """Whether a softmax reads the result of `op`, as it is or under a mask."""
    readers = [use.operation for use in _uses(op.results[0])]
    masked = (x.results[0] for x in readers if isinstance(x, onnx.AddOp | onnx.WhereOp))
    later = [use.operation for value in masked for use in _uses(value)]
    return any(isinstance(reader, onnx.SoftmaxOp) for reader in readers + later)


def _is_binary_matrix(array: Array) -> bool:
    ones, nonzeros = (int(np.count_nonzero(x)) for x in (array == 1, array))
    is_matrix = sum(extent > 1 for extent in array.shape) > 1
    return is_matrix and 0 < ones == nonzeros < array.size


def _uses(value: SSAValue) -> Iterator[Use]:
    """The uses of `value`, through casts and views."""
    values = [value]
    for use in (use for each in values for use in each.uses):
        if isinstance(use.operation, _COPIES | _VIEWS) and use.index == 0:
            values.append(use.operation.results[0])
        else:
            yield use
