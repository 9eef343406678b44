"""XLA's general gather and scatter, as those of one axis with one linear index."""

# pyright: basic, reportMissingImports=false

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ...dialects import ipu
from ...dialects.ipu import Tensor
from ...target.dtypes import INT32, Shape
from .arrays import KEY, is_key
from .movement import clamped
from .translator import RefusedError, Translator, rule

_COMBINERS = {"scatter": "replace", "scatter-sub": "add"}


def _rearranged(x: Tensor, old: Sequence[Hashable], new: Sequence[Hashable]) -> Tensor:
    """Returns `x`, whose axes have the labels `old`, with those `new`. Others have extent 1."""
    extents = dict(zip(old, x.shape, strict=True))
    kept = [label for label in old if label in new]
    x = x.reshape(*map(extents.__getitem__, kept))
    x = x.transpose(*(kept.index(label) for label in new if label in extents))
    return x.reshape(*(extents.get(label, 1) for label in new))


class _Windows:
    """The windows that indices pick, as rows of the operand once it is a batch of tables.

    An axis of the operand is labelled by its number, and one of the indices by a tuple of that.
    """

    def __init__(
        self, x: Tensor, indices: Tensor, sizes: Shape, window_axes: Shape, numbers: Sequence[Shape]
    ) -> None:
        """`numbers` are the four dimension numbers that follow `window_axes`."""
        collapsed, started, batching, of_indices = numbers
        t, others = x.builder, [n for n in range(x.rank) if n not in (*batching, *started)]
        whole = [axis for axis in others if sizes[axis] == x.shape[axis]]
        indexed = sorted({*started, *others} - {*whole})
        self._order, self.batch_axes = [*batching, *indexed, *whole], len(batching)
        self._ordered = x.transpose(*self._order)
        lead, rest = (tuple(x.shape[axis] for axis in axes) for axes in (batching, whole))
        self.table = self._ordered.reshape(*lead, math.prod(x.shape[n] for n in indexed), *rest)

        places = [(axis,) for axis in range(indices.rank - 1)]
        labels = [
            *((n,) for n in of_indices),
            *(p for p in places if p[0] not in of_indices),
            *indexed,
        ]
        self.labels = [*labels, *whole]
        """Those of what a gather from the table gives."""
        within = iter(axis for axis in range(x.rank) if axis not in (*collapsed, *batching))
        rank, outside = len(window_axes) + len(places), iter(places)
        self.labels_in_xla = [next(within if n in window_axes else outside) for n in range(rank)]

        self.rows, self.is_inside = t.constant(0, INT32), t.constant(True)
        for axis in indexed:
            offsets = _rearranged(t.iota(sizes[axis]), [axis], labels) if sizes[axis] > 1 else None
            if axis in started:
                start = _rearranged(indices[..., started.index(axis)], places, labels)
                inside = clamped(start, x.shape[axis] - sizes[axis])
                self.is_inside = _both(self.is_inside, inside.astype(start.dtype).equal(start))
                offsets = inside if offsets is None else inside + offsets
            if axis != indexed[0]:
                self.rows *= x.shape[axis]
            if offsets is not None:
                self.rows = offsets if axis == indexed[0] else self.rows + offsets
        extents = {p: indices.shape[p[0]] for p in places} | dict(enumerate(sizes))
        self.rows = self.rows.broadcast_to([extents[label] for label in labels])

    def operand_from(self, table: Tensor) -> Tensor:
        return table.reshape(*self._ordered.shape).transpose(*np.argsort(self._order).tolist())


def _both(first: Tensor, second: Tensor) -> Tensor:
    return second if first.constant is not None and first.constant.all() else first & second


def _is_clipped(mode: Any) -> bool:
    if mode.name not in ("CLIP", "FILL_OR_DROP", "PROMISE_IN_BOUNDS"):
        raise RefusedError(f"it has no mode {mode.name}")
    return mode.name == "CLIP"


@rule("gather")
def gather(
    t: Translator,
    x: Tensor,
    indices: Tensor,
    *,
    dimension_numbers: Any,
    slice_sizes: Shape,
    mode: Any,
    fill_value: Any,
) -> Tensor:
    """A window is moved to lie inside the operand, unless the mode asks to fill it."""
    windows = _Windows(x, indices, slice_sizes, dimension_numbers[0], dimension_numbers[1:])
    count = windows.batch_axes
    found = t.gather(windows.table, windows.rows, count, batch_axes=count, zero_out_of_range=True)
    if not _is_clipped(mode) and mode.name == "FILL_OR_DROP":
        shape = windows.is_inside.shape
        is_inside = windows.is_inside.reshape(*shape, *[1] * (found.rank - len(shape)))
        is_of_keys = is_key(t.equation.outvars[0].aval.dtype)
        fill = np.iinfo(KEY).max if is_of_keys else fill_value
        found = is_inside.where(found, t.constant(fill, x.dtype))
    return _rearranged(found, windows.labels, windows.labels_in_xla)


@rule("scatter scatter-add scatter-sub scatter-mul scatter-min scatter-max")
def scatter(
    t: Translator,
    x: Tensor,
    indices: Tensor,
    updates: Tensor,
    *,
    dimension_numbers: Any,
    mode: Any,
    update_jaxpr: Any,
    update_consts: Any,
) -> Tensor:
    """A window that is not wholly inside the operand is dropped, unless the mode asks to clip."""
    name, (window_axes, inserted, _, batching, _) = t.equation.primitive.name, dimension_numbers
    if name == "scatter" and update_jaxpr is not None and update_jaxpr.eqns:
        raise RefusedError("it cannot apply a function: gather, apply it, and set the results")
    if not updates.size:
        return x
    extents = iter(updates.shape[axis] for axis in window_axes)
    sizes = tuple(1 if n in (*inserted, *batching) else next(extents) for n in range(x.rank))
    windows = _Windows(x, indices, sizes, window_axes, dimension_numbers[1:])
    rows = windows.rows if _is_clipped(mode) else windows.is_inside.where(windows.rows, -1)
    updates = _rearranged(updates, windows.labels_in_xla, windows.labels)
    scattered = t.op(
        ipu.ScatterOp,
        windows.table,
        rows,
        -updates if name == "scatter-sub" else updates,
        axis=windows.batch_axes,
        batch_axes=windows.batch_axes,
        combiner=_COMBINERS.get(name, name.removeprefix("scatter-")),
        drop_out_of_range=True,
    )
    return windows.operand_from(scattered)
