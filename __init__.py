"""ipuc: an open compiler toolchain for Graphcore's IPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import (
    CompileWarning,
    Error,
    ExecutionError,
    InvalidInputError,
    OutOfMemoryError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from . import dialects, lowering, passes
    from .driver.compiler import compile
    from .driver.executable import Executable
    from .driver.pipeline import Pipeline, pipeline
    from .target import Target

__all__ = [
    "CompileWarning",
    "Error",
    "Executable",
    "ExecutionError",
    "InvalidInputError",
    "OutOfMemoryError",
    "Pipeline",
    "Target",
    "UnsupportedError",
    "compile",
    "dialects",
    "lowering",
    "passes",
    "pipeline",
]

# Imported at first use, so that a command pays only for what it needs.
_HOMES = {
    "compile": ".driver.compiler",
    "Executable": ".driver.executable",
    "Pipeline": ".driver.pipeline",
    "pipeline": ".driver.pipeline",
    "Target": ".target",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name], __name__), name)
    if name in __all__:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
