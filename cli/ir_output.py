"""Writes IR as text, and its large constants to a side file."""

import os
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

import click
from xdsl.dialects.builtin import ModuleOp

from ..dialects.blobs import Blob
from ..dialects.side_file import SUFFIX
from ..driver.files import side_file
from ..driver.files.ir_text import format_module
from ..errors import InvalidInputError
from ..utils.file_guard import is_input
from ..utils.files import Transaction, link_target
from .command import note
from .output_paths import claim_output
from .ranks import is_left_to_another_rank


def write_ir(
    modules: Sequence[ModuleOp],
    format: Callable[[str | None], str],
    output: Path | None,
    stem: str,
    known: Path | None = None,
) -> None:
    """Writes IR and the side file with its large constants: both, or neither.

    `format` gives the text of `modules` for the name of their side file. Beside an output file, the
    name is relative, so the two can move together. Standard output may end up anywhere, so its side
    file has an absolute name, which starts with `stem`. `known` is the input's side file, which is
    then reused if it holds all the constants. No file is replaced but the output's own side file.
    """
    if is_left_to_another_rank(output):
        return
    blobs = _bound_blobs(modules)
    if not blobs or (output is None and sys.stdout.isatty()):
        write_text(format(None), output)
    elif output is not None and (output.is_file() or not output.exists()):
        target = link_target(output)
        own_stem = target.name.removesuffix(".mlir")
        path = target.with_name(own_stem + SUFFIX)
        if not os.path.lexists(path) or (not is_input(path) and side_file.belongs_to(path, target)):
            _write_pair(format(path.name), output, blobs, path)
            return
        if not side_file.holds(path, blobs):
            taken, path = path, path.with_name(_name_by_content(own_stem, blobs))
            note(f"note: the weights are in {path}, as {taken} is not for {output} alone")
        _write_sharing(format(path.name), output, blobs, path)
    elif known is not None and side_file.holds(known, blobs):
        write_text(format(str(known)), output)
    else:
        folder = Path.cwd() if os.access(".", os.W_OK) else Path(tempfile.gettempdir())
        path = folder / _name_by_content(stem, blobs)
        _write_sharing(format(str(path)), output, blobs, path)
        note(f"note: the weights of this IR are in {path}")


def _bound_blobs(modules: Sequence[ModuleOp]) -> list[Blob]:
    return [blob for module in modules for blob in side_file.large_blobs(module) if blob.has_data]


def _name_by_content(stem: str, blobs: Sequence[Blob]) -> str:
    """A name that the side file of other weights does not have."""
    return f"{stem}-{side_file.fingerprint(blobs)}{SUFFIX}"


def _write_sharing(text: str, output: Path | None, blobs: Sequence[Blob], side_path: Path) -> None:
    """Writes IR whose side file other IR may name too. That file is made, but never replaced."""
    if not os.path.lexists(side_path):
        _write_pair(text, output, blobs, side_path)
    elif side_file.holds(side_path, blobs):
        write_text(text, output)
    else:
        raise InvalidInputError(f"cannot write the weights: another file is at {side_path}")


def _write_pair(text: str, output: Path | None, blobs: Sequence[Blob], side_path: Path) -> None:
    with Transaction() as transaction:
        with transaction.writing(side_path) as file:
            side_file.write(blobs, file)
        if output is not None:
            with transaction.writing(output) as file:
                file.write(text.encode())
    if output is None:
        write_text(text, None)


def write_text(text: str, output: Path | None) -> None:
    """Writes text to the file `output`, or to standard output if that is None."""
    if output is None:
        click.echo(text, nl=False, color=True)
    else:
        write_texts({output: text})


def write_texts(texts: Mapping[Path, str]) -> None:
    """Writes each text to its file: all of them, or none."""
    with Transaction() as transaction:
        for path, text in texts.items():
            if not is_left_to_another_rank(path):
                with transaction.writing(path) as file:
                    file.write(text.encode())


def write_module(module: ModuleOp, output: Path | None, stem: str) -> None:
    """Writes a module and its side file. On standard output, `stem` starts the side file's name."""
    write_ir([module], partial(format_module, module), output, stem)


def dump_module(module: ModuleOp, output: Path) -> None:
    """Writes a module for `--dump-ir`. Dumps with the same weights share one side file."""
    claim_output(output)
    if blobs := _bound_blobs([module]):
        path = output.with_name(side_file.fingerprint(blobs) + SUFFIX)
        _write_sharing(format_module(module, path.name), output, blobs, path)
    else:
        write_text(format_module(module), output)
