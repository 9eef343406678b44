"""Settles the fixed inputs and the opened defaults when a program runs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...dialects.blobs import Blob
from ...dialects.presets import Preset
from ...errors import InvalidInputError
from ...evaluator.conform import conform_preset
from ...target.dtypes import Array, Shape, kind
from ..options.declarations import DECLARATIONS
from .inputs import conform_host


def without_fixed(
    given: Mapping[str, Any], presets: Mapping[str, Preset], replica_axis: Shape
) -> dict[str, Any]:
    """The `given` inputs less the fixed ones. Raises if one of those is given another value."""
    rest = dict(given)
    for name, preset in presets.items():
        if preset.is_fixed and name in rest and preset.value is not None:
            if replica_axis:
                fed = conform_host(name, rest.pop(name), preset.type, replica_axis)
            else:
                fed = [conform_preset(name, rest.pop(name), preset.type)]
            if not all(_is_equal(each, preset.value) for each in fed):
                shown = np.array2string(preset.value, threshold=8, separator=", ")
                raise InvalidInputError(
                    f"input {name!r} was fixed at {shown} by {DECLARATIONS['values']} or because "
                    "it decides a shape, and is given another value: leave it out, or compile again"
                )
    return rest


def _is_equal(first: Array, second: Array) -> bool:
    if kind(first.dtype) == "s":
        return np.array_equal(first, second)
    return Blob.of(first) == Blob.of(second)  # by their bytes, so that NaN is NaN


def preset_values(presets: Mapping[str, Preset], replica_axis: Shape) -> dict[str, Array]:
    """The value of each fixed input and opened default, as a run would be given it."""
    values = {name: preset.value for name, preset in presets.items() if preset.value is not None}
    return {name: np.broadcast_to(x, (*replica_axis, *x.shape)) for name, x in values.items()}
