"""Lets gradients pass through integers, as PopART's do.

Each integer tensor gets a twin in float32 that computes alike. A cast from an integer keeps its
value, and takes the twin's gradient.
"""

from collections.abc import Collection, Sequence
from typing import Any

from onnx import ModelProto, NodeProto, TensorProto, helper

from .graph import GRAPHCORE, Graph

_INTEGERS = (TensorProto.INT8, TensorProto.UINT8, TensorProto.INT32, TensorProto.UINT32)
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)
_DATA_OPERANDS: dict[str, int | None] = {
    **dict.fromkeys(("Abs", "Add", "Concat", "Div", "Max", "Min", "Mul", "Neg", "Sub", "Sum")),
    **dict.fromkeys(("Expand", "Flatten", "Gather", "Identity", "IdentityLoss", "Reshape"), 1),
    **dict.fromkeys(("ReduceSum", "Slice", "Split", "Squeeze", "Tile", "Transpose"), 1),
    **dict.fromkeys(("Nop", "Unsqueeze"), 1),
}
"""The ops that have a twin, and how many of their operands are data. None stands for all."""


def add_twins(model: ModelProto, wanted: Collection[str]) -> dict[str, tuple[str, int]]:
    """Adds the twins, and returns the id of that of each `wanted` integer, and its ONNX type."""
    (typed := Graph()).continue_from(model)
    nodes: list[NodeProto] = []
    twins: dict[str, str] = {}

    def type_of(id: str) -> int:
        return typed.type_of(id).tensor_type.elem_type

    def emit(like: NodeProto, op_type: str, inputs: Sequence[str], id: str, **more: Any) -> str:
        domain = GRAPHCORE if op_type == "Detach" else None
        nodes.append(helper.make_node(op_type, inputs, [id], like.name, domain=domain, **more))
        return id

    def twin(like: NodeProto, id: str) -> str:
        if id not in twins:
            twins[id] = emit(like, "Cast", [id], f"{id}__float", to=TensorProto.FLOAT)
        return twins[id]

    def pair(like: NodeProto, id: str, of: str) -> None:
        """Gives the integer `id` a twin with its exact value, and the gradient of `of`."""
        exact = emit(like, "Cast", [id], f"{id}__exact", to=TensorProto.FLOAT)
        name = f"{id}__float"
        zero = emit(
            like, "Sub", [of, emit(like, "Detach", [of], f"{name}__fixed")], f"{name}__zero"
        )
        twins[id] = emit(like, "Add", [exact, zero], name)

    for node in model.graph.node:
        nodes.append(node)
        if not node.output or not node.input:
            continue
        source, result = node.input[0], node.output[0]
        if node.op_type == "Cast" and type_of(result) in _INTEGERS:
            pair(node, result, twin(node, source))
        elif node.op_type == "Cast" and type_of(source) in _INTEGERS and type_of(result) in _FLOATS:
            nodes.pop()
            emit(node, "Cast", [twin(node, source)], result, to=type_of(result))
        elif node.op_type in _DATA_OPERANDS and type_of(result) in _INTEGERS:
            count = _DATA_OPERANDS[node.op_type] or len(node.input)
            (copy := NodeProto()).CopyFrom(node)
            copy.input[:count] = [twin(node, id) for id in node.input[:count]]
            copy.output[:] = [f"{id}__alike" for id in node.output]
            nodes.append(copy)
            for id, alike in zip(node.output, copy.output, strict=True):
                pair(node, id, alike)
    found = {
        id: (twins[id], type_of(id)) for id in wanted if type_of(id) in _INTEGERS and id in twins
    }
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    if all(entry.domain != GRAPHCORE for entry in model.opset_import):
        model.opset_import.append(helper.make_opsetid(GRAPHCORE, 1))
    return found
