"""Reads a model's protobuf, and says what is wrong with one that cannot be read."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import onnx
from onnx import ModelProto, parser, serialization

from ..errors import InvalidInputError
from ..utils.file_guard import is_guarding, note_input
from ..utils.text_files import check_has_content, decode, read_bytes
from .external_data import inline_external_data, note_data_files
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
        format = _format_of(path)
        note_input(path)
        try:
            data = _read_binary(path) if format == "protobuf" else path.read_bytes()
        except OSError as error:
            raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None
        model, name = _parse(data, str(path), format), str(path)
        if is_guarding():
            note_data_files(model, path)
    if not model.HasField("graph"):
        raise InvalidInputError(f"{name} is cut short or is not an ONNX model: it has no graph")
    if not model.opset_import and model.ir_version >= 3:
        raise InvalidInputError(f"{name} is cut short or malformed: it names no opset")
    return model, path


def read_whole_model(path: Path) -> ModelProto:
    """The model with all its data, external or not."""
    model = _parse(read_bytes(path), str(path), _format_of(path))
    try:
        inline_external_data(model, path)
    except (OSError, ValueError, KeyError) as error:
        raise InvalidInputError(f"cannot read {path}: {error}") from None
    return model


def _format_of(path: Path) -> str:
    return serialization.registry.get_format_from_file_extension(path.suffix.lower()) or "protobuf"


def _read_binary(path: Path) -> bytes:
    with path.open("rb") as file:
        # What cannot be scanned is read whole, and the parser says what is wrong with it.
        if file.seekable():
            with suppress(ValueError):
                return without_weights(file, path.name)
            file.seek(0)
        return file.read()


def _parse(data: bytes, name: str, format: str) -> ModelProto:
    check_has_content(data, name)
    content = data if format == "protobuf" else decode(data, name)
    try:
        if format == "onnxtxt":  # the serializer would warn that the format is experimental
            return parser.parse_model(str(content))
        return onnx.load_model_from_string(content, format)
    except Exception as error:  # Each format's parser has exceptions of its own.
        first = next(iter(error.args), None)
        cause = first.decode(errors="replace") if isinstance(first, bytes) else str(error)
        raise InvalidInputError(f"{name} is cut short or is not an ONNX model: {cause}") from None
