"""Expands the function bodies with which ONNX defines some operators in terms of others."""

from typing import Any

from onnx import FunctionProto, TypeProto
from xdsl.ir import Block, SSAValue
from xdsl.utils.exceptions import VerifyException

from ..dialects.onnx import UNKNOWN, CustomOp, GraphcoreOp, OnnxOp
from .export import Names, export_node, newest_opsets, schema_of
from .importer import Importer
from .tensors import export_type


def expand_function(op: OnnxOp, block: Block) -> list[SSAValue] | None:
    """Adds the body of `op` to `block`, and returns what stands for its results.

    None if the operator has no body, or none for operands of these types.
    """
    has_no_schema = any(isinstance(inner, CustomOp | GraphcoreOp) for inner in op.walk())
    if UNKNOWN in op.operand_types or has_no_schema:
        return None
    schema: Any = schema_of(type(op))
    if not (schema.has_function or schema.has_context_dependent_function):
        return None
    node = export_node(op, names := Names())
    if versions := schema.context_dependent_function_opset_versions:
        types = [TypeProto() if v is None else export_type(v.type) for v in op.positional_operands]
        try:
            data = schema.get_context_dependent_function_with_opset_version(
                max(versions), node.SerializeToString(), [t.SerializeToString() for t in types]
            )
        except Exception as error:  # ONNX's C++ exceptions have no common base.
            raise VerifyException(str(error)) from None
    else:
        data = schema.get_function_with_opset_version(max(schema.function_opset_versions))
    function = FunctionProto.FromString(data)
    if not function.node:
        return None
    arguments = {attribute.name: attribute for attribute in node.attribute}
    captured = {name: value for value, name in names.items()}
    importer = Importer(newest_opsets())
    outputs = importer.inline(
        function, op.positional_operands, arguments, block, op.location, captured
    )
    pairs = zip(op.positional_results, outputs, strict=False)
    results = [output for result, output in pairs if result is not None and output is not None]
    return results if len(results) == len(op.results) else None
