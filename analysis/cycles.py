"""Estimates of what each step of a vertex program costs. docs/cost-model.md states the model."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from ..codelets.base import stream_cycles
from ..dialects.module import Node, node_of, target_of
from ..dialects.vertex import ExchangeOp, Layout, LoopOp, RunOp, layout_of, vertex_name
from ..target import Target
from .liveness import address_of
from .traffic import traffic

_LOOP_CYCLES = 30
"""To count one iteration and branch."""


class Step(NamedTuple):
    """The figures are for a whole run: those of a loop's body are multiplied by its count."""

    op: Operation
    node: Node
    kind: str
    """A vertex's name, "exchange" or "loop"."""
    compute: int = 0
    exchange: int = 0
    sync: int = 0
    tiles: int = 0
    exchanged_bytes: int = 0
    macs: int = 0


def estimate_cycles(module: ModuleOp) -> list[Step]:
    return list(_steps(module.body.block, target_of(module), times=1))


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
        elif isinstance(op, RunOp):
            arriving.clear()
            yield _run(op, target, times)
        elif isinstance(op, LoopOp):
            arriving.clear()
            yield _loop(op, target, times)
            yield from _steps(op.body.block, target, times * op.count.data)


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


def _loop(op: LoopOp, target: Target, times: int) -> Step:
    def copies(values: list[SSAValue]) -> int:
        pairs = zip(values, op.results, strict=True)
        moved = [value for value, result in pairs if address_of(value) != address_of(result)]
        return sum(_local_copy(layout_of(value), target) for value in moved)

    cycles = copies(list(op.operands)) + op.count.data * (_LOOP_CYCLES + copies(list(op.yielded)))
    tiles = max((layout_of(result).tile_count for result in op.results), default=1)
    return Step(op, node_of(op), "loop", compute=times * cycles, tiles=tiles)
