"""Makes a second program use the weights and the state of a first, where they lie on the chip.

The passes of the first note its choices, and those of the second follow them.
"""

from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ...analysis.memory import tile_key
from ...dialects import ipu, vertex
from ...dialects.module import ipu_of, node_of, set_ipu, tile_count
from ...dialects.vertex import Layout, layout_of
from ...dialects.views import Chain
from ...driver.pipeline.edits import Pipeline
from ...lowering.emitter import Emitter
from ...lowering.ipu_to_vertex import IpuToVertex
from ...lowering.tiling.lazy_tensor import Part
from ...passes.ipu.shard import IpuShard
from ...target.dtypes import Array

_Key = tuple[Attribute, int]
"""A constant's value or a parameter's name, and its IPU."""


class _Home(NamedTuple):
    """The op that holds a tensor on the tiles, and the views of the tensor that it holds."""

    op: Operation
    views: Chain


@dataclass(eq=False)
class Residence:
    """Where the first program has put its nodes and its permanent tensors."""

    ipus: dict[str, int] = field(default_factory=dict[str, int])
    homes: dict[_Key, _Home] = field(default_factory=dict[_Key, _Home])
    module: ModuleOp | None = None
    shared: dict[Operation, Operation] = field(default_factory=dict[Operation, Operation])
    """For each permanent op of the second program that is one of the first, that one."""
    added_bytes: Array = field(default_factory=lambda: np.zeros(1, np.int64))
    """What the second program's own constants add to each tile."""

    def noting(self, pipeline: Pipeline) -> Pipeline:
        """Returns the pipeline for the first program."""
        edited = pipeline.insert_after("ipu-shard", _NoteIpus(self))
        return edited.replace("ipu-to-vertex", _ToVertex(residence=self))

    def following(self, pipeline: Pipeline, ipus: int) -> Pipeline:
        """Returns the pipeline for the second program."""
        edited = pipeline.replace("ipu-shard", _FollowIpus(ipus, residence=self))
        edited = edited.replace("ipu-to-vertex", _ToVertex(residence=self, follows=True))
        edited = edited.insert_before("vertex-allocate", _ReserveOthers(self))
        return edited.without("vertex-balance-constants")


def _permanent_ops(module: ModuleOp | None) -> list[vertex.VertexOp]:
    ops = module.walk() if module else ()
    return [op for op in ops if isinstance(op, vertex.VertexOp) and op.is_permanent]


@dataclass(frozen=True)
class _NoteIpus(ModulePass):
    name = "ipu-note-ipus"

    residence: Residence

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        workers = (inner for inner in op.ops if not isinstance(inner, ipu.IpuCopyOp))
        self.residence.ipus = {node_of(inner).name: ipu_of(inner) for inner in workers}


@dataclass(frozen=True)
class _FollowIpus(IpuShard):
    consults: ClassVar[tuple[str, ...]] = ("ipus",)

    residence: Residence = field(default_factory=Residence)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for inner in op.ops if self.ipus > 1 else ():
            sources = [x.owner for x in inner.operands if isinstance(x.owner, Operation)]
            after = max(map(ipu_of, sources), default=0)
            set_ipu(inner, self.residence.ipus.get(node_of(inner).name, after))
        super().apply(ctx, op)


class _Emitter(Emitter):
    def __init__(self, module: ModuleOp, share: float, residence: Residence, follows: bool) -> None:
        super().__init__(module, share)
        self._residence, self._follows = residence, follows
        if follows:
            residence.shared = {}
        else:
            residence.homes, residence.module = {}, module

    def _key(self, part: Part) -> _Key | None:
        match op := part.source.owner:
            case ipu.ConstantOp():
                return op.value, ipu_of(op)
            case ipu.ParameterOp():
                return op.tensor, ipu_of(op)
            case _:
                return None

    def _home(self, part: Part) -> _Home | None:
        key = self._key(part)
        home = self._residence.homes.get(key) if key and self._follows else None
        return home if home and home.op.parent else None

    def home_for(self, part: Part, wanted: Layout | None) -> tuple[Layout, Chain]:
        if (home := self._home(part)) is None:
            return super().home_for(part, wanted)
        layout = layout_of(home.op.results[0])
        assert isinstance(layout.tiles, int)
        return replace(layout, tiles=layout.tiles % self.target.tiles), home.views

    def create(self, part: Part, layout: Layout, views: Chain) -> SSAValue:
        variable, key = super().create(part, layout, views), self._key(part)
        op = variable.owner
        assert isinstance(op, Operation)
        if home := self._home(part):
            self._residence.shared[op] = home.op
        elif key and not self._follows:
            self._residence.homes.setdefault(key, _Home(op, views))
        return variable


@dataclass(frozen=True)
class _ToVertex(IpuToVertex):
    residence: Residence = field(default_factory=Residence)
    follows: bool = False

    def emitter(self, module: ModuleOp) -> Emitter:
        return _Emitter(module, self.memory_share, self.residence, self.follows)


@dataclass(frozen=True)
class _ReserveOthers(ModulePass):
    """Adds the constants that only the first program reads, as they stay on the chip."""

    name = "vertex-reserve-others"

    residence: Residence

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        residence, own = self.residence, _permanent_ops(op)
        residence.added_bytes = np.zeros(tile_count(op), np.int64)
        for layout in (layout_of(x.results[0]) for x in own if x not in residence.shared):
            residence.added_bytes[tile_key(layout)] += layout.tile_bytes
        present = {residence.shared.get(x) for x in own}
        for other in (x for x in _permanent_ops(residence.module) if x not in present):
            unread = vertex.ConstantOp.make([], other.result_types, value=_zeros(other))
            unread.location = other.location
            Rewriter.insert_op(unread, InsertPoint.at_start(op.body.block))


def _zeros(op: Operation) -> Array:
    shape, dtype = layout_of(op.results[0]).spec
    return np.broadcast_to(np.zeros((), dtype), shape)
