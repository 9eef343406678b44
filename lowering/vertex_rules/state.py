"""The vertex rule for a scatter that replaces rows of a state, such as a cache of keys.

The state takes the layout that the scatter's first reader wants, and is updated where it lies. So
a product reads the cache with no exchange, and only the new rows move.
"""

import math
from dataclasses import replace

import numpy as np
from xdsl.ir import SSAValue

from ...codelets.indexing import UpdateAlong
from ...dialects.ipu.indexing import ScatterOp
from ...dialects.types import Spec
from ...dialects.vertex import Axis
from ...dialects.views import (
    Broadcast,
    Chain,
    Reshape,
    Slice,
    Transpose,
    View,
    apply_chain,
    invert_chain,
)
from ...target.dtypes import INT32, Shape
from ..emitter import Emitter, StoredTensor
from ..tiling.lazy_tensor import LazyTensor


def _with_rows(shape: Shape, axis: int, rows: int) -> Shape:
    return (*shape[:axis], rows, *shape[axis + 1 :])


def _for_rows(shape: Shape, axis: int, views: Chain, rows: int) -> tuple[Chain, int] | None:
    """Returns `views` for a tensor with `rows` along `axis`, and where that axis ends up.

    Returns None unless the views keep the axis whole and apart.
    """
    adapted: list[View] = []
    for view in views:
        if isinstance(view, Transpose):
            axis = view.perm.index(axis)
            adapted.append(view)
        elif isinstance(view, Reshape):
            before = [math.prod(view.shape[:n]) for n in range(len(view.shape))]
            place = math.prod(shape[:axis]), shape[axis]
            if place not in (places := list(zip(before, view.shape, strict=True))):
                return None
            axis = places.index(place)
            adapted.append(Reshape(_with_rows(view.shape, axis, rows)))
        else:
            return None
        shape = view.shape_after(shape)
    return tuple(adapted), axis


def update_in_place(
    emit: Emitter, op: ScatterOp, table: StoredTensor, positions: LazyTensor
) -> SSAValue | None:
    """Returns `table` after the scatter, or None if its layout has no axis for the rows."""
    layout, shape, axis, batch = table.layout, emit[op.data].shape, op.axis.data, op.batch_axes.data
    count = math.prod(positions.shape[batch:])
    if not (found := _for_rows(shape, axis, invert_chain(layout.shape, table.views) or (), count)):
        return None
    (views, along), rows = found, _with_rows(shape, axis, count)
    axes = (*layout.axes[:along], Axis.whole(count), *layout.axes[along + 1 :])
    updates = replace(layout, shape=_with_rows(layout.shape, along, count), axes=axes)

    # The indices keep only the axes along which they differ.
    compact = _with_rows((*shape[:batch], *[1] * (len(shape) - batch)), axis, count)
    spread = Reshape(compact), Broadcast(rows), *views
    numbers = apply_chain(np.arange(math.prod(compact)), spread)
    kept = tuple(n if np.diff(numbers, axis=a).any() else 1 for a, n in enumerate(numbers.shape))
    indices = emit.view(positions, *spread, Slice((0,) * len(kept), kept, (1,) * len(kept)))
    return emit.run(
        UpdateAlong(layout.dtype, along - len(kept)),
        table.variable,
        emit.place(indices, updates.broadcasting(Spec(kept, INT32))),
        emit.place(emit.view(emit[op.updates], Reshape(rows), *views), updates),
        inplace=0,
    )
