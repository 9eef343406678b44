"""Reads the user's files, and decodes text in the encodings that editors and shells save."""

import codecs
from pathlib import Path

from ..errors import InvalidInputError
from .file_guard import note_input

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKED_ENCODINGS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


def decode(data: bytes, name: object) -> str:
    """The text in `data`, with line feeds for line ends. `name` stands for it in an error.

    The encoding is UTF-8, unless a byte-order mark says otherwise.
    """
    marked = (encoding for encoding, marks in _MARKED_ENCODINGS.items() if data.startswith(marks))
    encoding = next(marked, "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InvalidInputError(f"{name} is not {encoding.upper()} text, at line {line}") from None
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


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
