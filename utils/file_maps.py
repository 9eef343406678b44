"""Keeps ranges of files as they are now, where they take none of the process's own memory."""

import errno
import mmap
import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

_MAX_DISK_SHARE = 0.25
"""How much of the temporary folder's free space one file of copies may take."""
_LEAST_BYTES = 1 << 18
"""A shorter range is read into memory, so that a small model needs no file."""
_ALIGNMENT, _BUFFER_BYTES = 64, 1 << 20


class _PrivateMap(mmap.mmap):
    """A map of a file that has no name, so that nothing else can change it or cut it short."""


def read_range(path: Path, offset: int, length: int) -> NDArray[np.uint8]:
    """Returns a read-only copy of some bytes of a file, which is shorter if the file ends first."""
    data = np.fromfile(path, np.uint8, count=length, offset=offset)
    data.flags.writeable = False
    return data


class FileCopies(ExitStack):
    """Copies ranges of files into temporary files, and maps those. The maps outlive this object.

    A map of the original would change with it, and end the process if it were cut short.
    """

    _file: IO[bytes]
    _map = np.empty(0, np.uint8)
    _used = 0

    def read(self, path: Path, offset: int, length: int) -> NDArray[np.uint8]:
        """Does what `read_range` does, which it falls back on if the disk has no room."""
        if length >= _LEAST_BYTES:
            with suppress(OSError):
                return self._copy(path, offset, length)
        return read_range(path, offset, length)

    def _copy(self, path: Path, offset: int, length: int) -> NDArray[np.uint8]:
        if self._used + length > len(self._map):
            # Each map keeps a descriptor open, and a model may have thousands of files.
            self._start_file(max(path.stat().st_size + _BUFFER_BYTES, 2 * len(self._map)))
        start, copied = self._file.seek(self._used), 0
        with path.open("rb") as source:
            source.seek(offset)
            while data := source.read(min(length - copied, _BUFFER_BYTES)):
                if self._file.write(data) < len(data):
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
                copied += len(data)
        self._used += copied + -copied % _ALIGNMENT
        return self._map[start : start + copied]

    def _start_file(self, size: int) -> None:
        if size > shutil.disk_usage(tempfile.gettempdir()).free * _MAX_DISK_SHARE:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        file = self.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
        file.truncate(size)
        mapped = _PrivateMap(file.fileno(), size, access=mmap.ACCESS_READ)
        self._file, self._map, self._used = file, np.frombuffer(mapped, np.uint8), 0


def is_immutable(array: NDArray[Any]) -> bool:
    """Returns whether `array` views bytes, a map of `FileCopies`, or a read-only array's memory."""
    if isinstance(owner := _owner(array), bytes | _PrivateMap):
        return True
    return isinstance(owner, np.ndarray) and not owner.flags.writeable


def release_pages(array: NDArray[Any]) -> None:
    """Takes `array` out of the process's memory if it views a map. It can still be read."""
    if isinstance(owner := _owner(array), _PrivateMap) and hasattr(mmap, "MADV_DONTNEED"):
        origin = np.frombuffer(owner, np.uint8).ctypes.data
        start, end = (address - origin for address in byte_bounds(array))
        start -= start % mmap.PAGESIZE
        with suppress(OSError, ValueError):  # It is only advice.
            owner.madvise(mmap.MADV_DONTNEED, start, end - start)


def _owner(array: NDArray[Any]) -> object:
    owner: Any = array
    while isinstance(owner, memoryview) or (
        isinstance(owner, np.ndarray) and owner.base is not None
    ):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    return cast(object, owner)
