"""Finds the data of large constants, which IR text shows only as digests.

A side file is an .npz archive with the bytes of each constant under its digest. The module's text
names it in `ipu.side_file`, by an absolute path or one relative to the IR file. It is read while
the text is parsed, so that any xDSL tool finds it.
"""

import os
import zipfile
from pathlib import Path

import numpy as np
from xdsl.context import Context
from xdsl.parser import AttrParser, Parser
from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRLexer, MLIRTokenKind

from ..errors import InvalidInputError
from ..target.dtypes import Array
from ..utils.file_guard import note_input
from ..utils.files import link_target
from ..utils.memo import cached_on
from ..utils.xdsl_internals import input_of

ATTRIBUTE = "ipu.side_file"
SUFFIX = ".weights.npz"


def candidates(name: str, ir_file: Path) -> list[Path]:
    """Returns the files that may be the side file `name` of `ir_file`, also if both were moved.

    If `ir_file` is a symbolic link, the side file may lie beside the link or beside its target.
    """
    folders = ir_file.parent, link_target(ir_file).parent
    paths = dict.fromkeys(folder / end for folder in folders for end in (name, Path(name).name))
    return [path.absolute() for path in paths if os.path.isfile(path)]


def locate(name: str, ir_file: Path) -> list[Path]:
    """Returns the `candidates` of IR that is being read. Raises if there are none."""
    if not (found := candidates(name, ir_file)):
        missing = ir_file.parent / name
        raise InvalidInputError(f"the side file with the weights is missing: {missing}")
    for path in found:
        note_input(path)
    return found


def find_data(parser: AttrParser, digest: str) -> Array | None:
    """Returns the bytes of the constant `digest`, or None if the parsed text names no side file."""
    if not (paths := cached_on(parser, "_side_files", _paths)):
        return None
    for path in paths:
        data = cached_on(parser, f"_side_file {path}", lambda _, path=path: _load(path))
        if digest in data:
            return data[digest]
    raise InvalidInputError(
        f"the side file {paths[0]} lacks a constant: it was written for other IR"
    )


def ignore(parser: AttrParser) -> None:
    """Makes `parser` read its text as if that named no side file."""
    cached_on(parser, "_side_files", lambda _: list[Path]())


def _paths(parser: AttrParser) -> list[Path]:
    source = input_of(parser)
    return [] if (name := name_in(source)) is None else locate(name, Path(source.name))


def _load(path: Path) -> dict[str, Array]:
    data: dict[str, Array] = {}
    try:
        with zipfile.ZipFile(path) as archive:
            for entry in archive.namelist():
                with archive.open(entry) as member:
                    array = data[entry.removesuffix(".npy")] = np.lib.format.read_array(member)
                array.flags.writeable = False  # so that a blob need not copy it
    except (OSError, EOFError, ValueError, zipfile.BadZipFile) as error:
        raise InvalidInputError(f"the side file {path} is damaged: {error}") from None
    return data


def name_in(source: Input) -> str | None:
    """Returns the value of `ATTRIBUTE` by scanning some IR, which need not have been parsed."""
    lexer = MLIRLexer(source)
    while (token := lexer.lex()).kind is not MLIRTokenKind.EOF:
        if token.text.strip('"') == ATTRIBUTE and lexer.lex().kind is MLIRTokenKind.EQUAL:
            value = Parser(Context(), lexer.lex().text)
            name = value.parse_optional_bytes_literal() or value.parse_optional_str_literal()
            if name is None:
                raise InvalidInputError(f"{source.name}: {ATTRIBUTE} must be a path")
            return os.fsdecode(name)
    return None
