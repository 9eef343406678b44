"""The ONNX graph behind a `Builder`, with its tensor ids, inferred types and open scopes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from .enums import CommGroupType
from .errors import popart_exception
from .inference import infer_outputs
from .types import debug_name
from .variables import VariableSettings, record_settings

GRAPHCORE = "ai.graphcore"
_IR_VERSION = 6
# Inference reads the values of shapes, axes and bounds. Larger constants are not worth copying.
_MAX_INFERENCE_ELEMENTS = 64
# Their import would need the number of replicas or, to flatten the operand, every extent.
_KEEP_THEIR_TYPES = ("ReplicatedAllReduce", "Softmax", "LogSoftmax", "Hardmax")


def as_tensor_proto(value: Any, name: str = "") -> TensorProto:
    """Returns an array as a `TensorProto`. As in PopART, float64 is unsupported."""
    array = np.asarray(value)
    if array.dtype == np.float64:
        raise popart_exception("The data type float64 is not supported; convert to float32")
    return numpy_helper.from_array(array, name)


def as_ids(args: Any) -> list[str]:
    """Returns `args` as a list, after checking that it is a collection of tensor ids."""
    if isinstance(args, str) or not isinstance(args, Iterable):
        raise TypeError(f"expected a list of tensor ids, not {args!r}")
    ids: list[Any] = [*args]
    if not all(isinstance(id, str) for id in ids):
        raise TypeError(f"expected a list of tensor ids, not {ids!r}")
    return ids


class Graph:
    """An ONNX graph under construction, which infers the types of each node as it is added."""

    def __init__(self, parent: "Graph | None" = None) -> None:
        self.parent = parent
        self.model = ModelProto(ir_version=_IR_VERSION, producer_name="ipuc")
        self.model.graph.name = "BuilderGraph"
        self.opsets: dict[str, int] = {}
        self.replicas: int | None = None
        self.name_scopes: list[str] = []
        self.scoped_attributes: dict[str, Any] = {}
        self._children: list[Graph] = []
        self._types: dict[str, TypeProto] = {}
        self._values: dict[str, TensorProto] = {}
        self._producers: dict[str, NodeProto] = {}
        self._taken = Counter[str]()
        """How many of the ids that are based on each name are known to be taken."""
        if parent is not None:
            parent._children.append(self)
            self.model.graph.name += f"_{self._path()}"

    @property
    def proto(self) -> GraphProto:
        return self.model.graph

    def _path(self) -> str:
        if self.parent is None:
            return "0"
        return f"{self.parent._path()}_{self.parent._children.index(self)}"

    def continue_from(self, model: ModelProto) -> None:
        """Takes an existing model as the graph so far, and infers the types of its tensors."""
        self.model = model
        self.opsets = {
            "" if entry.domain == "ai.onnx" else entry.domain: entry.version
            for entry in model.opset_import
        }
        graph = self.proto
        for tensor in graph.initializer:
            self._declare_constant(tensor)
        self._types.update({info.name: info.type for info in graph.input})
        stated = {info.name: info.type for info in (*graph.value_info, *graph.output)}
        for node in graph.node:
            self._record(node, self._infer(node))
            for id in node.output:
                if id in stated and not self._types[id].tensor_type.HasField("shape"):
                    self._types[id] = stated[id]

    def _self_and_ancestors(self) -> Iterator["Graph"]:
        yield self
        if self.parent is not None:
            yield from self.parent._self_and_ancestors()

    def _descendants(self) -> Iterator["Graph"]:
        for child in self._children:
            yield child
            yield from child._descendants()

    def defines(self, id: str) -> bool:
        """Whether this graph itself has the tensor `id`."""
        return id in self._types

    def is_visible(self, id: str) -> bool:
        """Whether this graph or one that encloses it has the tensor `id`."""
        return any(graph.defines(id) for graph in self._self_and_ancestors())

    def type_of(self, id: str) -> TypeProto:
        for graph in self._self_and_ancestors():
            if graph.defines(id):
                return graph._types[id]
        raise popart_exception(f"{id!r} is not a known tensor id")

    def scoped(self, name: str) -> str:
        """Returns `name` with the prefixes of the open name scopes."""
        return "".join(f"{scope}/" for scope in self.name_scopes) + name

    def fresh_id(self, name: str) -> str:
        """Returns an id, based on `name`, that no enclosing or nested graph has, nor this one."""
        base = self.scoped(name)
        relatives = [*self._self_and_ancestors(), *self._descendants()]
        while True:
            id = f"{base}/{n}" if (n := self._taken[base]) else base
            if not any(graph.defines(id) for graph in relatives):
                return id
            self._taken[base] += 1

    def use_opset(self, domain: str, version: int) -> None:
        """Fixes the opset of `domain`, or raises an error if the graph already uses another."""
        if (chosen := self.opsets.setdefault(domain, version)) != version:
            raise popart_exception(
                f"Invalid opset {version} for the domain {domain or 'ai.onnx'}: "
                f"the model already uses opset {chosen}"
            )

    def add_input(self, id: str, type: TypeProto) -> str:
        self._types[id] = type
        self.proto.input.append(self.value_info(id))
        return id

    def add_initializer(self, tensor: TensorProto) -> str:
        self.proto.initializer.append(tensor)
        self._declare_constant(tensor)
        return self.add_input(tensor.name, self._types[tensor.name])

    def declare_variable(self, id: str, settings: VariableSettings) -> None:
        """Records which replicas share the initializer that was added last."""
        info, shape = self.proto.input[-1], list(self.proto.initializer[-1].dims)
        # Without the number of replicas, an axis of groups is assumed unless all share the weight.
        has_groups = settings.sharedVariableDomain.type != CommGroupType.All
        own = shape[has_groups:]
        if self.replicas is not None:
            own = settings.shapeOnReplica(shape, self.replicas, id)
        self._types[id] = helper.make_tensor_type_proto(info.type.tensor_type.elem_type, own)
        self._values.pop(id, None)
        record_settings(info, settings)

    def _declare_constant(self, tensor: TensorProto) -> None:
        self._types[tensor.name] = helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        self._remember_if_small(tensor.name, tensor)

    def _remember_if_small(self, id: str, tensor: TensorProto) -> None:
        if np.prod(tensor.dims) <= _MAX_INFERENCE_ELEMENTS and not tensor.external_data:
            self._values[id] = tensor

    def value_info(self, id: str) -> ValueInfoProto:
        type = self.type_of(id)
        return ValueInfoProto(name=id, type=type if type.WhichOneof("value") else None)

    def add_node(
        self,
        domain: str,
        op_type: str,
        inputs: Sequence[str],
        output_count: int,
        attributes: Iterable[AttributeProto] = (),
        context: object = "",
    ) -> list[str]:
        """Appends a node with the open scopes' attributes, and returns the ids of its results."""
        for id in inputs:
            if id and not self.is_visible(id):
                raise popart_exception(f"Input {id!r} of {op_type} is not a known tensor id")
        name = debug_name(context)
        node = NodeProto(
            op_type=op_type,
            domain=domain or None,
            name=self.scoped(name) if name else None,
            input=inputs,
            output=[self.fresh_id(f"{op_type}:{index}") for index in range(output_count)],
            attribute=attributes,
        )
        node.attribute.extend(helper.make_attribute(*a) for a in self.scoped_attributes.items())
        types = self._infer(node)
        self.proto.node.append(node)
        self._record(self.proto.node[-1], types)
        return list(node.output)

    def _record(self, node: NodeProto, types: Sequence[TypeProto]) -> None:
        for id, type in zip(node.output, types, strict=True):
            if id:
                self._types[id] = type
                self._producers[id] = node
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            self._remember_if_small(node.output[0], node.attribute[0].t)

    def _infer(self, node: NodeProto) -> list[TypeProto]:
        if node.op_type in _KEEP_THEIR_TYPES and len(node.input) == len(node.output):
            return [self.type_of(id) for id in node.input]
        if node.op_type == "ReplicatedReduceScatter":
            # The extent depends on the number of replicas, which only a session knows.
            element = self.type_of(node.input[0]).tensor_type.elem_type
            return [helper.make_tensor_type_proto(element, [None])]
        types: dict[str, TypeProto] = {}
        values: dict[str, TensorProto] = {}
        for id in _ids_read(node):
            if owner := next(
                (graph for graph in self._self_and_ancestors() if graph.defines(id)), None
            ):
                types[id] = owner._types[id]
                if id in owner._values:
                    values[id] = owner._values[id]
        return infer_outputs(node, types, values, self.all_opsets())

    def reinfer(self, node: NodeProto) -> None:
        """Infers the types of a node's results again, after a change to its attributes."""
        types = self._infer(node)
        if any(type.WhichOneof("value") for type in types):  # or else a session will refuse it
            self._record(node, types)
        for info in self.proto.output:
            if info.name in node.output:
                info.CopyFrom(self.value_info(info.name))

    def node_of(self, outputs: str | Iterable[str]) -> NodeProto:
        """Returns the node whose results are exactly `outputs`."""
        ids = {outputs} if isinstance(outputs, str) else set(as_ids(outputs))
        node = self._producers.get(min(ids, default=""))
        if node is None or {id for id in node.output if id} != ids:
            raise popart_exception(f"Could not find a node with outputs {', '.join(sorted(ids))}.")
        return node

    def value_ids(self) -> list[str]:
        """Returns the ids of the tensors that nodes compute."""
        return list(self._producers)

    def all_opsets(self) -> Mapping[str, int]:
        """Returns the opset of each domain that this graph or its subgraphs use."""
        graphs = (*self._descendants(), self)
        return {domain: version for g in graphs for domain, version in g.opsets.items()}

    def finished_model(self, default_opset: int) -> onnx.ModelProto:
        """Returns the model with its opset imports filled in."""
        del self.model.opset_import[:]
        opsets = {"": default_opset, **self.all_opsets()}
        self.model.opset_import.extend(helper.make_opsetid(*entry) for entry in opsets.items())
        return self.model


def _ids_read(node: NodeProto) -> Iterator[str]:
    """Yields the ids that a node and its subgraphs read."""
    yield from filter(None, node.input)
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _ids_read(inner)
        yield from (info.name for info in (*attribute.g.input, *attribute.g.output))
