"""Ops that rearrange, select or make up elements."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from ...dialects.base import require
from ...dialects.blobs import Blob
from ...dialects.ipu import BitCastOp, Tensor
from ...errors import UnsupportedOnTilesError
from ...target.dtypes import INT64, Array, compute_dtype
from .registry import RuleContext, rule


@rule("Identity")
def identity(x: Tensor) -> Tensor:
    return x


@rule("Reshape", constants=["shape"])
def reshape(x: Tensor, shape: Array, *, allowzero: int) -> Tensor:
    extents: list[int] = shape.tolist()
    if not allowzero:
        require(0 not in extents[x.rank :], f"{extents} copies an axis that {list(x.shape)} lacks")
        extents = [extent or x.shape[axis] for axis, extent in enumerate(extents)]
    return x.reshape(*extents)


@rule("Flatten")
def flatten(x: Tensor, *, axis: int, site: RuleContext) -> Tensor:
    return x.reshape(*site.result.shape)


@rule("Squeeze", "Unsqueeze", constants=["axes"])
def change_unit_axes(x: Tensor, axes: Array | None = None, *, site: RuleContext) -> Tensor:
    return x.reshape(*site.result.shape)


@rule("Transpose")
def transpose(x: Tensor, *, perm: Sequence[int] = ()) -> Tensor:
    return x.transpose(*(perm or reversed(range(x.rank))))


@rule("Expand", constants=["shape"])
def expand(x: Tensor, shape: Array, *, site: RuleContext) -> Tensor:
    return x.broadcast_to(site.result.shape)


def _repeat(x: Tensor, axis: int, times: int) -> Tensor:
    if times == 1:
        return x
    before, (extent, *after) = x.shape[:axis], x.shape[axis:]
    copies = x.reshape(*before, 1, extent, *after).broadcast_to((*before, times, extent, *after))
    return copies.reshape(*before, times * extent, *after)


@rule("Tile", constants=["repeats"])
def tile(x: Tensor, repeats: Array) -> Tensor:
    for axis, times in enumerate(repeats.tolist()):
        x = _repeat(x, axis, times)
    return x


@rule("Concat")
def concat(*parts: Tensor, axis: int) -> Tensor:
    return parts[0].builder.concat(parts, axis)


@rule("Split", constants=["split"])
def split_up(
    x: Tensor, split: Array | None = None, *, axis: int, num_outputs: int = 0, site: RuleContext
) -> list[Tensor]:
    extent, count = x.shape[x.axis(axis)], num_outputs or len(site.op.positional_results)
    sizes: list[int] = [-(-extent // count)] * count if split is None else split.tolist()
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [x.along(axis, slice(start, stop)) for start, stop in bounds]


@rule("Slice", constants=["starts", "ends", "axes", "steps"])
def take_slice(
    x: Tensor, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Tensor:
    key = [slice(None)] * x.rank
    for i, axis in enumerate(map(x.axis, range(len(starts)) if axes is None else axes)):
        step = 1 if steps is None else int(steps[i])
        require(step != 0, "a step cannot be 0")
        # A backward slice that starts before the first element takes it, unlike Python's.
        key[axis] = slice(max(int(starts[i]), -x.shape[axis]), int(ends[i]), step)
    return x[tuple(key)]


def _cycle(period: Tensor, axis: int, count: int) -> Tensor:
    """The first `count` elements of `period` repeated along `axis`."""
    return _repeat(period, axis, -(-count // period.shape[axis])).along(axis, slice(count))


def _edge(x: Tensor, axis: int, count: int) -> Tensor:
    return _cycle(x.along(axis, slice(-1, None)), axis, count)


def _reflection(x: Tensor, axis: int, count: int) -> Tensor:
    if x.shape[axis] == 1:
        return _edge(x, axis, count)
    period = x.along(axis, slice(-2, None, -1))
    if count > period.shape[axis]:
        period = x.builder.concat([period, x.along(axis, slice(1, None))], axis)
    return _cycle(period, axis, count)


_Continuation = Callable[[Tensor, int, int], Tensor]
"""Given a tensor, an axis and a count, returns that many elements to follow the tensor's end."""
_CONTINUATIONS: dict[str, _Continuation] = {"edge": _edge, "reflect": _reflection, "wrap": _cycle}


def _extend(x: Tensor, before: list[int], after: list[int], follow: _Continuation) -> Tensor:
    """`x` padded with elements that `follow` takes from it. A negative width crops."""
    x = x.builder.pad(x, [min(n, 0) for n in before], [min(n, 0) for n in after])
    for axis, (low, high) in enumerate(zip(before, after, strict=True)):
        head = [follow(x.flip(axis), axis, low).flip(axis)] if low > 0 else []
        tail = [follow(x, axis, high)] if high > 0 else []
        x = x.builder.concat([*head, x, *tail], axis)
    return x


@rule("Pad", constants=["pads", "axes"])
def pad(
    x: Tensor, pads: Array, value: Tensor | None = None, axes: Array | None = None, *, mode: str
) -> Tensor:
    chosen = list(map(x.axis, range(x.rank) if axes is None else axes))
    require(pads.size == 2 * len(chosen), f"{len(chosen)} axes need {2 * len(chosen)} pads")
    widths = np.zeros((2, x.rank), INT64)
    widths[:, chosen] = pads.reshape(2, len(chosen))
    before, after = widths.tolist()
    if mode in _CONTINUATIONS:
        kept = np.add(x.shape, np.minimum(widths, 0).sum(0))
        require((kept > 0).all(), f"{mode} padding needs an element to copy")
        return _extend(x, before, after, _CONTINUATIONS[mode])
    if mode != "constant":
        raise UnsupportedOnTilesError(f"the mode {mode!r} is unknown")
    if value is None or value.size == 0:
        return x.builder.pad(x, before, after)
    if (fill := value.constant) is not None:
        return x.builder.pad(x, before, after, fill)
    inside = x.builder.pad(x.builder.full(x.shape, True, bool), before, after)
    return inside.where(x.builder.pad(x, before, after), value.reshape())


@rule("Gather")
def gather(data: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return data.builder.gather(data, indices, axis)


@rule("Shape")
def shape_of(x: Tensor, *, start: int, end: int | None = None) -> Tensor:
    return x.builder.constant(x.shape[start:end], INT64)


@rule("Size")
def size_of(x: Tensor) -> Tensor:
    return x.builder.constant(x.size, INT64)


@rule("ConstantOfShape", constants=["shape"])
def constant_of_shape(shape: Array, *, value: Blob | None = None, site: RuleContext) -> Tensor:
    fill = 0 if value is None else value.array.reshape(())
    return site.builder.full(shape.tolist(), fill, site.result.dtype)


@rule("Range", constants=["start", "limit", "delta"])
def arange(
    start: Array, limit: Array, delta: Array, *, stash_type: int, site: RuleContext
) -> Tensor:
    (count,), dtype = site.result
    wide = compute_dtype(dtype)
    steps = site.builder.iota(count).astype(wide)
    return (steps * delta.reshape(()).astype(wide) + start.reshape(()).astype(wide)).astype(dtype)


@rule("BitCast")
def bit_cast(x: Tensor, *, to: int, site: RuleContext) -> Tensor:
    return x.builder.op(BitCastOp, x, to=site.result.dtype)


@rule("CenterCropPad", constants=["shape"])
def center_crop_pad(
    x: Tensor, shape: Array, *, axes: Sequence[int] = (), site: RuleContext
) -> Tensor:
    growth = [new - old for new, old in zip(site.result.shape, x.shape, strict=True)]
    before = [int(change / 2) for change in growth]  # an odd element comes or goes at the end
    return x.builder.pad(x, before, np.subtract(growth, before).tolist())
