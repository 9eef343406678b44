"""Finds the inputs whose values, and not only whose shapes, must be known at compile time."""

from collections.abc import Iterator
from contextlib import suppress

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, OpResult, SSAValue
from xdsl.utils.exceptions import VerifyException

from ..dialects import onnx
from ..dialects.onnx.types import dtype_of, tensor_of
from ..lowering.onnx_rules.registry import rule_for
from ..target.dtypes import FLOAT32

_DATA_OPERAND_COUNTS = {
    "Shape": 0,
    "Size": 0,
    "EyeLike": 0,
    "RandomNormalLike": 0,
    "RandomUniformLike": 0,
    "CastLike": 1,
}
"""How many leading operands these ops read as data. Of the rest, only the type matters."""


def deciding_inputs(module: ModuleOp) -> list[str]:
    """The tensor inputs from whose values a shape is computed, in the model's order."""
    inputs = [op for op in module.ops if isinstance(op, onnx.InputOp)]
    if not inputs:
        return []
    deciding = _deciding_values(module)
    tensors = (op for op in inputs if dtype_of(op.result.type) is not None)
    return [op.tensor.data for op in tensors if op.result in deciding]


def _deciding_values(scope: Operation | Block) -> set[SSAValue]:
    """The values in `scope` that must be known at compile time, and all that they come from."""
    pending = [value for op in scope.walk() for value in _compile_time_operands(op)]
    found: set[SSAValue] = set()
    while pending:
        if (value := pending.pop()) in found:
            continue
        found.add(value)
        # A subgraph's argument changes with each iteration, so no input can fix its value.
        if isinstance(value, OpResult):
            pending += _sources(value)
    return found


def _sources(result: OpResult) -> list[SSAValue]:
    """The values that a result is computed from."""
    op = result.op
    if isinstance(op, onnx.IfOp):
        ends = (body.block.last_op for body in op.regions)
        picked = slice(result.index, result.index + 1)
        return [*op.operands, *(value for end in ends if end for value in end.operands[picked])]
    return [value for inner in op.walk() for value in _data_operands(inner)]


def _data_operands(op: Operation) -> tuple[SSAValue, ...]:
    """The operands whose elements the op reads, and not only their type."""
    count = _DATA_OPERAND_COUNTS.get(op.OP_TYPE) if isinstance(op, onnx.OnnxOp) else None
    return tuple(op.operands)[:count]


def _compile_time_operands(op: Operation) -> Iterator[SSAValue]:
    """The operands whose values the op needs at compile time, such as Reshape's shape."""
    if not isinstance(op, onnx.OnnxOp):
        return
    if isinstance(op, onnx.LoopOp):
        # The trip count and the condition give the length of the scan outputs.
        positions = [0, 1] if len(op.results) > len(op.v_initial) else []
    elif rule := rule_for(op):
        positions = list(rule.constants)
    else:
        positions = _compile_time_positions_in_body(op)
    for position, operand in enumerate(op.positional_operands):
        if operand is not None and position in positions:
            yield operand


def _compile_time_positions_in_body(op: onnx.OnnxOp) -> list[int]:
    """The positions of the operands that the op's ONNX function body needs at compile time."""
    if op.regions or not op.operands:
        return []
    from ..onnx_io.functions import expand_function  # it imports onnx, which is slow

    # Inner tensors have no types yet. A body needs some, but its wiring seldom depends on them.
    types = [
        tensor_of(None, FLOAT32) if value.type == onnx.UNKNOWN else value.type
        for value in op.operands
    ]
    body = Block(arg_types=types)
    call = op.clone()
    call.operands = body.args
    with suppress(VerifyException):  # The compiler will say what is wrong with the op.
        expand_function(call, body)
    deciding = _deciding_values(body)
    return [index for index, value in enumerate(call.positional_operands) if value in deciding]
