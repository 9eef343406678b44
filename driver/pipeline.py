"""The phases of a compilation and their passes, in order."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, fields
from typing import TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ..dialects.ipu import ProductOp
from ..dialects.module import node_of, phase_of, set_phase
from ..dialects.types import is_static
from ..dialects.verify import verify_module
from ..dialects.vertex import VertexOp
from ..errors import InvalidInputError, UnsupportedError
from . import registry
from .options import DECLARATIONS, Options


@dataclass(frozen=True)
class Phase:
    name: str
    passes: tuple[str, ...]
    leaves: tuple[str, ...]
    """The dialects that may remain at its end."""

    def illegal_ops(self, module: ModuleOp) -> list[Operation]:
        return [op for op in module.ops if op.dialect_name() not in self.leaves]


PHASES = (
    Phase(
        "onnx",
        ("onnx-fix-shapes", "onnx-freeze-parameters", "onnx-fold", "onnx-expand-functions"),
        leaves=("onnx", "ipu", "vertex"),
    ),
    Phase(
        "ipu",
        (
            "onnx-to-ipu",
            "ipu-simplify",
            "ipu-fold-constants",
            "ipu-fold-affine",
            "ipu-cse",
            "ipu-serialise-matmuls",
            "ipu-plan-convs",
        ),
        leaves=("ipu", "vertex"),
    ),
    Phase(
        "vertex",
        ("ipu-lower-convs", "ipu-to-vertex", "vertex-balance-constants", "vertex-allocate"),
        leaves=("vertex",),
    ),
)
PHASE_NAMES = tuple(phase.name for phase in PHASES)

Hook: TypeAlias = Callable[[ModulePass, ModuleOp], AbstractContextManager[object]]
"""Is entered before each pass and left after it."""


def no_hook(configured: ModulePass, module: ModuleOp) -> AbstractContextManager[object]:
    return nullcontext()


def phases_done(module: ModuleOp) -> int:
    """How many phases a module needs no more, by its record and by what its ops show.

    The IR may have been edited, so the record counts only as far as the ops bear it out.
    """
    recorded = phase_of(module)
    if recorded is not None and recorded not in PHASE_NAMES:
        raise InvalidInputError(
            f"the module records the phase {recorded!r}; the phases are {', '.join(PHASE_NAMES)}"
        )
    claimed = 0 if recorded is None else PHASE_NAMES.index(recorded) + 1
    present = {op.dialect_name() for op in module.ops}
    lowest = next((i for i, name in enumerate(PHASE_NAMES) if name in present), 0)
    # Addresses speak for themselves, and those written by hand are kept.
    may_be_done = claimed > lowest or PHASE_NAMES[lowest] == "vertex"
    return lowest + (may_be_done and not any(map(_is_unfinished, module.walk())))


def _is_unfinished(op: Operation) -> bool:
    """Whether the phase of the op's dialect would still have work to do on it."""
    if isinstance(op, VertexOp):
        return bool(op.variables) and op.addresses is None
    if isinstance(op, ProductOp):
        return op.plan is None
    return op.name == "onnx.input" and not is_static(op.results[0].type)


@dataclass(frozen=True)
class Stage:
    """One pass of the pipeline."""

    phase: Phase
    pass_class: type[ModulePass]
    ends_phase: bool

    @property
    def options(self) -> list[str]:
        """The options that the pass takes."""
        return [field.name for field in fields(self.pass_class) if field.name in DECLARATIONS]

    def run(self, module: ModuleOp, options: Options, hook: Hook) -> None:
        configured = self.pass_class(**{name: options.for_pass(name) for name in self.options})
        with hook(configured, module):
            registry.apply_pass(configured, registry.new_context(), module)
        if self.ends_phase:
            check_legal(module, self.phase)
            verify_module(module)
            set_phase(module, self.phase.name)


def stages_of(phases: Sequence[Phase]) -> list[Stage]:
    return [
        Stage(phase, registry.passes()[name](), position == len(phase.passes))
        for phase in phases
        for position, name in enumerate(phase.passes, 1)
    ]


def check_legal(module: ModuleOp, phase: Phase) -> None:
    if illegal := phase.illegal_ops(module):
        culprits = dict.fromkeys(f"\n  {node_of(op)}" for op in illegal)
        raise UnsupportedError(f"the {phase.name} phase cannot lower:{''.join(culprits)}")
