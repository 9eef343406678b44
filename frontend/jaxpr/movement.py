"""The primitives that make, rearrange and cut tensors."""

# pyright: basic, reportMissingImports=false

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from ...dialects import ipu
from ...dialects.ipu import Tensor
from ...target.dtypes import INT32, Shape
from .translator import Translator, rule


@rule("reshape")
def reshape(t: Translator, x: Tensor, *, new_sizes: Shape, dimensions: Shape | None) -> Tensor:
    return (x if dimensions is None else x.transpose(*dimensions)).reshape(*new_sizes)


@rule("squeeze")
def squeeze(t: Translator, x: Tensor, *, dimensions: Shape) -> Tensor:
    return x.reshape(*t.result.shape)


@rule("broadcast_in_dim")
def broadcast(t: Translator, x: Tensor, *, shape: Shape, broadcast_dimensions: Shape) -> Tensor:
    extents = dict(zip(broadcast_dimensions, x.shape, strict=True))
    ordered = x.transpose(*np.argsort(broadcast_dimensions).tolist())
    return ordered.reshape(*(extents.get(axis, 1) for axis in range(len(shape))))


@rule("transpose")
def transpose(t: Translator, x: Tensor, *, permutation: Shape) -> Tensor:
    return x.transpose(*permutation)


@rule("rev")
def reverse(t: Translator, x: Tensor, *, dimensions: Shape) -> Tensor:
    return x.flip(dimensions)


@rule("slice")
def cut(
    t: Translator, x: Tensor, *, start_indices: Shape, limit_indices: Shape, strides: Shape | None
) -> Tensor:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.rank))]


@rule("concatenate")
def concatenate(t: Translator, *parts: Tensor, dimension: int) -> Tensor:
    return t.concat([part for part in parts if part.size], dimension)


@rule("stack")
def stack(t: Translator, *parts: Tensor, axis: int) -> Tensor:
    return t.stack(parts, axis)


@rule("split")
def split(t: Translator, x: Tensor, *, sizes: Shape, axis: int) -> list[Tensor]:
    return [x.along(axis, slice(*span)) for span in pairwise(accumulate(sizes, initial=0))]


@rule("unstack")
def unstack(t: Translator, x: Tensor, *, axis: int) -> list[Tensor]:
    return [x.along(axis, index) for index in range(x.shape[axis])]


@rule("tile")
def repeat(t: Translator, x: Tensor, *, reps: Shape) -> Tensor:
    for axis, count in enumerate(reps):
        before, after = x.shape[:axis], x.shape[axis:]
        copies = x.reshape(*before, 1, *after).broadcast_to((*before, count, *after))
        x = copies.reshape(*before, count * after[0], *after[1:])
    return x


@rule("pad")
def pad(t: Translator, x: Tensor, fill: Tensor, *, padding_config: Sequence[Shape]) -> Tensor:
    if not x.size or not x.rank:
        return x if x.size else fill
    before, after, gaps = zip(*padding_config, strict=True)

    def padded(x: Tensor, value: Any) -> Tensor:
        return t.pad(x, before, after, value, [gap + 1 for gap in gaps])

    if (known := fill.constant) is not None:
        return padded(x, known)
    return padded(t.full(x.shape, True, bool), False).where(padded(x, 0), fill)


@rule("iota")
def iota(t: Translator, *, dtype: Any, shape: Shape, dimension: int) -> Tensor:
    return t.iota(shape[dimension]).astype(dtype).reshape(-1, *[1] * len(shape[dimension + 1 :]))


@rule("empty empty2")
def empty(t: Translator, **_: Any) -> Tensor:
    return t.constant(0, t.result.dtype)


def clamped(start: Tensor, most: int) -> Tensor:
    """Returns indices of any type of integer as int32, from 0 to `most`."""
    return start.map("clip", 0, min(most, int(np.iinfo(start.dtype).max))).astype(INT32)


def _window(x: Tensor, starts: Sequence[Tensor], sizes: Shape) -> dict[int, Tensor]:
    """Returns the start along each axis that a window does not fill, moved to keep it inside."""
    spare = (extent - size for extent, size in zip(x.shape, sizes, strict=True))
    return {axis: clamped(starts[axis], most) for axis, most in enumerate(spare) if most}


@rule("dynamic_slice")
def dynamic_slice(t: Translator, x: Tensor, *starts: Tensor, slice_sizes: Shape) -> Tensor:
    moving: dict[int, Tensor] = {}
    for axis, start in _window(x, starts, slice_sizes).items():
        if (known := start.constant) is None:
            moving[axis] = start
        else:
            x = x.along(axis, slice(int(known), int(known) + slice_sizes[axis]))
    if not moving:
        return x
    sizes = [slice_sizes[axis] for axis in moving]
    return t.op(ipu.DynamicSliceOp, x, t.stack([*moving.values()]), axes=[*moving], sizes=sizes)


@rule("dynamic_update_slice")
def dynamic_update(t: Translator, x: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
    if not update.size or not (window := _window(x, starts, update.shape)):
        return update if update.size else x
    return t.op(ipu.DynamicUpdateOp, x, t.stack([*window.values()]), update, axes=[*window])
