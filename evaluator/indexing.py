"""Data movement, indexing and containers, where `onnx.reference` is wrong or copies needlessly.

The ops from which exporters build shapes are here too, as the reference is slow to load.
"""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..dialects import onnx
from ..target.dtypes import Array
from .standard import computes


@computes(onnx.ConstantOp)
def _constant(op: onnx.ConstantOp) -> Array:
    return op.value.array


@computes(onnx.ConstantOfShapeOp)
def _constant_of_shape(op: onnx.ConstantOfShapeOp, shape: Array) -> Array:
    fill = np.zeros((), np.float32) if op.value is None else op.value.array.reshape(())
    return np.broadcast_to(fill, shape.tolist())


@computes(onnx.ShapeOp)
def _shape(op: onnx.ShapeOp, x: Array) -> Array:
    return np.array(x.shape[op.start.data : op.end.data if op.end else None], np.int64)


@computes(onnx.ExpandOp)
def _expand(op: onnx.ExpandOp, data: Array, shape: Array) -> Array:
    return np.broadcast_to(data, np.broadcast_shapes(data.shape, tuple(shape.tolist())))


@computes(onnx.UnsqueezeOp)
def _unsqueeze(op: onnx.UnsqueezeOp, data: Array, axes: Array) -> Array:
    return np.expand_dims(data, axes.tolist())


@computes(onnx.SqueezeOp)
def _squeeze(op: onnx.SqueezeOp, data: Array, axes: Array | None = None) -> Array:
    """Squeezes. As in onnxruntime, empty `axes` are none, and an axis may be named twice."""
    if axes is None or not axes.size:
        return data.squeeze()
    return data.squeeze(tuple({normalize_axis_index(int(axis), data.ndim) for axis in axes.flat}))


@computes(onnx.ConcatOp)
def _concat(op: onnx.ConcatOp, *inputs: Array) -> Array:
    return np.concatenate(inputs, op.axis.data)


@computes(onnx.SliceOp)
def _slice(
    op: onnx.SliceOp,
    data: Array,
    starts: Array,
    ends: Array,
    axes: Array | None = None,
    steps: Array | None = None,
) -> Array:
    index = [slice(None)] * data.ndim
    for position, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis = position if axes is None else int(axes[position])
        # Going backwards from before the first element, ONNX takes that one and numpy none.
        start = max(start, -data.shape[axis])
        index[axis] = slice(start, end, 1 if steps is None else int(steps[position]))
    return data[tuple(index)]


def _check_range(indices: Array, extent: int) -> None:
    if (outside := indices[(indices < -extent) | (indices >= extent)]).size:
        raise IndexError(f"index {outside[0]} is out of range for an axis of {extent}")


def _along(data: Array, indices: Array, axis: int) -> tuple[Any, ...]:
    """Returns the numpy index that selects `indices` along `axis`, as GatherElements does."""
    _check_range(indices, data.shape[axis])
    index: list[Any] = [*np.indices(indices.shape, sparse=True)]
    index[axis] = indices
    return tuple(index)


@computes(onnx.GatherOp)
def _gather(op: onnx.GatherOp, data: Array, indices: Array) -> Any:
    _check_range(indices, data.shape[op.axis.data])
    return np.take(data, indices, op.axis.data)


@computes(onnx.GatherElementsOp)
def _gather_elements(op: onnx.GatherElementsOp, data: Array, indices: Array) -> Array:
    return data[_along(data, indices, op.axis.data)]


_SCATTERS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _is_plain_scatter(op: onnx.ScatterElementsOp | onnx.ScatterNDOp) -> bool:
    return op.reduction.data in ("none", *_SCATTERS)


def _scatter(data: Array, index: tuple[Any, ...], updates: Array, reduction: str) -> Array:
    result = data.copy()
    if reduction == "none":
        result[index] = updates
    else:
        _SCATTERS[reduction].at(result, index, updates)
    return result


@computes(onnx.ScatterElementsOp, when=_is_plain_scatter)
def _scatter_elements(op: onnx.ScatterElementsOp, data: Array, at: Array, updates: Array) -> Array:
    return _scatter(data, _along(data, at, op.axis.data), updates, op.reduction.data)


@computes(onnx.ScatterNDOp, when=_is_plain_scatter)
def _scatter_nd(op: onnx.ScatterNDOp, data: Array, indices: Array, updates: Array) -> Array:
    return _scatter(data, tuple(np.moveaxis(indices, -1, 0)), updates, op.reduction.data)


@computes(onnx.TopKOp)
def _top_k(op: onnx.TopKOp, x: Array, k: Array) -> tuple[Array, Array]:
    """Returns the k largest or smallest elements, and their indices. Ties keep their order."""
    axis, count = op.axis.data, int(k.item())
    if not 0 <= count <= (extent := x.shape[axis]):
        raise ValueError(f"k is {count}, for an axis of {extent}")
    if op.largest.data:  # Negating would overflow the lowest integer.
        order = extent - 1 - np.flip(np.flip(x, axis).argsort(axis, "stable"), axis)
    else:
        order = x.argsort(axis, "stable")
    indices = order.take(range(count), axis)
    return np.take_along_axis(x, indices, axis), indices


@computes(onnx.CompressOp)
def _compress(op: onnx.CompressOp, data: Array, condition: Array) -> Array:
    data, axis = (data.ravel(), 0) if op.axis is None else (data, op.axis.data)
    return data.take(np.flatnonzero(condition[: data.shape[axis]]), axis)


@computes(onnx.NonZeroOp)
def _non_zero(op: onnx.NonZeroOp, data: Array) -> Array:
    return np.argwhere(data).T


@computes(onnx.IdentityOp, onnx.OptionalOp)
def _identity(op: onnx.OnnxOp, value: Any = None) -> Any:
    return value


@computes(onnx.OptionalHasElementOp)
def _has_element(op: onnx.OptionalHasElementOp, value: Any = None) -> bool:
    return value is not None


@computes(onnx.OptionalGetElementOp)
def _get_element(op: onnx.OptionalGetElementOp, value: Any) -> Any:
    if value is None:
        raise ValueError("the optional is empty")
    return value


@computes(onnx.SequenceInsertOp)
def _insert(op: onnx.OnnxOp, items: list[Array], item: Array, at: Array | None = None) -> Any:
    position = len(items) if at is None else at.item()
    if abs(position) > len(items):
        raise IndexError(f"position {position} is out of range for a sequence of {len(items)}")
    return [*items[:position], item, *items[position:]]


@computes(onnx.SequenceEraseOp)
def _erase(op: onnx.SequenceEraseOp, items: list[Array], at: Array | None = None) -> list[Array]:
    remaining = list(items)
    del remaining[-1 if at is None else at.item()]
    return remaining


@computes(onnx.SequenceAtOp)
def _at(op: onnx.SequenceAtOp, items: list[Array], position: Array) -> Array:
    return items[int(position.item())]
