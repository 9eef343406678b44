"""`popart.Builder`, which writes an ordinary ONNX model one op at a time."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TypeProto, helper

from ...errors import CompileWarning
from ...utils.files import as_path
from .builder_attributes import NodeTagger
from .enums import DataType, ExchangeStrategy, ReplicatedStreamMode, TileSet
from .errors import popart_exception
from .graph import GRAPHCORE, Graph, as_ids, as_tensor_proto
from .graphcore_builder import AiGraphcore
from .methods import infer_attribute
from .models import load_model, save_externally, saving, with_float_data, write_model
from .opsets import ONNX_OPSETS, AiOnnx, defaultAiGraphcoreOpset, defaultAiOnnxOpset
from .types import DebugContext, InputSettings, TensorInfo, data_type_of, debug_name, onnx_type
from .variables import VariableSettings

# The key, in an input's metadata, that says that every replica gets the same data.
STREAM_MODE = "__replicated_stream_mode"

_OPSET_ATTRIBUTES = {f"aiOnnxOpset{version}": version for version in ONNX_OPSETS}


class Builder(NodeTagger):
    """Builds an ONNX model, empty at first or continued from a given one.

    The ops are methods of `aiOnnx` and `aiGraphcore`. Tensors are named by string ids.
    """

    def __init__(
        self,
        modelProtoOrFilename: str | os.PathLike[str] | bytes | None = None,
        opsets: Mapping[str, int] | None = None,
    ) -> None:
        self.graph = Graph()
        if modelProtoOrFilename is not None:
            self.graph.continue_from(load_model(modelProtoOrFilename))
        if opsets:
            for domain, known in (("ai.onnx", ONNX_OPSETS), (GRAPHCORE, [defaultAiGraphcoreOpset])):
                if opsets.get(domain) not in known:
                    raise popart_exception(
                        f"opsets[{domain!r}] must be one of {list(known)}, not {opsets.get(domain)}"
                    )
            self.graph.use_opset("", opsets["ai.onnx"])

    @property
    def aiOnnx(self) -> AiOnnx:
        """The standard ONNX ops, at the model's opset."""
        return AiOnnx(self.graph, self.graph.opsets.setdefault("", defaultAiOnnxOpset))

    @property
    def aiGraphcore(self) -> AiGraphcore:
        """The ops of the domain `ai.graphcore`."""
        return AiGraphcore(self.graph, defaultAiGraphcoreOpset)

    aiGraphcoreOpset1 = aiGraphcore

    def __getattr__(self, name: str) -> AiOnnx:
        """Returns `aiOnnx` for a name such as `aiOnnxOpset11`, and fixes the model's opset."""
        if (version := _OPSET_ATTRIBUTES.get(name)) is None:
            raise AttributeError(f"'Builder' object has no attribute {name!r}")
        if (chosen := self.graph.opsets.setdefault("", version)) != version:
            raise RuntimeError(
                f"Invalid opset {version} selected. Opset for ai.onnx already defined as {chosen}"
            )
        return self.aiOnnx

    def _new_id(self, context: object, default: str) -> str:
        return self.graph.fresh_id(debug_name(context) or default)

    def addInputTensor(
        self,
        *args: Any,
        tensorInfo: TensorInfo | None = None,
        dataType: str | None = None,
        shape: Sequence[int] | None = None,
        settings: InputSettings | None = None,
        debugContext: str | DebugContext = "",
    ) -> str:
        """Adds an input, and returns its id.

        The arguments are a `TensorInfo`, or a type and a shape, and then optional settings and a
        name.
        """
        named = (tensorInfo, dataType, shape)
        rest: list[Any] = [*args, *(given for given in named if given is not None)]
        if len(rest) > 1 and isinstance(rest[-1], str | DebugContext):
            debugContext = rest.pop()
        if rest and isinstance(rest[-1], InputSettings):
            settings = rest.pop()
        info = rest[0] if len(rest) == 1 and isinstance(rest[0], TensorInfo) else TensorInfo(*rest)
        id = self.graph.add_input(self._new_id(debugContext, "input"), onnx_type(info))
        usual = TileSet.Compute, ExchangeStrategy.JustInTime
        if settings and (settings.tileSet(), settings.exchangeStrategy()) != usual:
            message = f"the tile set and the exchange strategy of {id!r} have no effect here"
            warnings.warn(message, CompileWarning, stacklevel=2)
        if settings and settings.replicatedStreamMode() is ReplicatedStreamMode.Broadcast:
            self.graph.proto.input[-1].metadata_props.add(key=STREAM_MODE, value="Broadcast")
        return id

    def addInitializedInputTensor(
        self,
        initVal: Any,
        variableSettings: VariableSettings | str | DebugContext | None = None,
        debugContext: str | DebugContext = "",
    ) -> str:
        """Adds a weight with the initial value `initVal`, and returns its id."""
        if isinstance(variableSettings, str | DebugContext):
            debugContext = variableSettings
        tensor = as_tensor_proto(initVal, self._new_id(debugContext, "init_input"))
        id = self.graph.add_initializer(with_float_data(tensor))
        if isinstance(variableSettings, VariableSettings):
            self.graph.declare_variable(id, variableSettings)
        return id

    def embedReplicationFactor(self, replicationFactor: int) -> None:
        """Records how many replicas will run, so that weights of groups get one replica's shape."""
        self.graph.replicas = replicationFactor

    def addUntypedInputTensor(self, debugContext: str | DebugContext = "") -> str:
        """Adds an input without a type to a subgraph, and returns its id."""
        if self.graph.parent is None:
            raise popart_exception("Can only add untyped tensors to subgraphs")
        return self.graph.add_input(self._new_id(debugContext, "input"), TypeProto())

    def addInputTensorFromParentGraph(self, tensorId: str) -> None:
        """Makes a tensor of an enclosing graph an input of this subgraph, under the same id."""
        parent = self.graph.parent
        if parent is None or not parent.is_visible(tensorId):
            raise popart_exception(f"Failed to add {tensorId!r}: no parent graph has that tensor")
        self.graph.add_input(tensorId, parent.type_of(tensorId))

    def addOutputTensor(self, outputName: str) -> None:
        self.graph.proto.output.append(self.graph.value_info(outputName))

    def createSubgraphBuilder(self) -> "Builder":
        """Returns a builder for a loop body, branch or callee, which sees this graph's tensors."""
        builder = Builder()
        builder.graph = Graph(self.graph)
        return builder

    def setGraphName(self, name: str) -> None:
        self.graph.proto.name = name

    def getTensorShape(self, id: str) -> list[int]:
        """Returns a tensor's shape, or [] if it is unknown. A symbolic extent is given as 0."""
        return [dim.dim_value for dim in self.graph.type_of(id).tensor_type.shape.dim]

    def getTensorDtypeString(self, id: str) -> str:
        """Returns numpy's name for a tensor's dtype, such as "float32"."""
        if not (code := self.graph.type_of(id).tensor_type.elem_type):
            raise popart_exception(f"The data type of {id!r} is not known")
        return helper.tensor_dtype_to_np_dtype(code).name

    def getTensorDataType(self, id: str) -> DataType:
        return data_type_of(np.dtype(self.getTensorDtypeString(id)))

    def isInitializer(self, id: str) -> bool:
        return id in self.getTrainableTensorIds()

    def getInputTensorIds(self) -> list[str]:
        return [info.name for info in self.graph.proto.input]

    def getOutputTensorIds(self) -> list[str]:
        return [info.name for info in self.graph.proto.output]

    def getValueTensorIds(self) -> list[str]:
        """Returns the ids of all tensors that nodes compute."""
        return self.graph.value_ids()

    def getTrainableTensorIds(self) -> list[str]:
        """Returns the ids of the initializers."""
        return [tensor.name for tensor in self.graph.proto.initializer]

    def reshape_const(
        self,
        aiOnnx: AiOnnx,
        args: list[str],
        shape: Sequence[int],
        debugContext: str | DebugContext = "",
    ) -> str:
        """Adds a Reshape to a constant `shape`, and returns the id of its result."""
        name = f"{debug_name(debugContext)}_const"
        extents = aiOnnx.constant(np.array(shape, np.int64), debugContext=name)
        return aiOnnx.reshape([*as_ids(args), extents], debugContext)

    def customOp(
        self,
        opName: str,
        opVersion: int,
        domain: str,
        inputs: list[str],
        attributes: Mapping[str, Any],
        numOutputs: int = 1,
        name: str = "",
    ) -> list[str]:
        """Adds a node of any domain and type, and returns the ids of its results."""
        encoded = [infer_attribute(*attribute) for attribute in attributes.items()]
        if domain in ("", "ai.onnx"):
            domain = ""
            self.graph.opsets.setdefault(domain, opVersion)
        else:
            self.graph.use_opset(domain, opVersion)
        return self.graph.add_node(domain, opName, as_ids(inputs), numOutputs, encoded, name)

    def getModelProto(self) -> bytes:
        """Returns the model as a serialised ONNX `ModelProto`."""
        return self.graph.finished_model(defaultAiOnnxOpset).SerializeToString()

    def saveModelProto(self, filename: str | os.PathLike[str]) -> None:
        with saving() as transaction:
            write_model(
                self.graph.finished_model(defaultAiOnnxOpset), as_path(filename), transaction
            )

    def saveInitializersExternally(self, ids: list[str], filename: str | os.PathLike[str]) -> None:
        """Appends the initializers `ids` to a file, and leaves references to it in the model."""
        save_externally(self.graph.proto, as_ids(ids), filename)
