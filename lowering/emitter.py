"""The state of the lowering to vertices: what each tensor has become, and where data is stored."""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
from xdsl.builder import Builder
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint

from ..dialects import ipu, vertex
from ..dialects.ipu.base import PureOp
from ..dialects.module import ipu_of, node_of, target_of
from ..dialects.types import Spec, spec_of
from ..dialects.vertex import Layout, Piece, VariableType, layout_of
from ..dialects.views import (
    Chain,
    Transpose,
    View,
    chain_shape,
    invert_chain,
    simplify_chain,
)
from ..errors import UnsupportedError
from ..passes.rewriting import blamed_on
from ..target.dtypes import Shape
from .tiling.lazy_tensor import Part, Pending, source_spec
from .tiling.load_balancer import Crowding
from .tiling.vertex_builder import VertexBuilder

Creator = Callable[[Layout, Chain], SSAValue]
"""Makes a variable with this layout, which holds these views of a tensor."""
Lowering = Callable[["Emitter", Any], Pending | Sequence[Pending]]
_Lowering = TypeVar("_Lowering", bound=Lowering)


def lowers(*op_classes: type[Operation]) -> Callable[[_Lowering], _Lowering]:
    """Registers what makes the results of these ops, and of their subclasses."""

    def register(lowering: _Lowering) -> _Lowering:
        Emitter.LOWERINGS.update(dict.fromkeys(op_classes, lowering))
        return lowering

    return register


class Stored(NamedTuple):
    """A tensor as a variable, and the views of the variable that give the tensor."""

    variable: SSAValue
    views: Chain

    @property
    def layout(self) -> Layout:
        return layout_of(self.variable)


class Emitter(VertexBuilder):
    """Inputs and constants go to the tiles when first needed, in the form that is needed."""

    LOWERINGS: ClassVar[dict[type[Operation], Lowering]] = {}

    def __init__(self, module: ModuleOp, memory_share: float) -> None:
        top = module.body.block
        super().__init__(Builder(InsertPoint.at_end(top)), module.location, target_of(module))
        self.memory_limit = memory_share * self.target.tile_bytes
        self.lowered: list[Operation] = []
        self.functions: dict[SSAValue, tuple[SSAValue, list[Stored], list[Stored]]] = {}
        """For each function: its vertex function, and how that holds arguments and results."""
        self.assigned: list[SSAValue] = []
        """Each parameter that changes, followed by its new value."""
        self.crowding = Crowding(self.target)
        self._top = top
        self._outermost = InsertPoint.at_end(top)
        self._pending: dict[SSAValue, Pending] = {}
        self._creators: dict[SSAValue, Creator] = {}
        self._required: list[SSAValue] = []
        self._stored: dict[SSAValue, Stored] = {}

    def __getitem__(self, tensor: SSAValue) -> Pending:
        return self._pending[tensor]

    def bind(self, tensor: SSAValue, pending: Pending) -> None:
        self._pending[tensor] = pending

    def lower_block(self, block: Block) -> None:
        """Puts vertex ops before each op that has a lowering, and notes the op in `lowered`."""
        around = self.location, self.ipu
        for op in list(block.ops):
            self.location, self.ipu = op.location, ipu_of(op)
            if block is self._top:
                self._outermost = InsertPoint.before(op)
            lowering = next(filter(None, map(self.LOWERINGS.get, type(op).__mro__)), None)
            if lowering is None:
                if isinstance(op, ipu.IpuOp):
                    raise UnsupportedError(f"{node_of(op)}: {op.name} has no lowering to vertices")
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
        self.location, self.ipu = around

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

    def place_invariant(self, pending: Pending, layout: Layout) -> SSAValue:
        """As `place`, but outside the loops in which the sources do not change."""
        point = self.inserter.insertion_point
        while isinstance(loop := point.block.parent_op(), ipu.LoopOp):
            if any(
                loop.is_ancestor(part.source.owner) and not _is_constant(part)
                for part in pending.parts
            ):
                break
            point = InsertPoint.before(loop)
        with self.at(point):
            return self.place(pending, layout)

    def place_like(self, pending: Pending, model: Stored) -> SSAValue:
        """The tensor as a variable that holds it just as `model` holds its own."""
        to_variable = invert_chain(model.layout.shape, model.views) or ()
        return self.place(self.view(pending, *to_variable), model.layout)

    def scalar(self, tensor: SSAValue) -> SSAValue:
        """A variable for a tensor of rank 0."""
        return self.place(self[tensor], self.spread(spec_of(tensor)))

    def settle(self, pending: Pending) -> Stored:
        """The tensor in one variable that holds nothing else: where it lies already, if it does."""
        part = pending.only_part and self.resolve(pending.only_part)
        if not part or invert_chain(layout_of(part.source).shape, part.views) is None:
            part = self.joined(pending).parts[0]
        return Stored(part.source, part.views)

    def defer(self, tensor: SSAValue, create: Creator, always: bool = False) -> Pending:
        """A tensor whose variable is created for its first reader, or `always`, in any case."""
        self._creators[tensor] = create
        self._required += [tensor] if always else []
        return Pending.of(tensor)

    def stored(self, tensor: SSAValue) -> Stored:
        """Where a deferred tensor lies."""
        self.resolve(Pending.of(tensor).parts[0])
        return self._stored[tensor]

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
        # A scalar stays one, as it may be a loop's counter or its condition.
        views = _reordering_prefix(shape, part.views) if shape else ()
        if wanted is None or views != part.views or _is_wasteful(wanted):
            wanted = self.spread(Spec(chain_shape(shape, views), dtype))
        if isinstance(part.source.owner, ipu.ConstantOp | ipu.ParameterOp):
            wanted = self.crowding.for_weight(wanted, self.ipu)
        variable = self._creators[part.source](wanted, views)
        self._stored[part.source] = Stored(variable, invert_chain(shape, views) or ())

    @property
    def top_level(self) -> InsertPoint:
        """The latest point outside all regions that comes before the insertion point."""
        point = self.inserter.insertion_point
        while point.block is not self._top and (around := point.block.parent_op()) is not None:
            point = InsertPoint.before(around)
        # A serial loop's body is built before it has an op around it.
        return point if point.block is self._top else self._outermost

    def finish(self) -> None:
        """Ends the program, and erases the ops that were lowered."""
        for tensor in self._required:
            self.stored(tensor)
        if self.assigned:
            self._top.add_op(vertex.AssignOp.make(self.assigned))
        for op in reversed(self.lowered):
            op.detach()
            op.erase(safe_erase=False)


def _is_constant(part: Part) -> bool:
    return isinstance(part.source.owner, ipu.ConstantOp)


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
