"""Converts numbers, lists and arrays to traced values, and promotes their dtypes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from ..dialects import onnx
from ..dialects.dense import compact
from ..errors import InvalidInputError
from ..target.dtypes import BOOL, ELEMENTS, FLOAT32, INT32, INT64, Array, DType, kind
from .trace import Tracer, active_trace

_PROMOTION_LEVELS = {"b": 0, "i": 1, "u": 1, "f": 2}
_DEFAULT_DTYPES = (BOOL, INT32, FLOAT32)


def as_dtype(dtype: Any) -> DType:
    """Returns `dtype` as a numpy dtype, after checking that a tensor can have it."""
    try:
        found: DType | None = None if dtype is None else np.dtype(dtype)
    except TypeError:
        found = None
    if found is None or found not in ELEMENTS:
        raise InvalidInputError(f"{dtype!r} is not an element type")
    return found


def is_number(value: object) -> bool:
    """Whether `value` is a plain Python bool, int or float, and not a numpy scalar."""
    return type(value) in (bool, int, float)


def _is_literal(value: object) -> bool:
    return is_number(value) or isinstance(value, list | tuple | range)


def _promotion_level(dtype: DType) -> int:
    """Returns 0 for booleans, 1 for integers, 2 for floats and -1 for anything else."""
    return _PROMOTION_LEVELS.get(kind(dtype), -1)


def as_array(value: Any, dtype: DType | None = None) -> Array:
    """Returns `value` as a numpy array. An integer that `dtype` cannot hold is an error.

    Without a `dtype`, Python's floats become float32 and its integers int32.
    """
    try:
        array = np.asarray(value)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        if array.dtype not in ELEMENTS or _promotion_level(array.dtype) < 0:
            raise TypeError("it does not hold booleans, integers or floats")
    except InvalidInputError:
        raise
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"a {type(value).__name__} is no tensor: {error}") from None
    if dtype is None:
        dtype = (
            _DEFAULT_DTYPES[_promotion_level(array.dtype)] if _is_literal(value) else array.dtype
        )
    converted = array.astype(dtype, copy=False)
    narrowed = (
        converted is not array and _promotion_level(array.dtype) == _promotion_level(dtype) == 1
    )
    if narrowed and not np.array_equal(converted, array):
        raise InvalidInputError(f"{array[converted != array].flat[0]} does not fit in {dtype}")
    return converted


def add_constant(array: Array, weak: bool = False) -> Tracer:
    """Adds a constant to the trace, and returns its tracer.

    The data is copied, since the caller may change it later. A broadcast array is not expanded.
    """
    trace = active_trace()
    own = np.broadcast_to(compact(array).copy(), array.shape)
    return trace.wrap(trace.add(onnx.ConstantOp.of(own)).output, weak)


def int64_constant(values: int | Sequence[int]) -> Tracer:
    """Adds an int64 constant to the trace: the form in which ONNX ops take shapes and axes."""
    return add_constant(np.array(values, INT64))


def as_tracer(value: Any) -> Tracer:
    """Returns `value` if it is a tracer in scope, and otherwise a traced constant of it."""
    if isinstance(value, Tracer):
        active_trace().use(value)
        return value
    return add_constant(as_array(value), _is_literal(value))


def convert(value: Any, dtype: DType) -> Tracer:
    """Returns `value` as a tracer of `dtype`, by a cast if necessary. The result is never weak."""
    if not isinstance(value, Tracer):
        return add_constant(as_array(value, dtype))
    trace = active_trace()
    if value.dtype == dtype:
        return Tracer(trace.use(value), value.body)
    return trace.apply("Cast", value, to=helper.np_dtype_to_tensor_dtype(dtype))


def as_float(x: Tracer) -> Tracer:
    """Returns `x` if it holds floats, and otherwise `x` cast to float32."""
    return x if kind(x.dtype) == "f" else convert(x, FLOAT32)


def is_weak(value: Any) -> bool:
    """Whether `value` comes from Python numbers alone, and so takes another operand's dtype."""
    if isinstance(value, Tracer):
        return value.weak
    return _is_literal(value)


def _dtype_of(value: Any) -> DType:
    if isinstance(value, Tracer):
        return value.dtype
    # An integer that int32 cannot hold may still suit the tensor beside it.
    array = as_array(np.asarray(value) if is_number(value) else value)
    return _DEFAULT_DTYPES[_promotion_level(array.dtype)] if _is_literal(value) else array.dtype


def common_dtype(name: str, values: Sequence[Any]) -> DType:
    """Returns the dtype in which the op `name` computes on `values`.

    Tensors must all have one dtype. Numbers take it too, unless one is of a higher kind (bool, then
    integer, then float), which gives int32 or float32.
    """
    tensors = [v for v in values if not (is_weak(v) or isinstance(v, np.generic))]
    dtypes = list(dict.fromkeys(map(_dtype_of, tensors or [v for v in values if not is_weak(v)])))
    if len(dtypes) > 1:
        raise InvalidInputError(
            f"{name}: the operands have the mismatched types {dtypes[0]} and {dtypes[1]}; "
            "convert one with ops.cast"
        )
    highest = max(_promotion_level(_dtype_of(value)) for value in values)
    return (
        dtypes[0] if dtypes and _promotion_level(dtypes[0]) == highest else _DEFAULT_DTYPES[highest]
    )


def unify(name: str, values: Sequence[Any]) -> list[Tracer]:
    """Returns `values` as tracers of their `common_dtype`."""
    dtype = common_dtype(name, values)
    return [convert(value, dtype) for value in values]
