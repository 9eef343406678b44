"""Keeps a model as it was when it was imported, without a second copy of its weights."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from onnx import ModelProto, TensorProto, numpy_helper
from xdsl.dialects.builtin import ModuleOp

from ..dialects.blobs import Blob
from ..target.dtypes import kind
from ..utils.file_maps import FileCopies
from .external_data import read_external, tensors_in
from .files import ModelSource, read_model
from .importer import import_proto
from .tensors import import_blob

_LARGE_BYTES = 1024


class HeldModel:
    """A model that depends on no file, and on no object of the caller's.

    Its large tensors lack their data. The blobs that the importer made of them stand in for it.
    """

    def __init__(self, skeleton: ModelProto, blobs: dict[int, Blob]) -> None:
        self._skeleton = skeleton
        self._blobs = blobs
        """The data that the skeleton lacks, by the tensor's position in `tensors_in`."""

    def whole(self) -> ModelProto:
        """A new copy of the model, with all its data."""
        model = copy.deepcopy(self._skeleton)
        for position, tensor in enumerate(tensors_in(model)):
            if (blob := self._blobs.get(position)) is None:
                continue
            if tensor.HasField("raw_data"):
                tensor.raw_data = numpy_helper.from_array(blob.array).raw_data
            else:
                tensor.float_data.extend(blob.array.ravel().data)
        return model


def import_and_hold(
    source: ModelSource,
    outputs: Sequence[str] = (),
    marked: Sequence[str] = (),
    trains: bool = False,
    weights: bool = True,
) -> tuple[ModuleOp, HeldModel]:
    """What `import_model` returns, and the model itself, which shares its blobs."""
    model, path = read_model(source)
    # Each tensor is kept too, as protobuf gives the same object for it only while one is alive.
    imported: dict[int, tuple[TensorProto, Blob]] = {}

    def read_tensor(tensor: TensorProto, path: Path | None) -> Blob:
        if id(tensor) not in imported:
            imported[id(tensor)] = (
                tensor,
                import_blob(tensor, path, copies.read if weights else None),
            )
        return imported[id(tensor)][1]

    with FileCopies() as copies:
        module = import_proto(model, path, outputs, marked, read_tensor, trains)
    skeleton = copy.deepcopy(model) if model is source else model
    blobs: dict[int, Blob] = {}
    pairs = zip(list(tensors_in(model)), list(tensors_in(skeleton)), strict=True)
    for position, (original, tensor) in enumerate(pairs):
        _, blob = imported.get(id(original), (None, None))
        if blob is not None and _can_stand_in(blob, tensor):
            blobs[position] = blob
            _set_data(tensor, b"", path)
        elif weights and tensor.data_location == TensorProto.EXTERNAL:
            with suppress(ValueError, KeyError, OSError):  # the model does not use this tensor
                _set_data(tensor, read_external(tensor, path).tobytes(), path)
    # A message frees the memory of its cleared fields only when it dies, so keep a copy.
    return module, HeldModel(copy.deepcopy(skeleton), blobs)


def _can_stand_in(blob: Blob, tensor: TensorProto) -> bool:
    """Whether `HeldModel.whole` can restore the tensor's data from `blob`, and that pays."""
    if tensor.data_location == TensorProto.EXTERNAL:
        return kind(blob.dtype) != "s"
    is_raw = tensor.HasField("raw_data") and kind(blob.dtype) != "s"
    return blob.nbytes >= _LARGE_BYTES and (is_raw or tensor.data_type == TensorProto.FLOAT)


def _set_data(tensor: TensorProto, data: bytes, model_path: Path | None) -> None:
    """Replaces a tensor's data. One that had raw or external data then has `raw_data`."""
    tensor.ClearField("float_data")
    if tensor.data_location == TensorProto.EXTERNAL:
        files = {entry.value for entry in tensor.external_data if entry.key == "location"}
        tensor.raw_data, tensor.data_location = data, TensorProto.DEFAULT
        tensor.ClearField("external_data")
        if model_path is not None and files == {model_path.name}:  # only `read_model` made it so
            tensor.ClearField("data_location")
    elif tensor.HasField("raw_data"):
        tensor.raw_data = data
