"""The `tile-to-vertex` pass, which lowers the `tile` dialect."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ..codelets.bits import SEED, Distribution, Random
from ..dialects import ipu, tile, vertex
from ..dialects.attributes import Flag
from ..dialects.ipu import GraphBuilder, Tensor
from ..dialects.literals import from_literal
from ..dialects.module import ipu_of, target_of
from ..dialects.narrowing import WATCHED, is_set
from ..dialects.types import spec_of, tensor_type
from ..dialects.vertex import Axis, Layout, VariableType, layout_of
from ..passes.rewriting import blamed_on, replace_op
from ..target.dtypes import FLOAT32, INT32
from .carried_shards import carried_tiles
from .tiling.vertex_builder import VertexBuilder

_MAX_RUNS = 64
"""The most runs of indices for which a gather is an exchange. With more, vertices do it."""


def index_runs(indices: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Cuts `indices` into evenly spaced runs: the first index, the step and the length of each."""
    start = 0
    while start < len(indices):
        stop = min(start + 2, len(indices))
        step = indices[stop - 1] - indices[start]
        while stop < len(indices) and indices[stop] - indices[stop - 1] == step:
            stop += 1
        yield indices[start], step, stop - start
        start = stop


class _TileOpLowering:
    """Builds the vertex ops for one `tile` op."""

    def __init__(self, op: Operation, allows_inplace: bool) -> None:
        self.op, self.allows_inplace = op, allows_inplace
        self.graph = GraphBuilder.before(op)
        self.tiles = VertexBuilder(self.graph.inserter, op.location, target_of(op), ipu_of(op))
        self.tiles.may_overflow = is_set(op, WATCHED)  # the user chose these types

    def results(self) -> Sequence[SSAValue]:
        """The variables that hold the op's results."""
        match op := self.op:
            case tile.PutOp() | tile.ReplicateOp():
                return [self._put(op, op.input)]
            case tile.GatherOp():
                return [self._put(op, self._rows(self.graph.tensor(op.input), op.indices.data))]
            case tile.MapOp():
                return self._map(op) if op.operands else self._generate(op)
            case tile.RandomOp():
                return [self._random(op)]
            case tile.CycleCountOp():
                type = VariableType(op.layout(spec_of(op.result)))
                return self.tiles.insert(vertex.CycleCountOp.make([], [type])).results
            case _:
                assert isinstance(op, tile.BarrierOp)
                held = list(map(self._place, op.operands, op.layouts))
                types = [variable.type for variable in held]
                return self.tiles.insert(vertex.BarrierOp.make(held, types)).results

    def read(self, variable: SSAValue) -> SSAValue:
        """`variable` as a tensor, for the ops that are not lowered yet."""
        type = tensor_type(*layout_of(variable).spec)
        return self.tiles.insert(vertex.ReadOp.make([variable], [type])).result

    def _place(self, value: SSAValue, layout: Layout) -> SSAValue:
        return self.tiles.insert(vertex.PlaceOp.make([value], [VariableType(layout)])).result

    def _put(self, op: tile.TileOp, value: SSAValue, number: int = 0) -> SSAValue:
        """A variable that holds `value`, broadcast if need be, laid out as a result of `op`."""
        spec = spec_of(op.results[number])
        if spec_of(value) != spec:
            value = self.graph.op(ipu.BroadcastOp, self.graph.tensor(value), shape=spec.shape).value
        return self._place(value, op.layout(spec))

    def _rows(self, x: Tensor, indices: Sequence[int]) -> SSAValue:
        """The rows of `x` at `indices`: as views if they form few runs, or else as a gather."""
        runs = list(index_runs(indices))
        if len(runs) > _MAX_RUNS:
            positions = self.graph.constant(np.array(indices, INT32))
            return self.graph.op(ipu.GatherOp, x, positions, axis=0).value
        pieces = [self._evenly_spaced_rows(x, *run) for run in runs]
        return (self.graph.op(ipu.ConcatOp, *pieces, axis=0) if pieces[1:] else pieces[0]).value

    def _evenly_spaced_rows(self, x: Tensor, first: int, step: int, count: int) -> Tensor:
        if step == 0:
            return self.graph.op(ipu.BroadcastOp, x[first : first + 1], shape=(count, *x.shape[1:]))
        low, high = sorted((first, first + step * (count - 1)))
        rows = x[low : high + 1 : abs(step)]
        return rows if step > 0 else rows.flip(0)

    def _map(self, op: tile.MapOp) -> Sequence[SSAValue]:
        operands = map(self._place, op.operands, op.operand_layouts)
        inplace = op.inplace.data if op.inplace is not None and self.allows_inplace else None
        results = self.tiles.run_all(op.codelet.data, *operands, inplace=inplace)
        run = results[0].owner
        assert isinstance(run, vertex.RunOp)
        run.attributes[vertex.HAND_PLACED] = Flag(True)
        return results

    def _generate(self, op: tile.MapOp) -> list[SSAValue]:
        types = [VariableType(layout) for layout in op.generated_layouts()]
        run = self.tiles.insert(vertex.RunOp.make([], types, codelet=op.codelet))
        return [self._put(op, self.read(made), made.index) for made in run.results]

    def _random(self, op: tile.RandomOp) -> SSAValue:
        shards, size = op.layout(spec_of(op.result)), op.size.data
        flat = replace(shards, shape=(shards.tile_count * size,), axes=(Axis(0, size, size),))
        seed = self._place(self.graph.op(ipu.SeedOp).value, flat.scalar(SEED))
        blank = self.tiles.exchange(flat, fill=np.zeros((), FLOAT32))
        codelet = Random(from_literal(op.distribution.data, Distribution))
        drawn = self.graph.tensor(self.read(self.tiles.run(codelet, seed, blank, inplace=1)))
        return self._put(op, drawn.reshape(*shards.shape).value)


def _pin(argument: SSAValue, tiles: Sequence[int]) -> None:
    """Places an argument of a loop's body before all else reads it, which decides its layout."""
    loop = argument.owner.parent_op()
    assert loop is not None
    graph, readers = GraphBuilder.after(argument), list(argument.uses)
    builder = VertexBuilder(graph.inserter, loop.location, target_of(loop), ipu_of(loop))
    variable = builder.place_tensor(graph.tensor(argument), tile.sharded(spec_of(argument), tiles))
    pinned = builder.read_tensor(graph, variable).value
    for use in readers:
        use.operation.operands[use.index] = pinned


@dataclass(frozen=True)
class TileToVertex(ModulePass):
    """Lowers `tile` ops, whose data the user placed by hand, to vertices and exchanges.

    A value that stays on its tiles costs no exchange, and a loop carries it there. The vertices
    meet the rest of the graph through `vertex.place` and `vertex.read`.
    """

    name = "tile-to-vertex"

    inplace: bool = True

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        placed = [o for o in op.walk() if isinstance(o, tile.TileOp | tile.BarrierOp)]
        for argument, tiles in carried_tiles(op).items() if placed else ():
            _pin(argument, tiles)
        for inner in placed:
            with blamed_on(inner):
                lowering = _TileOpLowering(inner, self.inplace)
                replace_op(inner, [lowering.read(result) for result in lowering.results()])
