"""Checks a caller's inputs and weights, and converts them to the types that a program takes."""

from collections.abc import Collection, Mapping
from typing import Any, cast

from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Attribute

from ...dialects.types import Spec
from ...errors import InvalidInputError
from ...evaluator.conform import conform_to_spec, conform_value
from ...target.dtypes import Array, Shape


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
        name: conform_to_spec(f"input {name!r}", given[name], s) for name, s in inputs.items()
    }
    for name, spec in streams.items():
        arrays[name] = conform_to_spec(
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
        name: conform_to_spec(f"weight {name!r}", given[name], parameters[name]) for name in given
    }


def conform_state(given: Mapping[str, Any], state: Mapping[str, Spec]) -> dict[str, Array]:
    """The given state as arrays of its types. Raises if one does not match."""
    _require_dict("the state", given)
    if unknown := [name for name in given if name not in state]:
        has = ", ".join(map(repr, state)) or "none: compile it with state="
        raise InvalidInputError(f"there is no state {unknown[0]!r}. The program has {has}")
    return {name: conform_to_spec(f"state {name!r}", given[name], state[name]) for name in given}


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
