"""The `vertex-double-buffer` pass."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...analysis.liveness import arrivals
from ...codelets.elementwise import Map
from ...dialects import vertex
from ...dialects.base import yielded
from ...dialects.module import ipu_of, set_ipu
from ...dialects.vertex import ExchangeOp, LoopOp, RunOp, YieldOp, has_addresses
from ...target.dtypes import INT32
from ..rewriting import replace_op

_REPEATABLE = RunOp | ExchangeOp | YieldOp | vertex.BarrierOp | vertex.CycleCountOp
"""The ops of which a program can hold a second copy at little cost."""


def _needs_two_buffers(loop: LoopOp) -> bool:
    """Whether a plain counted loop would copy back what an exchange has made."""
    return (
        len(loop.iterations) > 1
        and not (loop.conditional.data or loop.is_limited or loop.micro_batches or loop.period)
        and all(isinstance(op, _REPEATABLE) for op in loop.body.ops)
        and not all(arrival.is_vacant for arrival in arrivals(loop))
    )


def _append(block: Block, op: Operation, loop: LoopOp) -> SSAValue:
    """Appends an op that works for `loop`, and returns its result."""
    op.location = loop.location
    if number := ipu_of(loop):
        set_ipu(op, number)
    block.add_op(op)
    return op.results[0]


def _append_body(block: Block, loop: LoopOp, arguments: Sequence[SSAValue]) -> list[SSAValue]:
    """Appends a copy of the body of `loop`, and returns what that yields."""
    copies = dict[SSAValue, SSAValue](zip(loop.body.block.args, arguments, strict=True))
    block.add_ops(op.clone(copies) for op in loop.body.ops if not isinstance(op, YieldOp))
    return [copies.get(value, value) for value in yielded(loop.body, YieldOp)]


def _unroll_twice(loop: LoopOp) -> None:
    """Replaces `loop` by one that holds its body twice, and by a third copy if the count is odd."""
    pairs, is_odd = divmod(len(loop.iterations), 2)
    body, around = Block(arg_types=loop.body.block.arg_types), Block()
    for new, old in zip(body.args, loop.body.block.args, strict=True):
        new.location = old.location
    index, *values = body.args
    for function, scalar in (("mul", 2), ("add", 1)):
        if loop.iteration.uses:
            step = RunOp.make([index], [index.type], codelet=Map(function, INT32, (None, scalar)))
            index = _append(body, step, loop)
        values = _append_body(body, loop, [index, *values])
    end = loop.body.block.last_op
    assert end is not None
    body.add_op(end := end.clone())
    end.operands = values
    twice = LoopOp.make(loop.operands, loop.result_types, [Region(body)], count=pairs)
    twice.location, twice.attributes = loop.location, dict(loop.attributes)
    around.add_op(twice)
    results: Sequence[SSAValue] = twice.results
    if is_odd:
        if loop.iteration.uses:
            last = ExchangeOp.make([], [index.type], pieces=(), fill=np.array(2 * pairs, INT32))
            index = _append(around, last, loop)
        results = _append_body(around, loop, [index, *results])
    Rewriter.inline_block(around, InsertPoint.before(loop))
    replace_op(loop, results)


@dataclass(frozen=True)
class VertexDoubleBuffer(ModulePass):
    """Unrolls a loop twice if an exchange makes a carried value while the old one is still needed.

    An exchange cannot write over its own source, so a shift would be copied back in each
    iteration. With two in the body, the second lands in the memory that the first has left. An
    allocated program stays as it is.
    """

    name = "vertex-double-buffer"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not has_addresses(op):
            for loop in [inner for inner in op.walk() if isinstance(inner, LoopOp)]:
                if _needs_two_buffers(loop):
                    _unroll_twice(loop)
