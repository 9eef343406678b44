"""Gradients of the ops between IPUs."""

from typing import Any

from ...dialects import ipu
from ...dialects.ipu import Tensor
from .tape import TAPE_GRADIENT_RULES, Gradients, Tape, gradient


@gradient(ipu.IpuCopyOp)
def copy_gradient(op: ipu.IpuCopyOp, g: Tensor, y: Tensor, x: Tensor) -> Gradients:
    return [g.builder.op(ipu.IpuCopyOp, g, source=op.destination, destination=op.source)]


def _all_reduce_gradient(op: ipu.AllReduceOp, tape: Tape) -> None:
    swapped: dict[str, Any] = {
        "identical_inputs": op.identical_gradients,
        "identical_gradients": op.identical_inputs,
    }
    sums = tape.graph.ops(ipu.AllReduceOp, *map(tape.total, op.results), ipus=op.ipus, **swapped)
    for operand, g in zip(op.operands, sums, strict=True):
        tape.add(operand, g)


TAPE_GRADIENT_RULES[ipu.AllReduceOp] = _all_reduce_gradient
