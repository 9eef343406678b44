"""Gradients of branches and loops. The backward body computes the forward values again."""

from collections.abc import Sequence
from functools import partial

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import ipu
from ...dialects.effects import is_pure
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.types import is_static
from ..rewriting import erase_dead_ops, replace_op
from .tape import REGION_RULES, Tape, can_vary, read_by

_SEED_STRIDE = 0x9E3779B97F4A7C15
"""Odd, so that no two iterations get the same seed."""


def prepare_control_flow(root: Operation) -> None:
    """Inlines calls, and draws seeds outside all bodies, so that a body can be run again."""
    while calls := [op for op in root.walk() if isinstance(op, ipu.CallOp)]:
        for call in calls:
            body = call.callee.body.clone().block
            Rewriter.inline_block(body, InsertPoint.before(call), list(call.arguments))
            end = call.prev_op
            assert isinstance(end, ipu.YieldOp)
            replace_op(call, list(end.operands))
            Rewriter.erase_op(end)
    for seed in [op for op in root.walk() if isinstance(op, ipu.SeedOp)]:
        while isinstance(around := seed.parent_op(), ipu.LoopOp | ipu.IfOp):
            if isinstance(around, ipu.LoopOp):
                _vary_by_iteration(seed, around)
            seed.detach()
            Rewriter.insert_op(seed, InsertPoint.before(around))


def _vary_by_iteration(seed: ipu.SeedOp, loop: ipu.LoopOp) -> None:
    readers = {use.operation for use in seed.result.uses}
    graph = GraphBuilder(InsertPoint.after(seed), seed.location, seed.attributes)
    drawn, iteration = graph.tensor(seed.result), graph.tensor(loop.body.block.args[0])
    varied = (drawn ^ (drawn >> 31)) * _SEED_STRIDE + iteration.astype(drawn.dtype)
    seed.result.replace_uses_with_if(varied.value, lambda use: use.operation in readers)


def _replay(
    graph: GraphBuilder, block: Block, arguments: Sequence[Tensor]
) -> tuple[list[Operation], list[SSAValue]]:
    """A copy of the pure ops of a body, and what it yields."""
    mapping: dict[SSAValue, SSAValue] = {
        a: x.value for a, x in zip(block.args, arguments, strict=True)
    }
    *body, end = block.ops
    copies: list[Operation] = []
    for op in body:
        if is_pure(op):
            copies.append(graph.inserter.insert(op.clone(mapping)))
        elif any(is_static(result.type) and result.first_use for result in op.results):
            raise NotImplementedError(
                f"its body cannot be run again for a gradient: it has {op.name}"
            )
    return copies, [mapping.get(value, value) for value in end.operands]


def _branch_gradient(op: ipu.IfOp, tape: Tape) -> None:
    graph, captured = tape.graph, [value for value in read_by(op) if value in tape.active]

    def backwards(block: Block) -> list[Tensor]:
        ops, results = _replay(graph, block, [])
        inner = Tape(graph, ops, captured)
        seeds = zip(results, map(tape.get, op.results), strict=True)
        inner.backpropagate((value, g) for value, g in seeds if g is not None)
        return [inner.total(value) for value in captured]

    branches = (partial(backwards, region.block) for region in op.regions)
    for value, g in zip(captured, graph.branch(graph.tensor(op.condition), *branches), strict=True):
        tape.add(value, g)


def _loop_gradient(op: ipu.LoopOp, tape: Tape) -> None:
    if op.count is None or op.conditional.data:
        raise NotImplementedError("only a loop of fixed length has a gradient")
    graph, count, block = tape.graph, op.count.data, op.body.block
    inside = {value for inner in op.body.walk() for value in inner.operands}
    captured = [value for value in read_by(op) if value in tape.active and value in inside]
    varying = [number for number, value in enumerate(op.operands) if can_vary(value)]
    stand_ins: list[Tensor] = []
    steps: list[Tensor] = []

    def backwards(turn: Tensor, *flowing: Tensor) -> list[Tensor]:
        # The carried values of this step stand in until it is known which of them are needed.
        steps.append(step := (count - 1) - turn)
        stand_ins.extend(graph.op(ipu.DetachOp, graph.tensor(value)) for value in op.operands)
        ops, results = _replay(graph, block, [step, *stand_ins])
        roots = [stand_ins[number].value for number in varying]
        inner = Tape(graph, ops, [*roots, *captured])
        inner.backpropagate(zip((results[number] for number in varying), flowing, strict=False))
        sums = zip(flowing[len(varying) :], captured, strict=True)
        return [*map(inner.total, roots), *(total + inner.total(value) for total, value in sums)]

    initial = [tape.total(op.results[number]) for number in varying]
    initial += [graph.full(x.shape, 0, x.dtype) for x in map(graph.tensor, captured)]
    final = graph.loop(count, initial, backwards) if count else initial
    for value, g in zip([*(op.operands[n] for n in varying), *captured], final, strict=True):
        tape.add(value, g)
    if stand_ins:
        _supply_history(op, stand_ins, steps[0])


def _supply_history(op: ipu.LoopOp, stand_ins: Sequence[Tensor], step: Tensor) -> None:
    """Makes the forward loop record the carried values that the backward one reads."""
    step_op = step.value.owner
    assert isinstance(step_op, Operation) and op.count
    backward = step_op.parent_op()
    assert backward is not None
    keep_step = GraphBuilder(InsertPoint.after(step_op)).insert(
        ipu.OutputOp.of(step.value, tensor="")
    )
    erase_dead_ops(backward)
    needed = [number for number, x in enumerate(stand_ins) if x.value.first_use is not None]

    graph, block, count = GraphBuilder.before(op), op.body.block, op.count.data
    carried = [graph.tensor(value) for value in op.operands]
    blank = [graph.full((count, *carried[n].shape), 0, carried[n].dtype) for n in needed]

    def forwards(turn: Tensor, *values: Tensor) -> list[Tensor]:
        recorded = [
            graph.op(ipu.DynamicUpdateOp, stack, turn[None], values[number][None], axes=[0])
            for number, stack in zip(needed, values[len(carried) :], strict=True)
        ]
        _, results = _replay(graph, block, [turn, *values[: len(carried)]])
        return [*map(graph.tensor, results), *recorded]

    results = graph.loop(count, [*carried, *blank], forwards)
    for old, new in zip(op.results, results, strict=False):
        old.replace_all_uses_with(new.value)
    reader = GraphBuilder(InsertPoint.before(keep_step), op.location, op.attributes)
    for number, stack in zip(needed, results[len(carried) :], strict=True):
        operands = reader.tensor(stack.value), reader.tensor(step.value)[None]
        entry = reader.op(ipu.DynamicSliceOp, *operands, axes=[0], sizes=[1])[0]
        stand_ins[number].value.replace_all_uses_with(entry.value)
    Rewriter.erase_op(keep_step)


REGION_RULES[ipu.IfOp] = _branch_gradient
REGION_RULES[ipu.LoopOp] = _loop_gradient
