"""Checks output paths early, so that no long compilation ends in a failure to write."""

import errno
import os
import tempfile
from pathlib import Path

import click

from ..errors import InvalidInputError
from ..utils.file_guard import note_output

OUTPUT_PATH = click.Path(path_type=Path, readable=False)
"""The type of each parameter that names a file to write. Any other path is taken as an input."""
OUTPUT_FOLDER = click.Path(path_type=Path, readable=False)
"""The type of each parameter that names a folder to write files in."""


def claim_output(path: Path) -> None:
    """Raises if the command could not write a file at `path`, or would destroy one that way."""
    from ..driver.files import side_file

    _check_writable(path)
    note_output(path)
    if side_file.digests_in(path):
        raise InvalidInputError(
            f"cannot write {path}: it is a side file, with the weights of some IR. "
            "Name another file"
        )


def _check_writable(path: Path) -> None:
    try:
        if path.is_dir():
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
        if path.exists() and not os.access(path, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        if path.is_file() or not path.exists():  # a device or a pipe is written in place
            tempfile.TemporaryFile(dir=os.path.dirname(os.path.realpath(path))).close()
    except OSError as error:
        raise InvalidInputError(f"cannot write {path}: {error.strerror}") from None
