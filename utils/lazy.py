"""Attributes of a package that are imported at their first use, so that commands start quickly."""

from collections.abc import Mapping
from importlib import import_module
from typing import Any


def resolve(package: str, path: str) -> Any:
    """Imports and returns what `path` names: `.module` or `.module:attribute`, within `package`."""
    module_name, _, attribute = path.partition(":")
    module = import_module(module_name, package)
    return getattr(module, attribute) if attribute else module


def lazy_attribute(package: str, paths: Mapping[str, str], name: str) -> Any:
    """The attribute `name` of a package whose `__getattr__` offers the names in `paths`."""
    if name not in paths:
        raise AttributeError(f"module {package!r} has no attribute {name!r}")
    return resolve(package, paths[name])


def by_attribute(*paths: str) -> dict[str, str]:
    """A dict of `.module:attribute` paths, keyed by the attribute's name."""
    return {path.partition(":")[2]: path for path in paths}
