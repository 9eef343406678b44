"""What a session reads from its ONNX model, and changes in it before compiling."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

from ...dialects.types import Spec
from ...target.dtypes import Array
from .errors import popart_exception

ModelSource = bytes | str | os.PathLike[str]

_HAS_EFFECTS = ("Abort", "CopyVarUpdate", "PrintTensor")


def load(source: ModelSource) -> ModelProto:
    try:
        return onnx.load_from_string(source) if isinstance(source, bytes) else onnx.load(source)  # pyright: ignore[reportUnknownMemberType]
    except (OSError, DecodeError) as error:
        raise popart_exception(f"Failed to load an ONNX model: {error}") from None


def initial_weights(model: ModelProto) -> dict[str, Array]:
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def with_weights(model: ModelProto, weights: Mapping[str, Array]) -> ModelProto:
    updated = ModelProto()
    updated.CopyFrom(model)
    for tensor in updated.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(weights[tensor.name], tensor.name))
    return updated


def tensor_ids(graph: GraphProto) -> list[str]:
    given = (tensor.name for tensor in (*graph.input, *graph.initializer))
    return list(dict.fromkeys([*given, *(n for node in graph.node for n in node.output if n)]))


def declared_specs(graph: GraphProto) -> dict[str, Spec]:
    """The tensors whose type and shape the model states in full."""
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
    for node in (inner for outer in graph.node for inner in _walk(outer)):
        for name, value in by_op.get(node.op_type, {}).items():
            if all(attribute.name != name for attribute in node.attribute):
                node.attribute.append(helper.make_attribute(name, value))


def needed_tensors(graph: GraphProto, roots: Iterable[str]) -> set[str]:
    """The roots, and all that they or an op with a side effect depend on."""
    needed = set(roots)
    for outer in reversed(graph.node):
        nodes = list(_walk(outer))
        if needed.intersection(outer.output) or any(n.op_type in _HAS_EFFECTS for n in nodes):
            for node in nodes:
                needed.update(node.input)
                needed.update(out.name for body in _bodies(node) for out in body.output)
                needed.update(given.name for body in _bodies(node) for given in body.input)
    return needed


def _bodies(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _walk(node: NodeProto) -> Iterator[NodeProto]:
    yield node
    for body in _bodies(node):
        for inner in body.node:
            yield from _walk(inner)
