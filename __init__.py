"""ipuc: an open compiler toolchain for Graphcore's IPU."""

import os as _os
from typing import TYPE_CHECKING, Any

from ._launcher import end_job_on_exception as _end_job_on_exception
from .errors import (
    CompileWarning,
    Error,
    ExecutionError,
    InvalidInputError,
    MismatchError,
    OutOfMemoryError,
    PrecisionOverflowError,
    UnsupportedError,
    UnsupportedOnTilesError,
)
from .utils import lazy as _lazy

if TYPE_CHECKING:
    from . import backend, dialects, eager, lowering, ops, passes, popart, tile
    from . import poptorch as poptorch
    from . import pytorch as pytorch
    from .driver.executable.executable import Executable
    from .driver.executable.loading import load
    from .driver.pipeline.edits import Pipeline, pipeline
    from .evaluator.functions import register_op
    from .frontend.compile import compile
    from .frontend.generation.generator import Generator
    from .frontend.jit import jit
    from .frontend.scopes import (
        ipu_scope,
        outside_compilation_scope,
        outside_compilation_scope_if_needed,
    )
    from .frontend.trees import register_container
    from .frontend.tuning.tune import tune
    from .passes.optimizers import SGD, AdaDelta, AdaGrad, Adam, AdamW, Lamb, RMSProp
    from .target import Target

__all__ = [
    "SGD",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "AdamW",
    "CompileWarning",
    "Error",
    "Executable",
    "ExecutionError",
    "Generator",
    "InvalidInputError",
    "Lamb",
    "MismatchError",
    "OutOfMemoryError",
    "Pipeline",
    "PrecisionOverflowError",
    "RMSProp",
    "Target",
    "UnsupportedError",
    "UnsupportedOnTilesError",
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
    "tune",
]

_MODULES = ("backend", "dialects", "eager", "lowering", "ops", "passes", "popart", "tile")
__path__.append(_os.path.join(__path__[0], "public"))
_NEED_EXTRAS = "jax", "poptorch", "pytorch"
"""They are not in `__all__`, so that `from ipuc import *` works without them."""
_ATTRIBUTES = {name: f".{name}" for name in (*_MODULES, *_NEED_EXTRAS)} | _lazy.by_attribute(
    ".driver.executable.executable:Executable",
    ".driver.executable.loading:load",
    ".driver.pipeline.edits:Pipeline",
    ".driver.pipeline.edits:pipeline",
    ".frontend.compile:compile",
    ".frontend.generation.generator:Generator",
    ".frontend.jit:jit",
    ".frontend.scopes:ipu_scope",
    ".frontend.scopes:outside_compilation_scope",
    ".frontend.scopes:outside_compilation_scope_if_needed",
    ".frontend.trees:register_container",
    ".frontend.tuning.tune:tune",
    ".passes.optimizers:Adam",
    ".passes.optimizers:AdamW",
    ".passes.optimizers:AdaDelta",
    ".passes.optimizers:AdaGrad",
    ".passes.optimizers:Lamb",
    ".passes.optimizers:RMSProp",
    ".passes.optimizers:SGD",
    ".evaluator.functions:register_op",
    ".target:Target",
)

_end_job_on_exception()


if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> Any:
        return _lazy.lazy_attribute(__name__, _ATTRIBUTES, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
