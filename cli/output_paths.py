"""Finds an unwritable output path before the work whose result would go there."""

import errno
import os
import tempfile
from pathlib import Path

from ..errors import InvalidInputError


def check_writable(path: Path) -> None:
    try:
        if path.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if path.exists() and not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        if path.is_file() or not path.exists():  # a device or a pipe is written in place
            tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
    except OSError as error:
        raise InvalidInputError(f"cannot write {path}: {error.strerror}") from None
