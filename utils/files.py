"""Paths and atomic writes for the user's files. An `OSError` becomes an `InvalidInputError`."""

import os
import secrets
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

from ..errors import InvalidInputError


def as_path(path: object) -> Path:
    """A user's argument as a `Path`. Raises if it is not a path."""
    if isinstance(path, str | os.PathLike) and "\0" not in str(cast(object, path)):
        return Path(os.fsdecode(cast(str, path)))
    raise InvalidInputError(f"expected a path, not {path!r:.60}")


@contextmanager
def writing(path: Path) -> Generator[BinaryIO]:
    """Opens a file to write atomically: it appears at `path` whole, or not at all."""
    try:
        if path.exists() and not path.is_file():  # a device or a pipe cannot be replaced
            with path.open("wb") as file:
                yield file
            return
        final = path.resolve()
        partial = final.with_name(f".ipuc-{secrets.token_hex(4)}.partial")
        try:
            with partial.open("xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())  # or a crash could leave the name without the data
            os.replace(partial, final)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InvalidInputError(f"cannot write {path}: {error.strerror}") from None
