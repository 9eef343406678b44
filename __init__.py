"""ipuc: an open compiler toolchain for Graphcore's IPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._aliases import install as _install_aliases
from ._launcher import end_job_on_exception as _end_job_on_exception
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
    from .driver.saved_executable import load
    from .frontend import backend, eager, ops, popart, tile
    from .frontend.jit import jit
    from .frontend.scopes import (
        ipu_scope,
        outside_compilation_scope,
        outside_compilation_scope_if_needed,
    )
    from .frontend.trees import register_container
    from .passes.autodiff.optimizers import SGD, Adam, AdamW, Lamb
    from .runtime.host_functions import register_op
    from .target import Target

__all__ = [
    "SGD",
    "Adam",
    "AdamW",
    "CompileWarning",
    "Error",
    "Executable",
    "ExecutionError",
    "InvalidInputError",
    "Lamb",
    "OutOfMemoryError",
    "Pipeline",
    "Target",
    "UnsupportedError",
    "backend",
    "compile",
    "dialects",
    "eager",
    "ipu_scope",
    "jit",
    "load",
    "lowering",
    "ops",
    "outside_compilation_scope",
    "outside_compilation_scope_if_needed",
    "passes",
    "pipeline",
    "popart",
    "register_container",
    "register_op",
    "tile",
]

# Imported at first use, so that a command pays only for what it needs.
_HOMES = {
    "compile": ".driver.compiler",
    "Executable": ".driver.executable",
    "load": ".driver.saved_executable",
    "Pipeline": ".driver.pipeline",
    "pipeline": ".driver.pipeline",
    **dict.fromkeys(("SGD", "Adam", "AdamW", "Lamb"), ".passes.autodiff.optimizers"),
    "Target": ".target",
    "jit": ".frontend.jit",
    "ipu_scope": ".frontend.scopes",
    "outside_compilation_scope": ".frontend.scopes",
    "outside_compilation_scope_if_needed": ".frontend.scopes",
    "register_container": ".frontend.trees",
    "register_op": ".runtime.host_functions",
}

# Modules that users import from the root, though they live in a folder.
_MODULES = {
    "backend": ".frontend.backend",
    "eager": ".frontend.eager",
    "ops": ".frontend.ops",
    "popart": ".frontend.popart",
    "tile": ".frontend.tile",
}
_install_aliases(__name__, _MODULES)
_end_job_on_exception()


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name], __name__), name)
    if name in __all__:
        return import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
