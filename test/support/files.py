"""Makes writing fail, and shows whether files have changed."""

import errno
import os
from pathlib import Path


def contents(folder="."):
    """The bytes of each file below a folder, by its relative name."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def fail(monkeypatch, function, call):
    """Makes one call of a function of `os` fail, as on a full disk."""
    original, calls = getattr(os, function), iter(range(100))

    def failing(*arguments):
        if next(calls) == call:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return original(*arguments)

    monkeypatch.setattr(os, function, failing)
