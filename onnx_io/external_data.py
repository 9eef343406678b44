"""Reads the bytes of tensors that a model keeps in files beside it."""

import hashlib
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeAlias

import ml_dtypes
from onnx import ModelProto, TensorProto, helper

from ..target.dtypes import Array, kind
from ..utils.file_guard import note_input
from ..utils.file_maps import read_range

RangeReader: TypeAlias = Callable[[Path, int, int], Array]
"""A function of a file, an offset and a length, which returns those bytes."""


def read_external(
    tensor: TensorProto, model_path: Path | None, read: RangeReader = read_range
) -> Array:
    """The bytes of a tensor's external data. Raises ValueError if they are missing or damaged."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    path = _data_file(location, model_path)
    offset, status = int(entries.get("offset", 0)), path.stat()
    length = int(entries.get("length", 0)) or _stored_bytes(tensor)
    if min(offset, length) < 0 or offset + length > status.st_size:
        needed = f"bytes {offset} to {offset + length}"
        raise ValueError(f"it needs {needed} of {location!r}, which has only {status.st_size}")
    data = read(path, offset, length)
    note_input(path)  # after reading, so that it notices a change up to now
    if len(data) < length:
        raise ValueError(f"{location!r} was cut short while it was being read")
    if stated := entries.get("checksum", "").lower():
        found = _file_digest(path, (status.st_ino, status.st_size, status.st_ctime_ns))
        # ONNX asks for the digest of the file. That of the tensor's own bytes proves as much.
        if stated != found and stated != hashlib.sha1(data.data).hexdigest():
            raise ValueError(f"the SHA-1 checksum of {location!r} is {found}, not {stated}")
    return data


def note_data_files(model: ModelProto, model_path: Path) -> None:
    """Records each file of the model's external data as an input, whether it is read or not."""
    entries = (entry for tensor in tensors_in(model) for entry in tensor.external_data)
    for location in {entry.value for entry in entries if entry.key == "location"}:
        with suppress(ValueError, TypeError, OSError):  # reading the tensor says what is wrong
            note_input(_data_file(location, model_path))


def inline_external_data(model: ModelProto, model_path: Path) -> None:
    """Moves the external data of every tensor in `model` into the tensor itself."""
    for tensor in tensors_in(model):
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.raw_data = read_external(tensor, model_path).tobytes()
            tensor.data_location = TensorProto.DEFAULT
            del tensor.external_data[:]


def tensors_in(message: Any) -> Iterator[TensorProto]:
    """Every tensor in a protobuf message, at any depth."""
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from tensors_in(item)


def _data_file(location: str, model_path: Path | None) -> Path:
    if model_path is None:
        raise ValueError(f"its data is in the file {location!r}, so give the model by its path")
    folder = model_path.parent
    path = (folder / location).resolve()
    # In a download cache, the model and its data are both links into one other folder.
    if not (path.is_relative_to(folder.resolve()) or path.parent == model_path.resolve().parent):
        raise ValueError(f"its external data {location!r} lies outside the model's folder")
    if not path.is_file():
        raise ValueError(
            f"its external data file {location!r} is missing from {folder}. "
            "A report can do without it: give weights=False (--no-weights)"
        )
    return path


def _stored_bytes(tensor: TensorProto) -> int:
    """The size of a tensor's raw data, in which elements of under 8 bits are packed."""
    dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
    info: Any = {"f": ml_dtypes.finfo, "i": ml_dtypes.iinfo, "u": ml_dtypes.iinfo}.get(kind(dtype))
    bits: int = info(dtype).bits if info else 8 * dtype.itemsize
    return -(-math.prod(tensor.dims) * bits // 8)


@lru_cache(maxsize=64)
def _file_digest(path: Path, version: tuple[int, ...]) -> str:
    """The SHA-1 digest of a file. Many tensors share one, so each `version` of it is read once."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest()
