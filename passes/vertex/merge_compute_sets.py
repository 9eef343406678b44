"""Lets vertices on disjoint tiles share a compute set, so that their cycles overlap."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass

from ...analysis.memory import tile_key
from ...dialects import vertex
from ...dialects.module import tile_count
from ...dialects.vertex import RunOp, layout_of

_FEEDERS = vertex.ExchangeOp | vertex.ConstantOp | vertex.InputOp | vertex.ParameterOp
"""They move up with a vertex that reads them."""
_PASSABLE = RunOp | _FEEDERS | vertex.OutputOp | vertex.SeedOp
"""No vertex moves past any other op."""


def plan_stages(ops: Sequence[Operation], tiles: int) -> dict[Operation, int]:
    """Stage i is some ops that are not vertices, and then compute set i.

    A vertex takes the first set in which its operands can be ready and its tiles are idle. Each
    tile keeps the order of its own vertices, and nothing moves unless it saves a set.
    """
    stage: dict[Operation, int] = {}
    ready: dict[SSAValue, int] = {}
    last_read: dict[SSAValue, int] = {}
    idle_from, sets = np.zeros(tiles, np.int64), 0
    for op in ops:
        earliest = max((ready.get(value, 0) for value in op.operands), default=0)
        if not isinstance(op, RunOp):
            stage[op] = sets
            ready.update(dict.fromkeys(op.results, earliest if isinstance(op, _FEEDERS) else sets))
            last_read.update(dict.fromkeys(op.operands, sets))
            continue
        if op.inplace is not None:
            earliest = max(earliest, last_read.get(op.operands[op.inplace.data], 0))
        keys = [tile_key(layout_of(result)) for result in op.results]
        stage[op] = chosen = max(earliest, *(int(idle_from[key].max()) for key in keys))
        for key in keys:
            idle_from[key] = chosen + 1
        ready.update(dict.fromkeys(op.results, chosen + 1))
        sets = max(sets, chosen + 1)
        _bring_feeders(op, stage)
    return stage


def _bring_feeders(run: RunOp, stage: dict[Operation, int]) -> None:
    needed = list(run.operands)
    while needed:
        feeder = needed.pop().owner
        if isinstance(feeder, Operation) and stage.get(feeder, 0) > stage[run]:
            stage[feeder] = stage[run]
            needed += feeder.operands


def _merge(block: Block, tiles: int) -> None:
    order: list[Operation] = []
    for passable, group in groupby(block.ops, lambda op: isinstance(op, _PASSABLE)):
        ops = list(group)
        if passable:
            stage = plan_stages(ops, tiles)
            ops.sort(key=lambda op: (stage[op], isinstance(op, RunOp)))
            for before, op in zip([None, *ops], ops, strict=False):
                if isinstance(op, RunOp):
                    joins = isinstance(before, RunOp) and stage[before] == stage[op]
                    op.set(joins=joins or None)
        order += ops
    if order != list(block.ops):
        block.add_ops([block.detach_op(op) for op in order])


@dataclass(frozen=True)
class VertexMergeComputeSets(ModulePass):
    """An allocated program stays as it is, since its addresses rely on its order."""

    name = "vertex-merge-compute-sets"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        runs = [inner for inner in op.walk() if isinstance(inner, RunOp)]
        if all(run.addresses is None for run in runs):
            for block in dict.fromkeys(run.parent for run in runs):
                assert block is not None
                _merge(block, tile_count(op))
