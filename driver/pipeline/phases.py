"""The phases of a compilation, their passes in order, and a user's edits to that order."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ...dialects import host
from ...dialects.batch import batch_of, pending_batches
from ...dialects.ipu import ProductOp
from ...dialects.module import node_of, phase_of
from ...dialects.traits import InputPort
from ...dialects.types import is_static
from ...dialects.verify import check_held_tensors
from ...dialects.vertex import VertexOp
from ...errors import InvalidInputError, UnsupportedError
from ...utils.grouping import Finding, grouped_lines
from . import registry


def device_ops(root: Operation) -> Iterator[Operation]:
    """The ops under `root`, without those inside host code."""
    for op in (op for region in root.regions for block in region.blocks for op in block.ops):
        yield op
        if op.regions and not isinstance(op, host.CodeOp):
            yield from device_ops(op)


@dataclass(frozen=True)
class Phase:
    """A run of passes that takes a module to one level of the IR, and is named after it."""

    name: str
    passes: tuple[str, ...]
    legal_dialects: tuple[str, ...]
    """The dialects whose ops may remain at the end of the phase."""

    def illegal_ops(self, root: Operation) -> Iterator[Operation]:
        """The ops under `root` that may not remain at the end of this phase."""
        for op in device_ops(root):
            if isinstance(op, host.RegionOp):
                legal = "onnx" in self.legal_dialects
            else:
                legal = op.dialect_name() in (*self.legal_dialects, "host")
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
        legal_dialects=("onnx", "ipu", "tile", "vertex"),
    ),
    Phase(
        "ipu",
        (
            "host-extract",
            "onnx-to-ipu",
            "ipu-decompose",
            "ipu-drop-markers",
            "ipu-simplify",
            "ipu-approximate-gelu",
            "ipu-fold-constants",
            "ipu-fold-affine",
            "ipu-fold-operand-scales",
            "ipu-rebatch",
            "ipu-convert-precision",
            "ipu-chunk-attention",
            "ipu-convert-to-float8",
            "ipu-differentiate",
            "ipu-apply-optimizer",
            "ipu-narrow-products",
            "ipu-round-stochastically",
            "ipu-group-heads",
            "ipu-cse",
            "ipu-skip-integer-casts",
            "ipu-pair-extremes",
            "ipu-serialise-matmuls",
            "ipu-sink-widening",
            "ipu-offload-weights",
            "ipu-keep-state",
            "ipu-watch-overflow",
            "ipu-recompute",
            "ipu-shard",
            "ipu-pipeline",
            "ipu-undo-skipped-steps",
            "ipu-plan-convs",
            "ipu-merge-products",
            "ipu-schedule",
            "ipu-inplace",
        ),
        legal_dialects=("ipu", "tile", "vertex"),
    ),
    Phase(
        "vertex",
        (
            "tile-to-vertex",
            "ipu-lower-convs",
            "ipu-to-vertex",
            "vertex-fuse-elementwise",
            "vertex-balance-constants",
            "vertex-share-syncs",
            "vertex-merge-compute-sets",
            "vertex-allocate",
        ),
        legal_dialects=("vertex",),
    ),
)
PHASE_NAMES = tuple(phase.name for phase in PHASES)

Hook: TypeAlias = Callable[[ModulePass, ModuleOp], AbstractContextManager[object]]
"""Makes a context manager that surrounds the run of one pass, to time it or to print its IR."""


def no_hook(configured: ModulePass, module: ModuleOp) -> AbstractContextManager[object]:
    """The hook that does nothing."""
    return nullcontext()


def phases_done(module: ModuleOp) -> int:
    """How many of the phases, from the first, a module has been through.

    A module records its last phase. The IR may have been edited since, so a phase counts as done
    only if no op is left for it to work on.
    """
    recorded = phase_of(module)
    if recorded is not None and recorded not in PHASE_NAMES:
        raise InvalidInputError(
            f"the module records the phase {recorded!r}; the phases are {', '.join(PHASE_NAMES)}"
        )
    recorded_count = 0 if recorded is None else PHASE_NAMES.index(recorded) + 1
    present = {op.dialect_name() for op in device_ops(module)}
    if any(isinstance(op, host.RegionOp) for op in module.walk()):
        present.add("onnx")
    if "tile" in present:
        present.add("ipu")
    # Host ops alone, which no phase is named after, are left only for the last phase.
    fallback = len(PHASE_NAMES) - 1 if present else 0
    earliest = next((i for i, name in enumerate(PHASE_NAMES) if name in present), fallback)
    # Vertex IR with addresses is finished even without a record, so hand-written ones are kept.
    may_be_done = recorded_count > earliest or PHASE_NAMES[earliest] == "vertex"
    return earliest + (may_be_done and not any(map(_is_unfinished, module.walk())))


def _is_unfinished(op: Operation) -> bool:
    """Whether the phase of the op's dialect would still have work to do on it."""
    if isinstance(op, VertexOp):
        return bool(op.variables) and op.addresses is None
    if isinstance(op, ProductOp):
        return op.plan is None
    if op.has_trait(InputPort) and op.dialect_name() == "ipu":
        return batch_of(op) is not None
    return (
        op.has_trait(InputPort)
        and op.dialect_name() == "onnx"
        and not is_static(op.results[0].type)
    )


def check_legal(module: ModuleOp, phase: Phase) -> None:
    """Raises, naming the nodes, if the module has ops that may not remain after `phase`."""
    nodes = (node_of(op) for op in phase.illegal_ops(module))
    if lines := grouped_lines(Finding(node.name, node.op, "") for node in nodes):
        raise UnsupportedError("\n  ".join([f"the {phase.name} phase cannot lower:", *lines]))
    if phase is not PHASES[0] and (inputs := list(pending_batches(module))):
        raise InvalidInputError(f"the inputs {inputs} have not been through ipu-rebatch")
    if phase is PHASES[1]:
        check_held_tensors(module)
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
    replaces: str | None = None
    """The standard pass whose place this one took."""

    @property
    def definition(self) -> ModulePass | type[ModulePass]:
        """The pass or its class, before any option is filled in."""
        return registry.passes()[self.name]() if self.given is None else self.given


def _stage(phase: Phase, new: PassLike, replaces: str | None = None) -> Stage:
    """The stage for a pass that a user gave, once it is known to be a pass that can run."""
    if isinstance(new, str):
        if len(parsed := registry.parse_passes(new)) != 1:
            raise InvalidInputError(f"expected the name of one pass, not {new!r}")
        new = parsed[0]
    pass_class = cast(Any, new if isinstance(new, type) else type(new))
    if not issubclass(pass_class, ModulePass):
        raise InvalidInputError(f"a pass is a ModulePass, its class or its name, not {new!r}")
    if not isinstance(name := getattr(new, "name", None), str):
        raise InvalidInputError(f'{pass_class.__name__} needs a name, as in name = "my-pass"')
    if isinstance(new, type) and new.__abstractmethods__:
        raise InvalidInputError(f"the pass {name} has no apply method")
    return Stage(phase, name, new, replaces)


@dataclass(frozen=True, repr=False)
class Pipeline:
    """The passes of a compilation. Each edit returns a new pipeline.

    A new pass joins the phase of the one named. If that one runs twice, an edit applies to both.
    """

    _stages: tuple[Stage, ...]

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the passes, in order."""
        return tuple(stage.name for stage in self._stages)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __repr__(self) -> str:
        return f"Pipeline({', '.join(self.names)})"

    def replace(self, name: str, new: PassLike) -> "Pipeline":
        """Runs `new` instead of the pass `name`."""
        return self._edit(name, lambda old: [_stage(old.phase, new, old.replaces or name)])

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

    def stages(self, phase: Phase | None = None) -> list[Stage]:
        """The stages of one phase, or of all, in order."""
        return [stage for stage in self._stages if phase in (None, stage.phase)]


def pipeline() -> Pipeline:
    """The standard pipeline, to edit and give to `ipuc.compile`."""
    return Pipeline(tuple(Stage(phase, name) for phase in PHASES for name in phase.passes))
