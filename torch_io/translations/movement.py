"""Views, copies and casts, and the ops that write through a view."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from onnx import helper

from ...errors import UnsupportedError
from ...onnx_io.builder import Value
from ...target.dtypes import BOOL, Array
from ..table import (
    NoTranslationError,
    Scalar,
    Site,
    concat,
    expand,
    move_axis,
    permute,
    reshape,
    translates,
)


@translates(
    "alias clone detach lift_fresh lift_fresh_copy _to_copy", unused="dtype", is_dynamic=True
)
def same(b: Site, x: Value) -> Value:
    """Returns `x`. The capture has marked where a `detach` matters."""
    return x


@translates("prims::convert_element_type", unused="dtype", is_dynamic=True)
def convert(b: Site, a: Value) -> Value:
    return a


@translates("copy", unused="x")
def copy(b: Site, src: Value) -> Value:
    source = src.cast(b.dtype)
    return expand(reshape(source, source.shape[max(source.rank - len(b.shape), 0) :]), b.shape)


@translates(
    "view _unsafe_view _reshape_alias squeeze squeeze.dim squeeze.dims", unused="size stride dim"
)
def view(b: Site, x: Value) -> Value:
    return reshape(x, b.shape)


@translates("unsqueeze", is_dynamic=True)
def unsqueeze(b: Site, x: Value, dim: int) -> Value:
    return x.unsqueeze(dim)


@translates("view.dtype", unused="dtype")
def view_as_type(b: Site, x: Value) -> Value:
    if x.dtype.itemsize != b.dtype.itemsize or BOOL in (x.dtype, b.dtype):
        raise NoTranslationError
    return b.op("BitCast", x, to=int(helper.np_dtype_to_tensor_dtype(b.dtype)))


@translates("expand", unused="size")
def broadcast(b: Site, x: Value) -> Value:
    return expand(x, b.shape)


@translates("permute", is_dynamic=True)
def reorder(b: Site, x: Value, dims: Sequence[int]) -> Value:
    return permute(x, dims)


@translates("transpose.int t", is_dynamic=True)
def swap(b: Site, x: Value, dim0: int = 0, dim1: int = -1) -> Value:
    if order := list(range(x.rank)):
        order[dim0], order[dim1] = order[dim1], order[dim0]
    return permute(x, order)


def take(x: Value, axis: int, start: int | None, end: int | None, step: int = 1) -> Value:
    """Returns `x[start:end:step]` along `axis`, for a positive step."""
    taken, ints = range(extent := x.size(axis))[start:end:step], x.builder.ints
    if len(taken) == extent:
        return x
    return x.builder.op("Slice", x, *map(ints, (taken.start, taken.stop, axis, step)))


@translates("slice.Tensor")
def cut(b: Site, x: Value, dim: int, start: int | None, end: int | None, step: int) -> Value:
    return take(x, dim, start, end, step)


@translates("select.int", is_dynamic=True)
def select(b: Site, x: Value, dim: int, index: "int | Value") -> Value:
    if isinstance(index, Value):
        return b.op("Gather", x, index.cast(np.int64), axis=dim)
    return b.op("Squeeze", x.slice(dim, index, index + 1 or 2**63 - 1), b.ints(dim))


@translates(
    "split.Tensor unsafe_split.Tensor split_with_sizes unsafe_split_with_sizes",
    unused="split_size split_sizes",
)
def split(b: Site, x: Value, dim: int) -> list[Value]:
    sizes = (b.spec(n).shape[dim] for n in range(len(b.wanted)))
    return [take(x, dim, *bounds) for bounds in pairwise(accumulate(sizes, initial=0))]


@translates("unbind.int")
def unbind(b: Site, x: Value, dim: int) -> list[Value]:
    return [select(b, x, dim, index) for index in range(x.size(dim))]


@translates("cat")
def join(b: Site, tensors: Sequence[Value], dim: int) -> Value:
    return concat([x.cast(b.dtype) for x in tensors], dim)


@translates("stack")
def stack(b: Site, tensors: Sequence[Value], dim: int) -> Value:
    return concat([x.cast(b.dtype).unsqueeze(dim) for x in tensors], dim)


@translates("flip")
def flip(b: Site, x: Value, dims: Sequence[int]) -> Value:
    if not (dims and x.rank):
        return x
    starts, ends = b.ints(*[-1] * len(dims)), b.ints(*[-(2**63)] * len(dims))
    return b.op("Slice", x, starts, ends, b.ints(*dims), starts)


@translates("repeat")
def repeat(b: Site, x: Value, repeats: Sequence[int]) -> Value:
    return b.op("Tile", reshape(x, (*[1] * (len(repeats) - x.rank), *x.shape)), b.ints(*repeats))


@translates("roll")
def roll(b: Site, x: Value, shifts: Sequence[int], dims: Sequence[int]) -> Value:
    x = x if dims and x.rank else x.reshape(-1)
    for shift, dim in zip(shifts, dims or [0], strict=True):
        border = -shift % x.size(dim)
        x = concat([take(x, dim, border, None), take(x, dim, 0, border)], dim)
    return reshape(x, b.shape)


def _padded(b: Site, x: Value, widths: Sequence[int], mode: str, fill: Value | None) -> Value:
    """Returns `x` with PyTorch's `widths`: before and after the last axis, then the one before."""
    every = [*widths, *[0] * (2 * x.rank - len(widths))]
    return (
        b.op("Pad", x, b.ints(*every[-2::-2], *every[::-2]), fill, mode=mode) if any(every) else x
    )


@translates("constant_pad_nd")
def pad_with_constant(b: Site, x: Value, pad: Sequence[int], value: Scalar) -> Value:
    return _padded(b, x, pad, "constant", b.tensor(value, x.dtype))


def _padding(name: str, mode: str) -> None:
    @translates(" ".join(f"{name}_pad{rank}d" for rank in (1, 2, 3)))
    def translate(b: Site, x: Value, padding: Sequence[int]) -> Value:
        # PyTorch crops after it has copied, and ONNX before.
        grown = _padded(b, x, [max(width, 0) for width in padding], mode, None)
        return _padded(b, grown, [min(width, 0) for width in padding], "constant", None)


_padding("reflection", "reflect")
_padding("replication", "edge")


@translates("tril")
def lower_triangle(b: Site, x: Value, diagonal: int) -> Value:
    return b.op("Trilu", x, b.constant(diagonal), upper=0)


@translates("triu")
def upper_triangle(b: Site, x: Value, diagonal: int) -> Value:
    return b.op("Trilu", x, b.constant(diagonal), upper=1)


@translates("unfold")
def unfold(b: Site, x: Value, dimension: int, size: int, step: int) -> Value:
    if not x.rank:
        return x
    axis = dimension % x.rank
    if size == step:
        windows = take(x, axis, 0, b.shape[axis] * size)
        windows = windows.reshape(*b.shape[: axis + 1], size, *x.shape[axis + 1 :])
    else:
        places = np.arange(b.shape[axis])[:, None] * step + np.arange(size)
        windows = b.op("Gather", x, b.constant(places), axis=axis)
    return move_axis(windows, axis + 1, -1)


def _put(b: Site, x: Value, axis: int, places: Array | Value, values: Value) -> Value:
    """Returns `x` with `values` at `places` along `axis`."""
    rows, new = move_axis(x, axis, 0), move_axis(values.cast(x.dtype), axis, 0)
    places = places.cast(np.int64) if isinstance(places, Value) else b.constant(places)
    return move_axis(b.op("ScatterND", rows, places.reshape(-1, 1), new), 0, axis)


@translates("slice_scatter")
def replace_slice(
    b: Site, x: Value, src: Value, dim: int, start: int | None, end: int | None, step: int
) -> Value:
    if not (taken := range(x.size(dim))[start:end:step]):
        return x
    if step > 1:
        return _put(b, x, dim, np.array(taken), src)
    before, after = take(x, dim, 0, taken.start), take(x, dim, taken.stop, None)
    return concat([before, src.cast(x.dtype), after], dim)


@translates("select_scatter", is_dynamic=True)
def replace_entry(b: Site, x: Value, src: Value, dim: int, index: "int | Value") -> Value:
    if isinstance(index, Value):
        return _put(b, x, dim, index, src.unsqueeze(dim))
    return replace_slice(b, x, src.unsqueeze(dim), dim, index, index + 1 or None, 1)


def _addresses(shape: Sequence[int], strides: Sequence[int], offset: int) -> Array:
    return sum(map(np.multiply, np.indices(shape, sparse=True), strides), np.array(offset))


def _elements_at(b: Site, size: Sequence[int], stride: Sequence[int], offset: int | None) -> Array:
    """Returns which elements of the call's first operand lie at these places of its memory."""
    assert b.call is not None
    own = b.call.operands[0]
    wanted = _addresses(size, stride, own.offset if offset is None else offset)
    held = _addresses(own.shape, own.strides, own.offset).ravel()
    element = np.full(max(held.max(initial=0), wanted.max(initial=0)) + 1, -1)
    element[held] = np.arange(held.size)
    if (found := element[wanted]).min(initial=0) < 0:
        raise UnsupportedError("it reaches memory that lies outside its tensor")
    return np.asarray(found)


@translates("as_strided")
def strided_view(
    b: Site, x: Value, size: Sequence[int], stride: Sequence[int], storage_offset: int | None
) -> Value:
    elements = _elements_at(b, size, stride, storage_offset)
    if np.array_equal(elements.ravel(), np.arange(math.prod(x.shape))):
        return reshape(x, size)
    return b.op("Gather", x.reshape(-1), b.constant(elements))


@translates("as_strided_scatter")
def replace_strided(
    b: Site,
    x: Value,
    src: Value,
    size: Sequence[int],
    stride: Sequence[int],
    storage_offset: int | None,
) -> Value:
    elements = _elements_at(b, size, stride, storage_offset).ravel()
    return reshape(_put(b, x.reshape(-1), 0, elements, src.reshape(-1)), x.shape)
