"""Sorting, order statistics, and the ops that count what lies below a value."""

from ...onnx_io.builder import Value
from ...target.dtypes import FLOAT32, INT32, INT64, kind
from ..table import (
    NoTranslationError,
    Operand,
    Scalar,
    Site,
    at_least_vector,
    expand,
    numeric,
    reshape,
    translates,
)
from .movement import take


@translates("topk", unused="sorted")
def top(b: Site, x: Value, k: int, dim: int, largest: bool) -> list[Value]:
    rows = numeric(at_least_vector(x))
    return b.results(2, "TopK", rows, b.ints(k), axis=dim, largest=int(largest))


@translates("sort sort.stable", unused="stable")
def sort(b: Site, x: Value, dim: int, descending: bool) -> list[Value]:
    return top(b, x, at_least_vector(x).size(dim), dim, descending)


@translates("kthvalue", unused="keepdim")
def kth_smallest(b: Site, x: Value, k: int, dim: int) -> list[Value]:
    return [reshape(take(y, dim, k - 1, k), b.shape) for y in top(b, x, k, dim, False)]


def _median(name: str) -> None:
    @translates(f"{name} {name}.dim", unused="keepdim")
    def translate(b: Site, x: Value, dim: int | None = None) -> list[Value]:
        if 0 in x.shape:
            raise NoTranslationError
        axis, rows = dim or 0, numeric(x.reshape(-1) if dim is None else at_least_vector(x))
        values, places = top(b, rows, extent := rows.size(axis), axis, False)  # NaNs come last
        count = b.reduce("ReduceSum", rows.equal(rows).cast(INT64), [axis])
        middle = b.map("Max", count - 1, 0) // 2
        if name == "median":
            middle = (count < extent).where(count, middle)
        median, place = (b.op("GatherElements", y, middle, axis=axis) for y in (values, places))

        def shared_by_ties() -> Value:
            ties = rows.equal(median).cast(rows.dtype)
            return b.reduce("ReduceSum", rows * ties, [0]) / b.reduce("ReduceSum", ties, [0])

        median = b.with_gradient_of(median, shared_by_ties) if dim is None else median
        return [reshape(median, b.shape), reshape(place, b.shape)]


_median("median")
_median("nanmedian")


@translates("searchsorted.Tensor searchsorted.Scalar", unused="out_int32")
def search_sorted(
    b: Site, sorted_sequence: Value, x: Operand, right: bool, side: str | None, sorter: Value | None
) -> Value:
    """Returns where each of `x` would go, by a binary search."""
    if not isinstance(x, Value):
        x = b.tensor(x, INT64 if isinstance(x, int) else FLOAT32)
    extent, rows = sorted_sequence.size(-1), sorted_sequence
    if x.dtype != rows.dtype and not (kind(x.dtype) == kind(rows.dtype) == "i" or x.rank == 0):
        raise NoTranslationError
    dtype = rows.dtype if kind(rows.dtype) == "f" else x.dtype if kind(x.dtype) == "f" else INT64
    rows = b.op("GatherElements", rows, sorter, axis=-1) if sorter else rows
    rows, sought = rows.cast(dtype), (x.reshape(-1) if rows.rank == 1 else x).cast(dtype)
    found = b.full(0, sought.shape, INT32)
    for bit in reversed(range(extent.bit_length())):
        tried = found + 2**bit
        there = b.op("GatherElements", rows, b.map("Min", tried, extent) - 1, axis=-1)
        is_past = there > sought if right or side == "right" else there >= sought
        found = (is_past | (tried > extent)).where(found, tried)
    return reshape(found, b.shape)


@translates("histc")
def histogram(b: Site, x: Value, bins: int, min: Scalar, max: Scalar) -> Value:
    if min == max or 0 in x.shape:  # the data give the range
        raise NoTranslationError
    flat = b.detach(x.reshape(-1)).widen() if kind(x.dtype) == "f" else x.reshape(-1).cast(FLOAT32)
    is_inside = (flat >= min) & (flat <= max)
    place = b.op("Floor", is_inside.where(flat - min, 0) * bins / (max - min)).cast(INT32)
    counts = b.full(0, [bins], INT32), b.map("Min", place, bins - 1), is_inside.cast(INT32)
    return expand(b.op("ScatterElements", *counts, reduction="add"), b.shape)
