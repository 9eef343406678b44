"""Windows at run-time offsets, gathers, scatters and sorts."""

from collections.abc import Sequence

import numpy as np

from ....dialects import ipu
from ....dialects.base import require
from ....dialects.ipu import Tensor
from ....dialects.ipu.elements import scatter_elements, sort
from ....target.dtypes import FLOAT32, INT32, finite_range, kind
from .table import graphcore_rule

_COMBINERS = {"sum": "add", "max": "max", "min": "min", "mul": "mul", "none": "replace"}
"""The combiner for each reduction, in the order of PopART's `ScatterReduction`."""


def _starts(index: Tensor) -> Tensor:
    return (index if kind(index.dtype) in "iu" else index.astype(INT32)).reshape(index.size)


@graphcore_rule("DynamicSlice")
def dynamic_slice(
    x: Tensor,
    index: Tensor,
    like: Tensor | None = None,
    *,
    axes: Sequence[int],
    sizes: Sequence[int],
    noOverlap: int = 0,
) -> Tensor:
    axes = [*map(x.axis, axes)]
    window = x.builder.op(ipu.DynamicSliceOp, x, _starts(index), axes=axes, sizes=sizes)
    return window if like is None else window.reshape(*like.shape)


@graphcore_rule("DynamicUpdate")
def dynamic_update(
    x: Tensor,
    index: Tensor,
    update: Tensor,
    *,
    axes: Sequence[int],
    sizes: Sequence[int],
    noOverlap: int = 0,
) -> Tensor:
    """`x` with a window of `update`'s shape replaced. `update` may lack an axis of extent 1."""
    axes = [*map(x.axis, axes)]
    if update.rank < x.rank:
        extents = dict(zip(axes, sizes, strict=True))
        update = update.reshape(*(extents.get(axis, n) for axis, n in enumerate(x.shape)))
    return x.builder.op(ipu.DynamicUpdateOp, x, _starts(index), update, axes=axes)


@graphcore_rule("DynamicZero")
def dynamic_zero(x: Tensor, index: Tensor, *, axes: Sequence[int], sizes: Sequence[int]) -> Tensor:
    zeros = x.builder.full(dynamic_slice(x, index, axes=axes, sizes=sizes).shape, 0, x.dtype)
    return dynamic_update(x, index, zeros, axes=axes, sizes=sizes)


@graphcore_rule("DynamicAdd")
def dynamic_add(
    x: Tensor, index: Tensor, term: Tensor, *, axes: Sequence[int], sizes: Sequence[int]
) -> Tensor:
    window = dynamic_slice(x, index, axes=axes, sizes=sizes)
    total = window + (term.reshape(*window.shape) if term.rank < x.rank else term)
    return dynamic_update(x, index, total, axes=axes, sizes=sizes)


@graphcore_rule("SequenceSlice")
def sequence_slice(
    source: Tensor,
    destination: Tensor,
    counts: Tensor,
    source_offsets: Tensor,
    destination_offsets: Tensor,
    *,
    zeroUnused: int = 0,
) -> Tensor:
    """`destination` with runs of rows copied from `source`. Where runs overlap, the last wins."""
    alike = counts.rank == 1 and counts.shape == source_offsets.shape == destination_offsets.shape
    require(alike, "the counts and the offsets must be vectors of one length")
    require(source.shape[1:] == destination.shape[1:], "the rows of the two tensors differ")
    graph, rows = source.builder, source.builder.iota(destination.shape[0])
    counts, reads, writes = (v.astype(INT32) for v in (counts, source_offsets, destination_offsets))
    within = rows[:, None] - writes
    run = ((within >= 0) & (within < counts)).where(graph.iota(counts.size), -1).max(1)
    origin = (run >= 0).where(rows + graph.gather(reads - writes, run), 0)
    covered = (run >= 0).reshape(rows.size, *[1] * (destination.rank - 1))
    return covered.where(graph.gather(source, origin), 0 if zeroUnused else destination)


@graphcore_rule("GroupedGather")
def grouped_gather(x: Tensor, indices: Tensor, *, axis: int = 0, group_size: int = 1) -> Tensor:
    require(group_size == 1 or x.shape[:1] == (group_size,), f"it lacks {group_size} groups")
    return x.builder.gather(x, indices, axis, batch_axes=int(group_size > 1))


@graphcore_rule("ScatterReduce")
def scatter_reduce(
    x: Tensor,
    index: Tensor,
    initial: Tensor | None = None,
    *,
    axis_size: int,
    axis: int = -1,
    reduction: str | int = "sum",
    group_size: int = 1,
    enable_index_broadcast: int = 1,
) -> Tensor:
    """The elements of `x`, combined into the slots along `axis` that `index` names.

    Without initial values, a slot that no index names is 0, or 1 in a product. With them,
    the result has their shape.
    """
    names = dict(enumerate(_COMBINERS))
    name = reduction.lower() if isinstance(reduction, str) else names.get(reduction, "")
    require(name in _COMBINERS, f"the reduction {reduction!r} is unknown")
    require(axis_size > 0, f"axis_size must be positive, not {axis_size}")
    graph, axis, combiner = x.builder, x.axis(axis), _COMBINERS[name]
    index = _aligned(index, x.rank, axis, int(group_size > 1))
    if enable_index_broadcast:
        wide = (m if n == 1 else n for n, m in zip(index.shape, x.shape, strict=True))
        index = index.broadcast_to(tuple(wide))
    spanned = x.shape if enable_index_broadcast else index.shape
    x = x[tuple(slice(n) for n in index.shape)]
    if initial is not None:
        return scatter_elements(initial, index, x, axis, combiner)
    shape = (*spanned[:axis], axis_size, *spanned[axis + 1 :])
    start = graph.full(shape, int(name == "mul"), x.dtype)
    if name in ("max", "min"):
        lowest, highest = (-np.inf, np.inf) if kind(x.dtype) == "f" else finite_range(x.dtype)
        neutral = graph.full(x.shape, lowest if name == "max" else highest, x.dtype)
        start = scatter_elements(start, index, neutral, axis)
    return scatter_elements(start, index, x, axis, combiner)


def _aligned(index: Tensor, rank: int, axis: int, group_axes: int) -> Tensor:
    """`index` reshaped to `rank` axes. A vector lies along `axis`; others gain axes at the end."""
    require(index.rank <= rank, f"the indices have more than {rank} axes")
    shape = index.shape
    if index.rank == group_axes + 1:
        shape = (*shape[:group_axes], *[1] * (axis - group_axes), shape[-1])
    return index.reshape(*shape, *[1] * (rank - len(shape)))


@graphcore_rule("Sort")
def ordered(x: Tensor, *, axis: int = -1, descending: int = 0, stable: int = 0) -> Sequence[Tensor]:
    """The sorted values and their positions. The sort is stable, whatever `stable` says."""
    return sort(x, axis, bool(descending))


@graphcore_rule("ReduceMedian")
def median(x: Tensor, *, axes: Sequence[int] | None = None, keepdims: int = 1) -> list[Tensor]:
    """Without `axes` it reduces them all, and with an empty list none."""
    if axes is not None and not axes:
        return [x, x.builder.full(x.shape, 0, INT32)]
    return x.builder.ops(ipu.ReduceMedianOp, x, axes=x.axes(axes), keepdims=bool(keepdims))


@graphcore_rule("Bucketize")
def bucketize(x: Tensor, bounds: Tensor, *, right: int = 0) -> Tensor:
    """The number of `bounds` that each element is not below, so NaN falls in the last bucket."""
    require(bounds.rank == 1, f"the bounds must be a vector, not {list(bounds.shape)}")
    if x.dtype != bounds.dtype:
        x, bounds = x.astype(FLOAT32), bounds.astype(FLOAT32)
    below = x[..., None] < bounds if right else x[..., None] <= bounds
    return (~below).astype(INT32).sum(-1)
