"""Lets an op work where its operand already lies, in the axis order of that operand's producer."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from ...dialects.types import Spec
from ...dialects.vertex import Layout, layout_of
from ...dialects.views import (
    Broadcast,
    Chain,
    Flip,
    Reshape,
    Transpose,
    View,
    chain_shape,
    invert_chain,
)
from ...target.dtypes import Shape
from ..emitter import Emitter
from .lazy_tensor import Part, Pending, reshape_groups, source_spec

_SMALL_BLOCK_BYTES = 1024
"""Work on a block of this size takes about as long as the exchange that would spread it."""


class Frame(NamedTuple):
    """A layout, and the views that take a tensor of `shape` into its axes."""

    layout: Layout
    shape: Shape
    views: Chain

    def entry(self, shape: Shape) -> Chain | None:
        """The same views for a tensor that has 1 in place of some extents of `self.shape`.

        None if a reshape mixes such an axis with a full one.
        """
        views: list[View] = []
        full = self.shape
        for view in self.views:
            if isinstance(view, Reshape):
                reduced = list(view.shape)
                for sources, results in reshape_groups(full, view.shape):
                    units = [shape[axis] == 1 for axis in sources]
                    if any(units) != all(units):
                        return None
                    for axis in results if units[0] else ():
                        reduced[axis] = 1
                views.append(Reshape(tuple(reduced)))
            else:
                views.append(view)
            full, shape = view.shape_after(full), views[-1].shape_after(shape)
        return tuple(views)

    def enter(self, emit: Emitter, operand: Pending) -> SSAValue:
        """The operand on the frame's tiles. It has the frame's rank, and may broadcast."""
        if (views := self.entry(operand.shape)) is None:
            views = (Broadcast(self.shape), *self.views)
        viewed = emit.view(operand, *views)
        return emit.place(viewed, self.layout.broadcasting(viewed.spec))

    def leave(self, emit: Emitter, variable: SSAValue, shape: Shape | None = None) -> Pending:
        """A variable in the frame's axes as a tensor of `shape`, by default the frame's."""
        shape = self.shape if shape is None else shape
        back = invert_chain(shape, self.entry(shape) or ())
        return emit.view(Pending.of(variable), *back or ())

    def axes_of(self, axes: Sequence[int]) -> Shape | None:
        """The frame's axes that the tensor's `axes` become, if they do not mix with others."""
        reduced = tuple(1 if axis in axes else extent for axis, extent in enumerate(self.shape))
        if (views := self.entry(reduced)) is None:
            return None
        pairs = zip(chain_shape(reduced, views), chain_shape(self.shape, self.views), strict=True)
        return tuple(axis for axis, (less, full) in enumerate(pairs) if less != full)

    def keeps_order(self, axis: int) -> bool:
        """Whether the elements along the tensor's `axis` come in the same order in the frame."""
        for count, view in enumerate(self.views):
            axes = self._replace(views=self.views[:count]).axes_of([axis]) or ()
            if isinstance(view, Flip) and set(axes) & set(view.axes):
                return False
            if isinstance(view, Transpose) and axes != tuple(a for a in view.perm if a in axes):
                return False
        return True


def own_frame(emit: Emitter, operand: Pending) -> Frame | None:
    """The frame in which `operand` needs no exchange, if it is a good one to work in."""
    if (part := operand.only_part) is None or not emit.is_on_tiles(part):
        return None
    variable, views, _ = emit.resolve(part)
    layout = layout_of(variable)
    if layout.has_copies or (back := invert_chain(layout.shape, views)) is None:
        return None
    even_share = math.prod(layout.shape) * layout.dtype.itemsize / emit.target.tiles
    if layout.block_bytes > 2 * even_share + _SMALL_BLOCK_BYTES:
        return None
    return Frame(layout, operand.shape, back)


def new_frame(emit: Emitter, spec: Spec, order: Shape, whole: Sequence[int] = ()) -> Frame:
    """An even spread with the axes in this order, which does not split the `whole` ones."""
    view = Transpose(order)
    ordered = Spec(view.shape_after(spec.shape), spec.dtype)
    layout = emit.spread(ordered, tuple(sorted(order.index(axis) for axis in whole)))
    return Frame(layout, spec.shape, (view,))


def without_broadcast(emit: Emitter, operand: Pending, rank: int) -> Pending:
    """The operand with `rank` axes, and with extent 1 where it only repeats."""
    if not operand.parts:
        return Pending(Spec((1,) * rank, operand.spec.dtype), fill=operand.fill)
    if (part := operand.only_part) and part.views and isinstance(part.views[-1], Broadcast):
        shape = chain_shape(source_spec(part.source).shape, part.views[:-1])
        inner = Part(part.source, part.views[:-1], tuple(map(range, shape)))
        operand = Pending(Spec(shape, operand.spec.dtype), (inner,))
    return emit.view(operand, Reshape((1,) * (rank - len(operand.shape)) + operand.shape))


def elementwise(
    emit: Emitter,
    operands: Sequence[Pending],
    shape: Shape,
    run: Callable[..., SSAValue],
    leader: int = 0,
) -> Pending:
    """Brings operands that broadcast to `shape` together, and calls `run` on their variables.

    The operand `leader` decides where if it lies well, or else the first that does.
    """
    operands = [without_broadcast(emit, operand, len(shape)) for operand in operands]
    computed = tuple(map(max, zip(*(operand.shape for operand in operands), strict=True)))
    in_turn = [operands[leader], *operands[:leader], *operands[leader + 1 :]]
    full = [operand for operand in in_turn if operand.shape == computed]
    frames = (own_frame(emit, operand) for operand in full)
    frame = next(
        (f for f in frames if f and all(f.entry(x.shape) is not None for x in operands)), None
    )
    if frame is None:
        largest = max(operands, key=lambda operand: math.prod(operand.shape))
        order = largest.axis_order if full else tuple(range(len(shape)))
        frame = new_frame(emit, Spec(computed, largest.spec.dtype), order)
    elif source := next((x.only_part.source for x in full if x.only_part), None):
        frame = frame._replace(layout=emit.crowding.for_reader(source, frame.layout))
    result = run(*(frame.enter(emit, operand) for operand in operands))
    return emit.view(frame.leave(emit, result), Broadcast(shape))
