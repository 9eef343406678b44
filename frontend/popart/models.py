"""Loads the ONNX model that a PopART script gives as bytes or as a path."""

import os
from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx import GraphProto, ModelProto, TensorProto, external_data_helper, helper, numpy_helper

from ...onnx_io.tensors import packed_by_popart
from .errors import popart_exception


def load_model(source: str | os.PathLike[str] | bytes) -> ModelProto:
    """Returns the model with its external data read in, and its tensors in ONNX's encodings."""
    path = None if isinstance(source, bytes) else Path(source).resolve()
    try:
        model = onnx.load_model_from_string(
            source if isinstance(source, bytes) else Path(source).read_bytes()
        )
        for tensor in _tensors(model.graph):
            _read_external(tensor, path)
            _unpack(tensor)
    except Exception as error:  # The file system, protobuf and onnx each have their own.
        name = path or "the bytes given"
        raise popart_exception(f"Failed to load a ModelProto from {name}: {error}") from None
    if not model.HasField("graph"):
        raise popart_exception("Failed to load a ModelProto: it has no graph")
    return model


def _read_external(tensor: TensorProto, model_path: Path | None) -> None:
    """Reads a tensor's external data into it.

    PopART stores the location as the script gave it, so it may be absolute. For a model that comes
    from a file, it must lie in that file's folder.
    """
    entry = next((entry for entry in tensor.external_data if entry.key == "location"), None)
    if entry is None:
        return
    location = Path(entry.value)
    folder = model_path.parent if model_path else location.resolve().parent
    if location.is_absolute() or model_path is None:
        entry.value = str(location.resolve().relative_to(folder))
    external_data_helper.load_external_data_for_tensor(tensor, str(folder))
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")


def _tensors(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            yield from _tensors(attribute.g)


def _unpack(tensor: TensorProto) -> None:
    """Re-encodes a tensor that PopART packed with several narrow elements in each word."""
    if tensor.int32_data or tensor.uint64_data:
        array = packed_by_popart(tensor, helper.tensor_dtype_to_np_dtype(tensor.data_type))
        if array is not None:
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
