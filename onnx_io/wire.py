"""Leaves a model's large initializers in its file, to be read straight into arrays.

Parsing them with the rest would copy every weight three times, and hold two copies at once.
"""

import os
from collections.abc import Iterator
from typing import BinaryIO

from onnx import GraphProto, ModelProto, TensorProto

_PATH = (
    ModelProto.GRAPH_FIELD_NUMBER,
    GraphProto.INITIALIZER_FIELD_NUMBER,
    TensorProto.RAW_DATA_FIELD_NUMBER,
)
_LARGE_BYTES = 1 << 16
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def without_weights(file: BinaryIO, file_name: str) -> bytes:
    """The model in `file`, with its large initializers turned into external data in that file.

    Raises ValueError if it is not protobuf.
    """

    def rewrite(start: int, end: int, depth: int) -> bytes:
        parts: list[bytes] = []
        for number, first, body, last in _fields(file, start, end):
            if number != _PATH[depth] or last - body < _LARGE_BYTES:
                file.seek(first)
                parts.append(file.read(last - first))
            elif depth + 1 < len(_PATH):
                inner = rewrite(body, last, depth + 1)
                parts += [_varint(number << 3 | _DELIMITED), _varint(len(inner)), inner]
            else:
                tensor = TensorProto(data_location=TensorProto.EXTERNAL)
                entries = {"location": file_name, "offset": body, "length": last - body}
                for key, value in entries.items():
                    tensor.external_data.add(key=key, value=str(value))
                reference.append(tensor.SerializeToString())
        # Last, as a later `data_location` would override ours.
        parts += reference
        reference.clear()
        return b"".join(parts)

    reference: list[bytes] = []
    return rewrite(0, file.seek(0, os.SEEK_END), 0)


def _fields(file: BinaryIO, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each field's number, and where it starts, where its content starts, and where it ends."""
    while position < end:
        first = position
        key, body = _read_varint(file, position)
        if key & 7 == _VARINT:
            position = _read_varint(file, body)[1]
        elif key & 7 == _DELIMITED:
            length, body = _read_varint(file, body)
            position = body + length
        else:
            position = body + _FIXED_BYTES.get(key & 7, end)
        if position > end or key < 8:
            raise ValueError("a field is cut short or malformed")
        yield key >> 3, first, body, position


def _read_varint(file: BinaryIO, position: int) -> tuple[int, int]:
    value = 0
    file.seek(position)
    for index, byte in enumerate(file.read(10)):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise ValueError("an integer is too long or cut short")


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
