"""Writes the side file of a module, and says whose one is: see `dialects/side_file.py`."""

import hashlib
import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
from xdsl.dialects.builtin import ArrayAttr, ModuleOp
from xdsl.ir import Attribute
from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Input

from ...dialects.blobs import Blob, Sliced, raw_bytes
from ...dialects.dense import Dense, is_inline
from ...dialects.ports import PortsAttr
from ...dialects.side_file import ATTRIBUTE, candidates, name_in
from ...errors import InvalidInputError
from ...utils.files import link_target

_DIGEST = re.compile(r"\b[0-9a-f]{32}\b")


def _blobs_in(attributes: Iterable[Attribute]) -> Iterator[Blob]:
    for attribute in attributes:
        if isinstance(attribute, Dense):
            blob = attribute.data
            yield from blob.slices if isinstance(blob, Sliced) else [blob]
        elif isinstance(attribute, PortsAttr):
            yield from (port.value.data for _, port in attribute.data if port.value is not None)
        elif isinstance(attribute, ArrayAttr):
            yield from _blobs_in(cast(ArrayAttr[Attribute], attribute).data)


def large_blobs(module: ModuleOp) -> list[Blob]:
    """The constants that print as digests."""
    held = (a for op in module.walk() for a in (*op.properties.values(), *op.attributes.values()))
    return [blob for blob in _blobs_in(held) if not is_inline(blob) and blob.digest]


def fingerprint(blobs: Sequence[Blob]) -> str:
    """A short name for a set of constants."""
    digests = sorted({str(blob.digest) for blob in blobs})
    return hashlib.sha256("".join(digests).encode()).hexdigest()[:8]


def write(blobs: Sequence[Blob], file: BinaryIO) -> None:
    by_digest = {str(blob.digest): blob for blob in blobs}
    with zipfile.ZipFile(file, "w") as archive:
        for digest, blob in sorted(by_digest.items()):
            with archive.open(f"{digest}.npy", "w", force_zip64=True) as member:
                np.save(member, raw_bytes(blob.read()))


def digests_in(path: Path) -> set[str]:
    """The digests of the constants in a side file. Any other file has none."""
    if not os.path.isfile(path):
        return set()
    try:
        with zipfile.ZipFile(path) as archive:
            digests = {name.removesuffix(".npy") for name in archive.namelist()}
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return set()
    return digests if all(map(_DIGEST.fullmatch, digests)) else set()


def holds(path: Path, blobs: Sequence[Blob]) -> bool:
    return {blob.digest for blob in blobs} <= digests_in(path)


def belongs_to(path: Path, ir_file: Path) -> bool:
    """Whether `path` is a side file that only `ir_file` needs, among the IR files beside them."""
    digests = digests_in(path)
    if not digests or _digests_needed(ir_file, path) != digests:
        return False
    folders = {ir_file.parent, link_target(path).parent}
    beside = (other for folder in folders for other in folder.glob("*.[mM][lL][iI][rR]*"))
    others = (other for other in beside if os.path.realpath(other) != os.path.realpath(ir_file))
    return not any(_digests_needed(other, path) for other in others)


def _digests_needed(ir_file: Path, path: Path) -> set[str]:
    """The digests of the constants that `ir_file` takes from the side file `path`."""
    with suppress(OSError, InvalidInputError, ParseError):  # what is not IR needs nothing
        # IR that must first be saved as UTF-8, as from UTF-16, still needs its weights.
        text = ir_file.read_text("utf-8-sig", "ignore") if ir_file.is_file() else ""
        text = text.replace("\0", "")
        name = name_in(Input(text, str(ir_file))) if ATTRIBUTE in text else None
        if name is not None and any(map(path.samefile, candidates(name, ir_file))):
            return digests_in(path).intersection(_DIGEST.findall(text))
    return set()
