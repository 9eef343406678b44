"""Functions that query a session's ONNX model, and edit it before it is compiled."""

import os
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

from onnx import GraphProto, ModelProto, helper, numpy_helper

from ...dialects.types import Spec
from ...onnx_io.popart_attributes import IPU_NUMBER
from ...target.dtypes import Array
from .builder import STREAM_MODE
from .errors import popart_exception
from .graph import GRAPHCORE
from .rewriter import nested_graphs, subgraphs, take_attribute

ModelSource = bytes | str | os.PathLike[str]

_HAS_EFFECTS = ("Abort", "CopyVarUpdate", "PrintTensor")


def initial_weights(model: ModelProto) -> dict[str, Array]:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def with_weights(model: ModelProto, weights: Mapping[str, Array]) -> ModelProto:
    """Returns a copy of `model` whose initializers hold `weights`."""
    updated = ModelProto()
    updated.CopyFrom(model)
    for tensor in updated.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(weights[tensor.name], tensor.name))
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


def add_default_attributes(graph: GraphProto, by_op: Mapping[str, Mapping[str, Any]]) -> None:
    """Gives each node the attributes that `by_op` lists for its type, unless it has them."""
    for node in (node for nested in nested_graphs(graph) for node in nested.node):
        for name, value in by_op.get(node.op_type, {}).items():
            if all(attribute.name != name for attribute in node.attribute):
                node.attribute.append(helper.make_attribute(name, value))


def add_scaled(graph: GraphProto, name: str, factor: int) -> str:
    """Adds a node for `factor` times a tensor, on that tensor's IPU, and returns the new id."""
    taken = set(tensor_ids(graph))
    multiple = next(id for n in count() if (id := f"{name}__{n}") not in taken)
    node = helper.make_node("Scale", [name], [multiple], domain=GRAPHCORE, scale=float(factor))
    producers = (producer for producer in graph.node if name in producer.output)
    node.attribute.extend(a for p in producers for a in p.attribute if a.name == IPU_NUMBER)
    graph.node.append(node)
    return multiple


def complete_placement(graph: GraphProto) -> None:
    """Puts each node that has no IPU on IPU 0, so that the compiler does not shard by itself."""
    for node in graph.node:
        if all(attribute.name != IPU_NUMBER for attribute in node.attribute):
            node.attribute.append(helper.make_attribute(IPU_NUMBER, 0))


def forget_placement(graph: GraphProto) -> None:
    """Removes the IPU number from every node."""
    for node in (node for nested in nested_graphs(graph) for node in nested.node):
        take_attribute(node, IPU_NUMBER, None)


def broadcast_inputs(graph: GraphProto) -> set[str]:
    """Returns the ids of the inputs whose data is the same for all replicas."""
    return {
        info.name
        for info in graph.input
        if any((e.key, e.value) == (STREAM_MODE, "Broadcast") for e in info.metadata_props)
    }


def needed_tensors(graph: GraphProto, roots: Iterable[str]) -> set[str]:
    """Returns `roots`, and every tensor that they or an op with a side effect depend on."""
    needed = set(roots)
    for outer in reversed(graph.node):
        bodies = [nested for body in subgraphs(outer) for nested in nested_graphs(body)]
        nodes = [outer, *(node for body in bodies for node in body.node)]
        if needed.intersection(outer.output) or any(n.op_type in _HAS_EFFECTS for n in nodes):
            needed.update(name for node in nodes for name in node.input)
            needed.update(port.name for body in bodies for port in (*body.input, *body.output))
    return needed
