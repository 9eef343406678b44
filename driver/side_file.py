"""Writes the side file of a module: see `dialects/side_file.py`."""

import hashlib
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, ModuleOp
from xdsl.ir import Attribute

from ..dialects.dense import Blob, Dense, raw_bytes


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


def write(blobs: Sequence[Blob], file: BinaryIO) -> None:
    by_digest = {blob.digest: blob for blob in blobs}
    with zipfile.ZipFile(file, "w") as archive:
        for digest, blob in sorted(by_digest.items()):
            with archive.open(f"{digest}.npy", "w", force_zip64=True) as member:
                np.save(member, raw_bytes(blob.array))


def holds(path: Path, blobs: Sequence[Blob]) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return {f"{blob.digest}.npy" for blob in blobs} <= set(archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return False
