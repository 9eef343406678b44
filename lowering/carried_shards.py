"""Finds the tiles on which the user has placed the values that loops carry."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ..dialects import ipu, tile
from ..dialects.base import yielded
from ..dialects.types import spec_of

Tiles = tuple[int, ...]
"""The tile of each row of a tensor. It is empty if the user has not chosen them."""


def carried_tiles(module: ModuleOp) -> dict[SSAValue, Tiles]:
    """Returns the tiles of each argument of a loop's body whose rows were placed by hand.

    They are the tiles of the value that the body yields, or else those of the initial value.
    """
    known, carried = defaultdict[SSAValue, Tiles](tuple), dict[SSAValue, Tiles]()

    def visit(op: Operation) -> None:
        arguments = op.body.block.args[1:] if isinstance(op, ipu.LoopOp) else ()
        known.update(zip(arguments, [known[x] for x in op.operands], strict=False))
        for inner in (inner for region in op.regions for inner in region.ops):
            visit(inner)
        known.update(zip(op.results, _result_tiles(op, known), strict=False))
        carried.update(zip(arguments, [known[y] for y in op.results], strict=False))

    visit(module)
    return {x: tiles for x, tiles in carried.items() if tiles and math.prod(spec_of(x).shape)}


def _result_tiles(op: Operation, known: Mapping[SSAValue, Tiles]) -> Sequence[Tiles]:
    """Returns the tiles of the results, which control flow and views of whole rows pass on."""

    def either(first: Sequence[SSAValue], second: Sequence[SSAValue]) -> list[Tiles]:
        return [known[a] or known[b] for a, b in zip(first, second, strict=True)]

    match op:
        case tile.TileOp():
            return [op.tiles.data] * len(op.results)
        case tile.BarrierOp():
            return op.tiles.data
        case ipu.LoopOp():
            return either(yielded(op.body, ipu.YieldOp), op.operands)
        case ipu.IfOp():
            return either(yielded(op.then, ipu.YieldOp), yielded(op.otherwise, ipu.YieldOp))
        case ipu.ReshapeOp() if spec_of(op.result).shape[:1] == spec_of(op.input).shape[:1]:
            return [known[op.input]]
        case ipu.SliceOp() if known[op.input]:
            return [known[op.input][op.starts.data[0] : op.stops.data[0] : op.steps.data[0]]]
        case ipu.ConcatOp() if op.axis.data == 0 and all(known[x] for x in op.operands):
            return [tuple(number for x in op.operands for number in known[x])]
        case _:
            return ()
