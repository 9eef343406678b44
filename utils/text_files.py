"""Reads the user's files. Text is UTF-8, with or without a byte-order mark."""

import io
from pathlib import Path

from ..errors import InvalidInputError
from .file_guard import note_input


def decode(data: bytes, name: object) -> str:
    """The text in `data`, with line feeds for line ends. `name` stands for it in an error."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        message = f"{name} is not UTF-8 text, at line {line}: save it as UTF-8"
        raise InvalidInputError(message) from None


def check_has_content(start: bytes, name: object) -> None:
    """Raises if the file that begins with `start` is empty, or was cloned without its content."""
    if not start:
        raise InvalidInputError(f"{name} is empty")
    if start.startswith(b"version https://git-lfs"):
        raise InvalidInputError(f"{name} is a Git LFS pointer: fetch it with `git lfs pull`")


def read_bytes(path: Path) -> bytes:
    """The contents of a file. An `OSError` becomes an `InvalidInputError`."""
    note_input(path)
    try:
        return path.read_bytes()
    except OSError as error:
        raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: Path) -> str:
    """The text of a file, as `decode` reads it."""
    return decode(read_bytes(path), path)
