"""What an op of a vertex program costs the host, which decides whether kernels are compiled."""

import math

from xdsl.ir import Operation

from ..dialects import vertex
from ..dialects.vertex import layout_of

_ELEMENT_MACS = 16
"""For how many multiply-accumulates numpy has time while it passes over one element."""


def is_alias(op: Operation) -> bool:
    """Returns whether the result of `op` is a view of its operand, in the fast run."""
    if isinstance(op, vertex.RunOp):
        return op.codelet.data.passes_through([layout_of(x).whole_shape for x in op.operands])
    return isinstance(op, vertex.IpuCopyOp) or (isinstance(op, vertex.ExchangeOp) and op.is_view)


def work_of(op: Operation) -> int:
    """Returns roughly what an op costs on numpy, in multiply-accumulates, with all its regions."""
    if op.regions:
        inner = sum(work_of(each) for region in op.regions for each in region.ops)
        return inner * (len(op.iterations) if isinstance(op, vertex.LoopOp) else 1)
    if not isinstance(op, vertex.RunOp | vertex.ExchangeOp) or is_alias(op):
        return 0
    operands, results = ([layout_of(x).whole_shape for x in v] for v in (op.operands, op.results))
    macs = op.codelet.data.macs(operands, results) if isinstance(op, vertex.RunOp) else 0
    return macs + _ELEMENT_MACS * max(map(math.prod, operands + results), default=0)
