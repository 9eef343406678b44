"""Names a pass that raises, and saves the IR and the command that make it raise again."""

import json
import os
import shlex
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Generator
from contextlib import contextmanager
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects.literals import format_float
from ...dialects.side_file import SUFFIX
from ...errors import Error
from ..pipeline.pass_files import LOADED_FILES
from . import side_file
from .ir_text import format_module


@contextmanager
def reproducing(configured: ModulePass, before: Callable[[], ModuleOp]) -> Generator[None]:
    """Surrounds a pass, and adds a note on its reproducer to an exception that is a fault in it.

    `before` gives the module as the pass received it. An `ipuc.Error` is about the model, so it
    passes unchanged.
    """
    try:
        yield
    except (Error, MemoryError, Warning):
        raise
    except Exception as error:
        try:
            with warnings.catch_warnings(action="ignore"):  # They have been shown once.
                advice = f"To run it again on the same IR:\n  {_save(configured, before())}"
        except Exception as obstacle:  # It must not hide the fault itself.
            advice = f"No reproducer could be written: {obstacle}"
        error.add_note(f"The pass {configured.name} raised this {type(error).__name__}. {advice}")
        raise


def _save(configured: ModulePass, module: ModuleOp) -> str:
    """Writes the IR and its weights to a new, private folder, and returns the command."""
    loads = [word for file in _source_files(configured, module) for word in ("--load", file)]
    spec = _spec(configured)
    folder = Path(tempfile.mkdtemp(prefix="ipuc-reproducer-"))
    path, weights = folder / "reproducer.mlir", folder / f"reproducer{SUFFIX}"
    command = shlex.join(["ipuc-opt", str(path), *loads, "-p", spec])
    try:
        if blobs := [blob for blob in side_file.large_blobs(module) if blob.has_data]:
            with weights.open("xb") as file:
                side_file.write(blobs, file)
        header = "".join(f"// {line}\n" for line in command.splitlines())
        path.write_bytes(
            os.fsencode(header + format_module(module, weights.name if blobs else None))
        )
    except BaseException:
        shutil.rmtree(folder)
        raise
    return command


def _source_files(configured: ModulePass, module: ModuleOp) -> list[str]:
    """The user's files that were loaded, or that define the pass or an op of the module."""
    names = dict.fromkeys(type(each).__module__ for each in (*module.walk(), configured))
    own = (sys.modules.get(name) for name in names if name.split(".")[0] not in ("ipuc", "xdsl"))
    files = [*LOADED_FILES, *(getattr(each, "__file__", "") for each in own)]
    return list(dict.fromkeys(os.path.realpath(file) for file in files if os.path.isfile(file)))


def _spec(configured: ModulePass) -> str:
    """The pass as `-p` takes it. xDSL prints quotes and floats that it cannot read back."""

    def word(value: object) -> str:
        if isinstance(value, float):
            return format_float(value)
        return json.dumps(value, ensure_ascii=False, default=str)

    options = " ".join(
        f"{name}={','.join(map(word, values))}" if values else name
        for name, values in configured.spec().parameters.items()
    )
    return f"{configured.name}{{{options}}}" if options else configured.name
