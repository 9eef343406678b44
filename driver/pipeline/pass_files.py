"""Loads passes and ops from a user's Python files, for `--load`."""

import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ...errors import InvalidInputError
from ...utils.text_files import read_bytes
from . import registry

_T = TypeVar("_T")

LOADED_FILES: list[Path] = []
"""The files that were loaded last, which a reproducer needs too."""


def load_passes(paths: Iterable[Path]) -> dict[str, type[ModulePass]]:
    """Runs each file, registers the ops that they define, and returns their passes by name."""
    files = {path.resolve(): path for path in paths}
    LOADED_FILES[:] = files or LOADED_FILES
    ops: dict[str, type[Operation]] = {}
    found: dict[str, type[ModulePass]] = {}
    context = registry.new_context()
    for path in files.values():
        module = _execute(path)
        own = [x for x in vars(module).values() if getattr(x, "__module__", "") == module.__name__]
        if not own:
            raise InvalidInputError(f"{path} defines no subclass of ModulePass, op or function")
        for pass_class in _named_classes(own, ModulePass):
            if pass_class.name in found or pass_class.name in registry.passes():
                raise InvalidInputError(f"{path}: there is already a pass {pass_class.name!r}")
            found[pass_class.name] = pass_class
        for op in _named_classes(vars(module).values(), Operation):
            # A file that is loaded again replaces its ops.
            known = None if op.name in registry.LOADED_OPS else context.get_optional_op(op.name)
            if (known or ops.setdefault(op.name, op)) is not op:
                raise InvalidInputError(f"{path}: there is already an op {op.name!r}")
    registry.LOADED_OPS.update(ops)
    return found


def _named_classes(values: Iterable[object], base: type[_T]) -> list[type[_T]]:
    """Those of `values` that are subclasses of `base` with a name of their own."""
    classes = dict.fromkeys(x for x in values if isinstance(x, type) and issubclass(x, base))
    return [each for each in classes if "name" in vars(each)]


def _execute(path: Path) -> ModuleType:
    """Runs a Python file as a new module. An exception in it becomes an error with its line."""
    source = read_bytes(path)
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
