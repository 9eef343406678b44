"""Type inference for `ai.graphcore` nodes. They have no schemas, so their rules are run."""

from __future__ import annotations

import warnings
from collections import ChainMap
from collections.abc import Sequence
from typing import TYPE_CHECKING

from xdsl.ir import Attribute, Block, SSAValue

from ...dialects.module import replicas_of
from ...dialects.onnx import GraphcoreOp, YieldOp
from ...dialects.types import is_static, spec_of, tensor_type
from ..onnx_rules.graphcore import result_specs

if TYPE_CHECKING:
    from onnx import NodeProto, TypeProto


def result_types(op: GraphcoreOp) -> list[Attribute]:
    """The inferred result types of `op`, or its present ones if an operand's shape is unknown."""
    if not op.results or not all(map(is_static, op.operand_types)):
        return list(op.result_types)
    operands = [value and spec_of(value) for value in op.node_inputs]
    specs = result_specs(
        op.op_type.data, operands, op.node_attributes, len(op.results), replicas_of(op)
    )
    return [tensor_type(*spec) for spec in specs]


def infer_types(node: NodeProto, input_types: Sequence[TypeProto | None]) -> list[TypeProto]:
    """The type of each output of `node`, given one for each input. An unknown type is empty."""
    # Imported late, so that listing the passes does not load `onnx`.
    from onnx import TypeProto

    from ...onnx_io.importer import Importer
    from ...onnx_io.tensors import export_type, import_type
    from ...passes.onnx.support.sweep import Sweep

    unknown = [TypeProto() for _ in node.output]
    if node.op_type == "Call":
        declared = [info.type for attribute in node.attribute for info in attribute.g.output]
        return [*declared, *unknown][: len(unknown)]
    names = [name for name in node.input if name]
    if len(input_types) == len(node.input):
        input_types = [type for name, type in zip(node.input, input_types, strict=True) if name]
    types = {n: import_type(t or TypeProto()) for n, t in zip(names, input_types, strict=True)}
    block = Block(arg_types=list(types.values()))
    values = ChainMap[str, SSAValue | None](dict(zip(types, block.args, strict=True)))
    with warnings.catch_warnings(action="ignore"):
        Importer({GraphcoreOp.DOMAIN: 1}).add_nodes([node], values, block)
    results = [values.get(name) for name in node.output]
    block.add_op(end := YieldOp.make([value for value in results if value is not None]))
    Sweep(graphcore_types=result_types).visit(block)
    found = (value.type for value in end.operands)
    return [TypeProto() if value is None else export_type(next(found)) for value in results]
