"""The data of large constants, which IR text shows only as digests.

A side file is an .npz archive with the bytes of each constant under its digest. The module's text
names it in `ipu.side_file`, by an absolute path or one relative to the IR file.
"""

import hashlib
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, ModuleOp
from xdsl.ir import Attribute

from ..errors import InvalidInputError
from ..utils.files import writing
from .dense import Blob, Dense, raw_bytes

ATTRIBUTE = "ipu.side_file"
SUFFIX = ".weights.npz"


def _blobs_in(attributes: Iterable[Attribute]) -> Iterator[Blob]:
    for attribute in attributes:
        if isinstance(attribute, Dense):
            yield attribute.data
        elif isinstance(attribute, ArrayAttr):
            yield from _blobs_in(cast(ArrayAttr[Attribute], attribute).data)


def large_blobs(module: ModuleOp) -> list[Blob]:
    """The constants that print as digests."""
    held = (a for op in module.walk() for a in (*op.properties.values(), *op.attributes.values()))
    return [blob for blob in _blobs_in(held) if not blob.is_inline]


def fingerprint(blobs: Sequence[Blob]) -> str:
    """A short name for a set of constants."""
    digests = sorted({blob.digest for blob in blobs})
    return hashlib.sha256("".join(digests).encode()).hexdigest()[:8]


def write(blobs: Sequence[Blob], path: Path) -> None:
    by_digest = {blob.digest: blob for blob in blobs}
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for digest, blob in sorted(by_digest.items()):
            with archive.open(f"{digest}.npy", "w", force_zip64=True) as member:
                np.save(member, raw_bytes(blob.array))


def holds(path: Path, blobs: Sequence[Blob]) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return {f"{blob.digest}.npy" for blob in blobs} <= set(archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return False


def locate(name: str, folder: Path) -> Path:
    """The side file that a module in `folder` names. The two may have been moved together."""
    for path in (folder / name, folder / Path(name).name):
        if path.is_file():
            return path.absolute()
    raise InvalidInputError(f"the side file with the weights is missing: {folder / name}")


def bind(blobs: Sequence[Blob], path: Path) -> None:
    """Gives the blobs that were parsed as digests their data."""
    loaded: dict[str, Any] = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for digest in {blob.digest for blob in blobs if not blob.is_bound}:
                with archive.open(f"{digest}.npy") as member:
                    loaded[digest] = raw_bytes(np.lib.format.read_array(member))
    except KeyError:
        raise InvalidInputError(
            f"the side file {path} lacks a constant: it was written for other IR"
        ) from None
    except (OSError, EOFError, ValueError, zipfile.BadZipFile) as error:
        raise InvalidInputError(f"the side file {path} is damaged: {error}") from None
    for blob in blobs:
        if not blob.is_bound:
            blob.bind(loaded[blob.digest])
