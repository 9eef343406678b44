"""The `vertex-balance-constants` pass."""

from dataclasses import dataclass, replace

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...analysis.memory import tile_key
from ...dialects.module import target_of, tile_count
from ...dialects.vertex import ExchangeOp, OutputOp, VariableType, VertexOp, layout_of


def _is_movable(variable: SSAValue) -> bool:
    """Whether `variable` lies on a range of tiles, and its readers work wherever it lies."""
    reads_anywhere = all(isinstance(use.operation, ExchangeOp | OutputOp) for use in variable.uses)
    return reads_anywhere and isinstance(layout_of(variable).tiles, int)


@dataclass(frozen=True)
class VertexBalanceConstants(ModulePass):
    """Evens out the memory that constants take on each tile.

    Each constant that only exchanges and outputs read moves to the least loaded tiles of its IPU.
    """

    name = "vertex-balance-constants"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        permanent = (o for o in op.walk() if isinstance(o, VertexOp) and o.is_permanent)
        tiles, load = target_of(op).tiles, np.zeros(tile_count(op), np.int64)
        movable: list[SSAValue] = []
        for variable in (variable for owner in permanent for variable in owner.variables):
            if _is_movable(variable):
                movable.append(variable)
            else:
                load[tile_key(layout_of(variable))] += layout_of(variable).tile_bytes
        for variable in sorted(movable, key=lambda v: -layout_of(v).tile_count):
            layout = layout_of(variable)
            base = layout.tile_span[0] // tiles * tiles
            sums = np.append(0, load[base : base + tiles].cumsum())
            first = base + int((sums[layout.tile_count :] - sums[: -layout.tile_count]).argmin())
            load[first : first + layout.tile_count] += layout.tile_bytes
            if first != layout.tiles:
                moved = VariableType(replace(layout, tiles=first))
                Rewriter.replace_value_with_new_type(variable, moved)
