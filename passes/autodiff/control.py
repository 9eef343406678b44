"""Gradients of branches and loops. The backward body computes the forward values again."""

from collections.abc import Sequence
from functools import partial

from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...dialects import ipu
from ...dialects.base import values_read_by
from ...dialects.effects import is_pure
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.types import is_static
from ...errors import UnsupportedError
from ..rewriting import erase_dead_ops, replace_op
from .tape import TAPE_GRADIENT_RULES, Tape, is_differentiable

_SEED_STRIDE = 0x9E3779B97F4A7C15
"""The multiplier that spreads seeds apart. It is odd, so no two iterations get the same seed."""


def prepare_control_flow(root: Operation) -> None:
    """Inlines calls and hoists seeds out of all bodies, so that a body can be recomputed."""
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
    """Mixes the iteration into `seed` for its readers, so that it can be hoisted out of `loop`."""
    readers = {use.operation for use in seed.result.uses}
    graph = GraphBuilder(InsertPoint.after(seed), seed.location, seed.attributes)
    drawn, iteration = graph.tensor(seed.result), graph.tensor(loop.body.block.args[0])
    varied = (drawn ^ (drawn >> 31)) * _SEED_STRIDE + iteration.astype(drawn.dtype)
    seed.result.replace_uses_with_if(varied.value, lambda use: use.operation in readers)


def _clone_body(
    graph: GraphBuilder, block: Block, arguments: Sequence[Tensor]
) -> tuple[list[Operation], list[SSAValue]]:
    """Inserts a copy of the pure ops of a body. Returns the copies, and the values they yield."""
    mapping: dict[SSAValue, SSAValue] = {
        a: x.value for a, x in zip(block.args, arguments, strict=True)
    }
    *body, end = block.ops
    copies: list[Operation] = []
    for op in body:
        if is_pure(op):
            copies.append(graph.inserter.insert(op.clone(mapping)))
        elif any(is_static(result.type) and result.first_use for result in op.results):
            raise UnsupportedError(f"its body cannot be run again for a gradient: it has {op.name}")
    return copies, [mapping.get(value, value) for value in end.operands]


def _branch_gradient(op: ipu.IfOp, tape: Tape) -> None:
    graph, captured = tape.graph, [value for value in values_read_by(op) if value in tape.active]

    def backwards(block: Block) -> list[Tensor]:
        ops, results = _clone_body(graph, block, [])
        inner = Tape(graph, ops, captured)
        seeds = zip(results, map(tape.get, op.results), strict=True)
        inner.backpropagate((value, g) for value, g in seeds if g is not None)
        return [inner.total(value) for value in captured]

    branches = (partial(backwards, region.block) for region in op.regions)
    gradients = graph.branch(graph.tensor(op.condition), *branches, **op.settings())
    for value, g in zip(captured, gradients, strict=True):
        tape.add(value, g)


def _loop_gradient(op: ipu.LoopOp, tape: Tape) -> None:
    if op.count is None or op.conditional.data:
        raise UnsupportedError("only a loop of fixed length has a gradient")
    graph, count, block = tape.graph, op.count.data, op.body.block
    inside = {value for inner in op.body.walk() for value in inner.operands}
    captured = [value for value in values_read_by(op) if value in tape.active and value in inside]
    varying = [number for number, value in enumerate(op.operands) if is_differentiable(value)]
    placeholders: list[Tensor] = []
    forward_iterations: list[Tensor] = []

    def backwards(iteration: Tensor, *carried_gradients: Tensor) -> list[Tensor]:
        # Placeholders stand for the carried values until it is known which of them are needed.
        forward_iterations.append(forward_iteration := (count - 1) - iteration)
        placeholders.extend(graph.op(ipu.DetachOp, graph.tensor(value)) for value in op.operands)
        ops, results = _clone_body(graph, block, [forward_iteration, *placeholders])
        roots = [placeholders[number].value for number in varying]
        inner = Tape(graph, ops, [*roots, *captured])
        inner.backpropagate(
            zip((results[number] for number in varying), carried_gradients, strict=False)
        )
        sums = zip(carried_gradients[len(varying) :], captured, strict=True)
        return [*map(inner.total, roots), *(total + inner.total(value) for total, value in sums)]

    initial = [tape.total(op.results[number]) for number in varying]
    initial += [graph.full(x.shape, 0, x.dtype) for x in map(graph.tensor, captured)]
    final = graph.loop(count, initial, backwards) if count else initial
    for value, g in zip([*(op.operands[n] for n in varying), *captured], final, strict=True):
        tape.add(value, g)
    if placeholders:
        _record_carried_values(op, placeholders, forward_iterations[0])


def _record_carried_values(
    op: ipu.LoopOp, placeholders: Sequence[Tensor], forward_iteration: Tensor
) -> None:
    """Makes the forward loop record the carried values that the backward one reads."""
    iteration_op = forward_iteration.value.owner
    assert isinstance(iteration_op, Operation) and op.count
    backward = iteration_op.parent_op()
    assert backward is not None
    keep_alive = GraphBuilder(InsertPoint.after(iteration_op)).insert(
        ipu.OutputOp.of(forward_iteration.value, tensor="")
    )
    erase_dead_ops(backward)
    needed = [number for number, x in enumerate(placeholders) if x.value.first_use is not None]

    graph, block, count = GraphBuilder.before(op), op.body.block, op.count.data
    carried = [graph.tensor(value) for value in op.operands]
    blank = [graph.full((count, *carried[n].shape), 0, carried[n].dtype) for n in needed]

    def forwards(iteration: Tensor, *values: Tensor) -> list[Tensor]:
        recorded = [
            graph.op(ipu.DynamicUpdateOp, stack, iteration[None], values[number][None], axes=[0])
            for number, stack in zip(needed, values[len(carried) :], strict=True)
        ]
        _, results = _clone_body(graph, block, [iteration, *values[: len(carried)]])
        return [*map(graph.tensor, results), *recorded]

    results = graph.loop(count, [*carried, *blank], forwards)
    for old, new in zip(op.results, results, strict=False):
        old.replace_all_uses_with(new.value)
    reader = GraphBuilder(InsertPoint.before(keep_alive), op.location, op.attributes)
    for number, stack in zip(needed, results[len(carried) :], strict=True):
        operands = reader.tensor(stack.value), reader.tensor(forward_iteration.value)[None]
        entry = reader.op(ipu.DynamicSliceOp, *operands, axes=[0], sizes=[1])[0]
        placeholders[number].value.replace_all_uses_with(entry.value)
    Rewriter.erase_op(keep_alive)


TAPE_GRADIENT_RULES[ipu.IfOp] = _branch_gradient
TAPE_GRADIENT_RULES[ipu.LoopOp] = _loop_gradient
