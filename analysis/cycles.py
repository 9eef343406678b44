"""Estimates of what each step of a vertex program costs. See docs/design/cost-model.md."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, compress, pairwise
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue, Use

from ..codelets.base import stream_cycles
from ..codelets.bits import SEED
from ..codelets.chance import StochasticCast
from ..codelets.elementwise import Map
from ..codelets.expression import Expression
from ..dialects.base import yielded
from ..dialects.module import Node, chip_of, ipus_of, node_of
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
    VariableType,
    VertexOp,
    YieldOp,
    layout_of,
    vertex_name,
)
from ..target import Target
from ..target.dtypes import kind
from .liveness import address_of
from .overlap import Turns, turns_of
from .rings import ring
from .starts import multicast_width, start_cycles
from .traffic import traffic

_BRANCH_CYCLES = 30
"""The overhead of one iteration of a loop, of a branch, or of a call."""
COUNTER_READ_CYCLES = 45
WAIT = "wait"
"""The kind of the step in which the busiest IPU of a pipeline waits for the others."""


class StepCost(NamedTuple):
    """The estimated cost of one step of a vertex program, over a whole run.

    The figures of a step in a loop are multiplied by the loop's count. A loop with no count is
    taken to run once, and a branch with no `odds` to go the costlier way.
    """

    op: Operation
    node: Node
    kind: str
    """The name of the vertex, or else of the op, such as "exchange" or "loop"."""
    compute: int = 0
    exchange: int = 0
    sync: int = 0
    tiles: int = 0
    exchanged_bytes: int = 0
    macs: int = 0
    link_bytes: int = 0
    overlapped: "StepCost | None" = None
    """The step with its cycles, if it adds none to the run, as a slower IPU works meanwhile."""
    turns: Sequence[Turns] = ()
    """For the step `WAIT`, the turns of its pipeline."""
    waiting: int | None = None
    """For the step `WAIT`, the busiest IPU."""

    def shared_by(self, runs: int) -> "StepCost":
        """Returns what falls to one of so many runs."""
        totals = ("compute", "exchange", "sync", "exchanged_bytes", "macs", "link_bytes")
        shared = self._replace(**{name: getattr(self, name) // runs for name in totals})
        return shared._replace(overlapped=self.overlapped and self.overlapped.shared_by(runs))

    @property
    def own(self) -> "StepCost":
        """The step with the cycles for which it keeps its IPU at work. A wait has none."""
        return _without_cycles(self) if self.kind == WAIT else self.overlapped or self

    def ipu(self, tiles: int) -> int:
        """Returns the IPU that it runs on, given the tiles of one."""
        if self.waiting is not None:
            return self.waiting
        types = (value.type for value in (*self.op.results, *self.op.operands))
        return next((t.data.tile_span[0] // tiles for t in types if isinstance(t, VariableType)), 0)

    def link(self, tiles: int) -> tuple[int, int] | None:
        """Returns the source and the destination of a copy between IPUs, or else None."""
        if not isinstance(self.op, IpuCopyOp):
            return None
        return layout_of(self.op.source).tile_span[0] // tiles, self.ipu(tiles)

    @property
    def cycles(self) -> int:
        return self.compute + self.exchange + self.sync


def _without_cycles(step: StepCost) -> StepCost:
    return step._replace(compute=0, exchange=0, sync=0)


def apportioned(total: int, weights: Iterable[int]) -> list[int]:
    """Returns whole parts of `total` in proportion to `weights`, or zeros if those are all 0."""
    ends = list(accumulate(weights, initial=0))
    return [b - a for a, b in pairwise(total * end // max(ends[-1], 1) for end in ends)]


def estimate_cycles(module: ModuleOp) -> list[StepCost]:
    """Returns the cost of each step of an allocated vertex program, in program order."""
    return list(_block_costs(module.body.block, chip_of(module), times=1))


def cycles_by_op(module: ModuleOp) -> dict[Operation, int]:
    """Returns what each op adds to the cycle counter whenever it runs, apart from its regions.

    The overhead of a loop's iteration is charged to its yield. The result is empty for a program
    that never reads the counter.
    """
    ops = [op for op in module.walk() if isinstance(op, VertexOp)]
    if not any(isinstance(op, CycleCountOp) for op in ops):
        return {}
    target, cycles = chip_of(module), dict[Operation, int]()
    for block in filter(None, {op.parent for op in ops}):
        for step in _block_costs(block, target, 1):
            if step.op.parent is block:
                cycles[step.op] = cycles.get(step.op, 0) + step.cycles
    for op in ops:
        if isinstance(op, LoopOp) and (end := op.body.block.last_op):
            cycles[op], cycles[end] = map(sum, _loop_overheads(op, target))
    return cycles


def _block_costs(block: Block, target: Target, times: int) -> Iterator[StepCost]:
    """Yields the cost of each step of a block that runs `times` times."""
    # Exchanges that follow each other, and do not feed each other, share one sync.
    arriving: set[SSAValue] = set()
    for op in block.ops:
        if isinstance(op, ExchangeOp) and _stands_in_for_generator(op):
            continue
        if isinstance(op, ExchangeOp):
            shares_sync = bool(arriving) and arriving.isdisjoint(op.operands)
            if not shares_sync:
                arriving.clear()
            if op.operands:
                arriving.add(op.result)
            yield _exchange(op, target, times, needs_sync=bool(op.operands) and not shares_sync)
        elif not isinstance(op, ConstantOp | InputOp | ParameterOp):
            if not isinstance(op, RunOp):
                yield from _op_costs(op, target, times)
            elif op.starts_set:
                yield from _compute_set(op, arriving, target, times)
            arriving.clear()


def _stands_in_for_generator(op: ExchangeOp) -> bool:
    """Whether `op` only brings a seed to casts that round by chance, as the chip's need none."""

    def rounds(use: Use) -> bool:
        codelet = use.operation.codelet.data if isinstance(use.operation, RunOp) else None
        if not isinstance(codelet, Expression):
            return isinstance(codelet, StochasticCast)
        terms = zip(codelet.terms, codelet.codelets, strict=True)
        return all(isinstance(x, StochasticCast) for term, x in terms if use.index in term.reads)

    return layout_of(op.result).dtype == SEED and all(map(rounds, op.result.uses))


def _op_costs(op: Operation, target: Target, times: int) -> Iterator[StepCost]:
    """Yields the costs of any op but an exchange or a run, and of the steps in its regions."""
    if isinstance(op, CycleCountOp):
        yield _control(op, times * COUNTER_READ_CYCLES)
    elif isinstance(op, IpuCopyOp):
        layout = layout_of(op.result)
        size = math.prod(layout.shape) * layout.dtype.itemsize
        cycles = times * math.ceil(size / target.link_bytes_per_cycle)
        sync, tiles = times * target.link_cycles, layout.tile_count
        yield StepCost(op, node_of(op), "ipu_copy", 0, cycles, sync, tiles, link_bytes=times * size)
    elif isinstance(op, CollectiveOp):
        yield _collective(op, target, times)
    elif isinstance(op, LoopOp):
        (entry, turn), runs = _loop_overheads(op, target), op.runs(times)
        yield _control(op, *(times * a + runs * b for a, b in zip(entry, turn, strict=True)))
        steps = _block_costs(op.body.block, target, runs)
        if op.period:
            steps = (step.shared_by(op.period.data) for step in steps)
        yield from _overlapped(op, list(steps), target, times) if op.micro_batches else steps
    elif isinstance(op, IfOp):
        cycles = _BRANCH_CYCLES + _copy_cycles(yielded(op.then, YieldOp), op.results, target)
        yield _control(op, times * cycles, times * target.sync_cycles)
        if op.odds is None:
            branches = (list(_block_costs(region.block, target, times)) for region in op.regions)
            yield from max(branches, key=lambda steps: sum(step.cycles for step in steps))
        else:
            taken = times * op.odds.data[0] // sum(op.odds.data)
            yield from _block_costs(op.then.block, target, taken)
            yield from _block_costs(op.otherwise.block, target, times - taken)
    elif isinstance(op, CallOp):
        body = op.callee.body
        cycles = _copy_cycles(op.arguments, body.block.args, target)
        cycles += _BRANCH_CYCLES + _copy_cycles(yielded(body, YieldOp), op.results, target)
        yield _control(op, times * cycles)
        yield from _block_costs(body.block, target, times)
    elif isinstance(op, AssignOp):
        yield _control(op, _copy_cycles(op.sent, op.operands[::2], target))


def _overlapped(loop: LoopOp, steps: list[StepCost], target: Target, times: int) -> list[StepCost]:
    """Returns the steps of a pipeline, of which the busiest IPU's and link's take the cycles.

    A last step holds the cycles in which that IPU waits, as while the pipeline fills. The links
    work at once, so only the busiest of those into an IPU keeps it at work.
    """
    assert loop.micro_batches is not None
    count, turns = loop.micro_batches.data, loop.runs(1)
    works = [not isinstance(step.op, IpuCopyOp) for step in steps]
    busy, each = Counter[int](), Counter[tuple[int, int | None]]()
    for step in compress(steps, works):
        outer = loop.body.block.find_ancestor_op_in_block(step.op)
        stage = outer.stage.data if isinstance(outer, LoopOp) and outer.stage else None
        busy[step.ipu(target.tiles)] += step.cycles
        each[step.ipu(target.tiles), stage] += step.cycles
    if not (busy and times):
        return steps
    ((busiest, own),) = busy.most_common(1)
    once = {key: n // (times * (turns if key[1] is None else count)) for key, n in each.items()}
    schedule = turns_of(once, count, turns)
    waits = max(times * sum(each.length * max(each.busy) for each in schedule) - own, 0)
    links = Counter[tuple[int, int] | None]()
    for step in steps:
        links[step.link(target.tiles)] += step.cycles
    slowest = max(filter(None, links), key=links.__getitem__, default=None)

    ranked = sorted(filter(None, links), key=lambda link: (links[link], link == slowest))
    longest_into = {link[1]: link for link in ranked}

    def in_the_run(step: StepCost) -> StepCost:
        link, ipu = step.link(target.tiles), step.ipu(target.tiles)
        if link == slowest if link else ipu == busiest:
            return step
        is_felt = link is None or link == longest_into[ipu]
        return _without_cycles(step)._replace(overlapped=step if is_felt else None)

    wait = StepCost(loop, node_of(loop), WAIT, sync=waits, turns=schedule, waiting=busiest)
    return [*map(in_the_run, steps), wait]


def _collective(op: CollectiveOp, target: Target, times: int) -> StepCost:
    """Returns the cost of a collective. An all-reduce is a reduce-scatter, then an all-gather."""
    given, results = list(map(layout_of, op.inputs)), list(map(layout_of, op.outputs))
    members, dtype = op.member_count, given[0].dtype
    fragments = (math.ceil(math.prod(y.shape) / (1 if op.SCATTERS else members)) for y in results)
    size = sum(fragments) * dtype.itemsize
    is_local = op.operator.data == "local"
    halves = [] if is_local else [True] if op.SCATTERS else [False] if op.GATHERS else [True, False]
    rings = [ring(members, size, ipus_of(op), reduces) for reduces in halves]
    compute = sum(_local_copy_cycles(layout, target) for layout in results)
    if halves[:1] == [True] and (steps := rings[0].steps):
        add = Map("max" if kind(dtype) == "b" else "add", dtype)
        share = math.ceil(sum(math.prod(x.block) for x in given) * (members - 1) / members / steps)
        compute += steps * (target.launch_cycles + add.cycles(target, [], [(share,)]))
    moving = sum(r.steps * math.ceil(r.step_bytes / target.link_bytes_per_cycle) for r in rings)
    return StepCost(
        op,
        node_of(op),
        op.name.removeprefix("vertex."),
        compute=times * compute,
        exchange=times * moving,
        sync=times * sum(r.steps for r in rings) * target.link_cycles,
        tiles=max(layout.tile_count for layout in results),
        link_bytes=times * len(rings) * (members - 1) * size,
    )


def _loop_overheads(op: LoopOp, target: Target) -> tuple[tuple[int, int], tuple[int, int]]:
    """Returns the compute and the sync cycles of entering a loop, and those of each iteration.

    It takes a sync to tell all tiles a limit, once, or a condition, each time.
    """
    entry = _copy_cycles(op.operands, op.results, target)
    turn = _BRANCH_CYCLES + _copy_cycles(yielded(op.body, YieldOp), op.results, target)
    sync = target.sync_cycles
    return (entry, op.is_limited * sync), (turn, op.conditional.data * sync)


def _local_copy_cycles(layout: Layout, target: Target, cycles_per_byte: float = 0.25) -> int:
    return stream_cycles(
        target, layout.block, layout.dtype, cycles_per_byte * layout.dtype.itemsize, 138
    )


def _exchange(op: ExchangeOp, target: Target, times: int, needs_sync: bool) -> StepCost:
    layout, moved = layout_of(op.result), traffic(op, target)
    # Only what no piece covers is filled, by a store of 8 bytes a cycle.
    covered = sum(math.prod(map(len, ranges)) for _, _, ranges in op.placed_pieces())
    border = max(1 - covered / max(math.prod(layout.shape), 1), 0)
    fill = _local_copy_cycles(layout, target, border / 8) if op.fill is not None else 0
    return StepCost(
        op,
        node_of(op),
        "exchange",
        compute=times * fill,
        exchange=times * moved.cycles,
        sync=times * target.sync_cycles * needs_sync,
        tiles=layout.tile_count,
        exchanged_bytes=times * moved.received_bytes,
    )


def _compute_set(
    first: RunOp, arrived: set[SSAValue], target: Target, times: int
) -> list[StepCost]:
    """Returns a cost for each vertex of a compute set. The slowest bears all the set's cycles.

    `arrived` holds the results of the exchanges just before it.
    """
    steps = [_run(op, target, times) for op in first.compute_set()]
    slowest = max(steps, key=lambda step: step.compute)
    cycles = slowest.compute
    if arrived:
        tiles = min(sum(step.tiles for step in steps), target.tiles)
        copies = min(max(map(multicast_width, arrived)), target.tiles)
        cycles += times * round(start_cycles(target, tiles, copies))
    steps = [step._replace(compute=cycles if step is slowest else 0) for step in steps]
    return [share for step in steps for share in _by_node(step, target)]


def _by_node(step: StepCost, target: Target) -> list[StepCost]:
    """Returns a vertex's cost, shared among the nodes of its expression as their terms cost."""
    op = step.op
    assert isinstance(op, RunOp)
    if op.nodes is None or not isinstance(expression := op.codelet.data, Expression):
        return [step]
    weights = Counter[Node]()
    costs = expression.term_cycles(target, layout_of(op.results[0]).block)
    for node, cycles in zip(op.term_nodes, costs, strict=True):
        weights[node] += cycles + 1
    shares = zip(weights, apportioned(step.compute, weights.values()), strict=True)
    return [step._replace(node=node, compute=share) for node, share in shares]


def _run(op: RunOp, target: Target, times: int) -> StepCost:
    codelet = op.codelet.data
    operands, results = list(map(layout_of, op.operands)), list(map(layout_of, op.results))
    cycles = codelet.cycles(target, [x.block for x in operands], [y.block for y in results])
    # A tile that a list repeats runs its vertices one after another.
    depth = 1 if isinstance(results[0].tiles, int) else int(results[0].slots.max()) + 1
    return StepCost(
        op,
        node_of(op),
        vertex_name(codelet),
        compute=times * (target.launch_cycles + depth * int(cycles)),
        tiles=results[0].tile_count,
        macs=times * codelet.macs([x.shape for x in operands], [y.shape for y in results]),
    )


def _copy_cycles(values: Sequence[SSAValue], places: Sequence[SSAValue], target: Target) -> int:
    """Returns the cycles to copy each value to its place, unless it is at that address already."""
    pairs = zip(values, places, strict=True)
    moved = [value for value, place in pairs if address_of(value) != address_of(place)]
    return sum(_local_copy_cycles(layout_of(value), target) for value in moved)


def _control(op: Operation, cycles: int, sync: int = 0) -> StepCost:
    tiles = max((layout_of(result).tile_count for result in op.results), default=1)
    return StepCost(
        op, node_of(op), op.name.removeprefix("vertex."), cycles, sync=sync, tiles=tiles
    )
