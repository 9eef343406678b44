"""Converts ONNX's protobuf to the `onnx` dialect. Results stay untyped until `onnx-fold`."""

import ast
import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from onnx import (
    IR_VERSION,
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    TensorProto,
    defs,
)
from xdsl.dialects.builtin import DictionaryAttr, LocationAttr, ModuleOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import Rewriter
from xdsl.utils.exceptions import VerifyException

from ..dialects import onnx
from ..dialects.attributes import Int, Ints, Real, Reals, Text, Texts
from ..dialects.base import require
from ..dialects.blobs import Blob
from ..dialects.dense import INLINE_ELEMENTS, Dense
from ..dialects.module import DEVICE, Node, set_ipu
from ..dialects.ports import PortInfo, record_ports
from ..dialects.training import GRADIENT_MARKER, SUBGRAPH_WEIGHT
from ..dialects.types import tensor_type
from ..errors import Error, InvalidInputError, UnsupportedError
from ..utils.file_maps import FileCopies, read_range
from ..utils.xdsl_internals import QuickBlock
from . import graphcore
from .contrib import CONTRIB_OPS
from .decoded_node import DecodedNode, Outputs, UnsupportedNodeError
from .export import newest_opsets
from .files import ModelSource, read_model
from .node_count import check_nesting, check_node_count
from .node_order import in_dependency_order
from .popart_attributes import DEBUG_INFO, IPU_NUMBER, ipu_number, take_hints
from .popart_departures import checked_opset, depart
from .popart_meaning import PopartMeaning, fed_inputs, forget_types, meaning_of
from .subgraph_weights import Scope, function_scope, step_into, weight_names
from .tensors import import_blob, import_sparse_tensor, import_type
from .trainable import mark_weights, record_ties
from .upgrade import emit_upgraded

SCOPES = "pkg.torch.onnx.name_scopes"
"""The metadata of a node that lists the modules around it, and then the node."""
_Values: TypeAlias = ChainMap[str, SSAValue | None]
_TensorReader: TypeAlias = Callable[[TensorProto, Path | None], Blob]
_READ_TENSOR: _TensorReader = partial(import_blob, read=read_range)
_ATTRIBUTE_CLASSES = {"INT": Int, "INTS": Ints, "FLOAT": Real, "FLOATS": Reals, "STRING": Text}
_CONSTANT_DTYPES = {"int": np.int64, "float": np.float32, "string": object}


def import_model(
    source: ModelSource,
    outputs: Sequence[str] = (),
    marked: Sequence[str] = (),
    trains: bool = False,
    weights: bool = True,
) -> ModuleOp:
    """The model as a module of `onnx` ops.

    `outputs` names tensors to return beside the model's own. `marked` names inner tensors that get
    a gradient marker, so that their gradients can be asked for. Without `weights`, external data
    is not read, and nor are the large initializers of a file.
    `trains` says that the model will be trained: see `mark_weights`.
    """
    with FileCopies() as copies:
        read_tensor = partial(import_blob, read=copies.read if weights else None)
        return import_proto(*read_model(source), outputs, marked, read_tensor, trains)


def import_proto(
    model: ModelProto,
    model_path: Path | None,
    outputs: Sequence[str],
    marked: Sequence[str],
    read_tensor: _TensorReader = _READ_TENSOR,
    trains: bool = False,
) -> ModuleOp:
    """`import_model` for a model that has been read. `read_tensor` gives a dense tensor's data."""
    _require_known("IR version", model.ir_version, IR_VERSION)
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    check_node_count(model.graph.node, functions)
    importer = Importer(
        opsets_of(model.opset_import) or {"": 1}, model_path, functions, read_tensor
    )
    importer = replace(importer, weight_names=weight_names(model), popart=meaning_of(model))
    graph, block = model.graph, QuickBlock()
    values: _Values = ChainMap()

    def add(op: onnx.InputOp | onnx.ParameterOp, role: str) -> None:
        op.location = Node(op.tensor.data, role).location()
        block.add_op(op)
        _define(values, op.tensor.data, op.result)

    initializers = list(importer.initializers(graph))
    initialised = {name for name, _ in initializers}
    defaults: dict[str, PortInfo] = {}
    for info in graph.input:
        name = _text(info.name)
        names = tuple(_text(dim.dim_param) for dim in info.type.tensor_type.shape.dim)
        dims = names if any(names) else ()
        if name not in initialised:
            if (type := import_type(info.type)) == onnx.UNKNOWN:
                raise InvalidInputError(f"input {name!r} has no type")
            add(onnx.InputOp.make((), [type], tensor=name, dims=dims or None), "Input")
        elif model.ir_version >= 4:  # Before that, every weight had to be listed as an input.
            defaults[name] = PortInfo("weight", type=import_type(info.type), dims=tuple(dims))
    for name, blob in initializers:
        type = tensor_type(*blob.spec)
        add(onnx.ParameterOp.make((), [type], tensor=name, value=blob), "Parameter")
    importer.add_nodes(graph.node, values, block, marked)
    if importer.popart:
        forget_types(block)
    inner = {name for names in importer.weight_names.values() for name in names.values()}
    literal = (name for name in marked if "*" not in name)  # a pattern is for weights
    if absent := [name for name in literal if values.get(name) is None and name not in inner]:
        raise InvalidInputError(f"the model has no tensor {absent[0]!r} to differentiate by")
    for info in graph.value_info:
        # Nothing but the model can say what a custom op gives.
        value = values.get(_text(info.name))
        if value is not None and isinstance(value.owner, onnx.CustomOp):
            values[_text(info.name)] = Rewriter.replace_value_with_new_type(
                value, import_type(info.type)
            )

    declared = {_text(info.name): import_type(info.type) for info in graph.output}
    for name in dict.fromkeys([*declared, *outputs]):
        if (value := values.get(name)) is None:
            raise InvalidInputError(f"the model has no tensor {name!r} to return as an output")
        type = declared.get(name, onnx.UNKNOWN)
        op = onnx.OutputOp.make(
            [value], tensor=name, declared=None if type == onnx.UNKNOWN else type
        )
        op.location = Node(name, "Output").location()
        block.add_op(op)
    if not declared and not outputs:
        raise InvalidInputError("the model has no outputs")
    record_ports(module := ModuleOp(Region(block)), defaults)
    record_ties(graph, module)
    if trains:
        mark_weights(model, module)
    return module


@dataclass(frozen=True)
class Importer:
    """Adds nodes to a block, under the opsets and functions of one graph or function body."""

    opsets: Mapping[str, int]
    model_path: Path | None = None
    functions: Mapping[tuple[str, str, str], FunctionProto] = field(default_factory=lambda: {})
    read_tensor: _TensorReader = _READ_TENSOR
    arguments: Mapping[str, AttributeProto] = field(default_factory=lambda: {})
    """Inside a function body, the attributes of the node that calls the function."""
    caller: LocationAttr | None = None
    depth: int = 0
    scope: Scope = ()
    weight_names: Mapping[Scope, Mapping[str, str]] = field(default_factory=lambda: {})
    popart: PopartMeaning | None = None
    """With this, nodes have PopART's meaning where that departs from ONNX's."""
    constants: dict[bytes, Dense] = field(default_factory=lambda: {})
    """The small values of Constant nodes so far, by their bytes. Each layer has the same ones."""

    def initializers(self, graph: GraphProto) -> Iterator[tuple[str, Blob]]:
        """The name and the data of each initializer of `graph`, dense or sparse."""
        for tensor in graph.initializer:
            yield _text(tensor.name), self.read_tensor(tensor, self.model_path)
        for sparse in graph.sparse_initializer:
            yield _text(sparse.values.name), Blob.of(import_sparse_tensor(sparse, self.model_path))

    def add_nodes(
        self, nodes: Sequence[NodeProto], values: _Values, block: Block, marked: Sequence[str] = ()
    ) -> None:
        """Adds the ops for `nodes` to `block`, and their outputs to `values` by name.

        Each output that is named in `marked` gets a gradient marker.
        """
        check_nesting(self.depth)
        for node in in_dependency_order(nodes):
            source, previous = _describe(node), block.last_op
            try:
                device = ipu_number(node)
                results = self._add_node(node, values, block, self.caller or source.location())
            except UnsupportedNodeError as error:
                raise UnsupportedError(f"{source}: {error}") from None
            except Error:
                raise
            except (VerifyException, ValueError) as error:
                raise InvalidInputError(f"{source}: {error}") from None
            for name, result in zip(node.output, results, strict=False):
                if name in marked and result is not None:
                    result = _add_gradient_marker(name, result, block)
                if name:
                    _define(values, name, result)
            if self.popart:
                outputs = ((name, values.get(name)) for name in node.output)
                self.popart.note_types(_ops_after(previous, block), outputs)
            if device is not None:
                for op in _ops_after(previous, block):
                    if DEVICE not in op.attributes:  # an op of a callee may have its own
                        set_ipu(op, device)

    def inline(
        self,
        function: FunctionProto,
        inputs: Sequence[SSAValue | None],
        arguments: Mapping[str, AttributeProto],
        block: Block,
        location: LocationAttr,
        captured: Mapping[str, SSAValue] | None = None,
    ) -> list[SSAValue | None]:
        """Adds the body of `function` to `block`, and returns its outputs.

        `captured` holds the outer values that subgraphs among the arguments read.
        """
        require(len(inputs) <= len(function.input), f"{function.name} is given too many inputs")
        values: _Values = ChainMap(dict.fromkeys(function.input), dict(captured or {}))
        values.update(zip(function.input, inputs, strict=False))
        inner = replace(
            self,
            opsets={**self.opsets, **opsets_of(function.opset_import)},
            arguments={**{a.name: a for a in function.attribute_proto}, **arguments},
            caller=location,
            popart=None,
            scope=function_scope(function),
            depth=self.depth + 1,
        )
        inner.add_nodes(function.node, values, block)
        return [values.get(name) for name in function.output]

    def _add_node(
        self, node: NodeProto, values: _Values, block: Block, location: LocationAttr
    ) -> Sequence[SSAValue | None]:
        inputs = [_look_up(values, name) if name else None for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        given = {
            _text(a.name): self.arguments[a.ref_attr_name] if a.ref_attr_name else a
            for a in node.attribute
            if not a.ref_attr_name or a.ref_attr_name in self.arguments
        }
        domain, op_type = _domain(node.domain), _text(node.op_type)
        if function := self.functions.get((node.domain, op_type, node.overload)):
            return self.inline(function, inputs, given, block, location)

        wanted = [bool(name) for name in node.output]
        opset = self.opsets.get(domain, 0)
        decoded = DecodedNode(block, location, wanted=wanted, op_type=op_type, opset=opset)
        decoded.inputs = decoded.wrap(inputs)
        schema = _schema(op_type, domain, checked_opset(op_type, opset) if self.popart else opset)
        is_graphcore = graphcore.is_known(domain, op_type)
        given.pop(DEBUG_INFO, None)
        given.pop(IPU_NUMBER, None)
        hints = take_hints(op_type, given) if schema is not None or is_graphcore else {}
        if schema is not None:
            _check_against(schema, decoded, given)
        for name, attribute in given.items():
            if attribute.HasField("g"):
                inner = replace(self, scope=self.scope + step_into(node, name))
                decoded.graphs[name] = inner._subgraph(node, attribute.g, values)
            elif schema and op_type == "Constant" and _is_small_tensor(attribute):
                decoded.attributes[name] = self._constant(attribute.t)
            else:
                kind = schema.attributes[name] if schema else _kind(attribute)
                decoded.attributes[name] = self._decode(attribute, kind)
        if schema is None and not is_graphcore:
            outputs = _add_custom(decoded, domain, given)
        elif self.popart and (departed := depart(decoded, domain, self.popart)) is not None:
            outputs = departed
        elif is_graphcore or hints:
            decoded.attributes |= hints
            outputs = graphcore.add_node(decoded)
        else:
            outputs = _add_constant(decoded) if op_type == "Constant" else emit_upgraded(decoded)
        return [value and value.ssa for value in outputs]

    def _constant(self, tensor: TensorProto) -> Dense:
        if (dense := self.constants.get(key := tensor.SerializeToString())) is None:
            dense = self.constants[key] = Dense(self.read_tensor(tensor, self.model_path))
        return dense

    def _subgraph(self, node: NodeProto, graph: GraphProto, outer: _Values) -> Region:
        constants = dict(self.initializers(graph))
        inputs = [info for info in graph.input if info.name not in constants]
        if self.popart:
            inputs = fed_inputs(node, inputs, outer)
        block, values = Block(arg_types=[import_type(i.type) for i in inputs]), outer.new_child()
        values.update(zip((info.name for info in inputs), block.args, strict=True))
        for name, blob in constants.items():
            block.add_op(constant := onnx.ConstantOp.of(Dense(blob)))
            values[name] = constant.output
            if weight := self.weight_names.get(self.scope, {}).get(name):
                constant.location = Node(_text(weight), "Parameter").location()
                constant.attributes[SUBGRAPH_WEIGHT] = Text(_text(weight))
        replace(self, depth=self.depth + 1).add_nodes(graph.node, values, block)
        block.add_op(onnx.YieldOp.make([_look_up(values, info.name) for info in graph.output]))
        return Region(block)

    def _decode(self, attribute: AttributeProto, kind: str) -> Any:
        match kind:
            case "INT" | "FLOAT":
                return attribute.i if kind == "INT" else attribute.f
            case "INTS" | "FLOATS":
                return tuple(attribute.ints if kind == "INTS" else attribute.floats)
            case "STRING":
                return _text(attribute.s)
            case "STRINGS":
                return tuple(map(_text, attribute.strings))
            case "TENSOR":
                blob = self.read_tensor(attribute.t, self.model_path)
                return blob.array if blob.has_data else Dense(blob)
            case "SPARSE_TENSOR":
                return import_sparse_tensor(attribute.sparse_tensor, self.model_path)
            case "TYPE_PROTO":
                return import_type(attribute.tp)
            case _:
                raise UnsupportedNodeError(f"cannot read the {kind} attribute {attribute.name!r}")


def _is_small_tensor(attribute: AttributeProto) -> bool:
    return attribute.name == "value" and math.prod(attribute.t.dims) <= INLINE_ELEMENTS


def _text(text: str | bytes) -> str:
    """`text` as a string. Protobuf returns one that is not UTF-8 as bytes."""
    return text if isinstance(text, str) else text.decode(errors="replace")


def _kind(attribute: AttributeProto) -> str:
    return AttributeProto.AttributeType.Name(attribute.type)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else _text(name)


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    """The version of each domain. Raises if one is newer than those known."""
    opsets = {_domain(entry.domain): entry.version for entry in imports}
    for domain, newest in newest_opsets().items():
        _require_known(f"{domain} opset".strip(), opsets.get(domain, 0), newest)
    return opsets


def _require_known(what: str, version: int, newest: int) -> None:
    if version > newest:
        raise UnsupportedError(
            f"the model has {what} {version}, which is newer than the newest known, {newest}"
        )


def _describe(node: NodeProto) -> Node:
    """The node's name, type and PyTorch scope, for locations and messages."""
    scope = ""
    for entry in node.metadata_props:
        if entry.key == SCOPES:
            try:
                scope = "/".join(filter(None, ast.literal_eval(entry.value)))
            except (ValueError, SyntaxError, TypeError):
                scope = _text(entry.value)
    name = node.name or next(filter(None, node.output), "")
    return Node(_text(name), _text(node.op_type), scope)


def _define(values: _Values, name: str, value: SSAValue | None) -> None:
    if values.maps[0].get(name) is not None:
        raise InvalidInputError(f"the tensor {name!r} is defined twice")
    values[name] = value


def _look_up(values: _Values, name: str) -> SSAValue | None:
    try:
        return values[name]
    except KeyError:
        raise VerifyException(f"the tensor {name!r} is not defined") from None


class _Schema(NamedTuple):
    """What a node is checked against. ONNX's `OpSchema` would convert it from C++ at each use."""

    attributes: dict[str, str]
    """The kind of each attribute, by name."""
    required_attributes: list[str]
    required_inputs: dict[int, str]
    """The name of each input that must be present, by position."""
    inputs: tuple[int, int]
    """The least and the greatest number of inputs."""
    outputs: tuple[int, int]


@cache
def _schema(op_type: str, domain: str, opset: int) -> _Schema | None:
    """The operator's schema, or None for a node that ONNX does not define."""
    if not defs.has(op_type, domain):
        return None
    require(opset > 0, f"the model names no opset for the domain {domain or 'ai.onnx'!r}")
    opset = min(opset, 2**31 - 1)
    if (domain, op_type) in CONTRIB_OPS and not defs.has(op_type, opset, domain):
        return None  # onnxruntime had it before ONNX did.
    require(defs.has(op_type, opset, domain), f"opset {opset} has no {op_type} yet")
    schema: Any = defs.get_schema(op_type, opset, domain)
    removed = schema.deprecated and op_type not in onnx.OPERATORS and opset > 10
    require(not removed, f"opset {opset} no longer has {op_type}")
    return _Schema(
        {name: attribute.type.name for name, attribute in schema.attributes.items()},
        [name for name, attribute in schema.attributes.items() if attribute.required],
        {i: x.name for i, x in enumerate(schema.inputs) if x.option.name == "Single"},
        (schema.min_input * (op_type != "Loop"), schema.max_input),
        (schema.min_output, schema.max_output),
    )


def _check_against(
    schema: _Schema, decoded: DecodedNode, given: Mapping[str, AttributeProto]
) -> None:
    for name, attribute in given.items():
        if (expected := schema.attributes.get(name)) is None:
            raise VerifyException(f"unknown attribute {name!r} in opset {decoded.opset}")
        if (found := _kind(attribute)) not in (expected, "UNDEFINED"):
            raise VerifyException(f"{name!r} must be {expected}, not {found}")
    for name in schema.required_attributes:
        require(name in given, f"the attribute {name!r} is missing")
    for index, name in schema.required_inputs.items():
        if decoded.input(index) is None:
            raise VerifyException(f"the input {name!r} is missing")
    for role, count, (minimum, maximum) in (
        ("inputs", len(decoded.inputs), schema.inputs),
        ("outputs", len(decoded.wanted), schema.outputs),
    ):
        if count < minimum:
            raise VerifyException(f"it has {count} {role}, but needs at least {minimum}")
        if count > maximum:
            raise VerifyException(f"it has {count} {role}, but takes at most {maximum}")


def _ops_after(previous: Operation | None, block: Block) -> Iterator[Operation]:
    op = previous.next_op if previous else block.first_op
    while op is not None:
        yield op
        op = op.next_op


def _add_gradient_marker(name: str, value: SSAValue, block: Block) -> SSAValue:
    """Adds a gradient marker that ties `name` to `value`, and returns the marker's result.

    It is a sum of one operand, which gets its type as an Identity does, but is not folded away.
    """
    block.add_op(marker := onnx.SumOp.make([value], [onnx.UNKNOWN]))
    marker.location, marker.attributes[GRADIENT_MARKER] = Node(name, "Tap").location(), Text(name)
    return marker.results[0]


def _add_constant(decoded: DecodedNode) -> Outputs:
    require(len(decoded.attributes) == 1, "it must have exactly one value")
    ((name, value),) = decoded.attributes.items()
    dtype = _CONSTANT_DTYPES.get(name.removeprefix("value_").removesuffix("s"))
    return [decoded.constant(value, dtype)]


def _add_custom(decoded: DecodedNode, domain: str, given: Mapping[str, AttributeProto]) -> Outputs:
    classes = {**_ATTRIBUTE_CLASSES, "STRINGS": Texts, "TENSOR": Dense, "SPARSE_TENSOR": Dense}
    attributes = {
        name: value if isinstance(value, Attribute) else classes[_kind(given[name])].of(value)
        for name, value in decoded.attributes.items()
    }
    op = onnx.CustomOp.make(
        [value.ssa for value in decoded.inputs if value is not None],
        [onnx.UNKNOWN] * len(decoded.wanted),
        list(decoded.graphs.values()),
        op_type=decoded.op_type,
        domain=domain,
        attrs=DictionaryAttr(attributes) if attributes else None,
        absent=[index for index, value in enumerate(decoded.inputs) if value is None] or None,
        graphs=list(decoded.graphs) or None,
    )
    return decoded.add(op)
