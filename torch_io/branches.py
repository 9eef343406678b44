"""Moves into each branch of an `onnx.If` the ops that nothing else needs."""

from xdsl.ir import Block, Operation, Region
from xdsl.rewriter import InsertPoint, Rewriter

from ..dialects import ipu, onnx

_STAY = onnx.InputOp, onnx.ParameterOp, ipu.ParameterOp, ipu.CotangentsOp, ipu.GradientMarkerOp


def sink_into_branches(block: Block) -> None:
    """Makes each side of an If compute only when it is taken.

    `torch.cond` is captured as both sides one after the other, and then a choice of their results.
    """
    for choice in [op for op in block.ops if isinstance(op, onnx.IfOp)]:
        op = choice.prev_op
        while op is not None:
            earlier = op.prev_op
            if branch := _only_reader(op, choice):
                op.detach()
                Rewriter.insert_op(op, InsertPoint.at_start(branch.block))
            op = earlier


def _only_reader(op: Operation, choice: Operation) -> Region | None:
    """Returns the branch of `choice` that holds all the readers of `op`, if one does."""
    readers = [use.operation for result in op.results for use in result.uses]
    if not readers or isinstance(op, _STAY):
        return None
    return next((x for x in choice.regions if all(map(x.is_ancestor, readers))), None)
