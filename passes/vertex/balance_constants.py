"""The `vertex-balance-constants` pass."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ...analysis.memory import emptiest_tiles, tile_key
from ...dialects.entries import programs_of
from ...dialects.module import chip_of, target_of, tile_count
from ...dialects.residents import residents_of
from ...dialects.vertex import ExchangeOp, OutputOp, VariableType, layout_of


def _is_movable(variable: SSAValue) -> bool:
    """Whether `variable` lies on a range of tiles, and its readers work wherever it lies."""
    reads_anywhere = all(isinstance(use.operation, ExchangeOp | OutputOp) for use in variable.uses)
    return reads_anywhere and isinstance(layout_of(variable).tiles, int)


@dataclass(frozen=True)
class VertexBalanceConstants(ModulePass):
    """Evens out the memory that constants take on each tile.

    Each constant that only exchanges and outputs read moves to the least loaded tiles of its IPU.
    One that entry points share counts once, and moves in all of them or in none.
    """

    name = "vertex-balance-constants"
    spans_entries: ClassVar[bool] = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        tiles, load = target_of(op).tiles, np.zeros(tile_count(op), np.int64)
        each = chip_of(op).tiles
        movable: list[list[SSAValue]] = []
        for declarations in residents_of(programs_of(op)):
            variables: list[SSAValue] = [held.result for held in declarations]
            if all(map(_is_movable, variables)):
                movable.append(variables)
            else:
                layout = layout_of(variables[0])
                load[tile_key(layout)] += layout.tile_bytes
        for variables in sorted(movable, key=lambda held: -layout_of(held[0]).tile_count):
            layout = layout_of(variables[0])
            base = layout.tile_span[0] // each * each
            first = base + emptiest_tiles(load[base : base + tiles], layout.tile_count)
            load[first : first + layout.tile_count] += layout.tile_bytes
            if first != layout.tiles:
                moved = VariableType(replace(layout, tiles=first))
                for variable in variables:
                    Rewriter.replace_value_with_new_type(variable, moved)
