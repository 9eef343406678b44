"""The `vertex-merge-compute-sets` pass."""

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
"""The ops that move earlier together with a vertex that reads their result."""
_REORDERABLE = RunOp | _FEEDERS | vertex.OutputOp | vertex.SeedOp
"""The ops that a vertex may move past."""


def plan_compute_sets(ops: Sequence[Operation], tiles: int) -> dict[Operation, int]:
    """Returns the number of the compute set that each vertex joins, or each other op precedes.

    A vertex takes the first set in which its operands can be ready and its tiles are idle. Each
    tile keeps the order of its own vertices, and nothing moves unless it saves a set.
    """
    set_of: dict[Operation, int] = {}
    ready: dict[SSAValue, int] = {}
    last_read: dict[SSAValue, int] = {}
    idle_from, sets = np.zeros(tiles, np.int64), 0
    for op in ops:
        earliest = max((ready.get(value, 0) for value in op.operands), default=0)
        if not isinstance(op, RunOp):
            set_of[op] = sets
            ready.update(dict.fromkeys(op.results, earliest if isinstance(op, _FEEDERS) else sets))
            last_read.update(dict.fromkeys(op.operands, sets))
            continue
        if op.inplace is not None:
            earliest = max(earliest, last_read.get(op.operands[op.inplace.data], 0))
        keys = [tile_key(layout_of(result)) for result in op.results]
        set_of[op] = chosen = max(earliest, *(int(idle_from[key].max()) for key in keys))
        for key in keys:
            idle_from[key] = chosen + 1
        ready.update(dict.fromkeys(op.results, chosen + 1))
        sets = max(sets, chosen + 1)
        _hoist_feeders(op, set_of)
    return set_of


def _hoist_feeders(run: RunOp, set_of: dict[Operation, int]) -> None:
    """Moves the ops that `run` depends on ahead of its compute set."""
    needed = list(run.operands)
    while needed:
        feeder = needed.pop().owner
        if isinstance(feeder, Operation) and set_of.get(feeder, 0) > set_of[run]:
            set_of[feeder] = set_of[run]
            needed += feeder.operands


def _merge(block: Block, tiles: int) -> None:
    order: list[Operation] = []
    for reorderable, group in groupby(block.ops, lambda op: isinstance(op, _REORDERABLE)):
        ops = list(group)
        if reorderable:
            set_of = plan_compute_sets(ops, tiles)
            ops.sort(key=lambda op: (set_of[op], isinstance(op, RunOp)))
            for before, op in zip([None, *ops], ops, strict=False):
                if isinstance(op, RunOp):
                    joins = isinstance(before, RunOp) and set_of[before] == set_of[op]
                    op.set(joins=joins or None)
        order += ops
    if order != list(block.ops):
        block.add_ops([block.detach_op(op) for op in order])


@dataclass(frozen=True)
class VertexMergeComputeSets(ModulePass):
    """Lets vertices on disjoint tiles share a compute set, so that their cycles overlap.

    An allocated program stays as it is, since its addresses rely on its order.
    """

    name = "vertex-merge-compute-sets"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        runs = [inner for inner in op.walk() if isinstance(inner, RunOp)]
        if all(run.addresses is None for run in runs):
            for block in dict.fromkeys(run.parent for run in runs):
                assert block is not None
                _merge(block, tile_count(op))
