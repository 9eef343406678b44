"""The ops that read or write at places which a tensor gives."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...onnx_io.builder import Value
from ...target.dtypes import BOOL, INT32, INT64, UINT8, extremes, kind
from ..table import (
    NoTranslationError,
    Operand,
    Site,
    at_least_vector,
    concat,
    expand,
    numeric,
    permute,
    positions,
    reshape,
    translates,
)
from .elementwise import divide, where
from .movement import take

_REDUCTIONS = {
    **dict.fromkeys(("sum", "add", "mean"), "add"),
    **{"prod": "mul", "multiply": "mul", "amax": "max", "amin": "min"},
}


def _as_indices(index: Value) -> Value:
    return index if index.dtype in (INT32, INT64) else index.cast(INT64)


def _never_negative(b: Site, index: Value) -> Value:
    """Clears the sign bit, so that a negative index is out of range, and does not wrap round."""
    index = _as_indices(index)
    return b.op("BitwiseAnd", index, b.constant(extremes(index.dtype)[1], index.dtype))


@translates("index_select", is_dynamic=True)
def index_select(b: Site, x: Value, dim: int, index: Value) -> Value:
    return b.op("Gather", at_least_vector(x), _never_negative(b, at_least_vector(index)), axis=dim)


@translates("embedding", is_dynamic=True)
def embedding(
    b: Site, weight: Value, indices: Value, padding_idx: int, scale_grad_by_freq: bool
) -> Value:
    def by_frequency() -> Value:
        flat = indices.reshape(-1)
        ones, zeros = (b.full(n, x.shape[:1], weight.dtype) for n, x in ((1, flat), (0, weight)))
        counts = b.op("ScatterElements", zeros, flat, ones, reduction="add")
        return rows / b.op("Gather", counts, indices).unsqueeze(-1)

    def as_it_learns() -> Value:
        learning = by_frequency() if scale_grad_by_freq else rows
        return indices.equal(padding_idx).unsqueeze(-1).where(0, learning)

    rows = b.op("Gather", weight, _never_negative(b, indices))
    is_plain = padding_idx < 0 and not scale_grad_by_freq
    return rows if is_plain else b.with_gradient_of(rows, as_it_learns)


@translates("_embedding_bag _embedding_bag_forward_only")
def embedding_bag(
    b: Site,
    weight: Value,
    indices: Value,
    offsets: Value,
    scale_grad_by_freq: bool,
    mode: int,
    per_sample_weights: Value | None,
    include_last_offset: bool,
    padding_idx: int,
) -> list[Value | None]:
    if scale_grad_by_freq and b.is_differentiated:
        raise NoTranslationError
    (bags, width), (count,), starts = b.shape, indices.shape, offsets.cast(INT64)
    starts = take(starts, 0, 0, bags) if include_last_offset else starts
    # An index belongs to the last bag that starts at or before it. Padding goes to a spare bag.
    marks = b.full(0, [count + 1], INT64), starts, b.full(1, [bags], INT64)
    marks = take(b.op("ScatterElements", *marks, reduction="add"), 0, 0, count)
    bag = indices.equal(padding_idx).where(bags, b.op("CumSum", marks, b.constant(0)) - 1)
    bag = bag.unsqueeze(1)

    def by_bag(rows: Value, reduction: str = "add", fill: float = 0) -> Value:
        blank = b.full(fill, (bags + 1, rows.size(1)), rows.dtype)
        return b.op("ScatterND", blank, bag, rows, reduction=reduction)

    rows = b.op("Gather", weight, _never_negative(b, indices)).widen()
    rows = rows * per_sample_weights.unsqueeze(1).widen() if per_sample_weights else rows
    sizes = by_bag(b.full(1, (count, 1), rows.dtype))
    if mode < 2:
        pooled = by_bag(rows) / b.map("Max", sizes, 1) if mode else by_bag(rows)
    else:  # the first of the largest takes the whole gradient
        is_largest = rows.equal(b.op("GatherND", by_bag(b.detach(rows), "max", -math.inf), bag))
        first = by_bag(
            is_largest.where(positions(b, (count, width), 0), count - 1), "min", count - 1
        )
        pooled = (sizes > 0).where(b.op("GatherElements", rows, first), 0)
    return [take(pooled, 0, 0, bags), None, None, None]


class _Indexed(NamedTuple):
    """What a list of index tensors addresses, where None stands for a whole axis."""

    axes: list[int]
    order: list[int]
    """The axes of the tensor, with the indexed ones first."""
    places: Value
    """The indices, broadcast against each other and stacked on a last axis."""
    result_order: list[int]
    """The axes of what is addressed with the indexed ones first, as PyTorch orders them."""

    @classmethod
    def of(cls, x: Value, indices: Sequence[Value | None]) -> "_Indexed":
        given = {axis: index for axis, index in enumerate(indices) if index is not None}
        if not given or any(index.dtype in (BOOL, UINT8) for index in given.values()):
            raise NoTranslationError
        axes, shape = list(given), np.broadcast_shapes(*(x.shape for x in given.values()))
        columns = [expand(index.cast(INT64), shape).unsqueeze(-1) for index in given.values()]
        others = [axis for axis in range(x.rank) if axis not in given]
        # The indices' axes stand where the indexed ones did, if those are adjacent.
        at = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        rest = list(range(len(shape), len(shape) + len(others)))
        result_order = [*rest[:at], *range(len(shape)), *rest[at:]]
        return cls(axes, [*axes, *others], concat(columns, -1), result_order)


@translates("index.Tensor _unsafe_index.Tensor", is_dynamic=True)
def index(b: Site, x: Value, indices: Sequence[Value | None]) -> Value:
    given = [(axis, each) for axis, each in enumerate(indices) if each is not None]
    if len(given) == 1 and given[0][1].dtype not in (BOOL, UINT8):
        return b.op("Gather", x, _as_indices(given[0][1]), axis=given[0][0])
    if len(given) == 1 and given[0][1].rank == 1:
        return b.op("Compress", x, given[0][1].cast(BOOL), axis=given[0][0])
    if _are_outer(x, given):
        for axis, each in given:
            x = b.op("Gather", x, _as_indices(each).reshape(-1), axis=axis)
        return reshape(x, b.shape)
    indexed = _Indexed.of(x, indices)
    found = b.op("GatherND", permute(x, indexed.order), indexed.places)
    return permute(found, indexed.result_order)


def _are_outer(x: Value, given: Sequence[tuple[int, Value]]) -> bool:
    """Whether adjacent axes each have indices that vary along an axis of their own, in order.

    `x[rows[:, None], columns]` is such, and is then a gather along each axis in turn.
    """
    varying = [[a for a in range(-i.rank, 0) if i.shape[a] != 1] for _, i in given]
    flat = [axis for axes in varying for axis in axes]
    are_adjacent = given[-1][0] - given[0][0] == len(given) - 1
    are_numbers = all(each.dtype not in (BOOL, UINT8) for _, each in given)
    return are_adjacent and are_numbers and flat == sorted(set(flat))


@translates("index_put _unsafe_index_put")
def index_put(
    b: Site, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool
) -> Value:
    values, masks = values.cast(x.dtype), [(n, i) for n, i in enumerate(indices) if i is not None]
    if len(masks) == 1 and (mask := masks[0][1]).dtype in (BOOL, UINT8):
        after = x.rank - masks[0][0] - mask.rank
        if math.prod(values.shape[: max(values.rank - after, 0)]) != 1:
            raise NoTranslationError  # each element that is picked has values of its own
        values = reshape(values, values.shape[max(values.rank - after, 0) :])
        new = (numeric(x) + numeric(values)) if accumulate else values
        return where(b, reshape(mask, (*mask.shape, *[1] * after)), new, x)
    if any(0 in each.shape for _, each in masks):
        return x
    _, order, places, result_order = _Indexed.of(x, indices)
    data = permute(numeric(x), order)
    shape = (*places.shape[:-1], *data.shape[places.size(-1) :])
    values = reshape(values, values.shape[max(values.rank - len(shape), 0) :])
    values = expand(numeric(values), [shape[axis] for axis in result_order])
    values = permute(values, np.argsort(result_order).tolist())
    data = b.op("ScatterND", data, places, values, reduction="add" if accumulate else "none")
    return permute(data, np.argsort(order).tolist())


def _put_along(b: Site, x: Value, dim: int, index: Value, source: Value, accumulate: bool) -> Value:
    x, index = at_least_vector(x), _never_negative(b, at_least_vector(index).cast(INT64))
    indices = [*[None] * (dim % x.rank), index]
    return reshape(index_put(b, x, indices, at_least_vector(source), accumulate), b.shape)


@translates("index_copy")
def index_copy(b: Site, x: Value, dim: int, index: Value, source: Value) -> Value:
    return _put_along(b, x, dim, index, source, False)


@translates("index_add")
def index_add(b: Site, x: Value, dim: int, index: Value, source: Value, alpha: float) -> Value:
    if alpha != 1:
        source = numeric(source) * b.constant(alpha, x.dtype).cast(numeric(source).dtype)
    return _put_along(b, x, dim, index, source, True)


def _cropped(x: Value, like: Value, but: int | None = None) -> Value:
    """Returns the corner of `x` that has the shape of `like`, `but` for one axis."""
    for axis in range(x.rank):
        x = x if axis == but else take(x, axis, 0, like.size(axis))
    return x


@translates("gather")
def gather(b: Site, x: Value, dim: int, index: Value) -> Value:
    x, index = at_least_vector(x), _never_negative(b, at_least_vector(index))
    return b.op("GatherElements", _cropped(x, index, dim % x.rank), index, axis=dim)


@translates("scatter.src scatter.reduce scatter_reduce.two")
def scatter(
    b: Site,
    x: Value,
    dim: int,
    index: Value,
    src: Value,
    reduce: str | None = None,
    include_self: bool = True,
) -> Value:
    if 0 in index.shape:
        return x
    x, index = numeric(at_least_vector(x)), _never_negative(b, at_least_vector(index))
    src = _cropped(at_least_vector(src).cast(x.dtype), index)
    reduction = "none" if reduce is None else _REDUCTIONS[reduce]

    def scattered(into: Value, values: Value, how: str = reduction) -> Value:
        return b.op("ScatterElements", into, index, values, axis=dim, reduction=how)

    def filled(number: float, like: Value) -> Value:
        return b.full(number, like.shape, x.dtype)

    if not include_self:
        lowest, highest = extremes(x.dtype)
        neutral = {"add": 0, "mul": 1, "max": lowest, "min": highest}[reduction]
        x = scattered(x, filled(neutral, index), "none")
    if reduce != "mean":
        return scattered(x, src)
    x, src = x.widen() if kind(x.dtype) == "f" else x, src.widen() if kind(x.dtype) == "f" else src
    counts = b.map("Max", scattered(filled(include_self, x), filled(1, index)), 1)
    total = scattered(x, src)
    return total / counts if kind(x.dtype) == "f" else divide(b, total, counts, "floor")


@translates("scatter_add")
def scatter_add(b: Site, x: Value, dim: int, index: Value, src: Value) -> Value:
    return scatter(b, x, dim, index, src, "add")


@translates("scatter.value scatter.value_reduce")
def scatter_number(
    b: Site, x: Value, dim: int, index: Value, value: Operand, reduce: str | None = None
) -> Value:
    return scatter(b, x, dim, index, b.full(value, index.shape, x.dtype), reduce)


@translates("index_reduce")
def index_reduce(
    b: Site, x: Value, dim: int, index: Value, source: Value, reduce: str, include_self: bool
) -> Value:
    source = at_least_vector(source)
    along = reshape(index, (source.size(dim), *[1] * (source.rank - 1 - dim % source.rank)))
    return scatter(b, x, dim, expand(along, source.shape), source, reduce, include_self)


@translates("put")
def put(b: Site, x: Value, index: Value, source: Value, accumulate: bool) -> Value:
    if 0 in index.shape:
        return x
    index = (index < 0).where(index + math.prod(x.shape), index)  # which only this op allows
    flat = x.reshape(-1), 0, index.reshape(-1), source.reshape(-1)
    return reshape(scatter(b, *flat, "add" if accumulate else None), x.shape)


@translates("nonzero", is_dynamic=True)
def nonzero(b: Site, x: Value) -> Value:
    if not x.rank:
        raise NoTranslationError
    return b.op("NonZero", x.cast(BOOL)).transpose(1, 0)
