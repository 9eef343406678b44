"""From what users pass to traced values, and the rules for their element types."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from ..dialects import onnx
from ..dialects.dense import compact
from ..errors import InvalidInputError
from ..target.dtypes import BOOL, ELEMENTS, FLOAT32, INT64, Array, DType, kind
from .trace import Tracer, active_trace

INT32: DType = np.dtype(np.int32)
_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2}
_DEFAULTS = (BOOL, INT32, FLOAT32)


def as_dtype(dtype: Any) -> DType:
    try:
        found: DType | None = None if dtype is None else np.dtype(dtype)
    except TypeError:
        found = None
    if found is None or found not in ELEMENTS:
        raise InvalidInputError(f"{dtype!r} is not an element type")
    return found


def is_number(value: object) -> bool:
    return type(value) in (bool, int, float)


def _is_literal(value: object) -> bool:
    return is_number(value) or isinstance(value, list | tuple | range)


def _rank(dtype: DType) -> int:
    return _RANKS.get(kind(dtype), -1)


def as_array(value: Any, dtype: DType | None = None) -> Array:
    """Without a `dtype`, Python's floats become float32 and its integers int32."""
    try:
        array = np.asarray(value)
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        if array.dtype not in ELEMENTS or _rank(array.dtype) < 0:
            raise TypeError("it does not hold booleans, integers or floats")
    except InvalidInputError:
        raise
    except (TypeError, ValueError) as error:
        raise InvalidInputError(f"a {type(value).__name__} is no tensor: {error}") from None
    if dtype is None:
        dtype = _DEFAULTS[_rank(array.dtype)] if _is_literal(value) else array.dtype
    converted = array.astype(dtype, copy=False)
    narrowed = converted is not array and _rank(array.dtype) == _rank(dtype) == 1
    if narrowed and not np.array_equal(converted, array):
        raise InvalidInputError(f"{array[converted != array].flat[0]} does not fit in {dtype}")
    return converted


def add_constant(array: Array, weak: bool = False) -> Tracer:
    """The data is copied, since the caller may change it. A broadcast stays one."""
    trace = active_trace()
    own = np.broadcast_to(compact(array).copy(), array.shape)
    return trace.wrap(trace.add(onnx.ConstantOp.of(own)).output, weak)


def integers(values: int | Sequence[int]) -> Tracer:
    """A shape, or axes, as ONNX's ops take them."""
    return add_constant(np.array(values, INT64))


def as_tracer(value: Any) -> Tracer:
    if isinstance(value, Tracer):
        active_trace().use(value)
        return value
    return add_constant(as_array(value), _is_literal(value))


def convert(value: Any, dtype: DType) -> Tracer:
    if not isinstance(value, Tracer):
        return add_constant(as_array(value, dtype))
    trace = active_trace()
    if value.dtype == dtype:
        return Tracer(trace.use(value), value.body)
    return trace.apply("Cast", value, to=helper.np_dtype_to_tensor_dtype(dtype))


def as_float(x: Tracer) -> Tracer:
    return x if kind(x.dtype) == "f" else convert(x, FLOAT32)


def is_weak(value: Any) -> bool:
    if isinstance(value, Tracer):
        return value.weak
    return _is_literal(value)


def _dtype_of(value: Any) -> DType:
    if isinstance(value, Tracer):
        return value.dtype
    # An integer that int32 cannot hold may still suit the tensor beside it.
    array = as_array(np.asarray(value) if is_number(value) else value)
    return _DEFAULTS[_rank(array.dtype)] if _is_literal(value) else array.dtype


def common_dtype(name: str, values: Sequence[Any]) -> DType:
    """Tensors must agree. A number takes their type, unless it is of a higher kind than they."""
    tensors = [v for v in values if not (is_weak(v) or isinstance(v, np.generic))]
    dtypes = list(dict.fromkeys(map(_dtype_of, tensors or [v for v in values if not is_weak(v)])))
    if len(dtypes) > 1:
        raise InvalidInputError(
            f"{name}: the operands have the mismatched types {dtypes[0]} and {dtypes[1]}; "
            "convert one with ops.cast"
        )
    highest = max(_rank(_dtype_of(value)) for value in values)
    return dtypes[0] if dtypes and _rank(dtypes[0]) == highest else _DEFAULTS[highest]


def unify(name: str, values: Sequence[Any]) -> list[Tracer]:
    dtype = common_dtype(name, values)
    return [convert(value, dtype) for value in values]
