"""Keeps a command from writing over what it reads, and from writing one file twice.

Readers and writers report their files here. Outside `guarding_files`, that has no effect.
"""

import os
import stat
from collections.abc import Generator, Hashable
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import InvalidInputError


@dataclass
class _Files:
    """The files of one command."""

    inputs: dict[Hashable, Path] = field(default_factory=dict[Hashable, Path])
    """Each input, by its `identity`."""
    versions: dict[Path, Hashable] = field(default_factory=dict[Path, Hashable])
    """What each input was like when it was first read."""
    outputs: list[Path] = field(default_factory=list[Path])


_files: ContextVar[_Files | None] = ContextVar("files", default=None)


@contextmanager
def guarding_files() -> Generator[None]:
    """The span of one command."""
    token = _files.set(_Files())
    try:
        yield
    finally:
        _files.reset(token)


def is_guarding() -> bool:
    return _files.get() is not None


def note_input(path: Path) -> None:
    """Records that a file is read. Raises if it is an output, or has changed since it was read."""
    if (files := _files.get()) is None or not os.path.isfile(path):
        return
    status = path.stat()
    version = status.st_ino, status.st_size, status.st_mtime_ns
    if path not in files.versions:
        files.inputs.setdefault(identity(path), path)
        for output in files.outputs:
            check_not_input(output)
    if files.versions.setdefault(path, version) != version:
        raise InvalidInputError(f"{path} changed while it was being read")


def note_output(path: Path) -> None:
    """Records that a file will be written. Raises if it is an input, or an output already."""
    if (files := _files.get()) is None or (own := identity(path)) is None:
        return
    check_not_input(path)
    for other in files.outputs:
        if identity(other) == own:
            raise InvalidInputError(f"two outputs would go to one file: {other} and {path}")
    files.outputs.append(path)


def is_input(path: Path) -> bool:
    """Whether the command has read this file, by any name."""
    return (files := _files.get()) is not None and identity(path) in files.inputs


def check_not_input(path: Path) -> None:
    """Raises if the command has read this file, by any name."""
    if (files := _files.get()) is not None and (source := files.inputs.get(identity(path))):
        raise InvalidInputError(
            f"cannot write {path}: that would replace the input {source}. Name another file"
        )


def identity(path: Path) -> Hashable:
    """A key that all the names of a file share, or None for a device, a pipe or a folder."""
    try:
        status = path.stat()
    except OSError:
        return os.path.normcase(os.path.realpath(path))
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
