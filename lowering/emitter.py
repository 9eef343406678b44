"""The state of `ipu-to-vertex`, and the `@lowers` decorator that registers its rules."""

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
from ..dialects.module import Node, ipu_of, node_of, target_of
from ..dialects.narrowing import may_overflow
from ..dialects.positions import error_at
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
from .homes import Homes
from .tiling.lazy_tensor import LazyTensor, Part, source_spec
from .tiling.load_balancer import TileLoadBalancer
from .tiling.transposition import plan_transposition
from .tiling.vertex_builder import VertexBuilder

_TRANSPOSED_SHARE = 0.125
"""The share of the room for temporaries that a block's second, transposed copy may take."""

VariableFactory = Callable[[Layout, Chain], SSAValue]
"""Creates a variable with the given layout, which holds the given views of a tensor."""
VertexRule = Callable[["Emitter", Any], LazyTensor | Sequence[LazyTensor]]
"""Lowers one op: it emits vertex ops, and returns a lazy tensor for each result."""
_VertexRule = TypeVar("_VertexRule", bound=VertexRule)


def lowers(*op_classes: type[Operation]) -> Callable[[_VertexRule], _VertexRule]:
    """Registers the decorated function as the vertex rule of these ops and their subclasses."""

    def register(vertex_rule: _VertexRule) -> _VertexRule:
        Emitter.VERTEX_RULES.update(dict.fromkeys(op_classes, vertex_rule))
        return vertex_rule

    return register


class StoredTensor(NamedTuple):
    """A tensor that lies on the tiles: a variable, and the views of it that give the tensor."""

    variable: SSAValue
    views: Chain

    @property
    def layout(self) -> Layout:
        return layout_of(self.variable)


class Emitter(VertexBuilder):
    """Lowers `ipu` ops to vertex ops, and maps each tensor to the `LazyTensor` that it became.

    A vertex rule reads an operand as `emit[value]`. Inputs and constants are *deferred*: they get a
    variable only when first read, in the layout that the reader wants.
    """

    VERTEX_RULES: ClassVar[dict[type[Operation], VertexRule]] = {}

    def __init__(self, module: ModuleOp, memory_share: float) -> None:
        top = module.body.block
        super().__init__(Builder(InsertPoint.at_end(top)), module.location, target_of(module))
        self.memory_limit = memory_share * self.target.tile_bytes
        self.lowered: list[Operation] = []
        self.functions: dict[SSAValue, tuple[SSAValue, list[StoredTensor], list[StoredTensor]]] = {}
        """For each `ipu` function: its vertex function, and how arguments and results are stored.
        """
        self.assigned: list[SSAValue] = []
        """Each parameter that changes, followed by its new value."""
        self.at_finish: list[Callable[[], None]] = []
        """The work that waits until every op has been lowered."""
        self.load_balancer = TileLoadBalancer(self.target)
        self._top = top
        self._homes = Homes(module)
        self._outermost = InsertPoint.at_end(top)
        self._lazy_tensors: dict[SSAValue, LazyTensor] = {}
        self._factories: dict[SSAValue, VariableFactory] = {}
        self._required: list[SSAValue] = []
        self._updates: dict[SSAValue, tuple[SSAValue, Callable[[StoredTensor], SSAValue]]] = {}
        self.positions: dict[tuple[SSAValue, int, bool], LazyTensor] = {}
        """The resolved indices of the updates of state, by their source, extent and leniency."""
        self._stored: dict[SSAValue, StoredTensor] = {}
        self._first_in: dict[SSAValue, SSAValue] = {}

    def __getitem__(self, tensor: SSAValue) -> LazyTensor:
        return self._lazy_tensors[tensor]

    def bind(self, tensor: SSAValue, lazy: LazyTensor) -> None:
        """Records `lazy` as what `tensor` was lowered to."""
        self._lazy_tensors[tensor] = lazy

    def lower_block(self, block: Block) -> None:
        """Emits vertex ops before each op that has a vertex rule, and adds the op to `lowered`."""
        around = self.location, self.ipu, self.may_overflow
        for op in list(block.ops):
            self.location, self.ipu, self.may_overflow = op.location, ipu_of(op), may_overflow(op)
            if block is self._top:
                self._outermost = InsertPoint.before(op)
            vertex_rule = next(filter(None, map(self.VERTEX_RULES.get, type(op).__mro__)), None)
            if vertex_rule is None:
                if isinstance(op, ipu.IpuOp):
                    reason = f"{node_of(op)}: {op.name} has no lowering to vertices"
                    raise error_at(op, UnsupportedError, reason)
                for inner in (inner for region in op.regions for inner in region.blocks):
                    self.lower_block(inner)
                continue
            with self.at(InsertPoint.before(op)), blamed_on(op):
                results = self._empty_results(op) or vertex_rule(self, op)
            tensors = [results] if isinstance(results, LazyTensor) else results
            self._lazy_tensors.update(zip(op.results, tensors, strict=False))
            self.lowered.append(op)
        self.location, self.ipu, self.may_overflow = around

    @staticmethod
    def _empty_results(op: Operation) -> list[LazyTensor]:
        """The result of a pure op that has no elements to compute. For other ops, nothing."""
        if not isinstance(op, PureOp) or math.prod((spec := spec_of(op.result)).shape):
            return []
        return [LazyTensor(spec, fill=np.zeros((), spec.dtype))]

    def view(self, lazy: LazyTensor, *chain: View) -> LazyTensor:
        """`lazy` with the views applied. It is copied only if a view cannot apply to each part."""
        for view in chain:
            if view.is_identity(lazy.shape):
                continue
            viewed = lazy.viewed(view) or self.joined(lazy).viewed(view)
            assert viewed is not None
            lazy = viewed
        return lazy

    def joined(self, lazy: LazyTensor) -> LazyTensor:
        """`lazy` copied into one evenly spread variable, in the axis order of its sources."""
        order = Transpose(lazy.axis_order)
        ordered = self.view(lazy, order)
        variable = self.place(ordered, self.spread(ordered.spec))
        return self.view(LazyTensor.of(variable), order.inverse(lazy.shape))

    def place(self, lazy: LazyTensor, layout: Layout) -> SSAValue:
        """A variable with `layout` that holds `lazy`. It takes an exchange, unless one exists."""
        assert lazy.spec == layout.spec, f"cannot place a {lazy.spec} as a {layout.spec}"
        only = lazy.only_part
        parts = [self.resolve(part, layout if only else None) for part in lazy.parts]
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
        sources = [part.source for part in parts]
        if only and (turned := self._transposed_on_tiles(parts[0], layout)):
            return turned
        return self.exchange(layout, sources, pieces, lazy.fill)

    def _transposed_on_tiles(self, part: Part, layout: Layout) -> SSAValue | None:
        """`part` sent in long runs, and transposed on the tiles, if that is faster."""
        source, room = layout_of(part.source), self.memory_limit * _TRANSPOSED_SHARE
        if (plan := plan_transposition(self.target, source, part.views, layout, room)) is None:
            return None
        if plan.at_source:
            return self.exchange(layout, [self.run(plan.codelet, part.source)], [plan.piece])
        return self.run(plan.codelet, self.exchange(plan.arrival, [part.source], [plan.piece]))

    def place_invariant(self, lazy: LazyTensor, layout: Layout) -> SSAValue:
        """As `place`, but hoisted out of the loops in which the sources do not change.

        On the way it leaves only branches that have `odds`, as any other may never be taken.
        """
        point = self.inserter.insertion_point
        while isinstance(around := point.block.parent_op(), ipu.CarryingOp | ipu.IfOp):
            if isinstance(around, ipu.IfOp) and around.odds is None:
                break
            if any(
                around.is_ancestor(part.source.owner) and not _is_constant(part)
                for part in lazy.parts
            ):
                break
            point = InsertPoint.before(around)
        with self.at(point):
            return self.place(lazy, layout)

    def place_like(self, lazy: LazyTensor, model: StoredTensor) -> SSAValue:
        """A variable that holds `lazy` with the layout and the views of `model`."""
        to_variable = invert_chain(model.layout.shape, model.views) or ()
        return self.place(self.view(lazy, *to_variable), model.layout)

    def scalar(self, tensor: SSAValue) -> SSAValue:
        """A variable that holds a tensor of rank 0."""
        return self.place(self[tensor], self.spread(spec_of(tensor)))

    def materialise(self, lazy: LazyTensor) -> StoredTensor:
        """`lazy` in a variable that holds nothing else. It is copied only if it has none yet."""
        part = lazy.only_part and self.resolve(lazy.only_part)
        if not part or invert_chain(layout_of(part.source).shape, part.views) is None:
            part = self.joined(lazy).parts[0]
        return StoredTensor(part.source, part.views)

    def defer(self, tensor: SSAValue, create: VariableFactory, always: bool = False) -> LazyTensor:
        """A lazy tensor whose variable `create` makes when it is first read.

        With `always`, the variable is made even if nothing reads it.
        """
        self._factories[tensor] = create
        self._required += [tensor] if always else []
        return LazyTensor.of(tensor)

    def defer_update(
        self, tensor: SSAValue, state: SSAValue, update: Callable[[StoredTensor], SSAValue]
    ) -> LazyTensor:
        """A lazy tensor that `update` makes in the place of `state`, when it is first read."""
        self._updates[tensor] = state, update
        return LazyTensor.of(tensor)

    def stored(self, tensor: SSAValue) -> StoredTensor:
        """The variable and views of a deferred tensor. The variable is created if need be."""
        self.resolve(LazyTensor.of(tensor).parts[0])
        return self._stored[tensor]

    def first_in(self, variable: SSAValue) -> SSAValue:
        """The variable that first held the memory which `variable` has got by updates in place."""
        first = variable
        while isinstance(run := first.owner, vertex.RunOp) and run.inplace is not None:
            first = self._first_in.get(first) or run.operands[run.inplace.data]
        self._first_in[variable] = first  # or a long chain would be walked for each of its ops
        return first

    def is_on_tiles(self, part: Part) -> bool:
        """Whether the source of `part` has a variable yet."""
        return isinstance(part.source.type, VariableType) or part.source in self._stored

    def resolve(self, part: Part, wanted: Layout | None = None) -> Part:
        """`part` with a variable as its source. A deferred source gets one, ideally as `wanted`."""
        if isinstance(part.source.type, VariableType):
            return part
        if part.source not in self._stored:
            self._store(part, wanted)
        variable, back = self._stored[part.source]
        views = simplify_chain(layout_of(variable).shape, (*back, *part.views))
        return Part(variable, views, part.ranges)

    def _store(self, part: Part, wanted: Layout | None) -> None:
        """Creates the variable of a deferred source, as `wanted` unless that wastes memory."""
        if part.source in self._updates:
            state, update = self._updates[part.source]
            self.resolve(part._replace(source=state), wanted)
            old = self._stored[state]
            self._stored[part.source] = old._replace(variable=update(old))
            return
        home = self._homes.of(part.source.owner)
        layout, views = (home.layout, home.views) if home else self._layout_for(part, wanted)
        back = invert_chain(source_spec(part.source).shape, views) or ()
        variable = self._factories[part.source](layout, views)
        self._homes.record(part.source.owner, variable.owner, views)
        self._stored[part.source] = StoredTensor(variable, back)

    def _layout_for(self, part: Part, wanted: Layout | None) -> tuple[Layout, Chain]:
        """The layout in which to store a deferred source, and the views of it that it holds."""
        shape, dtype = source_spec(part.source)
        # A scalar stays one, as it may be a loop's counter or its condition.
        views = _reordering_prefix(shape, part.views) if shape else ()
        if wanted is None or views != part.views or is_wasteful(wanted):
            wanted = self.spread(Spec(chain_shape(shape, views), dtype))
        if isinstance(part.source.owner, ipu.ConstantOp | ipu.ParameterOp):
            wanted = self.load_balancer.balance_weight(wanted, self.ipu)
        return wanted, views

    @property
    def top_level(self) -> InsertPoint:
        """The latest point outside all regions that comes before the insertion point."""
        point = self.inserter.insertion_point
        while point.block is not self._top and (around := point.block.parent_op()) is not None:
            point = InsertPoint.before(around)
        # A serial loop's body is built before it has an op around it.
        return point if point.block is self._top else self._outermost

    def finish(self) -> None:
        """Emits the unread inputs and the parameters' assignments, and erases the lowered ops."""
        for work in self.at_finish:
            work()
        for tensor in self._required:
            self.stored(tensor)
        if self.assigned:
            self._top.add_op(assign := vertex.AssignOp.make(self.assigned))
            assign.location = Node("weights and state", "Assign").location()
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


def is_wasteful(layout: Layout) -> bool:
    """Whether storing a tensor with `layout` would take copies, or much padding."""
    fair_share = math.prod(layout.shape) * layout.dtype.itemsize / layout.tile_count
    return layout.has_copies or layout.block_bytes > 1.5 * fair_share + 512
