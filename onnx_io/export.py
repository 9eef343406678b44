"""Converts ops back to protobuf, which ONNX's inference, function bodies and evaluator read."""

from functools import cache
from typing import Any

from onnx import GraphProto, NodeProto, defs, helper, numpy_helper
from xdsl.ir import Attribute, Block, SSAValue

from ..dialects.blobs import Blob
from ..dialects.onnx import OPERATORS, OnnxOp
from .tensors import export_type


class Names(dict[SSAValue, str]):
    """A unique tensor name for each value, which is made up on first use."""

    def __missing__(self, value: SSAValue) -> str:
        return self.setdefault(value, f"%{len(self)}")

    def of(self, value: SSAValue | None) -> str:
        return "" if value is None else self[value]


@cache
def schema_of(cls: type[OnnxOp]) -> defs.OpSchema:
    return defs.get_schema(cls.OP_TYPE, cls.SINCE, cls.DOMAIN)


@cache
def newest_opsets() -> dict[str, int]:
    """The newest opset version of each domain that the `onnx` dialect covers."""
    by_age = sorted(OPERATORS.values(), key=lambda cls: cls.SINCE)
    return {cls.DOMAIN: cls.SINCE for cls in by_age} | {"": defs.onnx_opset_version()}


def export_node(op: OnnxOp, names: Names) -> NodeProto:
    """`op` as a node, with its subgraphs. `names` supplies the names of the tensors."""
    node = NodeProto(
        op_type=op.OP_TYPE,
        domain=op.DOMAIN,
        input=[names.of(operand) for operand in op.positional_operands],
        output=[names.of(result) for result in op.positional_results],
    )
    values: dict[str, Any] = op.settings()
    for (name, _), region in zip(op.get_irdl_definition().regions, op.regions, strict=True):
        if region.blocks:
            values[name] = _export_graph(name, region.block, names)
    known: Any = schema_of(type(op)).attributes
    for name, value in values.items():
        if isinstance(value, Blob):
            value = numpy_helper.from_array(value.array)
        elif isinstance(value, Attribute):
            value = export_type(value)
        kind: Any = int(known[name].type)
        node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
    return node


def _export_graph(name: str, block: Block, names: Names) -> GraphProto:
    *body, end = block.ops
    inputs, outputs = (
        [helper.make_value_info(names[value], export_type(value.type)) for value in values]
        for values in (block.args, end.operands)
    )
    nodes = [export_node(op, names) for op in body if isinstance(op, OnnxOp)]
    return helper.make_graph(nodes, name, inputs, outputs)
