"""numpy's indexing: by integers, slices, None, an ellipsis and arrays of integers."""

from typing import Any, cast

import numpy as np

from ...errors import InvalidInputError
from ...target.dtypes import INT64, kind
from ..trace import Tracer
from ..values import add_constant, as_array, as_tracer, convert, int64_constant
from .dispatch import apply, operation
from .shapes import broadcast_to, moveaxis, normalise_axes, numpy_errors, reshape, stack


def _is_integer(item: object) -> bool:
    return isinstance(item, int | np.integer) and not isinstance(item, bool)


def _indices(item: Any, extent: int) -> Tracer:
    """Returns an index array as a tracer that Gather accepts. Constants are checked for range."""
    index = item if isinstance(item, Tracer) else as_array(item)
    if kind(index.dtype) not in "iu" and index.size:
        raise InvalidInputError(
            f"an index must hold integers, not {index.dtype}; for a mask, use ops.where"
        )
    if isinstance(index, Tracer):
        return (
            index
            if kind(index.dtype) == "i" and index.dtype.itemsize >= 4
            else convert(index, INT64)
        )
    if (outside := index[(index < -extent) | (index >= extent)]).size:
        raise InvalidInputError(f"the index {outside[0]} is outside an axis of {extent} elements")
    return add_constant(index.astype(INT64))


@operation
def take(x: Any, indices: Any, axis: int | None = None) -> Tracer:
    """Returns the entries of `x` at `indices` along `axis`, or of the flattened `x`."""
    x = reshape(x, -1) if axis is None else as_tracer(x)
    (axis,) = normalise_axes("take", axis, x.ndim)
    return apply("Gather", x, _indices(indices, x.shape[axis]), axis=axis)


def _slice(x: Tracer, spans: list[range]) -> Tracer:
    """Returns the part of `x` that one range for each axis selects."""
    bounds = [
        # To ONNX, an end of -1 is the last element, and not the one before the first.
        (span.start, span.stop if span.stop >= 0 else -extent - 1, axis, span.step)
        if span
        else (0, 0, axis, 1)
        for axis, (span, extent) in enumerate(zip(spans, x.shape, strict=True))
        if span != range(extent)
    ]
    return apply("Slice", x, *map(int64_constant, zip(*bounds, strict=True))) if bounds else x


def _gather(x: Tracer, arrays: dict[int, Tracer], adjacent: bool) -> Tracer:
    """Applies numpy's advanced indexing, given the index array of each indexed axis.

    The indices' shape replaces the indexed axes if these are `adjacent`, and otherwise comes first.
    """
    first, *others = axes = list(arrays)
    shape = np.broadcast_shapes(*(index.shape for index in arrays.values()))
    if others:
        points = stack([broadcast_to(convert(i, INT64), shape) for i in arrays.values()], -1)
        result, start = apply("GatherND", moveaxis(x, axes, range(len(axes))), points), 0
    else:
        result, start = apply("Gather", x, arrays[first], axis=first), first
    end = first if adjacent else 0
    return moveaxis(result, range(start, start + len(shape)), range(end, end + len(shape)))


@operation
def getitem(x: Any, key: Any) -> Tracer:
    """Returns `x[key]`, as numpy defines it. Boolean masks are unsupported."""
    x = as_tracer(x)
    items = list(cast(tuple[Any, ...], key)) if isinstance(key, tuple) else [key]
    ellipses = [place for place, item in enumerate(items) if item is ...]
    picks = [
        place
        for place, item in enumerate(items)
        if not (item is None or item is ... or isinstance(item, slice))
    ]
    spare = x.ndim - sum(item is not None and item is not ... for item in items)
    if spare < 0 or len(ellipses) > 1:
        raise InvalidInputError(f"there are too many indices for a {x.spec}")
    place = ellipses[0] if ellipses else len(items)
    items[place : place + 1] = [slice(None)] * spare

    spans, shape, arrays = list[range](), list[int](), dict[int, Tracer]()
    with numpy_errors(f"indexing a {x.spec}"):
        for item in items:
            if item is None:
                shape.append(1)
                continue
            whole = range(x.shape[len(spans)])
            if _is_integer(item):
                if not -len(whole) <= item < len(whole):
                    raise IndexError(f"the index {item} is outside axis {len(spans)}")
                spans.append(whole[int(item) :][:1])
                continue
            if isinstance(item, slice):
                spans.append(whole[item])
            else:
                arrays[len(shape)] = _indices(item, len(whole))
                spans.append(whole)
            shape.append(len(spans[-1]))
        x = reshape(_slice(x, spans), shape)
        return _gather(x, arrays, picks[-1] - picks[0] < len(picks)) if arrays else x
