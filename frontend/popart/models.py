"""Reads and writes ONNX models as PopART scripts give and expect them."""

import os
import shutil
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import onnx
from onnx import GraphProto, ModelProto, TensorProto, external_data_helper, helper, numpy_helper

from ...errors import InvalidInputError
from ...onnx_io.tensors import packed_by_popart
from ...utils.file_guard import identity
from ...utils.files import Transaction, as_path
from .errors import popart_exception

_FLOAT_DATA_TAG = b"\x22"


def load_model(
    source: str | os.PathLike[str] | bytes, locations: dict[str, Path] | None = None
) -> ModelProto:
    """Returns the model with its external data read in, and its tensors in ONNX's encodings.

    It adds the file of each tensor that had one to `locations`.
    """
    path = None if isinstance(source, bytes) else Path(source).resolve()
    try:
        model = onnx.load_model_from_string(
            source if isinstance(source, bytes) else Path(source).read_bytes()
        )
        for tensor in tensors_of(model.graph):
            if (file := _read_external(tensor, path)) and locations is not None:
                locations[tensor.name] = file
            _unpack(tensor)
    except Exception as error:  # The file system, protobuf and onnx each have their own.
        name = path or "the bytes given"
        raise popart_exception(f"Failed to load a ModelProto from {name}: {error}") from None
    if not model.HasField("graph"):
        raise popart_exception("Failed to load a ModelProto: it has no graph")
    return model


def _read_external(tensor: TensorProto, model_path: Path | None) -> Path | None:
    """Reads a tensor's external data into it, and returns the file, if it has any.

    PopART stores the location as the script gave it, so it may be absolute. For a model that comes
    from a file, it must lie in that file's folder.
    """
    entry = next((entry for entry in tensor.external_data if entry.key == "location"), None)
    if entry is None:
        return None
    location = Path(entry.value)
    folder = model_path.parent if model_path else location.resolve().parent
    if location.is_absolute() or model_path is None:
        entry.value = str(location.resolve().relative_to(folder))
    file = (folder / entry.value).resolve()
    external_data_helper.load_external_data_for_tensor(tensor, str(folder))
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")
    return file


def with_float_data(tensor: TensorProto) -> TensorProto:
    """Returns `tensor`, with any float32 elements moved to `float_data`, which scripts read."""
    if tensor.data_type == TensorProto.FLOAT and (data := tensor.raw_data):
        # Packed floats are encoded as bytes are, so only the tag in the first byte differs.
        encoded = TensorProto(raw_data=data).SerializeToString()
        tensor.ClearField("raw_data")
        tensor.MergeFromString(_FLOAT_DATA_TAG + encoded[1:])
    return tensor


@contextmanager
def saving() -> Generator[Transaction]:
    """A transaction whose failure is the exception that PopART scripts catch."""
    try:
        with Transaction() as transaction:
            yield transaction
    except (OSError, InvalidInputError) as error:
        raise popart_exception(f"Failed to open file: {error}") from None


def write_model(model: ModelProto, path: Path, transaction: Transaction) -> None:
    """Writes a model, unless `path` holds its external data."""
    entries = (entry for tensor in tensors_of(model.graph) for entry in tensor.external_data)
    check_holds_no_data(path, {Path(entry.value) for entry in entries if entry.key == "location"})
    with transaction.writing(path) as file:
        file.write(model.SerializeToString())


def check_holds_no_data(path: Path, data_files: Iterable[Path]) -> None:
    """Raises if `path`, where a model is to go, is one of the files of external data."""
    if identity(path) in {identity(file) for file in data_files} - {None}:
        raise popart_exception(f"Cannot write the model to {path}, which holds its external data")


def save_externally(graph: GraphProto, ids: Iterable[str], file: str | os.PathLike[str]) -> None:
    """Appends the initializers `ids` to a file, and leaves references to it in the graph."""
    initializers = {tensor.name: tensor for tensor in graph.initializer}
    unique = dict.fromkeys(ids)
    for id in unique:
        if id not in initializers:
            raise popart_exception(f"Tensor {id!r} is not an initializer")
        if initializers[id].data_location == TensorProto.EXTERNAL:
            raise popart_exception(f"Tensor {id!r} already has an external data location")
    moved = [numpy_helper.from_array(numpy_helper.to_array(initializers[id]), id) for id in unique]
    with saving() as transaction, transaction.writing(path := as_path(file)) as stream:
        if path.is_file():
            with path.open("rb") as earlier:
                shutil.copyfileobj(earlier, stream)
        move_data(moved, stream, os.fspath(file))
    for tensor in moved:  # only now is their data safe in the file
        initializers[tensor.name].CopyFrom(tensor)


def move_data(tensors: Iterable[TensorProto], stream: BinaryIO, location: str) -> None:
    """Writes the raw data of `tensors` to the open file `location`, and has them refer to it."""
    for tensor in tensors:
        offset = stream.tell()
        length = stream.write(tensor.raw_data)
        external_data_helper.set_external_data(tensor, location, offset, length)
        tensor.ClearField("raw_data")


def nested_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """Yields `graph` and all its subgraphs, at any depth."""
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            yield from nested_graphs(attribute.g)


def tensors_of(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            yield from tensors_of(attribute.g)


def _unpack(tensor: TensorProto) -> None:
    """Re-encodes a tensor that PopART packed with several narrow elements in each word."""
    if tensor.int32_data or tensor.uint64_data:
        array = packed_by_popart(tensor, helper.tensor_dtype_to_np_dtype(tensor.data_type))
        if array is not None:
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
