"""Checks the arguments of the optimizers, and gives each its normal form."""

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from ..errors import InvalidInputError
from ..target.chip import MAX_REPLICAS

_LARGEST = float(np.finfo(np.float32).max)
_BELOW_ONE = 1 - 2.0**-24
"""The last float32 before 1. A beta of 1 would make Adam divide by zero."""
_BOUNDS = {"alpha": (1, "1]"), "beta1": (_BELOW_ONE, "1)"), "beta2": (_BELOW_ONE, "1)")}


def number(name: str, value: Any) -> float:
    """A hyperparameter, which the device holds in float32."""
    largest, shown = _BOUNDS.get(name, (_LARGEST, "3.4e38]"))
    if isinstance(cast(object, value), np.generic):
        value = value.item()  # or the bound would be rounded to its type
    is_real = not isinstance(value, bool) and isinstance(value, numbers.Real)
    if not is_real or value < 0 or not value <= largest:
        raise InvalidInputError(f"{name} must be a float32 number in [0, {shown}, not {value!r}")
    return float(value)


def switch(name: str, value: Any) -> bool:
    if not isinstance(value, numbers.Integral | np.bool_) or value not in (0, 1):
        raise InvalidInputError(f"{name} must be True or False, not {value!r}")
    return bool(cast(object, value))


def _items(name: str, value: Any, what: str, count: int | None = None) -> list[Any]:
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    if is_list and getattr(cast(object, value), "ndim", 1):
        items = list(cast(Iterable[Any], value))
        if count in (None, len(items)):
            return items
    raise InvalidInputError(f"{name} holds {what}, not {value!r}")


def _names(name: str, value: Any) -> tuple[str, ...]:
    names = tuple(_items(name, value, "a list of names"))
    if not all(isinstance(each, str) for each in names):
        raise InvalidInputError(f"{name} holds a list of names, not {value!r}")
    return tuple(map(str, names))


def _entries(name: str, value: Any) -> list[tuple[str, Any]]:
    """The entries of a dict by names, without those that are None."""
    if not isinstance(value, Mapping):
        raise InvalidInputError(f"{name} must be a dict, not {value!r}")
    given = cast(Mapping[Any, Any], value)
    entries = zip(_names(name, list(given)), given.values(), strict=True)
    return [(key, item) for key, item in entries if item is not None]


def overrides(value: Any, known: Sequence[str]) -> dict[str, dict[str, float]]:
    """For each weight, its own values for some of the `known` hyperparameters."""
    checked: dict[str, dict[str, float]] = {}
    for weight, given in _entries("overrides", value):
        own = dict(_entries(f"the overrides of {weight!r}", given))
        if unknown := own.keys() - known:
            raise InvalidInputError(
                f"{weight!r} cannot have its own {min(unknown)!r}, only its own {', '.join(known)}"
            )
        checked[weight] = {name: number(name, own[name]) for name in own}
    return checked


def _clip_groups(name: str, value: Any) -> tuple[tuple[Sequence[str] | None, float], ...]:
    pairs = "pairs of ([names] or None, norm)"
    given = [(None, value)] if isinstance(value, numbers.Real) else _items(name, value, pairs)
    return tuple(
        (None if names is None else _names(name, names), number(name, limit))
        for names, limit in (_items(name, group, pairs, 2) for group in given)
    )


def _replica_groups(name: str, value: Any) -> dict[str, tuple[str, int]]:
    groups: dict[str, tuple[str, int]] = {}
    for weight, given in _entries(name, value):
        group, size = _items(name, given, 'pairs such as ("consecutive", 2)', 2)
        is_size = isinstance(size, numbers.Integral) and 1 <= int(size) <= MAX_REPLICAS
        if not isinstance(group, str) or not is_size:
            raise InvalidInputError(
                f"{name} holds a kind of group and a size from 1 to {MAX_REPLICAS}, not {given!r}"
            )
        groups[weight] = group, int(size)
    return groups


def _numbers(name: str, value: Any) -> dict[str, float]:
    return {weight: number(name, each) for weight, each in _entries(name, value)}


OTHERS: Mapping[str, Callable[[str, Any], Any]] = {
    "clip_norm": _clip_groups,
    "half_state": _names,
    "replica_groups": _replica_groups,
    "velocities": _numbers,
}
"""The check of each argument that is no number and no switch."""
