"""Ops that make tensors, or rearrange their elements."""

import operator
from collections.abc import Generator, Iterable, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ...errors import Error, InvalidInputError
from ...target.dtypes import Array, Shape
from ..trace import Tracer
from ..values import add_constant, as_array, as_dtype, as_tracer, integers, unify
from .dispatch import apply, operation

Ints: TypeAlias = int | Sequence[int]


@contextmanager
def refusing(name: str) -> Generator[None]:
    """numpy checks shapes and axes for us, and its complaints become ours."""
    try:
        yield
    except Error:
        raise
    except (ValueError, IndexError, TypeError) as error:
        raise InvalidInputError(f"{name}: {error}") from None


def _as_shape(shape: Any) -> Shape:
    extents: Iterable[Any] = shape if np.ndim(shape) else [shape]
    return tuple(map(operator.index, extents))


def _stand_in(x: Tracer) -> Array:
    """An array of the same shape that takes no memory."""
    return np.broadcast_to(np.False_, x.shape)


def axes_of(name: str, axis: Ints | None, rank: int) -> Shape:
    with refusing(name):
        return tuple(range(rank)) if axis is None else normalize_axis_tuple(_as_shape(axis), rank)


@operation
def constant(value: Any, dtype: Any = None, shape: Ints | None = None) -> Tracer:
    """A tensor that is known while tracing. One number fills a `shape`; more are reshaped to it."""
    array = as_array(value, None if dtype is None else as_dtype(dtype))
    if shape is not None:
        with refusing("constant"):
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
    with refusing("reshape"):
        extents = _stand_in(x).reshape(_as_shape(shape)).shape
    return x if extents == x.shape else apply("Reshape", x, integers(extents), allowzero=1)


@operation
def squeeze(x: Any, axis: Ints | None = None) -> Tracer:
    x = as_tracer(x)
    with refusing("squeeze"):
        return reshape(x, _stand_in(x).squeeze(None if axis is None else _as_shape(axis)).shape)


@operation
def expand_dims(x: Any, axis: Ints) -> Tracer:
    x = as_tracer(x)
    with refusing("expand_dims"):
        return reshape(x, np.expand_dims(_stand_in(x), axis).shape)


@operation
def broadcast_to(x: Any, shape: Ints) -> Tracer:
    x = as_tracer(x)
    with refusing("broadcast_to"):
        extents = np.broadcast_to(_stand_in(x), _as_shape(shape)).shape
    return x if extents == x.shape else apply("Expand", x, integers(extents))


@operation
def transpose(x: Any, axes: Ints | None = None) -> Tracer:
    x = as_tracer(x)
    order = axes_of("transpose", range(x.ndim)[::-1] if axes is None else axes, x.ndim)
    if len(order) != x.ndim:
        raise InvalidInputError(f"transpose: a {x.spec} needs {x.ndim} axes, not {list(order)}")
    return x if order == tuple(range(x.ndim)) else apply("Transpose", x, perm=order)


@operation
def moveaxis(x: Any, source: Ints, destination: Ints) -> Tracer:
    x = as_tracer(x)
    with refusing("moveaxis"):
        numbered = np.broadcast_to(np.False_, tuple(range(x.ndim)))
        return transpose(x, np.moveaxis(numbered, source, destination).shape)


@operation
def concatenate(tensors: Sequence[Any], axis: int = 0) -> Tracer:
    if not len(tensors):
        raise InvalidInputError("concatenate: there must be at least one tensor")
    return apply("Concat", *unify("concatenate", list(tensors)), axis=axis)


@operation
def stack(tensors: Sequence[Any], axis: int = 0) -> Tracer:
    if not len(tensors):
        raise InvalidInputError("stack: there must be at least one tensor")
    return concatenate([expand_dims(x, axis) for x in unify("stack", list(tensors))], axis)
