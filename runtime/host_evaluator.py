"""Evaluates `onnx` ops on numpy arrays, through `onnx.reference` where that is right.

A tensor is an array, a sequence a list, and an empty optional None.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..dialects import onnx
from ..dialects.module import node_of
from ..dialects.onnx import OnnxOp
from ..dialects.onnx.types import contradicts, dtype_of, tensor_of
from ..errors import ExecutionError
from ..target.dtypes import Array, kind


def evaluate(op: OnnxOp, operands: Sequence[Any]) -> list[Any]:
    """One value for each of `op.results`, given one for each of `op.operands`.

    The op must be a standard one, without subgraphs.
    """
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            if (own := _OWN.get(type(op))) is not None:
                remaining = iter(operands)
                values = [own(op, *(v and next(remaining) for v in op.positional_operands))]
            else:
                values = _by_reference(op, operands)
            return [_conform(v, result.type) for v, result in zip(values, op.results, strict=True)]
    except Exception as error:  # The reference raises whatever numpy does.
        raise ExecutionError(f"{node_of(op)}: {error}") from error


def _by_reference(op: OnnxOp, operands: Sequence[Any]) -> list[Any]:
    # Imported late, as they take longer to load than most models take to fold.
    from onnx.reference import ReferenceEvaluator

    from ..onnx_io.export import Names, export_node, newest_opsets

    node = export_node(op, names := Names())
    feeds = {names[value]: data for value, data in zip(op.operands, operands, strict=True)}
    evaluator: Any = ReferenceEvaluator(node, opsets=newest_opsets())
    return evaluator.run([names[result] for result in op.results], feeds)


def _conform(value: Any, type: Any) -> Any:
    """The reference lets numpy promote element types, and returns scalars for rank 0."""
    if (dtype := dtype_of(type)) is None:
        return value
    array = np.asarray(value).astype(dtype, copy=False)
    if contradicts(found := tensor_of(array.shape, dtype), type):
        raise ValueError(f"the result is a {found}, not a {type}")
    return array


def _constant(op: onnx.ConstantOp) -> Array:
    return op.value.array


def _constant_of_shape(op: onnx.ConstantOfShapeOp, shape: Array) -> Array:
    fill = np.zeros((), np.float32) if op.value is None else op.value.array.reshape(())
    return np.broadcast_to(fill, shape.tolist())


def _expand(op: onnx.ExpandOp, data: Array, shape: Array) -> Array:
    return np.broadcast_to(data, np.broadcast_shapes(data.shape, tuple(shape.tolist())))


def _divide(op: onnx.DivOp, left: Array, right: Array) -> Array:
    """Integers round towards zero, and never pass through floats."""
    if kind(left.dtype) not in "iu":
        return left / right
    if not right.all():
        raise ZeroDivisionError("integer division by zero")
    return (left - np.fmod(left, right)) // right


def _slice(
    op: onnx.SliceOp,
    data: Array,
    starts: Array,
    ends: Array,
    axes: Array | None = None,
    steps: Array | None = None,
) -> Array:
    index = [slice(None)] * data.ndim
    for position, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis = position if axes is None else int(axes[position])
        # Going backwards from before the first element, ONNX takes that one and numpy none.
        start = max(start, -data.shape[axis])
        index[axis] = slice(start, end, 1 if steps is None else int(steps[position]))
    return data[tuple(index)]


def _gather_elements(op: onnx.GatherElementsOp, data: Array, indices: Array) -> Array:
    index: list[Any] = [*np.indices(indices.shape, sparse=True)]
    index[op.axis.data] = indices
    return data[tuple(index)]


_OWN: dict[type[OnnxOp], Callable[..., Array]] = {
    onnx.ConstantOp: _constant,
    onnx.ConstantOfShapeOp: _constant_of_shape,
    onnx.DivOp: _divide,
    onnx.ExpandOp: _expand,
    onnx.GatherElementsOp: _gather_elements,
    onnx.SliceOp: _slice,
}
"""Where the reference is wrong, or would copy what can be a view."""
