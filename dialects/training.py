"""What a module records about its training, as lists of tensors' names."""

import warnings
from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Operation, SSAValue

from ..errors import CompileWarning
from .attributes import Texts

GRADIENT_MARKER = "ipu.tap"
"""The attribute that makes an `onnx.Sum` of one operand a gradient marker for the named tensor."""
UNTRAINED = "ipu.untrained"
"""The module attribute that lists the parameters which the optimizer leaves alone."""
UNREACHED = "ipu.unreached"
"""The module attribute that lists the requested gradients which the loss does not depend on."""
UNDONE = "ipu.undone"
"""The module attribute that lists what the forward pass changes, and a skipped step must not."""
HAS_BACKWARD_PASS = "ipu.has_backward_pass"
"""The module attribute that `ipu-differentiate` sets."""
RECOMPUTED_NODES = "ipu.recomputed_nodes"
"""The module attribute that lists the nodes of which `ipu-recompute` repeats an op."""
RECOMPUTED = "ipu.recomputed"
"""The attribute of an op's second run, which keeps `ipu-cse` from merging it with the first."""


def second_run(op: Operation, operands: Sequence[SSAValue]) -> Operation:
    """Returns a marked copy of `op` that reads `operands`, with the same node and IPU."""
    copy = op.clone(dict(zip(op.operands, operands, strict=True)))
    copy.location, copy.attributes[RECOMPUTED] = op.location, UnitAttr()
    return copy


def record_names(module: ModuleOp, key: str, names: Iterable[str]) -> None:
    """Stores `names`, sorted, in the module attribute `key`, unless there are none."""
    if ordered := sorted(names):
        module.attributes[key] = Texts.of(ordered)


def recorded_names(module: ModuleOp, key: str) -> set[str]:
    """Returns the names that `record_names` stored under `key`."""
    recorded = module.attributes.get(key)
    return set(recorded.data) if isinstance(recorded, Texts) else set()


def warn_untrained(names: Iterable[str], cause: str) -> None:
    """Warns that the weights `names`, if there are any, will not learn. `cause` precedes them."""
    if listed := ", ".join(map(repr, sorted(names))):
        message = f"{cause} these weights, so they will not learn: {listed}"
        warnings.warn(f"{message}. If that is meant, list them in frozen", CompileWarning, 2)
