"""Chooses the layout in which an op computes, if possible the one that its operand already has."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xdsl.ir import Block, SSAValue

from ...analysis.traffic import transfer_cycles
from ...dialects.types import Spec
from ...dialects.vertex import Layout, ParameterOp, RunOp, layout_of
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
from ...utils.memo import memoised
from ..emitter import Emitter
from ..tiling.costs import arrival_cycles, block_transfer_cycles, move_cycles
from ..tiling.lazy_tensor import LazyTensor, Part, reshape_groups, source_spec
from ..tiling.splitting import MIN_TILE_BYTES, spread

_SMALL_BLOCK_BYTES = 1024
"""The size of a block whose work takes about as long as the exchange that would spread it."""
_TILE_SHARES = (1, 2, 4, 8, 16, 32, 64)
"""Rows may be split over the tiles divided by one of these: fewer pieces are quicker to join."""
_WORTHWHILE_SHRINK = 1.25
"""How many times smaller the blocks must become before a move is worth costing."""


class WorkingLayout(NamedTuple):
    """The layout in which an op computes, and the views that take a tensor of `shape` into it.

    A vertex rule calls `place_operand` on each operand, runs a codelet on the variables, and calls
    `wrap_result` to undo the views.
    """

    layout: Layout
    shape: Shape
    views: Chain

    def views_for(self, shape: Shape) -> Chain | None:
        """`views`, adapted to a tensor that has 1 in place of some extents of `self.shape`.

        None if a reshape mixes such an axis with a full one.
        """
        return self.views if shape == self.shape else _adapted(self.shape, self.views, shape)

    def place_operand(self, emit: Emitter, operand: LazyTensor) -> SSAValue:
        """A variable that holds `operand` in this layout. It has our rank, and may broadcast."""
        if (views := self.views_for(operand.shape)) is None:
            views = (Broadcast(self.shape), *self.views)
        viewed = emit.view(operand, *views)
        return emit.place(viewed, self.layout.broadcasting(viewed.spec))

    def wrap_result(
        self, emit: Emitter, variable: SSAValue, shape: Shape | None = None
    ) -> LazyTensor:
        """The tensor that `variable` holds in this layout. Its `shape` is ours by default."""
        shape = self.shape if shape is None else shape
        back = invert_chain(shape, self.views_for(shape) or ())
        return emit.view(LazyTensor.of(variable), *back or ())

    def axes_of(self, axes: Sequence[int]) -> Shape | None:
        """The layout's axes that the tensor's `axes` become, or None if they mix with others."""
        reduced = tuple(1 if axis in axes else extent for axis, extent in enumerate(self.shape))
        if (views := self.views_for(reduced)) is None:
            return None
        pairs = zip(chain_shape(reduced, views), chain_shape(self.shape, self.views), strict=True)
        return tuple(axis for axis, (less, full) in enumerate(pairs) if less != full)

    def keeps_order(self, axis: int) -> bool:
        """Whether the elements along the tensor's `axis` keep their order in the layout."""
        for count, view in enumerate(self.views):
            axes = self._replace(views=self.views[:count]).axes_of([axis]) or ()
            if isinstance(view, Flip) and set(axes) & set(view.axes):
                return False
            if isinstance(view, Transpose) and axes != tuple(a for a in view.perm if a in axes):
                return False
        return True


@memoised
def _adapted(full: Shape, chain: Chain, shape: Shape) -> Chain | None:
    views: list[View] = []
    for view in chain:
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


def existing_layout(emit: Emitter, operand: LazyTensor) -> WorkingLayout | None:
    """The working layout in which `operand` already lies, unless it has copies or is too uneven."""
    if (part := operand.only_part) is None or not emit.is_on_tiles(part):
        return None
    variable, views, _ = emit.resolve(part)
    layout = layout_of(variable)
    if layout.has_copies or (back := invert_chain(layout.shape, views)) is None:
        return None
    return None if is_uneven(emit, layout) else WorkingLayout(layout, operand.shape, back)


def is_uneven(emit: Emitter, layout: Layout) -> bool:
    """Whether the blocks are so far above an even share that the next op will spread them."""
    even_share = math.prod(layout.shape) * layout.dtype.itemsize / emit.target.tiles
    return layout.block_bytes > 2 * even_share + _SMALL_BLOCK_BYTES


def even_layout(
    emit: Emitter, spec: Spec, order: Shape, whole: Sequence[int] = ()
) -> WorkingLayout:
    """A new, even working layout with its axes in `order`. The `whole` axes are not split."""
    view = Transpose(order)
    ordered = Spec(view.shape_after(spec.shape), spec.dtype)
    layout = emit.spread(ordered, tuple(sorted(order.index(axis) for axis in whole)))
    return WorkingLayout(layout, spec.shape, (view,))


def cheapest_layout(
    emit: Emitter,
    operand: LazyTensor,
    axes: Sequence[int],
    cycles: Callable[[Layout, Shape], float],
    order: Shape | None = None,
) -> tuple[WorkingLayout, Shape]:
    """The working layout in which work along `axes` ends soonest, and those axes in it.

    `cycles` costs the work for a layout and such axes, which count from the end. The choice is
    among the layout that `operand` has, one with whole rows, and some with split rows. The
    new layouts have their axes in `order`, which by default is the operand's own.
    """
    target, lying = emit.target, existing_layout(emit, operand)
    rows = even_layout(emit, operand.spec, order or operand.axis_order, axes)
    transposes = order is not None and _innermost(operand, order) != _innermost(
        operand, operand.axis_order
    )
    counts = (max(target.tiles // share, 1) for share in _TILE_SHARES)
    split = [rows._replace(layout=spread(rows.layout.spec, count)) for count in counts]
    must_move = any(map(emit.is_on_tiles, operand.parts))

    def along(working: WorkingLayout) -> Shape:
        return tuple(axis - len(working.layout.shape) for axis in working.axes_of(axes) or ())

    def total(working: WorkingLayout) -> float:
        ends = [working.layout, lying.layout] if lying else [working.layout]
        moving = block_transfer_cycles(target, *ends)
        if transposes:
            size = max(layout.block_bytes for layout in ends)
            moving = transfer_cycles(target, size, operand.spec.dtype.itemsize)
        moving += arrival_cycles(target, working.layout)
        entry = moving if must_move and working != lying else 0
        return entry + cycles(working.layout, along(working))

    own = [lying] if lying and lying.axes_of(axes) is not None else []
    best = min(dict.fromkeys([*own, rows, *split]), key=total)
    return best, along(best)


def _innermost(operand: LazyTensor, order: Shape) -> list[int]:
    """The last axis in `order` that has several elements, if there is one."""
    return [axis for axis in order if operand.shape[axis] > 1][-1:]


def without_broadcast(emit: Emitter, operand: LazyTensor, rank: int) -> LazyTensor:
    """The operand with `rank` axes, and with extent 1 where it only repeats."""
    if not operand.parts:
        return LazyTensor(Spec((1,) * rank, operand.spec.dtype), fill=operand.fill)
    if (part := operand.only_part) and part.views and isinstance(part.views[-1], Broadcast):
        shape = chain_shape(source_spec(part.source).shape, part.views[:-1])
        inner = Part(part.source, part.views[:-1], tuple(map(range, shape)))
        operand = LazyTensor(Spec(shape, operand.spec.dtype), (inner,))
    return emit.view(operand, Reshape((1,) * (rank - len(operand.shape)) + operand.shape))


def elementwise(
    emit: Emitter,
    operands: Sequence[LazyTensor],
    shape: Shape,
    run: Callable[..., SSAValue],
    leader: int = 0,
    work: Callable[[Shape], int] | None = None,
) -> LazyTensor:
    """The result of `run` on the operands' variables, once they share a working layout.

    The operands broadcast to `shape`. The layout is that of operand number `leader` if it is
    suitable, or else the first suitable one, or else a new one. `work` gives the cycles that a
    block of some shape would take. With it, costly work is spread further if that pays.
    """
    operands = [without_broadcast(emit, operand, len(shape)) for operand in operands]
    computed = tuple(map(max, zip(*(operand.shape for operand in operands), strict=True)))
    in_turn = [operands[leader], *operands[:leader], *operands[leader + 1 :]]
    full = [operand for operand in in_turn if operand.shape == computed]
    if full and not updates_in_place(emit, full[0]):
        # The others can then travel with the partials, and need no sync of their own.
        full.sort(key=lambda operand: not _is_small_sum(emit, operand))
    candidates = (existing_layout(emit, operand) for operand in full)
    working = next(
        (c for c in candidates if c and all(c.views_for(x.shape) is not None for x in operands)),
        None,
    )
    must_move = working is None and any(emit.is_on_tiles(p) for x in full for p in x.parts)
    if working is None:
        largest = max(operands, key=lambda operand: math.prod(operand.shape))
        order = largest.axis_order if full else tuple(range(len(shape)))
        working = even_layout(emit, Spec(computed, largest.spec.dtype), order)
    elif source := next((x.only_part.source for x in full if x.only_part), None):
        working = working._replace(layout=emit.load_balancer.balance_result(source, working.layout))
    if work is not None:
        layout = _spread_by_cost(emit, working.layout, work, len(full))
        if must_move and layout == working.layout:
            layout = _in_single_vectors(emit, layout, work)
        working = working._replace(layout=layout)
    result = run(*(working.place_operand(emit, operand) for operand in operands))
    return emit.view(working.wrap_result(emit, result), Broadcast(shape))


def _variable_of(emit: Emitter, operand: LazyTensor) -> SSAValue | None:
    """The one variable that `operand` is a view of, if it has one yet."""
    part = operand.only_part
    return emit.resolve(part).source if part and emit.is_on_tiles(part) else None


def _is_small_sum(emit: Emitter, operand: LazyTensor) -> bool:
    """Whether `operand` has just been reduced from partials, into small blocks."""
    variable = _variable_of(emit, operand)
    if variable is None or not isinstance(run := variable.owner, RunOp):
        return False
    is_sum = any(layout_of(x).combiner == "add" for x in run.operands)
    return is_sum and layout_of(variable).block_bytes <= MIN_TILE_BYTES


def updates_in_place(emit: Emitter, operand: LazyTensor) -> bool:
    """Whether `operand` lies in the memory of a parameter or of a value that a loop carries."""
    variable = _variable_of(emit, operand)
    return variable is not None and isinstance(emit.first_in(variable).owner, ParameterOp | Block)


def _in_single_vectors(emit: Emitter, layout: Layout, work: Callable[[Shape], int]) -> Layout:
    """`layout`, or if that is less `work`, one in which each worker has at most one vector.

    It is for operands that have to move in any case, so that it costs no further exchange.
    """
    target = emit.target
    # `spread` rounds blocks up, so it is asked for less than a vector for each worker.
    finer = spread(layout.spec, target.tiles, (), target.workers * target.vector_bytes * 2 // 3)
    return emit.load_balancer.apart(finer) if work(finer.block) < work(layout.block) else layout


def _spread_by_cost(
    emit: Emitter, layout: Layout, work: Callable[[Shape], int], operands: int
) -> Layout:
    """`layout`, or one with smaller blocks if the `work` saved pays for the exchanges."""
    target = emit.target
    # Aiming at one element for each worker could overshoot by one, which doubles the work.
    smallest = -(-target.workers // 2) * layout.dtype.itemsize
    finest = spread(layout.spec, target.tiles, (), smallest)
    if math.prod(layout.block) < _WORTHWHILE_SHRINK * math.prod(finest.block):
        return layout
    # The other operands move too, and the result's reader may have to gather it again.
    there_and_back = 2 * move_cycles(target, layout, finest)
    others = max(operands - 1, 0) * block_transfer_cycles(target, layout, finest)
    return finest if work(finest.block) + there_and_back + others < work(layout.block) else layout
