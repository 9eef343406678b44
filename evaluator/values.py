"""Host values: a tensor is an array, a sequence a list, a map a dict, an empty optional None."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from xdsl.ir import Attribute

from ..dialects.onnx import UNKNOWN, OptionalType, SequenceType
from ..dialects.onnx.types import contradicts, dtype_of, shape_of, tensor_of
from ..target.dtypes import ELEMENTS, Array, DType, kind


def map_arrays(function: Callable[[Array], Any], value: Any) -> Any:
    """Returns a host value of the same structure, with `function` applied to each array in it."""
    if isinstance(value, np.ndarray):
        return function(cast(Array, value))
    if isinstance(value, list):
        return [map_arrays(function, item) for item in cast(list[Any], value)]
    if isinstance(value, dict):
        return {k: map_arrays(function, item) for k, item in cast(dict[Any, Any], value).items()}
    return value


def read_only(array: Array) -> Array:
    """Returns a view of `array` that cannot be written to."""
    view = array.view()
    view.flags.writeable = False
    return view


def as_tensor(value: Any) -> Array:
    """Returns `value` as an array, in which any strings are `str` objects."""
    array = np.asarray(value)
    if array.dtype.kind == "S":
        array = np.char.decode(array, "utf-8")
    return array.astype(object) if array.dtype.kind in "UT" else array


def unranked_type_of(value: Any) -> Attribute:
    """Returns the IR type of a host value, without its shape."""
    if isinstance(value, list):
        return SequenceType(unranked_type_of(value[0])) if value else UNKNOWN
    return tensor_of(None, getattr(value, "dtype", None))


def coerce(value: Any, type: Attribute) -> Any:
    """Returns a kernel's result as a value of `type`, or raises ValueError if its shape is wrong.

    This undoes numpy's promotion of element types, and makes arrays of its scalars.
    """
    if (dtype := dtype_of(type)) is None:
        if isinstance(type, OptionalType):
            return None if value is None else coerce(value, type.element)
        if isinstance(type, SequenceType):
            return [coerce(item, type.element) for item in value]
        return value if isinstance(cast(object, value), list | dict | None) else as_tensor(value)
    if value is None:
        raise ValueError(f"there is no value, where a {type} is needed")
    array = as_tensor(value).astype(dtype, copy=False)
    if shape_of(type) is not None and contradicts(found := tensor_of(array.shape, dtype), type):
        raise ValueError(f"the result is a {found}, not a {type}")
    return array


def convert(array: Array, dtype: DType) -> Array | None:
    """Returns `array` as `dtype`, or None if that would lose information.

    Floats may be rounded, but may not overflow. Any other conversion must be exact.
    """
    if kind(dtype) == "s":
        array = as_tensor(array)
        if not all(isinstance(item, str | bytes) for item in array.flat):
            return None
        try:
            texts = [item if isinstance(item, str) else item.decode() for item in array.flat]
        except UnicodeDecodeError:
            return None
        return np.array(texts, object).reshape(array.shape)
    if array.dtype == dtype:
        return array
    sources = "biufc" if kind(dtype) == "c" else "biuf"
    if array.dtype not in ELEMENTS or kind(array.dtype) not in sources:
        return None
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        if kind(array.dtype) in "fc" and kind(dtype) in "fc":
            safe = np.array_equal(np.isfinite(array), np.isfinite(converted))
        else:
            restored: Array = np.real(converted).astype(array.dtype)
            safe = np.array_equal(restored, array) and np.array_equal(converted < 0, array < 0)
    return converted if safe else None
