"""The container of an .ipux file: a header, an index in JSON, and raw data."""

import hashlib
import json
import math
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from ....dialects.blobs import compact, raw_bytes
from ....errors import InvalidInputError, UnsupportedError
from ....target.dtypes import BY_IR_NAME, ELEMENTS, Array, kind
from ....utils.files import writing
from ....utils.text_files import check_has_content

VERSION = 2
_MAGIC = b"\x89IPUX\r\n\x1a"
_HEADER = struct.Struct("<8sIIQQ")
"""Magic, checksum, version, bytes of the file, bytes of the index. No version may change it."""
_CHECKED_FROM = len(_MAGIC) + 4
_ALIGNMENT = 64
_SAMPLE_BYTES = 256

_T = TypeVar("_T")


def expect(value: object, wanted: type[_T]) -> _T:
    """Returns `value` if it is a `wanted`, and otherwise raises ValueError. A bool is no int."""
    if not isinstance(value, wanted) or (wanted is int and isinstance(value, bool)):
        raise ValueError(f"expected {wanted.__name__}, not {value!r:.60}")
    return value


def expect_natural(value: object) -> int:
    """Returns `value` if it is an integer of at least 0, and otherwise raises ValueError."""
    if (number := expect(value, int)) < 0:
        raise ValueError(f"{number} cannot be negative")
    return number


def _padding(size: int) -> bytes:
    return bytes(-size % _ALIGNMENT)


class _Content:
    """Bytes as a key. They are read whole only to be told from others with the same sample."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._sample = len(data), bytes(data[:: len(data) // _SAMPLE_BYTES | 1])

    @cached_property
    def _digest(self) -> bytes:
        return hashlib.sha256(self._data).digest()

    def __hash__(self) -> int:
        return hash(self._sample)

    def __eq__(self, other: object) -> bool:
        alike = isinstance(other, _Content) and self._sample == other._sample
        return alike and self._digest == cast(_Content, other)._digest


class ArrayWriter:
    """Collects the arrays that form the data section of a file. Equal bytes are stored once."""

    def __init__(self) -> None:
        self.chunks: list[bytes | memoryview] = []
        self._offsets: dict[_Content, int] = {}
        self._size = 0

    def add(self, array: Array) -> dict[str, Any]:
        """Adds `array` to the data, and returns the record that describes it in the index."""
        record = {"type": ELEMENTS[array.dtype].ir_name, "shape": list(array.shape)}
        if kind(array.dtype) == "s":
            return record | {"strings": list(array.flat)}
        stored = compact(array)
        # The order in memory is kept, as it decides how a matrix product rounds.
        # The stride of an axis of extent 1 is arbitrary, and must not change the file.
        steps = [abs(s) * (n > 1) for s, n in zip(stored.strides, stored.shape, strict=True)]
        order = sorted(range(stored.ndim), key=lambda axis: -steps[axis])
        if stored.flags.c_contiguous:
            order.sort()
        stored = stored.transpose(order)
        offset = self._place(raw_bytes(stored).data)
        return record | {"stored": list(stored.shape), "order": order, "offset": offset}

    def _place(self, data: memoryview) -> int:
        if (content := _Content(data)) not in self._offsets:
            self._offsets[content] = self._size
            self.chunks += [data, padding := _padding(len(data))]
            self._size += len(data) + len(padding)
        return self._offsets[content]


def read_array(record: Any, data: Array) -> Array:
    """Returns the array that `record` describes. One of numbers is a view of `data`."""
    dtype, shape = BY_IR_NAME[record["type"]], tuple(map(expect_natural, record["shape"]))
    if kind(dtype) == "s":
        return np.array([expect(text, str) for text in record["strings"]], dtype).reshape(shape)
    extents, start = tuple(map(expect_natural, record["stored"])), expect_natural(record["offset"])
    if (end := start + math.prod(extents) * dtype.itemsize) > len(data) or start % _ALIGNMENT:
        raise ValueError("an array is misplaced in the data")
    order: list[int] = record["order"]
    axes = [order.index(axis) for axis in range(len(shape))]
    stored = data[start:end].view(dtype).reshape(extents).transpose(axes)
    return stored if stored.shape == shape else np.broadcast_to(stored, shape)


def write_file(path: Path, index: Any, arrays: ArrayWriter) -> None:
    """Writes the header, `index` and `arrays` to `path`, which appears whole or not at all."""
    text = json.dumps(index, separators=(",", ":")).encode()
    chunks = [text, _padding(_HEADER.size + len(text)), *arrays.chunks]
    fields = VERSION, _HEADER.size + sum(map(len, chunks)), len(text)

    def header() -> bytes:
        checksum = zlib.crc32(_HEADER.pack(_MAGIC, 0, *fields)[_CHECKED_FROM:])
        for chunk in chunks:
            checksum = zlib.crc32(chunk, checksum)
        return _HEADER.pack(_MAGIC, checksum, *fields)

    with writing(path) as file:
        if not file.seekable():
            file.writelines([header(), *chunks])
            return
        with ThreadPoolExecutor(1) as other_core:
            pending = other_core.submit(header)
            file.writelines([bytes(_HEADER.size), *chunks])
        file.seek(0)
        file.write(pending.result())


def read_file(path: Path) -> tuple[bytes, Array]:
    """Returns the text of a file's index and its data, after checking its header and checksum."""
    try:
        with path.open("rb", buffering=0) as file:
            header = file.read(_HEADER.size)
            _check_header(header, path)
            _, checksum, version, size, index_size = _HEADER.unpack(header)
            if (found := path.stat().st_size) != size:
                fault = "cut short" if found < size else "damaged"
                raise InvalidInputError(f"{path} is {fault}: it has {found} bytes, not {size}")
            file.seek(0)
            content = np.frombuffer(file.readall(), np.uint8)
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None
    if zlib.crc32(content[_CHECKED_FROM:].data) != checksum or version == 0:
        doubt = f", or of a newer format ({version})" if version > VERSION else ""
        raise InvalidInputError(f"{path} is damaged{doubt}: its checksum is wrong")
    if version > VERSION:
        raise UnsupportedError(
            f"{path} was saved by a newer ipuc: its format is version {version}, "
            f"and this one reads up to version {VERSION}"
        )
    end = _HEADER.size + index_size
    return content[_HEADER.size : end].tobytes(), content[end + len(_padding(end)) :]


def _check_header(header: bytes, path: Path) -> None:
    check_has_content(header, path)
    if not _MAGIC.startswith(header[: len(_MAGIC)]):
        raise InvalidInputError(f"{path} is not an .ipux file, or its start is damaged")
    if len(header) < _HEADER.size:
        raise InvalidInputError(f"{path} is cut short: it ends within its header")
