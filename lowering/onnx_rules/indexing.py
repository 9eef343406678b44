"""Ops that read or write at places that are known only at run time."""

import math
from collections.abc import Callable

import numpy as np

from ...codelets.combiners import UFUNCS
from ...dialects.base import require
from ...dialects.ipu import Tensor
from ...dialects.ipu.elements import gather_elements, scatter_elements
from ...dialects.ipu.indexing import ScatterOp
from ...target.dtypes import FLOAT32, INT32, INT64, Array, kind
from .registry import RuleContext, rule

_WORD = 1 << 32


def positions_in(indices: Tensor, extent: int) -> Tensor:
    """`indices` as int32 positions from the front of an axis. One out of range stops the run."""
    return indices.builder.gather(indices.builder.iota(extent), indices)


def _from_front_only(indices: Tensor, extent: int) -> Tensor:
    """Moves negative indices out of range, for ops in which they do not count from the end."""
    return (indices < 0).where(indices.minimum(-extent - 1), indices)


def _counting_along(x: Tensor, axis: int) -> Tensor:
    """The position of each element along `axis`, in a shape that broadcasts against `x`."""
    extent = x.shape[axis]
    return x.builder.iota(extent).reshape(extent, *[1] * (x.rank - x.axis(axis) - 1))


def _flattened(data: Tensor, indices: Tensor, batch: int) -> tuple[Tensor, Tensor]:
    """`data` with the axes that the index tuples address made into one, and indices into that."""
    require(0 <= batch < indices.rank, f"the indices need more than {batch} axes")
    depth = indices.shape[-1]
    require(batch + depth <= data.rank, f"{depth} indices are too many for {list(data.shape)}")
    if depth == 1:
        return data, indices[..., 0]
    extents = data.shape[batch : batch + depth]
    flat = data.builder.full(indices.shape[:-1], 0, INT32)
    for component, extent in enumerate(extents):
        flat = flat * extent + positions_in(indices[..., component], extent)
    return data.reshape(*data.shape[:batch], math.prod(extents), *data.shape[batch + depth :]), flat


@rule("GatherElements")
def gather_along(data: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return gather_elements(data, indices, axis)


@rule("GatherND")
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int) -> Tensor:
    table, flat = _flattened(data, indices, batch_dims)
    return data.builder.gather(table, flat, batch_dims, batch_axes=batch_dims)


_Scatter = Callable[[Tensor, Tensor, str], Tensor]
"""Scatters updates into data with a combiner, at indices that it already knows."""


def _mean(scatter: _Scatter, data: Tensor, updates: Tensor) -> Tensor:
    """The mean of each element and its updates. Integers round down, and no sum overflows."""
    require(kind(data.dtype) != "b", "booleans have no mean")
    wide = {"f": FLOAT32, "i": INT64, "u": np.dtype(np.uint64)}[kind(data.dtype)]

    def total(term: Callable[[Tensor], Tensor]) -> Tensor:
        return scatter(term(data.astype(wide)), term(updates.astype(wide)), "add")

    count = total(lambda x: x.builder.full(x.shape, 1, wide))
    if wide == FLOAT32:
        plain, scaled = total(lambda x: x), total(lambda x: x / _WORD)
        finite = plain.map("abs") < math.inf
        return finite.where(plain / count, scaled / count * _WORD).astype(data.dtype)
    high, low = total(lambda x: x >> 32), total(lambda x: x & (_WORD - 1))
    left = high % count
    return ((high - left) / count * _WORD + (left * _WORD + low) / count).astype(data.dtype)


def _reduced(scatter: _Scatter, data: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """`data` with `updates` scattered into it under one of ONNX's reductions."""
    if reduction == "mean":
        return _mean(scatter, data, updates)
    require(reduction in ("none", *UFUNCS), f"the reduction {reduction!r} is unknown")
    return scatter(data, updates, "replace" if reduction == "none" else reduction)


@rule("ScatterElements")
def scatter_along(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str
) -> Tensor:
    def scatter(into: Tensor, values: Tensor, combiner: str) -> Tensor:
        return scatter_elements(into, indices, values, axis, combiner)

    return _reduced(scatter, data, updates, reduction)


@rule("ScatterND")
def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str) -> Tensor:
    table, flat = _flattened(data, indices, 0)

    def scatter(into: Tensor, values: Tensor, combiner: str) -> Tensor:
        return data.builder.op(ScatterOp, into, flat, values, axis=0, combiner=combiner)

    return _reduced(scatter, table, updates, reduction).reshape(*data.shape)


@rule("TensorScatter")
def tensor_scatter(
    cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int, mode: str
) -> Tensor:
    graph, axis = cache.builder, cache.axis(axis)
    require(axis > 0, "the sequence axis cannot be the batch axis")
    require(mode in ("linear", "circular"), f"the mode {mode!r} is unknown")
    room, length = cache.shape[axis], update.shape[axis]
    require(length <= room, f"an update of {length} does not fit a cache of {room}")
    if starts is None:
        return graph.concat([update, cache.along(axis, slice(length, None))], axis)
    steps = graph.iota(length).astype(starts.dtype)
    if mode == "circular":
        places = (starts[:, None] % room + steps) % room
    else:
        places = _from_front_only(starts[:, None] + steps, room)
    return graph.op(ScatterOp, cache, places, update, axis=axis, batch_axes=1)


@rule("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    require({batch_axis, time_axis} == {0, 1}, "the batch and time axes must be 0 and 1")
    rows = x.moveaxis(batch_axis, 0)
    limit = rows.shape[1] + 1
    ends = positions_in(_from_front_only(lengths, limit), limit)[:, None]
    steps = x.builder.iota(rows.shape[1])
    sources = (steps < ends).where(ends - 1 - steps, steps)
    return x.builder.gather(rows, sources, 1, batch_axes=1).moveaxis(0, batch_axis)


@rule("OneHot", constants=["depth"])
def one_hot(indices: Tensor, depth: Array, values: Tensor, *, axis: int) -> Tensor:
    count = int(depth.item())
    require(values.size == 2, f"expected an off and an on value, not {values.size} values")
    if indices.dtype == np.uint64:
        indices = indices.minimum(count)  # the largest would turn negative
    hot = indices if indices.dtype == INT32 else indices.astype(INT64)
    hot = (hot < 0).where(hot + count, hot)[..., None].moveaxis(-1, axis)
    classes = hot.builder.iota(count).reshape(count, *[1] * (hot.rank - hot.axis(axis) - 1))
    off, on = (values.reshape(2)[position] for position in range(2))
    return hot.equal(classes.astype(hot.dtype)).where(on, off)


def _diagonal_columns(x: Tensor, offset: Tensor) -> Tensor:
    """For each row of a matrix, the column in which the diagonal at `offset` crosses it."""
    require(x.rank >= 2, f"expected matrices, not a tensor of rank {x.rank}")
    rows, columns = x.shape[-2:]
    return _counting_along(x, -2) + offset.reshape().map("clip", -rows, columns).astype(INT32)


@rule("Trilu")
def triangle(x: Tensor, k: Tensor | None = None, *, upper: int) -> Tensor:
    diagonal = _diagonal_columns(x, x.builder.constant(0, INT64) if k is None else k)
    columns = _counting_along(x, -1)
    return (columns >= diagonal if upper else columns <= diagonal).where(x, 0)


@rule("EyeLike")
def eye_like(x: Tensor, *, k: int, dtype: int | None = None, site: RuleContext) -> Tensor:
    diagonal = _diagonal_columns(x, x.builder.constant(k, INT64))
    return _counting_along(x, -1).equal(diagonal).astype(site.result.dtype)


@rule("GroupedMatMul")
def grouped_matmul(
    x: Tensor, weights: Tensor, groups: Tensor, bias: Tensor | None = None, *, transB: int
) -> Tensor:
    graph, count = x.builder, weights.shape[0]
    groups = _from_front_only(groups, count)
    if transB:
        weights = weights.transpose(0, 2, 1)
    if groups.size <= count:
        y = (x[:, None, None] @ graph.gather(weights, groups))[:, :, 0]
    else:
        # Every group's product is far smaller than a copy of the weights for each token.
        y = graph.gather((x @ weights).moveaxis(0, 1), groups, 1, batch_axes=1)
    return y if bias is None else y + graph.gather(bias, groups)
