"""Finds the passes of a package without importing them.

The pass `foo-bar` is the class `FooBar` in `foo_bar.py`, so adding a pass is adding a file.
"""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any


def _class_name(stem: str) -> str:
    return "".join(map(str.capitalize, stem.split("_")))


@cache
def _stems(package: str) -> dict[str, str]:
    """The file of each pass class."""
    files = sorted(Path(import_module(package).__path__[0]).glob("*_*.py"))
    # Helpers lie in the same folders, and importing a file to tell would be slow.
    return {
        name: file.stem
        for file in files
        if f"class {(name := _class_name(file.stem))}(ModulePass".encode() in file.read_bytes()
    }


def class_names(package: str) -> list[str]:
    return list(_stems(package))


def passes_of(package: str) -> dict[str, Callable[[], Any]]:
    """For the name of each pass, a function that imports its class."""
    return {
        stem.replace("_", "-"): partial(member, package, name)
        for name, stem in _stems(package).items()
    }


def member(package: str, name: str) -> Any:
    """A pass class or a module of `package`, for its `__getattr__`."""
    if stem := _stems(package).get(name):
        return getattr(import_module(f"{package}.{stem}"), name)
    if name.isidentifier() and find_spec(f"{package}.{name}"):
        return import_module(f"{package}.{name}")
    raise AttributeError(f"module {package!r} has no attribute {name!r}")
