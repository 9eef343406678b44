"""Loads passes from a user's Python files, for `--load`."""

import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from xdsl.passes import ModulePass

from ...errors import InvalidInputError
from ...utils.text_files import read_text
from . import registry


def load_passes(paths: Iterable[Path]) -> dict[str, type[ModulePass]]:
    """Runs each file, and returns the named `ModulePass` classes that they define."""
    found: dict[str, type[ModulePass]] = {}
    for path in {path.resolve(): path for path in paths}.values():
        module = _execute(path)
        classes = dict.fromkeys(
            value
            for value in vars(module).values()
            if isinstance(value, type)
            and issubclass(value, ModulePass)
            and value.__module__ == module.__name__
            and "name" in vars(value)
        )
        if not classes:
            raise InvalidInputError(f"{path} defines no subclass of ModulePass that has a name")
        for pass_class in classes:
            if pass_class.name in found or pass_class.name in registry.passes():
                raise InvalidInputError(f"{path}: there is already a pass {pass_class.name!r}")
            found[pass_class.name] = pass_class
    return found


def _execute(path: Path) -> ModuleType:
    """Runs a Python file as a new module. An exception in it becomes an error with its line."""
    source = read_text(path)
    module = ModuleType(f"_ipuc_loaded_{len(sys.modules)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # where dataclasses look up annotations
    try:
        exec(compile(source, path, "exec"), vars(module))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        raise InvalidInputError(
            f"cannot load {path}{''.join(lines[-1:])}: {type(error).__name__}: {error}"
        ) from None
    return module
