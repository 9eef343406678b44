"""A caller's inputs and weights, checked, and converted where nothing is lost."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ..dialects.types import Spec
from ..errors import InvalidInputError
from ..target.dtypes import ELEMENTS, Array, DType, kind


def check_names(given: Collection[str], expected: Collection[str], complete: bool = True) -> None:
    """Refuses unknown inputs and, if the set must be `complete`, missing ones."""
    problems = [f"there is no input {name!r}" for name in given if name not in expected]
    if complete:
        problems += [f"input {name!r} is missing" for name in expected if name not in given]
    if problems:
        takes = ", ".join(map(repr, expected)) or "no inputs"
        raise InvalidInputError(f"{'; '.join(problems)}. The model takes {takes}")


def conform(
    given: Mapping[str, Any], inputs: Mapping[str, Spec], streams: Mapping[str, Spec]
) -> dict[str, Array]:
    """A stream takes any number of its items, stacked along a first axis."""
    check_names(given, [*inputs, *streams])
    arrays = {name: _conform_one(f"input {name!r}", given[name], s) for name, s in inputs.items()}
    for name, spec in streams.items():
        arrays[name] = _conform_one(f"stream {name!r}", given[name], spec, stacked=True)
    return arrays


def conform_weights(given: Mapping[str, Any], parameters: Mapping[str, Spec]) -> dict[str, Array]:
    for name in given:
        if name not in parameters:
            has = ", ".join(map(repr, parameters)) or "none: its weights are constants"
            raise InvalidInputError(f"there is no parameter {name!r}. The program has {has}")
    return {name: _conform_one(f"weight {name!r}", given[name], parameters[name]) for name in given}


def _conform_one(what: str, value: Any, spec: Spec, stacked: bool = False) -> Array:
    extents = ["items"] * stacked + list(map(str, spec.shape))
    wanted = f"{what} must be {spec.dtype} of shape [{', '.join(extents)}]"
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InvalidInputError(f"{wanted}, but it is no array: {error}") from None
    if array.ndim != len(extents) or array.shape[stacked:] != spec.shape:
        raise InvalidInputError(f"{wanted}, but its shape is {list(array.shape)}")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype == spec.dtype:
        return array
    if (converted := _convert(array, spec.dtype)) is None:
        raise InvalidInputError(f"{wanted}, and its {array.dtype} values do not convert safely")
    return converted


def _convert(array: Array, dtype: DType) -> Array | None:
    """Floats may be rounded, but not overflow. Any other conversion must be exact."""
    if kind(dtype) == "s":
        return array.astype(str).astype(object) if array.dtype.kind in "US" else None
    if array.dtype not in ELEMENTS or kind(array.dtype) not in "biuf":
        return None
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        if kind(array.dtype) == kind(dtype) == "f":
            safe = np.array_equal(np.isfinite(array), np.isfinite(converted))
        else:
            restored = converted.astype(array.dtype)
            safe = np.array_equal(restored, array) and np.array_equal(converted < 0, array < 0)
    return converted if safe else None
