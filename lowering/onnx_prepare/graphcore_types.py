"""Type inference for `ai.graphcore` nodes. They have no schemas, so their rules are run."""

from xdsl.ir import Attribute

from ...dialects.module import replicas_of
from ...dialects.onnx import GraphcoreOp
from ...dialects.types import is_static, spec_of, tensor_type
from ..onnx_rules.graphcore import result_specs


def result_types(op: GraphcoreOp) -> list[Attribute]:
    """The inferred result types of `op`, or its present ones if an operand's shape is unknown."""
    if not op.results or not all(map(is_static, op.operand_types)):
        return list(op.result_types)
    operands = [value and spec_of(value) for value in op.node_inputs]
    specs = result_specs(
        op.op_type.data, operands, op.node_attributes, len(op.results), replicas_of(op)
    )
    return [tensor_type(*spec) for spec in specs]
