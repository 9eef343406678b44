"""Rebuilds an ONNX graph node by node, and tracks the element types that are known."""

from collections import ChainMap, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import count
from typing import Any, NamedTuple

from onnx import GraphProto, NodeProto, TensorProto, defs, helper, numpy_helper

from ...onnx_io.popart_attributes import IPU_NUMBER, ipu_number
from ...target.dtypes import Array
from .departure_functions import DOMAIN, FUNCTIONS

_UNKNOWN: int = TensorProto.UNDEFINED
_INT32, _INT64 = TensorProto.INT32, TensorProto.INT64
_INDICES = frozenset[int]({_INT32, _INT64})
_CODES = {f"tensor({name.lower()})": code for name, code in TensorProto.DataType.items()}


def subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def nested_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """Yields `graph` and all its subgraphs, at any depth."""
    yield graph
    for node in graph.node:
        for body in subgraphs(node):
            yield from nested_graphs(body)


def take_attribute(node: NodeProto, name: str, default: Any) -> Any:
    """Removes an attribute from `node`, and returns its value, or `default` if it is absent."""
    for index, attribute in enumerate(node.attribute):
        if attribute.name == name:
            value: Any = helper.get_attribute_value(attribute)
            del node.attribute[index]
            return value
    return default


def set_attribute(node: NodeProto, name: str, value: Any) -> None:
    take_attribute(node, name, None)
    node.attribute.append(helper.make_attribute(name, value))


class _Formal(NamedTuple):
    """A formal operand or result in an op's schema: its type variable and its allowed types."""

    variable: str
    """Operands and results with the same variable have the same type."""
    allowed: frozenset[int]


@cache
def _formals(op_type: str, opset: int, role: str) -> list[_Formal | None]:
    """Returns an op's formal "inputs" or "outputs". None stands for a variadic of mixed types."""
    schema: Any = defs.get_schema(op_type, opset)
    return [
        None
        if formal.option.name == "Variadic" and not formal.is_homogeneous
        else _Formal(formal.type_str, frozenset(_CODES.get(t, _UNKNOWN) for t in formal.types))
        for formal in getattr(schema, role)
    ]


@dataclass
class GraphRewriter:
    """Collects the nodes that will replace those of one graph, until `finish` installs them."""

    graph: GraphProto
    opset: int
    training: bool
    taken: set[str]
    """Every tensor name in the model, which a new name must avoid."""
    dtypes: ChainMap[str, int]
    """The ONNX element type of each tensor that is in scope so far."""
    ranks: dict[str, int]
    """The rank of each tensor for which the model declares one."""
    nodes: list[NodeProto] = field(default_factory=lambda: [])
    narrowed: set[str] = field(default_factory=set[str])
    """The int64 tensors that meet int32 ones, and the int64 tensors that those are made of."""
    made_of: dict[str, list[str]] = field(default_factory=dict[str, list[str]])
    """For each int64 result, the operands that must have its type."""

    @classmethod
    def of(cls, graph: GraphProto, opset: int, training: bool) -> "GraphRewriter":
        """Returns a rewriter for a model's main graph."""
        taken: set[str] = set()
        ranks: dict[str, int] = {}
        for each in nested_graphs(graph):
            taken.update(item.name for item in (*each.input, *each.initializer))
            taken.update(name for node in each.node for name in node.output)
            infos = (*each.input, *each.value_info, *each.output)
            ranks.update({info.name: len(info.type.tensor_type.shape.dim) for info in infos})
            ranks.update({tensor.name: len(tensor.dims) for tensor in each.initializer})
        return cls(graph, opset, training, taken, ChainMap(), ranks).inside(graph)

    def inside(self, body: GraphProto) -> "GraphRewriter":
        """Returns a rewriter for `body`, which sees the tensors that are in scope here."""
        infos = (*body.value_info, *body.output, *body.input)
        dtypes = {info.name: info.type.tensor_type.elem_type for info in infos}
        dtypes.update({tensor.name: tensor.data_type for tensor in body.initializer})
        return replace(self, graph=body, dtypes=self.dtypes.new_child(dtypes), nodes=[])

    def finish(self) -> None:
        """Replaces the graph's nodes by the collected ones."""
        del self.graph.node[:]
        self.graph.node.extend(self.nodes)

    def fresh_name(self, stem: str) -> str:
        name = next(name for n in count() if (name := f"{stem}__{n}") not in self.taken)
        self.taken.add(name)
        return name

    def spatial_rank(self, convolution: NodeProto) -> int | None:
        """Returns a convolution's number of spatial axes, if a declared rank shows it."""
        ranks = (self.ranks.get(name, 0) for name in convolution.input[:2])
        return next((rank - 2 for rank in ranks if rank > 2), None)

    def keep(self, node: NodeProto) -> None:
        """Adds `node` to the new graph as it is, and records the types of its results."""
        self.nodes.append(node)
        for name, dtype in self._result_dtypes(node).items():
            self.dtypes[name] = dtype or self.dtypes.get(name, _UNKNOWN)

    def emit(
        self,
        origin: NodeProto,
        op_type: str,
        inputs: Iterable[str],
        outputs: Sequence[str] = (),
        **attributes: Any,
    ) -> str:
        """Adds a node of an ONNX op or of one of `FUNCTIONS`, and returns its first result.

        The node has the name and the IPU of `origin`, so errors point to the user's node.
        """
        stem = next(filter(None, origin.output), origin.op_type)
        outputs = outputs or [self.fresh_name(stem)]
        domain = DOMAIN if op_type in FUNCTIONS else None
        name = origin.name or stem
        attributes[IPU_NUMBER] = ipu_number(origin)
        self.keep(helper.make_node(op_type, [*inputs], outputs, name, domain=domain, **attributes))
        return outputs[0]

    def constant(self, origin: NodeProto, value: Array) -> str:
        """Adds a Constant node on behalf of `origin`, and returns its result."""
        return self.emit(origin, "Constant", [], value=numpy_helper.from_array(value))

    def convert_operands(self, node: NodeProto) -> None:
        """Casts operands to the one type that ONNX allows, and mixed integers to one width."""
        groups: dict[_Formal, list[int]] = defaultdict(list)
        for index, formal in self._with_formals(node, "inputs", node.input):
            groups[formal].append(index)
        for formal, indices in groups.items():
            found = {self.dtypes.get(node.input[index], _UNKNOWN) for index in indices}
            if len(formal.allowed) == 1 and _UNKNOWN not in formal.allowed:
                (wanted,) = formal.allowed
            elif formal.allowed == _INDICES:
                agree = len(found) == 1 and found <= formal.allowed
                wanted = min(found) if agree else _INT64
            elif found == {_INT32, _INT64}:
                # PopART narrows every int64 tensor.
                wanted = _INT32
                self._note_narrowed([node.input[index] for index in indices])
            else:
                continue
            for index in indices:
                if self.dtypes.get(node.input[index]) != wanted:
                    node.input[index] = self.emit(node, "Cast", [node.input[index]], to=wanted)

    def _note_narrowed(self, operands: list[str]) -> None:
        pending = [name for name in operands if self.dtypes.get(name) == _INT64]
        while pending:
            if (name := pending.pop()) not in self.narrowed:
                self.narrowed.add(name)
                pending += self.made_of.get(name, ())

    def _with_formals(
        self, node: NodeProto, role: str, names: Sequence[str]
    ) -> Iterator[tuple[int, _Formal]]:
        formals = _formals(node.op_type, self.opset, role)
        for index, name in enumerate(names):
            if name and formals and (formal := formals[min(index, len(formals) - 1)]):
                yield index, formal

    def _result_dtypes(self, node: NodeProto) -> dict[str, int]:
        dtypes = dict.fromkeys(filter(None, node.output), _UNKNOWN)
        if node.domain == DOMAIN and node.output[0]:
            dtypes[node.output[0]] = self.dtypes.get(node.input[0], _UNKNOWN)
        if node.domain not in ("", "ai.onnx") or not defs.has(node.op_type, self.opset):
            return dtypes
        given = {
            formal.variable: self.dtypes.get(node.input[index], _UNKNOWN)
            for index, formal in self._with_formals(node, "inputs", node.input)
        }
        stated = (
            a.t.data_type or a.i for a in node.attribute if a.name in ("to", "dtype", "value")
        )
        for index, formal in self._with_formals(node, "outputs", node.output):
            sole = min(formal.allowed) if len(formal.allowed) == 1 else _UNKNOWN
            dtypes[node.output[index]] = given.get(formal.variable) or sole or next(stated, 0)
            if given.get(formal.variable) == _INT64:
                operands = self._with_formals(node, "inputs", node.input)
                self.made_of[node.output[index]] = [
                    node.input[at] for at, each in operands if each.variable == formal.variable
                ]
        return dtypes
