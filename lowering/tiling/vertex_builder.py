"""Builds vertex ops on variables."""

from collections.abc import Callable, Generator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Self, TypeVar

import numpy as np
from xdsl.builder import Builder
from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ...codelets import Codelet
from ...codelets.elementwise import Cast, Map
from ...codelets.indexing import DynamicSlice, DynamicUpdate
from ...dialects import vertex
from ...dialects.ipu import GraphBuilder, Tensor
from ...dialects.module import ipu_of, set_ipu, target_of
from ...dialects.narrowing import allow_overflow, may_overflow
from ...dialects.types import Spec, tensor_type
from ...dialects.vertex import Layout, Piece, VariableType, layout_of
from ...dialects.vertex.signatures import result_layouts
from ...dialects.views import Transpose
from ...target import Target
from ...target.dtypes import INT32, Array, DType, Shape
from .reduction_plan import plan_reduction
from .splitting import spread

_Op = TypeVar("_Op", bound=Operation)


class VertexBuilder:
    """Inserts vertex ops, each with the current location and on the current IPU."""

    def __init__(
        self, inserter: Builder, location: LocationAttr, target: Target, ipu: int = 0
    ) -> None:
        self.inserter = inserter
        self.location = location
        self.target = target
        self.ipu = ipu
        self.may_overflow: bool = False
        """Whether new vertices are free to overflow, as the op that they compute is."""

    @classmethod
    def for_op(cls, op: Operation, graph: GraphBuilder) -> Self:
        """A builder for the vertices of `op`, which inserts them among the ops of `graph`."""
        builder = cls(graph.inserter, op.location, target_of(op), ipu_of(op))
        builder.may_overflow = may_overflow(op)
        return builder

    def insert(self, op: _Op) -> _Op:
        op.location = self.location
        if self.ipu:
            set_ipu(op, self.ipu)
        if self.may_overflow and isinstance(op, vertex.RunOp):
            allow_overflow(op)
        self.inserter.insert(op)
        return op

    @contextmanager
    def at(self, point: InsertPoint) -> Generator[None]:
        """A context in which ops are inserted at `point`."""
        before, self.inserter.insertion_point = self.inserter.insertion_point, point
        try:
            yield
        finally:
            self.inserter.insertion_point = before

    def spread(self, spec: Spec, whole: Shape = ()) -> Layout:
        """An even layout over the target's tiles, which does not split the `whole` axes."""
        return spread(spec, self.target.tiles, whole)

    def exchange(
        self,
        layout: Layout,
        sources: Sequence[SSAValue] = (),
        pieces: Sequence[Piece] = (),
        fill: Array | None = None,
    ) -> SSAValue:
        """A new variable with `layout`, made of a piece of each source, and `fill` elsewhere."""
        op = vertex.ExchangeOp.make(sources, [VariableType(layout)], pieces=pieces, fill=fill)
        return self.insert(op).result

    def place_tensor(self, x: Tensor, layout: Layout) -> SSAValue:
        """A variable with `layout` that holds a tensor of the `ipu` graph."""
        return self.insert(vertex.PlaceOp.make([x.value], [VariableType(layout)])).result

    def read_tensor(self, graph: GraphBuilder, variable: SSAValue) -> Tensor:
        """`variable` as a tensor of the `ipu` graph."""
        type = tensor_type(*layout_of(variable).spec)
        return graph.tensor(self.insert(vertex.ReadOp.make([variable], [type])).result)

    def read_sum(self, graph: GraphBuilder, partials: SSAValue, dtype: DType) -> Tensor:
        """The sum over the first axis of a product's `partials`, as a tensor of `dtype`."""
        return self.read_tensor(graph, self.reduce_partials(partials, dtype))[0]

    def move(self, variable: SSAValue, layout: Layout) -> SSAValue:
        """`variable` with `layout`: itself if it has that layout, or else a copy."""
        return (
            variable
            if layout_of(variable) == layout
            else self.exchange(layout, [variable], [Piece()])
        )

    def run_all(
        self, codelet: Codelet, *operands: SSAValue, inplace: int | None = None
    ) -> Sequence[SSAValue]:
        """Runs `codelet` on the operands' tiles, and returns all its results.

        The first result overwrites the operand number `inplace`, unless their layouts differ.
        """
        layouts = [layout_of(operand) for operand in operands]
        results = result_layouts(codelet, layouts)
        if inplace is not None and not results[0].same_storage(layouts[inplace]):
            inplace = None
        types = [VariableType(layout) for layout in results]
        return self.insert(
            vertex.RunOp.make(operands, types, codelet=codelet, inplace=inplace)
        ).results

    def run(self, codelet: Codelet, *operands: SSAValue, inplace: int | None = None) -> SSAValue:
        """As `run_all`, but returns only the first result."""
        return self.run_all(codelet, *operands, inplace=inplace)[0]

    def generate(self, codelet: Codelet, layout: Layout) -> SSAValue:
        """Runs a codelet that has no operands, and returns its result, which has `layout`."""
        op = vertex.RunOp.make([], [VariableType(layout)], codelet=codelet)
        return self.insert(op).results[0]

    def cast(self, variable: SSAValue, dtype: DType) -> SSAValue:
        source = layout_of(variable).dtype
        return variable if source == dtype else self.run(Cast(source, dtype), variable)

    def reduce_partials(self, variable: SSAValue, dtype: DType) -> SSAValue:
        """`variable` as `dtype`, with the partial results that several tiles hold combined."""
        for gathered, codelet in plan_reduction(self.target, layout_of(variable), dtype).stages:
            variable = self.run(codelet, self.move(variable, gathered))
        return self.cast(variable, dtype)

    def reduce_transposed(self, variable: SSAValue, perm: Shape, dtype: DType) -> SSAValue:
        """As `reduce_partials`, for partials that arrive with their axes in the order `perm`."""
        layout, order = layout_of(variable), Transpose(perm)
        axes = tuple(layout.axes[number] for number in perm)
        turned = replace(layout, shape=order.shape_after(layout.shape), axes=axes)
        gathered, codelet = plan_reduction(self.target, turned, dtype).stages[0]
        arrived = self.exchange(gathered, [variable], [Piece((order,))])
        return self.reduce_partials(self.run(codelet, arrived), dtype)

    def take(self, stack: SSAValue, index: SSAValue) -> SSAValue:
        """The entry at `index` along the first axis of `stack`, which must not be split."""
        layout = layout_of(stack)
        return self.run(DynamicSlice(layout.dtype), stack, self.move(index, layout.scalar(INT32)))

    def serial(self, count: int, compute: Callable[[SSAValue], SSAValue], summed: bool) -> SSAValue:
        """Emits a loop that runs `compute` on each index, and returns the stack or the sum."""
        body = Block(arg_types=[VariableType(Layout((), INT32, ()))])
        with self.at(InsertPoint.at_end(body)):
            entry = compute(body.args[0])
            layout = layout_of(entry) if summed else layout_of(entry).stacked(count)
            carried = body.insert_arg(VariableType(layout), 1)
            if summed:
                updated = self.run(Map("add", layout.dtype), carried, entry, inplace=0)
            else:
                # Beside the last exchange, the index needs no step of its own.
                moves = [op for op in body.ops if isinstance(op, vertex.ExchangeOp)]
                with self.at(InsertPoint.after(moves[-1]) if moves else InsertPoint.at_end(body)):
                    index = self.move(body.args[0], layout.scalar(INT32))
                updated = self.run(DynamicUpdate(layout.dtype), carried, index, entry, inplace=0)
            self.insert(vertex.YieldOp.make([updated]))
        _count_where_read(body)
        zeros = self.exchange(layout, fill=np.zeros((), layout.dtype))
        loop = vertex.LoopOp.make([zeros], [zeros.type], [Region(body)], count=count)
        return self.insert(loop).results[0]


def _count_where_read(body: Block) -> None:
    """Lets the tiles that first receive a loop's index count for themselves, with no exchange."""
    readers = {use.operation for use in body.args[0].uses}
    moves = [op for op in body.ops if op in readers and isinstance(op, vertex.ExchangeOp)]
    if not moves or len(moves) < len(readers) or moves[0].pieces.data != (Piece(),):
        return
    index = Rewriter.replace_value_with_new_type(body.args[0], moves[0].result.type)
    for move in moves:
        if move.result.type == index.type:
            Rewriter.replace_op(move, [], [index])
