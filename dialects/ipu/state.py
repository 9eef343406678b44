"""Finds the scatters that can update a state where it lies."""

from ..state import state_of
from .data import AssignOp, ParameterOp
from .indexing import ScatterOp


def writes_state_in_place(op: object) -> bool:
    """Returns whether `op` replaces some rows of a state, and its result is the next state."""
    if not (isinstance(op, ScatterOp) and op.combines_with == "replace"):
        return False
    held, module = op.data.owner, op.parent_op()
    if not (isinstance(held, ParameterOp) and module and held.tensor.data in state_of(module)):
        return False
    users = (use.operation for use in op.result.uses)
    return any(isinstance(user, AssignOp) and user.parameter is op.data for user in users)
