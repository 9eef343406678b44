"""Checks a caller's value against a type of the model, and converts it to that type."""

import sys
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Attribute

from ..dialects.onnx import MapType, OptionalType, SequenceType
from ..dialects.onnx.types import contradicts, dtype_of, shape_of, tensor_of
from ..dialects.types import Spec, numpy_dtype
from ..errors import InvalidInputError
from ..target.dtypes import Array, DType, Shape, kind
from .values import convert


def conform_value(what: str, value: Any, type: Attribute) -> Any:
    """A tensor, sequence, map or optional, converted to `type`. Errors call it `what`."""
    given = value.__class__.__name__
    match type:
        case OptionalType():
            return None if value is None else conform_value(what, value, type.element)
        case SequenceType():
            if not isinstance(cast(object, value), list | tuple):
                raise InvalidInputError(f"{what} is a sequence, so it must be a list, not {given}")
            return [
                conform_value(f"item {index} of {what}", item, type.element)
                for index, item in enumerate(value)
            ]
        case MapType():
            if not isinstance(cast(object, value), Mapping):
                raise InvalidInputError(f"{what} is a map, so it must be a dict, not {given}")
            keys = Spec((), numpy_dtype(type.key))
            return {
                conform_to_spec(f"key {key!r} of {what}", key, keys).item(): conform_value(
                    f"entry {key!r} of {what}", item, type.element
                )
                for key, item in value.items()
            }
        case _:
            dtype = dtype_of(type)
            return value if dtype is None else _conform_tensor(what, value, shape_of(type), dtype)


def as_array(wanted: str, value: Any) -> Array:
    """`value` as an array. An error starts with `wanted`, which says what it must be."""
    try:
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            from .pytorch import to_array  # numpy takes no bfloat16, nor what needs a gradient

            return to_array(value)
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InvalidInputError(f"{wanted}, but it is no array: {error}") from None


def conform_to_spec(what: str, value: Any, spec: Spec, leading_axes: Shape = ()) -> Array:
    """`value` as an array of the type `spec`, after any `leading_axes`."""
    return _conform_tensor(what, value, (*leading_axes, *spec.shape), spec.dtype, "items")


def _conform_tensor(
    what: str, value: Any, shape: Shape | None, dtype: DType, open_extent: str = "?"
) -> Array:
    """`value` as a contiguous array of `dtype`. Errors show an open extent as `open_extent`."""
    wanted = f"{what} must be {'strings' if kind(dtype) == 's' else dtype}"
    if shape is not None:
        extents = (open_extent if extent == DYNAMIC_INDEX else str(extent) for extent in shape)
        wanted += f" of shape [{', '.join(extents)}]"
    if hasattr(value, "mask") and np.ma.is_masked(value):
        raise InvalidInputError(f"{wanted}, but some of its values are masked: fill them first")
    array = as_array(wanted, value)
    if contradicts(tensor_of(shape, dtype), tensor_of(array.shape, dtype)):
        raise InvalidInputError(f"{wanted}, but its shape is {list(array.shape)}")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if (converted := convert(array, dtype)) is None:
        raise InvalidInputError(f"{wanted}, and its {array.dtype} values do not convert safely")
    # Whatever the layout, kernels see the same bytes, and so sum in the same order.
    return np.require(converted, requirements=["C", "A"])


def conform_preset(name: str, given: Any, type: Attribute) -> Array:
    """`given` as a tensor of `type`. A scalar stands for a tensor that has just one element."""
    shape = shape_of(type) or ()
    if set(shape) == {1} and (np.isscalar(given) or getattr(given, "shape", None) == ()):
        given = np.reshape(given, shape)
    return conform_value(f"input {name!r}", given, type)
