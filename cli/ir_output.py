"""Writes IR as text, and its large constants to a side file."""

import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import click
from xdsl.dialects.builtin import ModuleOp

from ..dialects.side_file import SUFFIX
from ..driver import side_file
from ..driver.ir_text import format_module
from ..utils.files import writing
from .command import note


def store_weights(
    modules: Sequence[ModuleOp], output: Path | None, stem: str, known: Path | None = None
) -> str | None:
    """Puts the large constants in a side file, and returns the name by which the IR finds it.

    Beside an output file, the name is relative, so the two can move together. Standard output may
    end up anywhere, so its side file has an absolute name. `known` is the input's side file, which
    is reused if it holds all the constants.
    """
    blobs = [blob for module in modules for blob in side_file.large_blobs(module) if blob.is_bound]
    if not blobs or (output is None and sys.stdout.isatty()):
        return None
    if output is not None and (output.is_file() or not output.exists()):
        path = output.with_name(output.name.removesuffix(".mlir") + SUFFIX)
        side_file.write(blobs, path)
        return path.name
    if known is not None and side_file.holds(known, blobs):
        return str(known)
    folder = Path.cwd() if os.access(".", os.W_OK) else Path(tempfile.gettempdir())
    # Named by content, so that it never replaces the side file of an earlier redirection.
    path = folder / f"{stem}-{side_file.fingerprint(blobs)}{SUFFIX}"
    side_file.write(blobs, path)
    note(f"note: the weights of this IR are in {path}")
    return str(path)


def write_text(text: str, output: Path | None) -> None:
    """Writes text to the file `output`, or to standard output if that is None."""
    if output is None:
        click.echo(text, nl=False, color=True)
    else:
        with writing(output) as file:
            file.write(text.encode())


def write_module(module: ModuleOp, output: Path | None, stem: str) -> None:
    """Writes a module and its side file. On standard output, `stem` starts the side file's name."""
    if output is None:
        write_text(format_module(module, store_weights([module], None, stem)), None)
        return
    with writing(output) as file:  # opened first, so that no side file is left without its IR
        file.write(format_module(module, store_weights([module], output, stem)).encode())


def dump_module(module: ModuleOp, output: Path) -> None:
    """Writes a module for `--dump-ir`. Dumps with the same weights share one side file."""
    name = None
    if blobs := [blob for blob in side_file.large_blobs(module) if blob.is_bound]:
        name = side_file.fingerprint(blobs) + SUFFIX
        if not (path := output.with_name(name)).exists():
            side_file.write(blobs, path)
    write_text(format_module(module, name), output)
