"""`GraphTransformer`, which edits an ONNX model before a session takes it."""

import os
from collections.abc import Iterable
from functools import partialmethod

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper

from ...target.dtypes import finite_range, kind
from .errors import popart_exception
from .graph import as_ids
from .models import load_model, nested_graphs, save_externally, tensors_of, with_float_data
from .session_model import ModelSource, tensor_ids

_TYPE_ATTRIBUTES = ("to", "dtype")


def _keep(items: object, kept: Iterable[object]) -> None:
    """Leaves only `kept` in a repeated field."""
    field: list[object] = items  # pyright: ignore[reportAssignmentType]
    remaining = list(kept)
    del field[:]
    field.extend(remaining)


class GraphTransformer:
    """A model, and PopART's conversions of it. Each applies to the subgraphs too."""

    def __init__(self, modelProtoOrFilename: ModelSource) -> None:
        self._model = load_model(modelProtoOrFilename)

    @property
    def _graph(self) -> GraphProto:
        return self._model.graph

    def getModelProto(self) -> bytes:
        return self._model.SerializeToString()

    def _convert(self, source: int, to: int, clip: bool = True) -> None:
        """Changes one element type to another. What it cannot hold is clipped, or is an error."""
        dtype = helper.tensor_dtype_to_np_dtype(to)
        lowest, highest = finite_range(dtype)
        converted: list[tuple[TensorProto, TensorProto]] = []
        for tensor in (each for each in tensors_of(self._graph) if each.data_type == source):
            array = numpy_helper.to_array(tensor)
            wide = array.astype(np.float64 if kind(dtype) == "f" else np.int64)
            clipped = np.where(np.isinf(wide), wide, wide.clip(lowest, highest))
            if not clip and (clipped != wide).any():
                raise popart_exception(
                    f"In convertINT64ToINT32, cannot cast int64 to int32: a number in "
                    f"{tensor.name!r} is out of range. Pass clip=True to clip it"
                )
            converted.append((tensor, numpy_helper.from_array(clipped.astype(dtype), tensor.name)))
        for tensor, new in converted:
            tensor.CopyFrom(with_float_data(new))
        for graph in nested_graphs(self._graph):
            for info in (*graph.input, *graph.output, *graph.value_info):
                if info.type.tensor_type.elem_type == source:
                    info.type.tensor_type.elem_type = to
            for attribute in (a for node in graph.node for a in node.attribute):
                if attribute.name in _TYPE_ATTRIBUTES and attribute.i == source:
                    attribute.i = to

    convertFloatsToHalfs = partialmethod(_convert, TensorProto.FLOAT, TensorProto.FLOAT16)
    convertDoublesToFloats = partialmethod(_convert, TensorProto.DOUBLE, TensorProto.FLOAT)
    convertDoublesToHalfs = partialmethod(_convert, TensorProto.DOUBLE, TensorProto.FLOAT16)
    convertBFloats16ToFloat32 = partialmethod(_convert, TensorProto.BFLOAT16, TensorProto.FLOAT)
    convertUINT8ToINT32 = partialmethod(_convert, TensorProto.UINT8, TensorProto.INT32)
    convertUINT16ToINT32 = partialmethod(_convert, TensorProto.UINT16, TensorProto.INT32)
    convertINT8ToINT32 = partialmethod(_convert, TensorProto.INT8, TensorProto.INT32)
    convertINT16ToINT32 = partialmethod(_convert, TensorProto.INT16, TensorProto.INT32)

    def convertINT64ToINT32(self, clip: bool = False) -> None:
        self._convert(TensorProto.INT64, TensorProto.INT32, clip)

    def convertInitializersToConstants(self, ids: list[str]) -> None:
        """Replaces initializers by Constant nodes, which are not trained."""
        graph, names = self._graph, dict.fromkeys(as_ids(ids))
        stored = {tensor.name: tensor for tensor in graph.initializer}
        if unknown := [id for id in names if id not in stored]:
            raise popart_exception(f"TensorId {unknown[0]} not in the model initalizers")
        constants = [helper.make_node("Constant", [], [id], value=stored[id]) for id in names]
        _keep(graph.node, [*constants, *graph.node])
        self._remove_inputs(names)

    def convertAllFixedPointInitializersToConstants(self) -> None:
        dtype_of = helper.tensor_dtype_to_np_dtype
        fixed = (x.name for x in self._graph.initializer if kind(dtype_of(x.data_type)) in "iub")
        self.convertInitializersToConstants(list(fixed))

    def removeUnusedInputs(self) -> None:
        graphs = list(nested_graphs(self._graph))
        used = {id for graph in graphs for node in graph.node for id in node.input}
        used.update(info.name for graph in graphs for info in graph.output)
        self._remove_inputs(set(tensor_ids(self._graph)) - used)

    def _remove_inputs(self, ids: Iterable[str]) -> None:
        removed = set(ids)
        for field in (self._graph.input, self._graph.initializer):
            _keep(field, (item for item in field if item.name not in removed))

    def prepareNodesForTraining(self) -> None:
        """Gives each batch norm the five results that put it in training mode."""
        for node in (node for graph in nested_graphs(self._graph) for node in graph.node):
            if node.op_type == "BatchNormalization":
                node.output.extend(f"{node.output[0]}__{n}" for n in range(len(node.output), 5))

    def saveInitializersExternally(self, ids: list[str], filename: str | os.PathLike[str]) -> None:
        save_externally(self._graph, as_ids(ids), filename)
