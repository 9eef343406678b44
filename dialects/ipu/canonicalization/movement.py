"""Patterns for the ops that move elements, and for empty tensors."""

import math

import numpy as np

from ....codelets.combiners import identity
from ....target.dtypes import INT64, Shape
from ... import views
from ...types import spec_of
from ..base import PureOp
from ..builder import GraphBuilder, Tensor
from ..constants import constant_of, viewed_source
from ..data import ConstantOp, InputOp
from ..indexing import GatherOp, ScatterOp
from ..linear import ProductOp
from ..movement import ConcatOp, PadOp, ViewOp
from ..reduction import ReduceOp
from .pattern import GraphPattern


class MergeViews(GraphPattern):
    """Shortens a chain of views in which some merge or cancel."""

    ROOTS = (ViewOp,)

    def rewrite(self, op: ViewOp, builder: GraphBuilder, /) -> Tensor | None:
        source, chain = viewed_source(op.result)
        shape = spec_of(source).shape
        shorter = views.simplify_chain(shape, _join_flips(shape, chain))
        return None if shorter == chain else builder.tensor(source).view(*shorter)


def _join_flips(shape: Shape, chain: views.Chain) -> views.Chain:
    """Moves a flip down to the next one, if the views between them keep its axes whole."""
    flips = [(at, view) for at, view in enumerate(chain) if isinstance(view, views.Flip)]
    if len(flips) < 2:
        return chain
    (start, flip), (stop, _) = flips[-2:]
    shape, axes = views.chain_shape(shape, chain[:start]), flip.axes
    for view in chain[start + 1 : stop]:
        if (axes := _axes_after(view, shape, axes)) is None:
            return chain
        shape = view.shape_after(shape)
    return (*chain[:start], *chain[start + 1 : stop], views.Flip(axes), *chain[stop:])


def _axes_after(view: views.View, shape: Shape, axes: Shape) -> Shape | None:
    """Where `axes` of a tensor of `shape` lie after `view`, if it keeps each of them whole."""
    if isinstance(view, views.Transpose):
        return tuple(sorted(map(view.perm.index, axes)))
    if not isinstance(view, views.Reshape) or 0 in shape:
        return None
    # A reshape keeps an axis if one has the same extent, and as many elements before it.
    new = {(math.prod(view.shape[:axis]), n): axis for axis, n in enumerate(view.shape)}
    old = [(math.prod(shape[:axis]), shape[axis]) for axis in axes if shape[axis] > 1]
    return tuple(new[key] for key in old) if all(key in new for key in old) else None


class DropEmptyParts(GraphPattern):
    """Removes the empty operands of a concatenation, and a concatenation of one tensor."""

    ROOTS = (ConcatOp,)

    def rewrite(self, op: ConcatOp, builder: GraphBuilder, /) -> Tensor | None:
        parts = [part for part in map(builder.tensor, op.inputs) if part.size]
        shrinks = len(parts) == 1 or 0 < len(parts) < len(op.inputs)
        return builder.concat(parts, op.axis.data) if shrinks else None


class DropShapePreserving(GraphPattern):
    """Removes a pad that adds nothing, and a reduction over axes of extent 1."""

    ROOTS = (PadOp, ReduceOp)

    def rewrite(self, op: PadOp | ReduceOp, builder: GraphBuilder, /) -> Tensor | None:
        return builder.tensor(op.input) if op.input.type == op.result.type else None


class GatherToSlice(GraphPattern):
    """Turns a gather into a view if its indices are constant, in range and evenly spaced."""

    ROOTS = (GatherOp,)

    def rewrite(self, op: GatherOp, builder: GraphBuilder, /) -> Tensor | None:
        data, axis, indices = builder.tensor(op.data), op.axis.data, constant_of(op.indices)
        if indices is None or not indices.size or op.batch_axes.data:
            return None
        extent = data.shape[axis]
        if int(indices.min()) < (0 if op.zero_out_of_range.data else -extent):
            return None
        if int(indices.max()) >= extent:
            return None
        flat = indices.astype(INT64).reshape(-1) % extent
        step = int(flat[1] - flat[0]) if flat.size > 1 else 1
        if step == 0 or (np.diff(flat) != step).any():
            return None
        stop = int(flat[-1]) + step
        taken = data.along(axis, slice(int(flat[0]), stop if stop >= 0 else None, step))
        return taken.reshape(*spec_of(op.result).shape)


class ScatterWhereStored(GraphPattern):
    """Scatters along an input's own axis, where that axis was moved to the front for the purpose.

    ScatterND, and so PyTorch's `index_copy`, indexes only leading axes. Without the transposes
    around it, the scatter can update a state in place.
    """

    ROOTS = (ScatterOp,)

    def rewrite(self, op: ScatterOp, builder: GraphBuilder, /) -> Tensor | None:
        (source, chain), shape = viewed_source(op.data), spec_of(op.data).shape
        if op.axis.data or not chain or not isinstance(source.owner, InputOp):
            return None
        stored, indices = spec_of(source).shape, builder.tensor(op.indices)
        for axis in range(1, len(stored)):
            front = views.Transpose((axis, *range(axis), *range(axis + 1, len(stored))))
            is_same = views.simplify_chain(stored, (front,)) == views.simplify_chain(stored, chain)
            if is_same and front.shape_after(stored) == shape and all(shape) and indices.size:
                rows = builder.tensor(op.updates).reshape(indices.size, *shape[1:])
                operands = builder.tensor(source), indices.reshape(-1), rows.moveaxis(0, axis)
                return builder.op(ScatterOp, *operands, **op.settings() | {"axis": axis}).view(
                    front
                )
        return None


class FoldEmpty(GraphPattern):
    """Replaces an op by a constant if its result or its first operand is empty."""

    ROOTS = (PureOp,)

    def rewrite(self, op: PureOp, builder: GraphBuilder, /) -> Tensor | None:
        shape, dtype = spec_of(op.result)
        if 0 in shape:
            is_plain = isinstance(op, ConstantOp)
            return None if is_plain else builder.constant(np.zeros(shape, dtype))
        if not op.operands or 0 not in spec_of(op.operands[0]).shape:
            return None
        if isinstance(op, ReduceOp):
            return builder.full(shape, identity(op.combines_with, dtype), dtype)
        if isinstance(op, PadOp):
            return builder.full(shape, op.fill.array, dtype)
        return builder.full(shape, 0, dtype) if isinstance(op, ProductOp) else None
