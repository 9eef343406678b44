"""The phases of a compilation, and how far through them a module is."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TypeAlias

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from ...dialects import host
from ...dialects.batch import batch_of, pending_batches
from ...dialects.entries import programs_of
from ...dialects.ipu import PackedMatMulOp, ProductOp
from ...dialects.module import node_of, phase_of
from ...dialects.traits import InputPort
from ...dialects.types import is_static
from ...dialects.verify import check_held_tensors
from ...dialects.vertex import VertexOp
from ...errors import InvalidInputError, UnsupportedError
from ...utils.grouping import Finding, grouped_lines
from .standard import IPU_GROUPS, ONNX_GROUPS, VERTEX_GROUPS, Group


@dataclass(frozen=True)
class Phase:
    """A run of passes that takes a module to one level of the IR, and is named after it."""

    name: str
    groups: tuple[Group, ...]
    legal_dialects: tuple[str, ...]
    """The dialects whose ops may remain at the end of the phase."""

    @property
    def passes(self) -> list[str]:
        """The names of the standard passes, in order."""
        return [entry.name for group in self.groups for entry in group.entries]

    def illegal_ops(self, root: Operation) -> Iterator[Operation]:
        """The ops under `root` that may not remain at the end of this phase."""
        for op in host.device_ops(root):
            if isinstance(op, host.RegionOp):
                legal = "onnx" in self.legal_dialects
            else:
                legal = op.dialect_name() in (*self.legal_dialects, "host")
            if not legal:
                yield op


PHASES = (
    Phase("onnx", ONNX_GROUPS, legal_dialects=("onnx", "ipu", "tile", "vertex")),
    Phase("ipu", IPU_GROUPS, legal_dialects=("ipu", "tile", "vertex")),
    Phase("vertex", VERTEX_GROUPS, legal_dialects=("vertex",)),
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
    present = {op.dialect_name() for op in host.device_ops(module)}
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
    if isinstance(op, ProductOp | PackedMatMulOp):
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
    if phase is not PHASES[0] and (
        inputs := [name for each in programs_of(module) for name in pending_batches(each)]
    ):
        raise InvalidInputError(f"the inputs {inputs} have not been through ipu-rebatch")
    if phase is PHASES[1]:
        check_held_tensors(module)
    if phase is PHASES[-1] and (op := next(filter(_is_unfinished, module.walk()), None)):
        raise InvalidInputError(f"the variables of {node_of(op)} have no addresses")
