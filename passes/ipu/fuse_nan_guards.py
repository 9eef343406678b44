"""The `ipu-fuse-nan-guards` pass."""

from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...dialects import ipu
from ...dialects.ipu.constants import uniform_value
from ...dialects.module import ipu_of
from ..rewriting import erase_dead_ops, replace_op


def _guarded_softmax(op: ipu.MapOp) -> ipu.SoftmaxOp | None:
    """Returns the softmax whose NaNs `op` sets to 0, if nothing else sees them."""
    condition, fill, kept = op.operands
    test, zero = condition.owner, uniform_value(fill)
    if not (isinstance(test, ipu.IsNanOp) and test.operands[0] is kept and condition.has_one_use()):
        return None
    if zero is None or zero != 0 or np.signbit(zero) or kept.type != op.result.type:
        return None
    if {use.operation for use in kept.uses} != {test, op}:
        return None
    while isinstance(view := kept.owner, ipu.ViewOp) and view.input.has_one_use():
        kept = view.input
    softmax = kept.owner
    return softmax if isinstance(softmax, ipu.SoftmaxOp) and ipu_of(softmax) == ipu_of(op) else None


@dataclass(frozen=True)
class IpuFuseNanGuards(ModulePass):
    """Lets a softmax itself give zeros for a row that is masked throughout, in place of NaN.

    A softmax that has one NaN in a row has nothing else there, so one test of the row's sum
    replaces a test of each element:

        %y = ipu.softmax %x {axis = 1}        ->   %z = ipu.softmax %x {guarded = true, axis = 1}
        %lost = ipu.is_nan %y
        %z = ipu.where %lost, %zero, %y
    """

    name = "ipu-fuse-nan-guards"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        guards = [inner for inner in op.walk() if isinstance(inner, ipu.WhereOp)]
        for guard in guards:
            if softmax := _guarded_softmax(guard):
                softmax.set(guarded=True)
                replace_op(guard, [guard.operands[2]])
        if any(guard.parent is None for guard in guards):
            erase_dead_ops(op)
