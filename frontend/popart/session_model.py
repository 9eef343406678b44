"""Functions that query a session's ONNX model, and edit it before it is compiled."""

import os
from collections.abc import Container, Iterable, Mapping
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

from ...dialects.types import Spec
from ...onnx_io.popart_attributes import IPU_NUMBER
from ...target.dtypes import Array
from .builder import STREAM_MODE
from .errors import popart_exception
from .models import nested_graphs

ModelSource = bytes | str | os.PathLike[str]

_HAS_EFFECTS = ("Abort", "CopyVarUpdate", "PrintTensor")
_DIFFERENTIATED_OPERANDS = {
    **dict.fromkeys(("ArgMax", "ArgMin", "Detach", "Equal", "Greater", "Less", "Shape"), 0),
    **dict.fromkeys(("Ctc", "DynamicSlice", "Expand", "Gather", "Nll", "Reshape", "Slice"), 1),
    "BatchNormalization": 3,
}
"""How many operands of an op, from the first, take a gradient. The default is all."""


def with_weights(model: ModelProto, weights: Mapping[str, Array]) -> ModelProto:
    """Returns a copy of `model` whose initializers are `weights`."""
    updated = ModelProto()
    updated.CopyFrom(model)
    del updated.graph.initializer[:]
    updated.graph.initializer.extend(numpy_helper.from_array(x, id) for id, x in weights.items())
    return updated


def tensor_ids(graph: GraphProto) -> list[str]:
    """Returns the ids of a graph's inputs, initializers and node results."""
    given = (tensor.name for tensor in (*graph.input, *graph.initializer))
    return list(dict.fromkeys([*given, *(n for node in graph.node for n in node.output if n)]))


def declared_specs(graph: GraphProto) -> dict[str, Spec]:
    """Returns the shape and dtype of each tensor for which the graph declares both in full."""
    specs: dict[str, Spec] = {}
    for info in (*graph.value_info, *graph.output, *graph.input):
        tensor = info.type.tensor_type
        dims = tensor.shape.dim
        if tensor.elem_type and tensor.HasField("shape"):  # noqa: SIM102
            if all(dim.HasField("dim_value") for dim in dims):
                dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
                specs[info.name] = Spec(tuple(dim.dim_value for dim in dims), dtype)
    return specs


def declare_inputs(graph: GraphProto, specs: Mapping[str, Spec]) -> None:
    """Gives inputs new types, and forgets the types that followed from the old ones."""
    inputs = {info.name: info for info in graph.input}
    for name, (shape, dtype) in specs.items():
        if name not in inputs:
            raise popart_exception(f"InputShapeInfo names {name!r}, which is not an input")
        element = helper.np_dtype_to_tensor_dtype(dtype)
        inputs[name].type.CopyFrom(helper.make_tensor_type_proto(element, shape))
    if specs:
        del graph.value_info[:]
        for output in graph.output:
            output.ClearField("type")


def set_outputs(graph: GraphProto, names: Iterable[str]) -> None:
    del graph.output[:]
    for name in dict.fromkeys(names):
        graph.output.add(name=name)


def constants_to_initializers(graph: GraphProto, ids: Container[str]) -> list[str]:
    """Makes an initializer of each of `ids` that a Constant node gives, and returns those ids."""
    constants = [n for n in graph.node if n.op_type == "Constant" and n.output[0] in ids]
    moved = [node for node in constants if node.attribute[0].HasField("t")]
    for node in moved:
        graph.initializer.append(node.attribute[0].t)
        graph.initializer[-1].name = node.output[0]
        graph.node.remove(node)
    return [node.output[0] for node in moved]


def add_default_attributes(graph: GraphProto, by_op: Mapping[str, Mapping[str, Any]]) -> None:
    """Gives each node the attributes that `by_op` lists for its type, unless it has them."""
    for node in (node for nested in nested_graphs(graph) for node in nested.node):
        for name, value in by_op.get(node.op_type, {}).items():
            if all(attribute.name != name for attribute in node.attribute):
                node.attribute.append(helper.make_attribute(name, value))


def complete_placement(graph: GraphProto) -> None:
    """Puts each node that has no IPU on IPU 0, so that the compiler does not shard by itself."""
    for node in graph.node:
        if all(attribute.name != IPU_NUMBER for attribute in node.attribute):
            node.attribute.append(helper.make_attribute(IPU_NUMBER, 0))


def take_all(graph: GraphProto, name: str) -> list[tuple[NodeProto, Any]]:
    """Removes an attribute from all nodes, and returns those that had it, with its value."""
    taken: list[tuple[NodeProto, Any]] = []
    for node in (node for nested in nested_graphs(graph) for node in nested.node):
        if attribute := next((each for each in node.attribute if each.name == name), None):
            taken.append((node, helper.get_attribute_value(attribute)))
            node.attribute.remove(attribute)
    return taken


def broadcast_inputs(graph: GraphProto) -> set[str]:
    """Returns the ids of the inputs whose data is the same for all replicas."""
    return {
        info.name
        for info in graph.input
        if any((e.key, e.value) == (STREAM_MODE, "Broadcast") for e in info.metadata_props)
    }


def differentiated_tensors(graph: GraphProto, loss: str) -> set[str]:
    """Returns the tensors that the loss depends on through operands that take a gradient."""
    reached = {loss}
    for node in reversed(graph.node):
        if reached.intersection(node.output):
            reached.update(node.input[: _DIFFERENTIATED_OPERANDS.get(node.op_type)])
    return reached


def needed_tensors(graph: GraphProto, roots: Iterable[str]) -> set[str]:
    """Returns `roots`, and every tensor that they or an op with a side effect depend on."""
    needed = set(roots)
    for outer in reversed(graph.node):
        bodies = [nested for a in outer.attribute for nested in nested_graphs(a.g)]
        nodes = [outer, *(node for body in bodies for node in body.node)]
        if needed.intersection(outer.output) or any(n.op_type in _HAS_EFFECTS for n in nodes):
            needed.update(name for node in nodes for name in node.input)
            needed.update(port.name for body in bodies for port in (*body.input, *body.output))
    return needed
