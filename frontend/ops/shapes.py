"""Ops that make tensors, or rearrange their elements."""

from collections.abc import Generator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...errors import Error, InvalidInputError
from ...target.dtypes import Array, Shape
from ..trace import Tracer
from ..values import (
    add_constant,
    as_array,
    as_dtype,
    as_tracer,
    int64_constant,
    read_integers,
    unify,
)
from .dispatch import apply, operation

Ints: TypeAlias = int | Sequence[int]


@contextmanager
def numpy_errors(name: str) -> Generator[None]:
    """Turns numpy's errors about shapes and axes into an `InvalidInputError` of the op `name`."""
    try:
        yield
    except Error:
        raise
    except (ValueError, IndexError, OverflowError, TypeError) as error:
        raise InvalidInputError(f"{name}: {error}") from None


def _as_shape(shape: Any) -> Shape:
    return read_integers("a shape or a list of axes", shape if np.iterable(shape) else [shape])


def _shape_proxy(x: Tracer) -> Array:
    """Returns an array of the shape of `x` that takes no memory, for numpy to compute shapes on."""
    return np.broadcast_to(np.False_, x.shape)


def normalise_axes(name: str, axis: Ints | None, rank: int) -> Shape:
    """Returns `axis` as a tuple of axes that are in range and not negative. None means all axes."""
    with numpy_errors(name):
        return tuple(range(rank)) if axis is None else normalize_axis_tuple(_as_shape(axis), rank)


@operation
def constant(value: Any, dtype: Any = None, shape: Ints | None = None) -> Tracer:
    """Returns a tensor whose value is known while tracing.

    With a `shape`, a single number is repeated to fill it, and an array is reshaped to it.
    """
    array = as_array(value, None if dtype is None else as_dtype(dtype))
    if shape is not None:
        with numpy_errors("constant"):
            one, extents = array.size == 1, _as_shape(shape)
            array = np.broadcast_to(array.reshape(()), extents) if one else array.reshape(extents)
    return add_constant(array)


@operation
def zeros(shape: Ints, dtype: Any = "float32") -> Tracer:
    return constant(0, dtype, shape)


@operation
def ones(shape: Ints, dtype: Any = "float32") -> Tracer:
    return constant(1, dtype, shape)


@operation
def reshape(x: Any, shape: Ints) -> Tracer:
    x = as_tracer(x)
    with numpy_errors("reshape"):
        extents = _shape_proxy(x).reshape(_as_shape(shape)).shape
    return x if extents == x.shape else apply("Reshape", x, int64_constant(extents), allowzero=1)


@operation
def squeeze(x: Any, axis: Ints | None = None) -> Tracer:
    """Returns `x` without the given axes of extent 1, or without all such axes."""
    x = as_tracer(x)
    with numpy_errors("squeeze"):
        return reshape(x, _shape_proxy(x).squeeze(None if axis is None else _as_shape(axis)).shape)


@operation
def expand_dims(x: Any, axis: Ints) -> Tracer:
    """Returns `x` with new axes of extent 1 at the positions `axis`."""
    x = as_tracer(x)
    with numpy_errors("expand_dims"):
        return reshape(x, np.expand_dims(_shape_proxy(x), axis).shape)


@operation
def broadcast_to(x: Any, shape: Ints) -> Tracer:
    x = as_tracer(x)
    with numpy_errors("broadcast_to"):
        extents = np.broadcast_to(_shape_proxy(x), _as_shape(shape)).shape
    return x if extents == x.shape else apply("Expand", x, int64_constant(extents))


@operation
def transpose(x: Any, axes: Ints | None = None) -> Tracer:
    """Returns `x` with its axes in the order `axes`, by default reversed."""
    x = as_tracer(x)
    order = normalise_axes("transpose", range(x.ndim)[::-1] if axes is None else axes, x.ndim)
    if len(order) != x.ndim:
        raise InvalidInputError(f"transpose: a {x.spec} needs {x.ndim} axes, not {list(order)}")
    return x if order == tuple(range(x.ndim)) else apply("Transpose", x, perm=order)


@operation
def moveaxis(x: Any, source: Ints, destination: Ints) -> Tracer:
    """Returns `x` with the axes `source` moved to the positions `destination`."""
    x = as_tracer(x)
    with numpy_errors("moveaxis"):
        numbered = np.broadcast_to(np.False_, tuple(range(x.ndim)))
        return transpose(x, np.moveaxis(numbered, source, destination).shape)


@operation
def concatenate(tensors: Sequence[Any], axis: int = 0) -> Tracer:
    """Joins tensors along an existing axis."""
    if not len(tensors):
        raise InvalidInputError("concatenate: there must be at least one tensor")
    parts = unify("concatenate", list(tensors))
    return apply("Concat", *parts, axis=normalise_axes("concatenate", [axis], parts[0].ndim)[0])


@operation
def stack(tensors: Sequence[Any], axis: int = 0) -> Tracer:
    """Joins tensors of one shape along a new axis."""
    if not len(tensors):
        raise InvalidInputError("stack: there must be at least one tensor")
    return concatenate([expand_dims(x, axis) for x in unify("stack", list(tensors))], axis)
