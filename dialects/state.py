"""What a module records about its state: the inputs that stay on the chip from run to run."""

from collections.abc import Mapping

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from . import ipu
from .attributes import Texts

_INPUTS, _OUTPUTS = "ipu.state", "ipu.state_outputs"
NARROWED = "ipu.narrowed_state"
"""The module attribute that lists the float32 state which the tiles hold in float16."""


def record_state(module: ModuleOp, pairs: Mapping[str, str | None]) -> None:
    """Records each input that is state, with the output that replaces it, if any."""
    if pairs:
        module.attributes[_INPUTS] = Texts.of(list(pairs))
        module.attributes[_OUTPUTS] = Texts.of([output or "" for output in pairs.values()])


def state_of(module: Operation) -> dict[str, str | None]:
    """Returns what `record_state` recorded."""
    inputs, outputs = (module.attributes.get(key) for key in (_INPUTS, _OUTPUTS))
    if not (isinstance(inputs, Texts) and isinstance(outputs, Texts)):
        return {}
    return {name: output or None for name, output in zip(inputs.data, outputs.data, strict=False)}


def writes_state_in_place(op: object) -> bool:
    """Returns whether `op` replaces some rows of a state, and its result is the next state."""
    if not (isinstance(op, ipu.ScatterOp) and op.combines_with == "replace"):
        return False
    held, module = op.data.owner, op.parent_op()
    if not (isinstance(held, ipu.ParameterOp) and module and held.tensor.data in state_of(module)):
        return False
    users = (use.operation for use in op.result.uses)
    return any(isinstance(user, ipu.AssignOp) and user.parameter is op.data for user in users)
