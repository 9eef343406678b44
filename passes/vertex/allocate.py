"""The `vertex-allocate` pass."""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...analysis.liveness import Buffer, Liveness
from ...analysis.memory import tile_key
from ...dialects.module import tile_count
from ...dialects.vertex import BarrierOp, VertexOp
from ...target.dtypes import Array
from ..explaining import explain


def plan_addresses(buffers: list[Buffer], tiles: int) -> dict[Buffer, int]:
    """Returns an address for each buffer, such that no two overlap while both are live.

    Permanent buffers stack up from 0, those on the most tiles first and otherwise in their order,
    so that linked entry points agree. The others go above them, largest first, each in the lowest
    gap that fits.
    """
    addresses: dict[Buffer, int] = {}
    floor = np.zeros(tiles, np.int64)
    for buffer in sorted((b for b in buffers if b.permanent), key=lambda b: -b.layout.tile_count):
        key = tile_key(buffer.layout)
        addresses[buffer] = int(floor[key].max())
        floor[key] = addresses[buffer] + buffer.layout.tile_bytes

    temporaries = sorted(
        (b for b in buffers if not b.permanent), key=lambda b: -b.layout.tile_bytes
    )
    # What is placed so far: first and last step, lowest tile and one past the highest, bytes.
    spans, count = sum(len(b.spans) for b in temporaries), 0
    first, last, low, high = np.zeros((4, spans), np.int32)
    start, end = np.zeros((2, spans), np.int64)
    for buffer in temporaries:
        layout, size = buffer.layout, buffer.layout.tile_bytes
        lowest, beyond = layout.tile_span
        meets = ((first[:count] <= b) & (last[:count] >= a) for a, b in buffer.spans)
        shares_tiles = (low[:count] < beyond) & (high[:count] > lowest)
        (rivals,) = (reduce(np.logical_or, meets) & shares_tiles).nonzero()
        bottom = int(floor[tile_key(layout)].max())
        addresses[buffer] = address = _lowest_gap(bottom, size, start[rivals], end[rivals])
        for span in buffer.spans:
            first[count], last[count], low[count], high[count] = *span, lowest, beyond
            start[count], end[count] = address, address + size
            count += 1
    return addresses


def _lowest_gap(bottom: int, size: int, starts: Array, ends: Array) -> int:
    """Returns the first address from `bottom` at which `size` bytes lie outside these ranges."""
    order = starts.argsort(kind="stable")
    free_from = np.maximum.accumulate(np.concatenate(([bottom], ends[order])))
    (gaps,) = (free_from[:-1] + size <= starts[order]).nonzero()
    return int(free_from[gaps[0] if len(gaps) else -1])


def _resolve_aliases(module: ModuleOp) -> None:
    """Replaces the results of each barrier by its operands, now that the order of ops is final."""
    for barrier in [op for op in module.walk() if isinstance(op, BarrierOp) and op.results]:
        bare = BarrierOp.make(barrier.operands)
        bare.location = barrier.location
        Rewriter.replace_op(barrier, bare, list(barrier.operands))


@dataclass(frozen=True)
class VertexAllocate(ModulePass):
    """Gives every variable an address in tile memory.

    Two variables share bytes only if their lifetimes or their tiles are disjoint.

    An `inplace` whose operand is still needed is dropped. The pass does not ask whether the
    result fits, so that a program which does not can still be reported on.
    """

    name = "vertex-allocate"

    explain_inplace: bool = False

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        _resolve_aliases(op)
        liveness = Liveness(op, is_allocated=False)
        for run in liveness.illegal_inplace:
            run.set(inplace=None)
            if self.explain_inplace:
                explain(run, "dropped; the variable is still needed")
        planned = plan_addresses(liveness.buffers, tile_count(op))
        address = {value: at for buffer, at in planned.items() for value in buffer.values}
        for step in liveness.steps:
            if isinstance(step, VertexOp) and step.variables:
                step.set(addresses=[address[variable] for variable in step.variables])
