"""Finds the values that a loss's gradient can reach, without building it."""

from collections.abc import Sequence

from xdsl.ir import Block, Operation, SSAValue

from ...analysis.graph.sensitivity import upstream
from ...analysis.graph.values import has_fact
from ...codelets.functions import Fact
from ...dialects import ipu
from ...dialects.base import yielded


def reached_from(loss: SSAValue) -> set[SSAValue]:
    """Returns the values whose gradient is not zero for all inputs. Calls must be inlined."""
    return upstream([loss], _sources)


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
    return () if isinstance(op, ipu.DetachOp) or has_fact(op, Fact.GIVES_WHOLE) else op.operands


def _carried(op: Operation, number: int) -> list[SSAValue]:
    """What may become result `number` of a loop or a branch."""
    initial = [op.operands[number]] if isinstance(op, ipu.LoopOp) else []
    return [*initial, *(yielded(body, ipu.YieldOp)[number] for body in op.regions)]
