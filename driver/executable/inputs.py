"""Checks a caller's inputs and weights, and converts them to the types that a program takes."""

from collections.abc import Collection, Mapping
from typing import Any, cast

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Attribute

from ...dialects.onnx import MapType, OptionalType, SequenceType
from ...dialects.onnx.types import contradicts, dtype_of, shape_of, tensor_of
from ...dialects.types import Spec, numpy_dtype
from ...errors import InvalidInputError
from ...evaluator.values import convert
from ...target.dtypes import Array, DType, Shape, kind


def check_names(
    given: Collection[str],
    expected: Collection[str],
    complete: bool = True,
    optional: Collection[str] = (),
) -> None:
    """Raises if a given input is unknown or, with `complete`, if an expected one is missing.

    The `optional` inputs may be given or not.
    """
    expected = [name for name in expected if name not in optional]
    unknown = (name for name in given if name not in expected and name not in optional)
    problems = [f"there is no input {name!r}" for name in unknown]
    if complete:
        problems += [f"input {name!r} is missing" for name in expected if name not in given]
    if problems:
        takes = ", ".join(map(repr, expected)) or "no inputs"
        raise InvalidInputError(f"{'; '.join(problems)}. The model takes {takes}")


def conform(
    given: Mapping[str, Any],
    inputs: Mapping[str, Spec],
    streams: Mapping[str, Spec],
    replica_axis: Shape = (),
) -> dict[str, Array]:
    """The given inputs and streams as arrays of the program's types. Raises if one does not match.

    A stream takes any number of items, stacked along the axis after `replica_axis`.
    """
    check_names(given, [*inputs, *streams])
    arrays = {
        name: _conform_to_spec(f"input {name!r}", given[name], s) for name, s in inputs.items()
    }
    for name, spec in streams.items():
        arrays[name] = _conform_to_spec(
            f"stream {name!r}", given[name], spec, (*replica_axis, DYNAMIC_INDEX)
        )
    return arrays


def _require_dict(what: str, given: object) -> None:
    if not isinstance(given, Mapping):
        raise InvalidInputError(
            f"{what} must be a dict from names to arrays, not {type(given).__name__}"
        )


def conform_weights(given: Mapping[str, Any], parameters: Mapping[str, Spec]) -> dict[str, Array]:
    """The given weights as arrays of their parameters' types. Raises if one does not match."""
    _require_dict("the weights", given)
    for name in given:
        if name not in parameters:
            has = ", ".join(map(repr, parameters)) or "none: its weights are constants"
            raise InvalidInputError(f"there is no parameter {name!r}. The program has {has}")
    return {
        name: _conform_to_spec(f"weight {name!r}", given[name], parameters[name]) for name in given
    }


def conform_state(given: Mapping[str, Any], state: Mapping[str, Spec]) -> dict[str, Array]:
    """The given state as arrays of its types. Raises if one does not match."""
    _require_dict("the state", given)
    if unknown := [name for name in given if name not in state]:
        has = ", ".join(map(repr, state)) or "none: compile it with state="
        raise InvalidInputError(f"there is no state {unknown[0]!r}. The program has {has}")
    return {name: _conform_to_spec(f"state {name!r}", given[name], state[name]) for name in given}


def conform_host(name: str, value: Any, type: Attribute, replica_axis: Shape = ()) -> Any:
    """An input that only the host reads, checked and converted. It may have any ONNX type.

    With replicas, the result is a list with a value for each.
    """
    if not replica_axis:
        return conform_value(f"input {name!r}", value, type)
    is_sequence = isinstance(cast(object, value), list | tuple) or getattr(value, "ndim", 0) > 0
    if not is_sequence or len(value) != replica_axis[0]:
        raise InvalidInputError(f"input {name!r} must hold {replica_axis[0]} values, one a replica")
    return [conform_value(f"slice {i} of input {name!r}", x, type) for i, x in enumerate(value)]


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
                _conform_to_spec(f"key {key!r} of {what}", key, keys).item(): conform_value(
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
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InvalidInputError(f"{wanted}, but it is no array: {error}") from None


def _conform_to_spec(what: str, value: Any, spec: Spec, leading_axes: Shape = ()) -> Array:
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
