"""Read-only maps of files, whose pages can be given back once their data has been copied."""

import mmap
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray


class _FileMap(mmap.mmap):
    """A map that is known to be of a file. Any other would lose its data with its pages."""


def map_file(path: Path) -> mmap.mmap:
    """A read-only map of a whole file. Raises OSError, or ValueError for an empty file."""
    with path.open("rb") as file:
        return _FileMap(file.fileno(), 0, access=mmap.ACCESS_READ)


def release_pages(array: NDArray[Any]) -> None:
    """Takes `array` out of the process's memory if it views a `map_file`. It can still be read."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    if isinstance(owner, _FileMap) and hasattr(mmap, "MADV_DONTNEED"):
        origin = np.frombuffer(owner, np.uint8).ctypes.data
        start, end = (address - origin for address in byte_bounds(array))
        start -= start % mmap.PAGESIZE
        with suppress(OSError, ValueError):  # It is only advice.
            owner.madvise(mmap.MADV_DONTNEED, start, end - start)
