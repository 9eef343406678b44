"""The dialects: their types, ops, verifiers and syntax. Each is imported at its first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import host, ipu, onnx, tile, vertex

__all__ = ["host", "ipu", "onnx", "tile", "vertex"]


def __getattr__(name: str) -> Any:
    """Imports a dialect's module, such as `ipu`, or its xDSL `Dialect`, such as `IPU`."""
    if name in __all__:
        return import_module(f".{name}", __name__)
    if name in map(str.upper, __all__):
        return getattr(import_module(f".{name.lower()}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *map(str.upper, __all__)]
