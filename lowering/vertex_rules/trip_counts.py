"""Finds the conditional loops that only count up to a bound, and computes their counts ahead.

The tiles must sync to learn a condition, but each can count by itself.
"""

from typing import NamedTuple

from xdsl.ir import Operation, SSAValue
from xdsl.irdl import irdl_op_definition, opt_prop_def

from ...dialects import ipu
from ...dialects.attributes import Int
from ...dialects.base import yielded
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.ipu.constants import constant_of
from ...dialects.types import Spec, spec_of
from ...target.dtypes import INT32, INT64


@irdl_op_definition
class LimitedLoopOp(ipu.CarryingOp):
    """A loop that runs as often as its first value says, and at most `count` times.

    It exists only within `ipu-to-vertex`.
    """

    name = "ipu.limited_loop"
    count = opt_prop_def(Int)

    def infer(self) -> list[Spec]:
        return self.carried_specs(Spec((), INT32))


class Counting(NamedTuple):
    """How a loop counts: it goes on while `counter + 1 < bound`."""

    counter: int | None
    """The number of the carried int32 that counts, or None if the iteration does."""
    bound: SSAValue
    """A value from outside the loop, or a constant."""


def _operands_of(value: SSAValue, function: str) -> tuple[SSAValue, ...]:
    """Returns the operands of the elementwise `function` that makes `value`, if that makes it."""
    op = value.owner
    return tuple(op.operands) if isinstance(op, ipu.MapOp) and function == op.FUNCTION.name else ()


def _incremented(value: SSAValue) -> SSAValue | None:
    """Returns x if `value` is x + 1."""
    terms = _operands_of(value, "add")
    pairs = zip(terms, reversed(terms), strict=True)
    return next((x for x, step in pairs if constant_of(step) == 1), None)


def plan_counting(loop: ipu.LoopOp) -> Counting | None:
    """Returns how a conditional loop counts, or None if anything else may end it."""
    iteration, *carried = list[SSAValue](loop.body.block.args)
    following = yielded(loop.body, ipu.YieldOp)
    if not loop.conditional.data or loop.results[0].uses or carried[0].uses:
        return None
    sides = _operands_of(following[0], "less") or _operands_of(following[0], "greater")[::-1]
    if not sides or (counter := _incremented(sides[0])) is None:
        return None
    done, bound = sides
    if bound in carried and following[number := carried.index(bound)] is bound:
        bound = loop.operands[number]
    elif loop.is_ancestor(bound.owner) and constant_of(bound) is None:
        return None
    if counter in carried:
        number = carried.index(counter)
        counts = following[number] is done and spec_of(counter).dtype == INT32
        return Counting(number, bound) if counts else None
    if isinstance(cast := counter.owner, ipu.CastOp) and spec_of(counter).dtype == INT64:
        counter = cast.operands[0]
    return Counting(None, bound) if counter is iteration else None


def _trip_count(loop: ipu.LoopOp, plan: Counting, graph: GraphBuilder) -> Tensor:
    """Returns the iterations as int64. If the first condition holds, there is at least one."""
    known = constant_of(plan.bound)
    bound = (graph.tensor(plan.bound) if known is None else graph.constant(known)).astype(INT64)
    if plan.counter is None:
        count = bound.map("max", 1)
    else:
        tested_first = (graph.tensor(loop.operands[plan.counter]) + 1).astype(INT64)
        count = (bound - tested_first + 1).map("max", 1)
    if loop.count:
        count = count.map("min", loop.count.data)
    return graph.tensor(loop.operands[0]).where(count, 0)


def count_ahead(loop: ipu.LoopOp, graph: GraphBuilder) -> list[Tensor] | None:
    """Rewrites a loop that only counts as a `LimitedLoopOp`, whose body tests nothing."""
    if (plan := plan_counting(loop)) is None:
        return None
    count, block = _trip_count(loop, plan, graph), loop.body.block
    end = block.last_op
    assert isinstance(end, Operation)
    end.operands[0] = block.insert_arg(count.value.type, 1)
    block.erase_arg(block.args[2])
    if plan.counter is not None:
        # The counter follows from the iteration, so a body that ignores it need not step it.
        start = block.insert_arg(block.args[0].type, plan.counter + 1)
        counter, inner = block.args[plan.counter + 2], GraphBuilder.after(start)
        counter.replace_all_uses_with((inner.tensor(start) + inner.tensor(block.args[0])).value)
        block.erase_arg(counter)
        end.operands[plan.counter] = start
    initial, body = map(graph.tensor, loop.operands[1:]), loop.detach_region(loop.body)
    results = graph.ops(LimitedLoopOp, count, *initial, regions=[body], count=loop.count)
    if plan.counter is not None:
        results[plan.counter] += results[0].astype(INT32)
    return [graph.constant(False), *results[1:]]  # nothing reads the last condition
