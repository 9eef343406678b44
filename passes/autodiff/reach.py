"""Finds the values that a loss's gradient can reach, without building it."""

from collections.abc import Sequence

from xdsl.ir import Block, Operation, SSAValue

from ...dialects import ipu
from ...dialects.base import yielded
from .elementwise import PIECEWISE_CONSTANT
from .tape import is_differentiable


def reached_from(loss: SSAValue) -> set[SSAValue]:
    """Returns the values whose gradient is not zero for all inputs. Calls must be inlined."""
    reached: set[SSAValue] = set()
    worklist = [loss]
    while worklist:
        if (value := worklist.pop()) not in reached and is_differentiable(value):
            reached.add(value)
            worklist += _sources(value)
    return reached


def _sources(value: SSAValue) -> Sequence[SSAValue]:
    """The values to which the gradient of `value` flows directly."""
    op = value.owner
    if isinstance(op, Block):
        loop = op.parent_op()
        return _carried(loop, op.args.index(value) - 1) if isinstance(loop, ipu.LoopOp) else ()
    if isinstance(op, ipu.LoopOp | ipu.IfOp):
        return _carried(op, op.results.index(value))
    if isinstance(op, ipu.SurrogateOp):
        return [op.stand_in]
    return () if isinstance(op, (ipu.DetachOp, *PIECEWISE_CONSTANT)) else op.operands


def _carried(op: Operation, number: int) -> list[SSAValue]:
    """What may become result `number` of a loop or a branch."""
    initial = [op.operands[number]] if isinstance(op, ipu.LoopOp) else []
    return [*initial, *(yielded(body, ipu.YieldOp)[number] for body in op.regions)]
