"""The state of the lowering to vertices: what each tensor has become, and where data is stored."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import numpy as np
from xdsl.builder import Builder
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from ..dialects import ipu, vertex
from ..dialects.ipu.base import PureOp
from ..dialects.module import target_of
from ..dialects.types import Spec, spec_of
from ..dialects.vertex import Layout, Piece, VariableType, layout_of
from ..dialects.views import (
    Chain,
    Transpose,
    View,
    apply_chain,
    chain_shape,
    invert_chain,
    simplify_chain,
)
from ..passes.rewriting import blamed_on
from ..target.dtypes import Shape
from .pending import Part, Pending, source_spec
from .vertex_builder import VertexBuilder

Lowering = Callable[["Emitter", Any], Pending | Sequence[Pending]]
_Lowering = TypeVar("_Lowering", bound=Lowering)


def lowers(*op_classes: type[Operation]) -> Callable[[_Lowering], _Lowering]:
    """Registers what makes the results of these ops, and of their subclasses."""

    def register(lowering: _Lowering) -> _Lowering:
        Emitter.LOWERINGS.update(dict.fromkeys(op_classes, lowering))
        return lowering

    return register


class Emitter(VertexBuilder):
    """Inputs and constants go to the tiles when first needed, in the form that is needed."""

    LOWERINGS: ClassVar[dict[type[Operation], Lowering]] = {}

    def __init__(self, module: ModuleOp, memory_share: float) -> None:
        top = module.body.block
        super().__init__(Builder(InsertPoint.at_end(top)), module.location, target_of(module))
        self.memory_limit = memory_share * self.target.tile_bytes
        self.lowered: list[Operation] = []
        self._top = top
        self._outermost = InsertPoint.at_end(top)
        self._pending: dict[SSAValue, Pending] = {}
        self._stored: dict[SSAValue, tuple[SSAValue, Chain]] = {}
        """For an input or a constant: its variable, and the views of it that give the tensor."""

    def __getitem__(self, tensor: SSAValue) -> Pending:
        return self._pending[tensor]

    def bind(self, tensor: SSAValue, pending: Pending) -> None:
        self._pending[tensor] = pending

    def lower_block(self, block: Block) -> None:
        """Puts vertex ops before each op that has a lowering, and notes the op in `lowered`."""
        for op in list(block.ops):
            self.location = op.location
            if block is self._top:
                self._outermost = InsertPoint.before(op)
            lowering = next(filter(None, map(self.LOWERINGS.get, type(op).__mro__)), None)
            if lowering is None:
                for inner in (inner for region in op.regions for inner in region.blocks):
                    self.lower_block(inner)
                continue
            with self.at(InsertPoint.before(op)), blamed_on(op):
                results = self._empty_results(op) or lowering(self, op)
            self._pending.update(
                zip(
                    op.results, [results] if isinstance(results, Pending) else results, strict=False
                )
            )
            self.lowered.append(op)

    @staticmethod
    def _empty_results(op: Operation) -> list[Pending]:
        if not isinstance(op, PureOp) or math.prod((spec := spec_of(op.result)).shape):
            return []
        return [Pending(spec, fill=np.zeros((), spec.dtype))]

    def view(self, pending: Pending, *chain: View) -> Pending:
        for view in chain:
            if view.is_identity(pending.shape):
                continue
            viewed = pending.viewed(view) or self.joined(pending).viewed(view)
            assert viewed is not None
            pending = viewed
        return pending

    def joined(self, pending: Pending) -> Pending:
        """The tensor as one variable, spread in the axis order of its sources."""
        order = Transpose(pending.axis_order)
        ordered = self.view(pending, order)
        variable = self.place(ordered, self.spread(ordered.spec))
        return self.view(Pending.of(variable), order.inverse(pending.shape))

    def place(self, pending: Pending, layout: Layout) -> SSAValue:
        """The tensor as a variable with this layout. It takes an exchange, unless it lies so."""
        assert pending.spec == layout.spec, f"cannot place a {pending.spec} as a {layout.spec}"
        only = pending.only_part
        parts = [self.resolve(part, layout if only else None) for part in pending.parts]
        if only and not parts[0].views and layout_of(parts[0].source) == layout:
            return parts[0].source
        pieces = [
            Piece(
                part.views,
                tuple(r.start for r in part.ranges) if any(r.start for r in part.ranges) else (),
                tuple(r.step for r in part.ranges) if any(r.step > 1 for r in part.ranges) else (),
            )
            for part in parts
        ]
        return self.exchange(layout, [part.source for part in parts], pieces, pending.fill)

    def is_on_tiles(self, part: Part) -> bool:
        return isinstance(part.source.type, VariableType) or part.source in self._stored

    def resolve(self, part: Part, wanted: Layout | None = None) -> Part:
        """The part, with a variable for its source. `wanted` is how its reader wants it."""
        if isinstance(part.source.type, VariableType):
            return part
        if part.source not in self._stored:
            self._store(part, wanted)
        variable, back = self._stored[part.source]
        views = simplify_chain(layout_of(variable).shape, (*back, *part.views))
        return Part(variable, views, part.ranges)

    def _store(self, part: Part, wanted: Layout | None) -> None:
        shape, dtype = source_spec(part.source)
        views = _reordering_prefix(shape, part.views)
        if wanted is None or views != part.views or _is_wasteful(wanted):
            wanted = self.spread(Spec(chain_shape(shape, views), dtype))
        source, types = part.source.owner, [VariableType(wanted)]
        if isinstance(source, ipu.InputOp):
            op = vertex.InputOp.make([], types, tensor=source.tensor, shape=shape, views=views)
        else:
            assert isinstance(source, ipu.ConstantOp)
            op = vertex.ConstantOp.make([], types, value=apply_chain(source.value.array, views))
        here = self.inserter.insertion_point
        with self.at(here if here.block is self._top else self._outermost):
            self.insert(op)
        self._stored[part.source] = op.result, invert_chain(shape, views) or ()


def _reordering_prefix(shape: Shape, views: Chain) -> Chain:
    """The leading views that keep every element exactly once."""
    count = next(
        (n for n in range(len(views)) if invert_chain(shape, views[: n + 1]) is None), None
    )
    return views[:count]


def _is_wasteful(layout: Layout) -> bool:
    """Whether storing a tensor so would take copies, or much padding."""
    fair_share = math.prod(layout.shape) * layout.dtype.itemsize / layout.tile_count
    return layout.has_copies or layout.block_bytes > 1.5 * fair_share + 512
