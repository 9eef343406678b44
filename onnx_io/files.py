"""Reads a model's protobuf, and says what is wrong with one that cannot be read."""

import mmap
import os
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import onnx
from onnx import ModelProto, serialization

from ..errors import InvalidInputError
from .wire import without_weights

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | ModelProto


def read_model(source: ModelSource) -> tuple[ModelProto, Path | None]:
    """The model, without its external data, and its path if it has one."""
    if isinstance(source, ModelProto):
        model, path, name = source, None, "the model"
    elif isinstance(source, bytes):
        model, path, name = _parse(source, "the model", "protobuf"), None, "the model"
    else:
        path = Path(source)
        format = serialization.registry.get_format_from_file_extension(path.suffix)
        format = format or "protobuf"
        try:
            data = _read_binary(path) if format == "protobuf" else path.read_bytes()
        except OSError as error:
            raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None
        model, name = _parse(data, str(path), format), str(path)
    if not model.HasField("graph"):
        raise InvalidInputError(f"{name} is cut short or is not an ONNX model: it has no graph")
    if not model.opset_import and model.ir_version >= 3:
        raise InvalidInputError(f"{name} is cut short or malformed: it names no opset")
    return model, path


def _read_binary(path: Path) -> bytes:
    with path.open("rb") as file:
        # What cannot be mapped or scanned is read whole, and the parser says what is wrong with it.
        with (
            suppress(OSError, ValueError, IndexError),
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            return without_weights(data, path.name)
        return file.read()


def _parse(data: bytes, name: str, format: str) -> ModelProto:
    if not data:
        raise InvalidInputError(f"{name} is empty")
    if data.startswith(b"version https://git-lfs"):
        raise InvalidInputError(f"{name} is a Git LFS pointer: fetch the model with `git lfs pull`")
    try:
        return onnx.load_model_from_string(data, format)
    except Exception as error:  # Each format's parser has exceptions of its own.
        raise InvalidInputError(f"{name} is cut short or is not an ONNX model: {error}") from None
