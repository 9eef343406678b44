"""Estimates of what each step of a vertex program costs. docs/cost-model.md states the model."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ..codelets.base import stream_cycles
from ..dialects.base import yielded
from ..dialects.module import Node, node_of, target_of
from ..dialects.vertex import (
    AssignOp,
    CallOp,
    CollectiveOp,
    ConstantOp,
    CycleCountOp,
    ExchangeOp,
    IfOp,
    InputOp,
    IpuCopyOp,
    Layout,
    LoopOp,
    ParameterOp,
    RunOp,
    VertexOp,
    YieldOp,
    layout_of,
    vertex_name,
)
from ..target import Target
from .liveness import address_of
from .traffic import traffic

_BRANCH_CYCLES = 30
"""For one turn of a loop, a branch or a call."""
COUNTER_READ_CYCLES = 45


class Step(NamedTuple):
    """The figures are for a whole run: those of a loop's body are multiplied by its count.

    A loop with no count is taken to run once, and a branch to go the costlier way.
    """

    op: Operation
    node: Node
    kind: str
    """A vertex's name, or that of the op: "exchange", "loop", …."""
    compute: int = 0
    exchange: int = 0
    sync: int = 0
    tiles: int = 0
    exchanged_bytes: int = 0
    macs: int = 0
    link_bytes: int = 0

    @property
    def cycles(self) -> int:
        return self.compute + self.exchange + self.sync


def estimate_cycles(module: ModuleOp) -> list[Step]:
    return list(_steps(module.body.block, target_of(module), times=1))


def cycles_by_op(module: ModuleOp) -> dict[Operation, int]:
    """What each op adds to the cycle counter each time that it starts, without the ops within it.

    A loop's turn is charged to its yield. It is empty for a program that reads no counter.
    """
    ops = [op for op in module.walk() if isinstance(op, VertexOp)]
    if not any(isinstance(op, CycleCountOp) for op in ops):
        return {}
    target, cycles = target_of(module), dict[Operation, int]()
    for block in filter(None, {op.parent for op in ops}):
        cycles.update((s.op, s.cycles) for s in _steps(block, target, 1) if s.op.parent is block)
    for op in ops:
        if isinstance(op, LoopOp) and (end := op.body.block.last_op):
            cycles[op], turn, sync = _loop(op, target)
            cycles[end] = turn + sync
    return cycles


def _steps(block: Block, target: Target, times: int) -> Iterator[Step]:
    # Exchanges that follow each other, and do not feed each other, share one sync.
    arriving: set[SSAValue] = set()
    for op in block.ops:
        if isinstance(op, ExchangeOp):
            shares_sync = bool(arriving) and arriving.isdisjoint(op.operands)
            if not shares_sync:
                arriving.clear()
            if op.operands:
                arriving.add(op.result)
            yield _exchange(op, target, times, needs_sync=bool(op.operands) and not shares_sync)
        elif not isinstance(op, ConstantOp | InputOp | ParameterOp):
            arriving.clear()
            yield from _other_steps(op, target, times)


def _other_steps(op: Operation, target: Target, times: int) -> Iterator[Step]:
    if isinstance(op, RunOp):
        if op.starts_set:
            yield from _compute_set(op, target, times)
    elif isinstance(op, CycleCountOp):
        yield _control(op, times * COUNTER_READ_CYCLES)
    elif isinstance(op, IpuCopyOp):
        layout = layout_of(op.result)
        size = math.prod(layout.shape) * layout.dtype.itemsize
        cycles = times * math.ceil(size / target.link_bytes_per_cycle)
        sync, tiles = times * target.link_cycles, layout.tile_count
        yield Step(op, node_of(op), "ipu_copy", 0, cycles, sync, tiles, link_bytes=times * size)
    elif isinstance(op, CollectiveOp):
        yield _collective(op, target, times)
    elif isinstance(op, LoopOp):
        trips = op.count.data if op.count else 1
        entry, turn, sync = _loop(op, target)
        yield _control(op, times * (entry + trips * turn), times * trips * sync)
        yield from _steps(op.body.block, target, times * trips)
    elif isinstance(op, IfOp):
        branches = [list(_steps(region.block, target, times)) for region in op.regions]
        cycles = _BRANCH_CYCLES + _copies(yielded(op.then, YieldOp), op.results, target)
        yield _control(op, times * cycles, times * target.sync_cycles)
        yield from max(branches, key=lambda steps: sum(step.cycles for step in steps))
    elif isinstance(op, CallOp):
        body = op.callee.body
        cycles = _copies(op.arguments, body.block.args, target)
        cycles += _BRANCH_CYCLES + _copies(yielded(body, YieldOp), op.results, target)
        yield _control(op, times * cycles)
        yield from _steps(body.block, target, times)
    elif isinstance(op, AssignOp):
        yield _control(op, _copies(op.sent, op.operands[::2], target))


def _collective(op: CollectiveOp, target: Target, times: int) -> Step:
    """A ring: at each hop, every member passes one chunk on. An all-reduce goes round twice."""
    layout, members = layout_of(op.result), op.member_count
    chunk = math.ceil(math.prod(layout.shape) / (1 if op.SCATTERS else members))
    rounds = 0 if op.operator.data == "local" else 1 if op.SCATTERS or op.GATHERS else 2
    hops, size = times * rounds * (members - 1), chunk * layout.dtype.itemsize
    return Step(
        op,
        node_of(op),
        op.name.removeprefix("vertex."),
        compute=times * _local_copy(layout, target),
        exchange=hops * math.ceil(size / target.link_bytes_per_cycle),
        sync=hops * target.link_cycles,
        tiles=layout.tile_count,
        link_bytes=hops * size,
    )


def _loop(op: LoopOp, target: Target) -> tuple[int, int, int]:
    """The cycles to enter it, and the compute and the sync of each turn."""
    turn = _BRANCH_CYCLES + _copies(yielded(op.body, YieldOp), op.results, target)
    return _copies(op.operands, op.results, target), turn, op.conditional.data * target.sync_cycles


def _local_copy(layout: Layout, target: Target, cycles_per_byte: float = 0.25) -> int:
    return stream_cycles(
        target, layout.block, layout.dtype, cycles_per_byte * layout.dtype.itemsize, 138
    )


def _exchange(op: ExchangeOp, target: Target, times: int, needs_sync: bool) -> Step:
    layout, moved = layout_of(op.result), traffic(op, target)
    # Only what no piece covers is filled, by a store of 8 bytes a cycle.
    covered = sum(math.prod(map(len, ranges)) for _, _, ranges in op.placed_pieces())
    border = max(1 - covered / max(math.prod(layout.shape), 1), 0)
    fill = _local_copy(layout, target, border / 8) if op.fill is not None else 0
    return Step(
        op,
        node_of(op),
        "exchange",
        compute=times * fill,
        exchange=times * moved.cycles,
        sync=times * target.sync_cycles * needs_sync,
        tiles=layout.tile_count,
        exchanged_bytes=times * moved.received_bytes,
    )


def _compute_set(first: RunOp, target: Target, times: int) -> list[Step]:
    """The slowest vertex bears the cycles of the set, and hides the others."""
    steps = [_run(op, target, times) for op in first.compute_set()]
    slowest = max(steps, key=lambda step: step.compute)
    return [step if step is slowest else step._replace(compute=0) for step in steps]


def _run(op: RunOp, target: Target, times: int) -> Step:
    codelet = op.codelet.data
    operands, results = list(map(layout_of, op.operands)), list(map(layout_of, op.results))
    cycles = codelet.cycles(target, [x.block for x in operands], [y.block for y in results])
    # A tile that a list repeats runs its vertices one after another.
    depth = 1 if isinstance(results[0].tiles, int) else int(results[0].slots.max()) + 1
    return Step(
        op,
        node_of(op),
        vertex_name(codelet),
        compute=times * (target.launch_cycles + depth * int(cycles)),
        tiles=results[0].tile_count,
        macs=times * codelet.macs([x.shape for x in operands], [y.shape for y in results]),
    )


def _copies(values: Sequence[SSAValue], places: Sequence[SSAValue], target: Target) -> int:
    pairs = zip(values, places, strict=True)
    moved = [value for value, place in pairs if address_of(value) != address_of(place)]
    return sum(_local_copy(layout_of(value), target) for value in moved)


def _control(op: Operation, cycles: int, sync: int = 0) -> Step:
    tiles = max((layout_of(result).tile_count for result in op.results), default=1)
    return Step(op, node_of(op), op.name.removeprefix("vertex."), cycles, sync=sync, tiles=tiles)
