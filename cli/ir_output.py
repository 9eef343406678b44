"""Writes IR as text, and its large constants to a side file."""

import os
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import click
from xdsl.dialects.builtin import ModuleOp

from ..dialects.dense import Blob
from ..dialects.side_file import SUFFIX
from ..driver import side_file
from ..driver.ir_text import format_module
from ..utils.files import Transaction, link_target, writing
from .command import note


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
    then reused if it holds all the constants.
    """
    blobs = _bound_blobs(modules)
    if not blobs or (output is None and sys.stdout.isatty()):
        write_text(format(None), output)
    elif output is not None and (output.is_file() or not output.exists()):
        target = link_target(output)
        path = target.with_name(target.name.removesuffix(".mlir") + SUFFIX)
        _write_pair(format(path.name), output, blobs, path)
    elif known is not None and side_file.holds(known, blobs):
        write_text(format(str(known)), output)
    else:
        folder = Path.cwd() if os.access(".", os.W_OK) else Path(tempfile.gettempdir())
        # Named by content, so that it never replaces the side file of an earlier redirection.
        path = folder / f"{stem}-{side_file.fingerprint(blobs)}{SUFFIX}"
        with writing(path) as file:
            side_file.write(blobs, file)
        note(f"note: the weights of this IR are in {path}")
        write_text(format(str(path)), output)


def _bound_blobs(modules: Sequence[ModuleOp]) -> list[Blob]:
    return [blob for module in modules for blob in side_file.large_blobs(module) if blob.is_bound]


def _write_pair(text: str, output: Path, blobs: Sequence[Blob], side_path: Path) -> None:
    with Transaction() as transaction:
        with transaction.writing(side_path) as file:
            side_file.write(blobs, file)
        with transaction.writing(output) as file:
            file.write(text.encode())


def write_text(text: str, output: Path | None) -> None:
    """Writes text to the file `output`, or to standard output if that is None."""
    if output is None:
        click.echo(text, nl=False, color=True)
    else:
        with writing(output) as file:
            file.write(text.encode())


def write_module(module: ModuleOp, output: Path | None, stem: str) -> None:
    """Writes a module and its side file. On standard output, `stem` starts the side file's name."""
    write_ir([module], partial(format_module, module), output, stem)


def dump_module(module: ModuleOp, output: Path) -> None:
    """Writes a module for `--dump-ir`. Dumps with the same weights share one side file."""
    blobs = _bound_blobs([module])
    path = output.with_name(side_file.fingerprint(blobs) + SUFFIX)
    text = format_module(module, path.name if blobs else None)
    if blobs and not side_file.holds(path, blobs):
        _write_pair(text, output, blobs, path)
    else:
        write_text(text, output)
