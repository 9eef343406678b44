"""Infers the types of a new node's results, as PopART gives them."""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import (
    NodeProto,
    TensorProto,
    TypeProto,
    checker,
    helper,
    numpy_helper,
    shape_inference,
)

from ...errors import Error
from .departure_types import shape_of
from .departures import departure_of

# PopART takes any integer type for these operands, where ONNX's inference reads only int64.
_INT64_OPERANDS = {
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "Pad": (1,),
    "Reshape": (1,),
    "Resize": (3,),
    "Tile": (1,),
    "TopK": (1,),
}
# Before opset 11, ONNX infers nothing from these ops' negative axes. PopART accepts them.
_NEGATIVE_AXES_FROM_11 = ("Concat", "Flatten", "Split", "Squeeze", "Unsqueeze", "ArgMax", "ArgMin")


def infer_outputs(
    node: NodeProto,
    types: Mapping[str, TypeProto],
    values: Mapping[str, TensorProto],
    opsets: Mapping[str, int],
) -> list[TypeProto]:
    """Returns the type of each result of `node`, which is empty where inference fails.

    `types` and `values` hold what is known of the ids that the node and its subgraphs read.
    """
    operands = [types.get(id, TypeProto()) for id in node.input]
    try:
        if node.op_type == "Call":
            results = _infer_call(node, operands, types, opsets)
        elif node.op_type == "ReplicatedAllReduce":
            results = operands
        elif node.op_type == "ReplicatedReduceScatter":
            # The extent depends on the number of replicas, which only a session knows.
            results = [helper.make_tensor_type_proto(operands[0].tensor_type.elem_type, [None])]
        elif node.domain == "ai.graphcore":
            results = _infer_graphcore(node, operands)
        else:
            results = _infer_standard(node, types, values, opsets)
            if (departure := departure_of(node)) and departure.retype:
                departure.retype(node, operands, results)
    except (Error, shape_inference.InferenceError, checker.ValidationError, ValueError, IndexError):
        results = []
    return [*results, *(TypeProto() for _ in node.output)][: len(node.output)]


def _infer_graphcore(node: NodeProto, operands: list[TypeProto]) -> list[TypeProto]:
    from ...lowering.onnx_prepare.graphcore_types import infer_types

    return list(infer_types(node, operands))


def _infer_call(
    node: NodeProto,
    operands: Sequence[TypeProto],
    types: Mapping[str, TypeProto],
    opsets: Mapping[str, int],
) -> list[TypeProto]:
    """Returns the result types of a Call, inferred through its callee from the operands' types."""
    callee = next((a.g for a in node.attribute if a.name == "callee"), None)
    if callee is None:
        return []
    known = {**types, **{i.name: t for i, t in zip(callee.input, operands, strict=True)}}
    values = {tensor.name: tensor for tensor in callee.initializer}
    for inner in callee.node:
        known.update(zip(inner.output, infer_outputs(inner, known, values, opsets), strict=True))
        if inner.op_type == "Constant":
            values[inner.output[0]] = inner.attribute[0].t
    results = [(known.get(output.name, TypeProto()), output.type) for output in callee.output]
    return [stated if shape_of(found) is None else found for found, stated in results]


def _infer_standard(
    node: NodeProto,
    types: Mapping[str, TypeProto],
    values: Mapping[str, TensorProto],
    opsets: Mapping[str, int],
) -> list[TypeProto]:
    """Returns ONNX's result types for a model of this one node. Operand dtypes are not checked."""
    widened = {id for i, id in enumerate(node.input) if i in _INT64_OPERANDS.get(node.op_type, ())}
    constants: list[TensorProto] = []
    for id, value in values.items():
        array = numpy_helper.to_array(value)
        constants.append(
            numpy_helper.from_array(array.astype(np.int64) if id in widened else array, id)
        )
    inputs = [helper.make_value_info(id, type) for id, type in types.items() if id not in values]
    versions = dict(opsets)
    if node.op_type in _NEGATIVE_AXES_FROM_11 or node.op_type.startswith("Reduce"):
        versions[""] = max(versions.get("", 0), 11)
    model = helper.make_model(
        helper.make_graph([node], "node", inputs, [], constants),
        opset_imports=[helper.make_opsetid(*entry) for entry in versions.items()],
    )
    found = {info.name: info.type for info in shape_inference.infer_shapes(model).graph.value_info}
    return [found.get(id, TypeProto()) for id in node.output]
