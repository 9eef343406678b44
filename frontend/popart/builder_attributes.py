"""The methods of `Builder` that set and read the attributes of nodes."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partialmethod
from numbers import Integral
from typing import Any, TypeAlias, cast

from onnx import AttributeProto, NodeProto, defs, helper

from ...onnx_io.popart_attributes import IPU_NUMBER
from .enums import RecomputeType
from .errors import popart_exception
from .graph import Graph
from .methods import infer_attribute
from .types import TensorLocation

Outputs: TypeAlias = str | Iterable[str]
Scope: TypeAlias = AbstractContextManager[None]

STAGE = "__pipeline_stage"
PHASE = "__execution_phase"
RECOMPUTE = "__recompute_output_in_backward_pass"
_PARTIALS = "__partials_type"
_SERIALISATION_MODES = ("none", "input_channels", "reducing_dim", "output_channels")


def _find(node: NodeProto, name: str) -> AttributeProto | None:
    return next((attribute for attribute in node.attribute if attribute.name == name), None)


def _is_default(attribute: AttributeProto, node: NodeProto, opset: int) -> bool:
    """Whether the attribute has the value that a standard op would take without it."""
    if node.domain or not defs.has(node.op_type, opset):
        return False
    declared = defs.get_schema(node.op_type, opset).attributes.get(attribute.name)
    value_of = helper.get_attribute_value
    has_default = declared is not None and bool(declared.default_value.type)
    return has_default and value_of(cast(Any, declared).default_value) == value_of(attribute)


def _decoded(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else value


class NodeTagger:
    """The base class of `Builder` that attaches attributes and hints to nodes.

    Its methods identify a node by the id of its one result, or by the ids of all its results.
    """

    graph: Graph

    def addNodeAttribute(
        self, attributeName: str, attributeValue: Any, nodeOutputNames: Outputs
    ) -> None:
        node = self.graph.node_of(nodeOutputNames)
        added = infer_attribute(attributeName, attributeValue)
        if (present := _find(node, attributeName)) is not None:
            if not _is_default(present, node, self.graph.opsets.get("", 1)):
                raise popart_exception(f"Node already has attribute {attributeName}.")
            node.attribute.remove(present)
        node.attribute.append(added)
        self.graph.reinfer(node)

    def removeNodeAttribute(self, attributeName: str, nodeOutputNames: Outputs) -> None:
        node = self.graph.node_of(nodeOutputNames)
        if (attribute := _find(node, attributeName)) is None:
            raise popart_exception(f"Cannot remove attribute {attributeName} as it does not exist.")
        node.attribute.remove(attribute)
        self.graph.reinfer(node)

    def nodeHasAttribute(self, attributeName: str, nodeOutputNames: Outputs) -> bool:
        return attributeName in self.getAllNodeAttributeNames(nodeOutputNames)

    def getAllNodeAttributeNames(self, nodeOutputNames: Outputs) -> list[str]:
        return [attribute.name for attribute in self.graph.node_of(nodeOutputNames).attribute]

    def _get(self, kind: int, noun: str, attributeName: str, nodeOutputNames: Outputs) -> Any:
        attribute = _find(self.graph.node_of(nodeOutputNames), attributeName)
        if attribute is None:
            raise popart_exception(f"Node does not have an attribute {attributeName}.")
        if attribute.type != kind:
            raise popart_exception(f"Attribute {attributeName} is not {noun}.")
        if kind == AttributeProto.STRINGS:
            return [text.decode() for text in attribute.strings]
        return _decoded(helper.get_attribute_value(attribute))

    getInt64NodeAttribute = partialmethod(_get, AttributeProto.INT, "an integer")
    getInt64VectorNodeAttribute = partialmethod(_get, AttributeProto.INTS, "an integer vector")
    getFloatNodeAttribute = partialmethod(_get, AttributeProto.FLOAT, "a float")
    getFloatVectorNodeAttribute = partialmethod(_get, AttributeProto.FLOATS, "a float vector")
    getStringNodeAttribute = partialmethod(_get, AttributeProto.STRING, "a string")
    getStringVectorNodeAttribute = partialmethod(_get, AttributeProto.STRINGS, "a string vector")

    @contextmanager
    def _scope(self, name: str, value: Any) -> Generator[None]:
        """Gives the attribute `name` to every node that is added within a `with` block."""
        outer = self.graph.scoped_attributes
        self.graph.scoped_attributes = {**outer, name: value}
        try:
            yield
        finally:
            self.graph.scoped_attributes = outer

    def _tag_or_scope(self, name: str, nodeOutputNames: Any = None, value: Any = 0) -> Scope | None:
        """Sets an attribute of one node or, given only a value, returns a scope for new nodes."""
        if isinstance(nodeOutputNames, Integral | TensorLocation):
            nodeOutputNames, value = None, nodeOutputNames
        value = value.serialize() if isinstance(value, TensorLocation) else int(value)
        if nodeOutputNames is None:
            return self._scope(name, value)
        self.addNodeAttribute(name, value, nodeOutputNames)
        return None

    virtualGraph = partialmethod(_tag_or_scope, IPU_NUMBER)
    pipelineStage = partialmethod(_tag_or_scope, STAGE)
    executionPhase = partialmethod(_tag_or_scope, PHASE)
    recomputeOutput = partialmethod(_tag_or_scope, RECOMPUTE)
    outputTensorLocation = partialmethod(_tag_or_scope, "__output_tensor_location")

    def _in_scope(self, name: str) -> bool:
        return name in self.graph.scoped_attributes

    def _scoped_value(self, name: str, nodeOutputNames: Outputs | None = None) -> int:
        """Returns an integer attribute of the given node or, without one, of the open scope."""
        if nodeOutputNames is not None:
            return self.getInt64NodeAttribute(name, nodeOutputNames)
        if not self._in_scope(name):
            raise popart_exception(f"The attribute {name} is not set in the current scope")
        return self.graph.scoped_attributes[name]

    hasVirtualGraph = partialmethod(_in_scope, IPU_NUMBER)
    hasPipelineStage = partialmethod(_in_scope, STAGE)
    hasExecutionPhase = partialmethod(_in_scope, PHASE)
    getVirtualGraph = partialmethod(_scoped_value, IPU_NUMBER)
    getPipelineStage = partialmethod(_scoped_value, STAGE)
    getExecutionPhase = partialmethod(_scoped_value, PHASE)

    def schedulePriority(self, value: float) -> Scope:
        return self._scope("__schedule_priority", float(value))

    def outlineAttributes(self, attributes: Mapping[str, str], /) -> Scope:
        outer = self.graph.scoped_attributes.get("__outline", [])
        pairs = [*outer, *(str(text) for pair in attributes.items() for text in pair)]
        return self._scope("__outline", pairs) if pairs else nullcontext()

    def commGroup(self, type: int = 0, groupSize: int = 0) -> Scope:
        return self._scope("__collectiveCommGroup", [int(type), groupSize])

    @contextmanager
    def nameScope(self, name: str) -> Generator[None]:
        """Prefixes `name/` to the ids and node names that are made within a `with` block."""
        self.graph.name_scopes.append(name)
        try:
            yield
        finally:
            self.graph.name_scopes.pop()

    def getNameScope(self, name: str = "") -> str:
        """Returns `name` with the prefixes of the open name scopes."""
        return self.graph.scoped(name)

    def _require_op_type(self, outputs: Outputs, hint: str, *op_types: str) -> None:
        if (found := self.graph.node_of(outputs).op_type) not in op_types:
            raise popart_exception(
                f"Builder::{hint} should only be called on {' or '.join(op_types)}, not on {found}"
            )

    def setInplacePreferences(self, nodeOutputName: Outputs, prefs: Mapping[str, float]) -> None:
        names = sorted(prefs)
        priorities = [float(prefs[name]) for name in names]
        if names:
            self.addNodeAttribute("__inplace_op_names", names, nodeOutputName)
            self.addNodeAttribute("__inplace_op_priorities", priorities, nodeOutputName)

    def setPartialsType(self, nodeOutputName: Outputs, partialsType: str) -> None:
        """Sets the type, "FLOAT" or "HALF", in which a Conv or a MatMul accumulates."""
        self._require_op_type(nodeOutputName, "setPartialsType", "Conv", "MatMul")
        self.addNodeAttribute(_PARTIALS, partialsType, nodeOutputName)

    def getPartialsType(self, nodeOutputName: Outputs) -> str:
        if self.nodeHasAttribute(_PARTIALS, nodeOutputName):
            return self.getStringNodeAttribute(_PARTIALS, nodeOutputName)
        return "FLOAT"

    def setAvailableMemoryProportion(
        self, nodeOutputName: Outputs, availableMemoryProportion: float
    ) -> None:
        """Sets the share of tile memory that a node's temporary values may take."""
        if not 0 < availableMemoryProportion <= 1:
            raise popart_exception("availableMemoryProportion must be in (0,1]")
        proportion = float(availableMemoryProportion)
        self.addNodeAttribute("__available_memory", proportion, nodeOutputName)

    def setEnableConvDithering(self, nodeOutputName: Outputs, enableConvDithering: int) -> None:
        self._require_op_type(nodeOutputName, "setEnableConvDithering", "Conv")
        if enableConvDithering not in (0, 1):
            raise popart_exception("enableConvDithering must be a bool value")
        self.addNodeAttribute("__enable_conv_dithering", enableConvDithering, nodeOutputName)

    def setSerializeMatMul(
        self, nodeOutputName: Outputs, mode: str, factor: int = 0, keep_precision: bool = False
    ) -> None:
        self._require_op_type(nodeOutputName, "setSerializeMatMul", "MatMul")
        if mode not in _SERIALISATION_MODES:
            raise popart_exception(
                f"Unsupported mat mul serialization mode '{mode}'. "
                f"Supported modes are {', '.join(_SERIALISATION_MODES)}"
            )
        if mode != "none":
            for name, value in {
                "mode": mode,
                "factor": factor,
                "precision": keep_precision,
            }.items():
                self.addNodeAttribute(f"__serialize_matmul_{name}", value, nodeOutputName)

    def excludePatterns(self, nodeOutputName: Outputs, patternNames: Sequence[str]) -> None:
        if patternNames:
            self.addNodeAttribute("__exclude_patterns", list(patternNames), nodeOutputName)

    def recomputeOutputInBackwardPass(
        self, nodeOutputName: Outputs, value: RecomputeType = RecomputeType.Recompute
    ) -> None:
        self.addNodeAttribute(RECOMPUTE, int(value), nodeOutputName)

    def getRecomputeOutputInBackwardPass(self, nodeOutputName: Outputs) -> bool:
        return self.getInt64NodeAttribute(RECOMPUTE, nodeOutputName) == RecomputeType.Recompute

    def checkpointOutput(self, nodeOutputNames: Sequence[str]) -> list[str]:
        """Adds an Identity, marked as a checkpoint, for each tensor, and returns the new ids."""
        with self._scope(RECOMPUTE, int(RecomputeType.Checkpoint)):
            return [self.graph.add_node("", "Identity", [id], 1)[0] for id in nodeOutputNames]
