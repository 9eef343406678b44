"""The `ipu-fuse-nan-guards` pass."""

from dataclasses import dataclass
from typing import TypeGuard

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ...analysis.graph.values import ValueBounds
from ...dialects import ipu
from ...dialects.ipu.constants import uniform_value
from ...dialects.module import ipu_of
from ...dialects.types import spec_of
from ...target.dtypes import kind
from ..rewriting import erase_dead_ops, replace_op


def _keeps_nans(op: object) -> TypeGuard[ipu.ViewOp | ipu.CastOp]:
    """Whether `op` hands on the zeros and the NaNs of a softmax, and makes no new NaN."""
    if isinstance(op, ipu.CastOp):
        dtype = spec_of(op.result).dtype
        return kind(dtype) == "f" and dtype.itemsize > 1  # narrower floats may lack 0 or NaN
    return isinstance(op, ipu.ViewOp)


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
    while _keeps_nans(step := kept.owner) and step.input.has_one_use():
        kept = step.input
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

    Views and casts may lie between the two. Even that test is left out if the scores are proved to
    be finite. That no row is masked is not enough, as a NaN or an infinite score clears a row too.
    """

    name = "ipu-fuse-nan-guards"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        guards = [inner for inner in op.walk() if isinstance(inner, ipu.WhereOp)]
        bounds = ValueBounds()
        for guard in guards:
            if softmax := _guarded_softmax(guard):
                scores = bounds[softmax.input]
                if scores.may_be_nan or not np.isfinite(scores.magnitude):
                    softmax.set(guarded=True)
                replace_op(guard, [guard.operands[2]])
        if any(guard.parent is None for guard in guards):
            erase_dead_ops(op)
