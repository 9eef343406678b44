"""Reads the .pb files in which ONNX keeps a tensor, a sequence, a map or an optional."""

from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from onnx import MapProto, OptionalProto, SequenceProto, TensorProto, numpy_helper
from xdsl.ir import Attribute

from ..dialects.onnx import MapType, OptionalType, SequenceType
from ..errors import InvalidInputError
from .tensors import import_tensor


def parse_value(data: bytes, path: Path, type: Attribute) -> tuple[str, Any]:
    """The name and the value in a .pb file. A protobuf does not say its kind, so `type` must."""
    try:
        match type:
            case SequenceType():
                sequence = SequenceProto.FromString(data)
                _require_no_tensor(data)
                return sequence.name, numpy_helper.to_list(sequence)
            case MapType():
                entries = MapProto.FromString(data)
                _require_no_tensor(data)
                return entries.name, numpy_helper.to_dict(entries)
            case OptionalType() if not _is_tensor(data):
                optional = OptionalProto.FromString(data)
                if not any(field.name.endswith("_value") for field, _ in optional.ListFields()):
                    return optional.name, None
                return optional.name, numpy_helper.to_optional(optional)
            case _:
                tensor = TensorProto.FromString(data)
                if not tensor.data_type:
                    raise ValueError("it names no element type")
                return tensor.name, import_tensor(tensor, path)
    except (DecodeError, ValueError, TypeError, KeyError, IndexError) as error:
        raise InvalidInputError(f"{path} is cut short or is not ONNX test data: {error}") from None


def _is_tensor(data: bytes) -> bool:
    """Whether `data` is a tensor: it sets a field that sequences, maps and optionals do not use."""
    try:
        tensor = TensorProto.FromString(data)
    except DecodeError:
        return False
    own_fields = (tensor.name, tensor.raw_data, tensor.double_data, tensor.uint64_data)
    return any(own_fields)


def _require_no_tensor(data: bytes) -> None:
    """Raises ValueError for a tensor, which would otherwise parse as an empty container."""
    if _is_tensor(data):
        raise ValueError("it holds a tensor, and the input is a sequence or a map")
