"""The `vertex-spread-small-variables` pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.utils.disjoint_set import DisjointSet

from ...analysis.liveness import Liveness
from ...analysis.memory import emptiest_tiles, tile_key
from ...dialects import vertex
from ...dialects.base import yielded
from ...dialects.entries import entry_name
from ...dialects.module import chip_of, target_of, tile_count
from ...dialects.vertex import VariableType, has_addresses, layout_of
from ...utils.xdsl_internals import set_type

_TOLERATED_SHARE = 0.02
"""The share of a tile that small variables may take beyond their mean, before any is moved."""
_BY_PLACE = vertex.BarrierOp | vertex.CycleCountOp | vertex.FunctionOp
"""The ops whose variables are where a user, or a function's type, has put them."""


def _ties(op: Operation) -> Iterator[Sequence[SSAValue]]:
    """Yields the groups of variables that `op` needs on the same tiles."""
    if isinstance(op, vertex.RunOp):
        yield (*op.operands, *op.results)
    elif isinstance(op, vertex.LoopOp):
        final = yielded(op.body, vertex.YieldOp)
        yield from zip(op.operands, op.carried, final, op.results, strict=True)
    elif isinstance(op, vertex.IfOp):
        branches = (yielded(region, vertex.YieldOp) for region in op.regions)
        yield from zip(op.results, *branches, strict=True)
    elif isinstance(op, vertex.AssignOp):
        yield from zip(op.operands[::2], op.sent, strict=True)


def plan_moves(module: ModuleOp) -> dict[SSAValue, int]:
    """Returns by how many tiles to move each variable, so that all tiles hold about as much.

    A variable counts by its bytes on a tile, times the share of the steps in which it is live.
    """
    target, each = target_of(module), chip_of(module).tiles
    liveness = Liveness(module, is_allocated=False)
    tied = DisjointSet([value for buffer in liveness.buffers for value in buffer.values])
    for first, *others in (group for op in liveness.steps for group in _ties(op)):
        for other in others:
            tied.union(first, other)
    groups: dict[SSAValue, list[SSAValue]] = {}
    weights: dict[SSAValue, float] = {}
    for buffer in liveness.buffers:
        groups.setdefault(root := tied.find(buffer.values[0]), []).extend(buffer.values)
        share = sum(last - first + 1 for first, last in buffer.spans) / len(liveness.steps)
        weights[root] = weights.get(root, 0) + share * buffer.layout.tile_bytes
    load, piled, small = (
        np.zeros(tile_count(module)),
        np.zeros(tile_count(module)),
        list[SSAValue](),
    )
    for root, values in groups.items():
        layout = layout_of(root)
        is_small = 2 * layout.tile_count <= target.tiles > layout.tile_span[0] % each
        if is_small and all(isinstance(layout_of(x).tiles, int) for x in values):
            small.append(root)
            piled[tile_key(layout)] += weights[root]
        else:
            load[tile_key(layout)] += weights[root]
    by_ipu = piled.reshape(-1, each)
    if (by_ipu.max(axis=1) - by_ipu.mean(axis=1)).max() <= _TOLERATED_SHARE * target.data_bytes:
        return {}
    moves: dict[SSAValue, int] = {}
    for root in sorted(small, key=lambda root: -weights[root] * layout_of(root).tile_count):
        start, stop = layout_of(root).tile_span
        base = start // each * each
        first = base + emptiest_tiles(load[base : base + target.tiles], stop - start)
        load[first : first + stop - start] += weights[root]
        moves.update(dict.fromkeys(groups[root], first - start))
    return moves


@dataclass(frozen=True)
class VertexSpreadSmallVariables(ModulePass):
    """Moves variables that take few tiles apart, if they pile up on the first tiles of an IPU.

    A training step keeps hundreds of them: the statistics of its norms, and each bias with its
    gradient and its optimizer's state. Variables that meet in a vertex move together, so no
    exchange is added. Entry points, and programs with anything placed by hand, stay as they are.
    """

    name = "vertex-spread-small-variables"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        by_hand = (
            isinstance(x, _BY_PLACE) or vertex.HAND_PLACED in x.attributes for x in op.walk()
        )
        if entry_name(op) or has_addresses(op) or any(by_hand):
            return
        for value, shift in plan_moves(op).items():
            if shift:
                layout = layout_of(value)
                set_type(value, VariableType(layout.starting_at(layout.tile_span[0] + shift)))
