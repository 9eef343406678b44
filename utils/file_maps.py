"""Read-only maps of files, whose pages can be given back once their data has been copied."""

import errno
import mmap
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

_MAX_DISK_SHARE = 0.25
"""How much of the temporary folder's free space one copy may take."""


class _FileMap(mmap.mmap):
    """A map that is known to be of a file. Any other would lose its data with its pages."""


def map_copy(path: Path) -> mmap.mmap:
    """A read-only map of a nameless copy of a file. Raises OSError, or ValueError if it is empty.

    A map of the file itself would change with it, and end the process if it were cut short.
    """
    if path.stat().st_size > shutil.disk_usage(tempfile.gettempdir()).free * _MAX_DISK_SHARE:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with path.open("rb") as file, tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(file, copy, 1 << 20)
        copy.flush()
        return _FileMap(copy.fileno(), 0, access=mmap.ACCESS_READ)


def release_pages(array: NDArray[Any]) -> None:
    """Takes `array` out of the process's memory if it views a `map_copy`. It can still be read."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    if isinstance(owner, _FileMap) and hasattr(mmap, "MADV_DONTNEED"):
        origin = np.frombuffer(owner, np.uint8).ctypes.data
        start, end = (address - origin for address in byte_bounds(array))
        start -= start % mmap.PAGESIZE
        with suppress(OSError, ValueError):  # It is only advice.
            owner.madvise(mmap.MADV_DONTNEED, start, end - start)
