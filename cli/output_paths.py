"""Checks output paths early, so that no long compilation ends in a failure to write."""

import errno
import os
import tempfile
from pathlib import Path

from ..errors import InvalidInputError


def check_writable(path: Path) -> None:
    """Raises if a file could not be written at `path`. It leaves no file behind."""
    try:
        if path.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if path.exists() and not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        if path.is_file() or not path.exists():  # a device or a pipe is written in place
            tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
    except OSError as error:
        raise InvalidInputError(f"cannot write {path}: {error.strerror}") from None
