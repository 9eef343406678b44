"""The phases of a compilation and their passes, in order."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import MISSING, dataclass, fields, replace
from typing import Any, TypeAlias, cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ..dialects import host
from ..dialects.ipu import ProductOp
from ..dialects.module import node_of, phase_of, set_phase
from ..dialects.traits import InputPort
from ..dialects.types import is_static
from ..dialects.verify import verify_module
from ..dialects.vertex import VertexOp
from ..errors import Error, InvalidInputError, UnsupportedError
from . import registry
from .options import DECLARATIONS, DERIVED, Options


def device_ops(root: Operation) -> Iterator[Operation]:
    """The ops under `root`, without those inside host code."""
    for op in (op for region in root.regions for block in region.blocks for op in block.ops):
        yield op
        if op.regions and not isinstance(op, host.CodeOp):
            yield from device_ops(op)


@dataclass(frozen=True)
class Phase:
    name: str
    passes: tuple[str, ...]
    leaves: tuple[str, ...]
    """The dialects that may remain at its end."""

    def illegal_ops(self, root: Operation) -> Iterator[Operation]:
        for op in device_ops(root):
            if isinstance(op, host.RegionOp):
                legal = "onnx" in self.leaves
            else:
                legal = op.dialect_name() in (*self.leaves, "host")
            if not legal:
                yield op


PHASES = (
    Phase(
        "onnx",
        (
            "onnx-fix-shapes",
            "onnx-keep-parameters",
            "onnx-freeze-parameters",
            "onnx-fold",
            "onnx-expand-functions",
            "onnx-lower-taps",
            "onnx-place",
        ),
        leaves=("onnx", "ipu", "tile", "vertex"),
    ),
    Phase(
        "ipu",
        (
            "host-extract",
            "onnx-to-ipu",
            "ipu-decompose",
            "ipu-simplify",
            "ipu-fold-constants",
            "ipu-fold-affine",
            "ipu-convert-precision",
            "ipu-differentiate",
            "ipu-apply-optimizer",
            "ipu-cse",
            "ipu-serialise-matmuls",
            "ipu-offload-weights",
            "ipu-shard",
            "ipu-plan-convs",
            "ipu-schedule",
            "ipu-inplace",
        ),
        leaves=("ipu", "tile", "vertex"),
    ),
    Phase(
        "vertex",
        (
            "tile-to-vertex",
            "ipu-lower-convs",
            "ipu-to-vertex",
            "vertex-balance-constants",
            "vertex-merge-compute-sets",
            "vertex-allocate",
        ),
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
    present = {op.dialect_name() for op in device_ops(module)}
    if any(isinstance(op, host.RegionOp) for op in module.walk()):
        present.add("onnx")
    if "tile" in present:
        present.add("ipu")
    # A program for the host alone is finished once it has been extracted.
    rest = len(PHASE_NAMES) - 1 if present else 0
    lowest = next((i for i, name in enumerate(PHASE_NAMES) if name in present), rest)
    # Addresses speak for themselves, and those written by hand are kept.
    may_be_done = claimed > lowest or PHASE_NAMES[lowest] == "vertex"
    return lowest + (may_be_done and not any(map(_is_unfinished, module.walk())))


def _is_unfinished(op: Operation) -> bool:
    """Whether the phase of the op's dialect would still have work to do on it."""
    if isinstance(op, VertexOp):
        return bool(op.variables) and op.addresses is None
    if isinstance(op, ProductOp):
        return op.plan is None
    return (
        op.has_trait(InputPort)
        and op.dialect_name() == "onnx"
        and not is_static(op.results[0].type)
    )


def check_legal(module: ModuleOp, phase: Phase) -> None:
    if culprits := dict.fromkeys(f"\n  {node_of(op)}" for op in phase.illegal_ops(module)):
        raise UnsupportedError(f"the {phase.name} phase cannot lower:{''.join(culprits)}")
    if phase is PHASES[-1] and (op := next(filter(_is_unfinished, module.walk()), None)):
        raise InvalidInputError(f"the variables of {node_of(op)} have no addresses")


PassLike: TypeAlias = ModulePass | type[ModulePass] | str
"""A pass, its class, or its name as `ipuc-opt -p` takes it."""


@dataclass(frozen=True)
class Stage:
    """One pass of a pipeline."""

    phase: Phase
    name: str
    given: ModulePass | type[ModulePass] | None = None
    """What the user put here. Without it, this is the standard pass of that name."""

    @property
    def _pass(self) -> ModulePass | type[ModulePass]:
        return registry.passes()[self.name]() if self.given is None else self.given

    @property
    def options(self) -> list[str]:
        """The options that the pass takes: its fields of those names, unless the user set them."""
        step = self._pass
        return [
            field.name
            for field in fields(step)
            if field.name in (*DECLARATIONS, *DERIVED)
            and (isinstance(step, type) or getattr(step, field.name) == field.default)
        ]

    def run(self, module: ModuleOp, options: Options, hook: Hook) -> None:
        configured = self._configure(options)
        with hook(configured, module):
            registry.apply_pass(configured, registry.new_context(), module)
        if self.given is not None:
            try:
                verify_module(module)
            except Error as error:
                raise InvalidInputError(f"the pass {self.name} left invalid IR: {error}") from None

    def _configure(self, options: Options) -> ModulePass:
        step, changed = self._pass, options.changed_for_passes()
        wanted = [*changed, *_required_fields(step)]
        values = {name: options.for_pass(name) for name in self.options if name in wanted}
        if isinstance(step, type):
            return step(**values)
        return replace(step, **values) if values else step


def _required_fields(step: ModulePass | type[ModulePass]) -> list[str]:
    return [f.name for f in fields(step) if f.init and f.default is f.default_factory is MISSING]


def _stage(phase: Phase, step: PassLike) -> Stage:
    if isinstance(step, str):
        if len(parsed := registry.parse_passes(step)) != 1:
            raise InvalidInputError(f"expected the name of one pass, not {step!r}")
        step = parsed[0]
    pass_class = cast(Any, step if isinstance(step, type) else type(step))
    if not issubclass(pass_class, ModulePass):
        raise InvalidInputError(f"a pass is a ModulePass, its class or its name, not {step!r}")
    if not isinstance(name := getattr(step, "name", None), str):
        raise InvalidInputError(f'{pass_class.__name__} needs a name, as in name = "my-pass"')
    if isinstance(step, type):
        if needed := [field for field in _required_fields(step) if field not in DECLARATIONS]:
            raise InvalidInputError(f"the pass {name} needs {', '.join(needed)}: give an instance")
        if step.__abstractmethods__:
            raise InvalidInputError(f"the pass {name} has no apply method")
    return Stage(phase, name, step)


@dataclass(frozen=True, repr=False)
class Pipeline:
    """The passes of a compilation. Each edit returns a new pipeline.

    A new pass joins the phase of the one named. If that one runs twice, an edit applies to both.
    """

    _stages: tuple[Stage, ...]

    @property
    def names(self) -> tuple[str, ...]:
        """The passes, in order."""
        return tuple(stage.name for stage in self._stages)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __repr__(self) -> str:
        return f"Pipeline({', '.join(self.names)})"

    def replace(self, name: str, new: PassLike) -> "Pipeline":
        """Runs `new` instead of the pass `name`."""
        return self._edit(name, lambda old: [_stage(old.phase, new)])

    def insert_after(self, name: str, new: PassLike) -> "Pipeline":
        """Runs `new` right after the pass `name`."""
        return self._edit(name, lambda old: [old, _stage(old.phase, new)])

    def insert_before(self, name: str, new: PassLike) -> "Pipeline":
        """Runs `new` right before the pass `name`."""
        return self._edit(name, lambda old: [_stage(old.phase, new), old])

    def without(self, name: str) -> "Pipeline":
        """Leaves out the pass `name`."""
        return self._edit(name, lambda _: [])

    def _edit(self, name: str, change: Callable[[Stage], Sequence[Stage]]) -> "Pipeline":
        if name not in self.names:
            raise InvalidInputError(
                f"the pipeline has no pass {name!r}; its passes are {', '.join(self.names)}"
            )
        groups = (change(stage) if stage.name == name else [stage] for stage in self._stages)
        return Pipeline(tuple(stage for group in groups for stage in group))

    def stages(self, phase: Phase) -> list[Stage]:
        return [stage for stage in self._stages if stage.phase == phase]


def pipeline() -> Pipeline:
    """The standard pipeline, to edit and give to `ipuc.compile`."""
    return Pipeline(tuple(Stage(phase, name) for phase in PHASES for name in phase.passes))


@dataclass(frozen=True)
class PhaseEnd:
    """The checks that close a phase, whichever passes it had."""

    phase: Phase
    options: tuple[str, ...] = ()

    def run(self, module: ModuleOp, options: Options, hook: Hook) -> None:
        check_legal(module, self.phase)
        verify_module(module)
        set_phase(module, self.phase.name)


Step: TypeAlias = Stage | PhaseEnd


def steps_of(phases: Sequence[Phase], options: Options) -> list[Step]:
    chosen = options.pipeline or pipeline()
    return [step for phase in phases for step in (*chosen.stages(phase), PhaseEnd(phase))]


def is_edited(phase: Phase, options: Options) -> bool:
    standard = pipeline()
    return (options.pipeline or standard).stages(phase) != standard.stages(phase)


def absent_passes(step: Step, options: Options) -> list[str]:
    """The standard passes that the user's pipeline lacks, up to the phase of `step`."""
    names = (options.pipeline or pipeline()).names
    phases = PHASES[: PHASES.index(step.phase) + 1]
    return [name for phase in phases for name in phase.passes if name not in names]
