"""Vertex rules for dynamic slices and updates, whose windows start at run-time offsets.

One entry of one axis is read or written where it lies. Any other window is a gather or a scatter.
"""

import math
from collections.abc import Sequence
from functools import partial

from xdsl.ir import SSAValue

from ...codelets.elementwise import Iota, Map
from ...codelets.indexing import DynamicSlice, DynamicUpdate, ResolveIndices
from ...dialects.ipu.indexing import DynamicSliceOp, DynamicUpdateOp
from ...dialects.types import Spec, spec_of
from ...dialects.vertex import Layout
from ...dialects.views import Reshape
from ...target.dtypes import INT32, Shape
from ..emitter import Emitter, lowers
from ..tiling.lazy_tensor import LazyTensor
from .gather import gather, moving_axis, resolve_indices, slice_axis
from .scatter import scatter
from .working_layout import elementwise

_UNEVEN_SHARE = 1 / 16
"""How far a stack may exceed its even share of a tile, as a share of the room for temporaries."""


def _stack_layout(emit: Emitter, data: LazyTensor, axes: Shape, window: Shape) -> Layout | None:
    """A layout in which tiles can index a window of one entry locally, or None if none fits.

    The window's axis comes first, and is whole on each tile.
    """
    if [window[axis] for axis in axes] != [1]:
        return None
    shape, dtype = moving_axis(len(window), axes[0], 0).shape_after(data.shape), data.spec.dtype
    layout = emit.spread(Spec(shape, dtype), whole=(0,))
    even_share = math.prod(shape) * dtype.itemsize / emit.target.tiles
    fits = layout.block_bytes <= 1.5 * even_share + _UNEVEN_SHARE * emit.memory_limit
    return layout if fits else None


def _start(emit: Emitter, starts: LazyTensor, number: int, extent: int) -> LazyTensor:
    codelet = ResolveIndices(starts.spec.dtype, extent)
    return resolve_indices(emit, slice_axis(emit, starts, 0, number, number + 1), codelet)


def _entry_index(emit: Emitter, starts: LazyTensor, stack: Layout) -> SSAValue:
    start = emit.view(_start(emit, starts, 0, stack.shape[0]), Reshape(()))
    return emit.place(start, stack.scalar(INT32))


def _positions(
    emit: Emitter, starts: LazyTensor, axes: Shape, shape: Shape, window: Shape
) -> list[tuple[int, LazyTensor]]:
    """Each of `axes`, and the positions along it that the window covers."""
    found: list[tuple[int, LazyTensor]] = []
    for number, axis in enumerate(axes):
        size, extent = (window[axis],), shape[axis]
        offsets = LazyTensor.of(emit.generate(Iota(), emit.spread(Spec(size, INT32))))
        operands = [offsets, _start(emit, starts, number, extent)]
        summed = elementwise(emit, operands, size, partial(emit.run, Map("add", INT32)))
        wrap = partial(emit.run, Map("mod", INT32, (None, extent)))
        found.append((axis, elementwise(emit, [summed], size, wrap)))
    return found


@lowers(DynamicSliceOp)
def lower_dynamic_slice(emit: Emitter, op: DynamicSliceOp) -> LazyTensor:
    data, starts, axes = emit[op.data], emit[op.starts], op.axes.data
    window = spec_of(op.result).shape
    if layout := _stack_layout(emit, data, axes, window):
        stack = emit.place_invariant(emit.view(data, moving_axis(len(window), axes[0], 0)), layout)
        entry = emit.run(DynamicSlice(layout.dtype), stack, _entry_index(emit, starts, layout))
        return emit.view(LazyTensor.of(entry), Reshape(window))
    for axis, positions in _positions(emit, starts, axes, data.shape, window):
        data = gather(emit, data, positions, axis)
    return data


@lowers(DynamicUpdateOp)
def lower_dynamic_update(emit: Emitter, op: DynamicUpdateOp) -> LazyTensor:
    data, starts, update, axes = emit[op.data], emit[op.starts], emit[op.update], op.axes.data
    if not math.prod(update.shape):
        return data
    if (layout := _stack_layout(emit, data, axes, update.shape)) is None:
        return _update_window(
            emit, data, update, _positions(emit, starts, axes, data.shape, update.shape)
        )
    to_front = moving_axis(len(data.shape), axes[0], 0)
    stack, index = emit.place(emit.view(data, to_front), layout), _entry_index(emit, starts, layout)
    entry_layout = Layout(layout.shape[1:], layout.dtype, layout.axes[1:], layout.grid)
    entry = emit.place(emit.view(update, Reshape(entry_layout.shape)), entry_layout)
    updated = emit.run(DynamicUpdate(layout.dtype), stack, index, entry, inplace=0)
    return emit.view(LazyTensor.of(updated), to_front.inverse(data.shape))


def _update_window(
    emit: Emitter, data: LazyTensor, update: LazyTensor, window: Sequence[tuple[int, LazyTensor]]
) -> LazyTensor:
    """`data` with `update` written at the positions that `window` gives for each axis.

    It gathers the slab along the first axis, updates that along the rest, and scatters it back.
    """
    if not window:
        return update
    (axis, positions), *rest = window
    slab = (
        _update_window(emit, gather(emit, data, positions, axis), update, rest) if rest else update
    )
    return scatter(emit, data, positions, slab, axis)
