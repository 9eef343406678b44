"""The settings of an eager context, and the functions that validate them."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from ...errors import InvalidInputError
from .devices import CPU, IPU

SYNC, ASYNC = 0, 1
MAX_DEVICES = 1024
"""The most devices of one type in a context."""

DEVICE_PLACEMENT_EXPLICIT = 0
DEVICE_PLACEMENT_WARN = 1
DEVICE_PLACEMENT_SILENT = 2
DEVICE_PLACEMENT_SILENT_FOR_INT32 = 3

POLICY_NAMES = {
    DEVICE_PLACEMENT_EXPLICIT: "explicit",
    DEVICE_PLACEMENT_WARN: "warn",
    DEVICE_PLACEMENT_SILENT: "silent",
    DEVICE_PLACEMENT_SILENT_FOR_INT32: "silent_for_int32",
}
_MODE_NAMES = {SYNC: "sync", ASYNC: "async"}


@dataclass
class ConfigProto:
    """The device settings of a `Context`: two fields of TensorFlow's `ConfigProto`."""

    device_count: dict[str, int] = field(default_factory=dict[str, int])
    allow_soft_placement: bool | None = None


def _parse_choice(value: object, names: Mapping[int, str], default: int, what: str) -> int:
    """Returns the number of a choice that is given by number or by name, or `default` for None."""
    if value is None:
        return default
    for number, name in names.items():
        if isinstance(value, str | numbers.Integral) and value in (number, name):
            return number
    raise InvalidInputError(f"Not a valid {what}: {value!r}. Use {', '.join(names.values())}")


def check_policy(policy: object) -> int:
    """Returns a device policy as one of the `DEVICE_PLACEMENT_*` constants. None means silent."""
    return _parse_choice(policy, POLICY_NAMES, DEVICE_PLACEMENT_SILENT, "device policy")


def check_mode(mode: object) -> int:
    """Returns an execution mode as `SYNC` or `ASYNC`. None means `SYNC`."""
    return _parse_choice(mode, _MODE_NAMES, SYNC, "execution mode")


def check_count(device_type: str, count: Any) -> int:
    """Returns a valid number of devices as an int. There must be a CPU, but need be no IPU."""
    least = 1 if device_type == CPU else 0
    if isinstance(count, bool) or not isinstance(count, numbers.Integral) or int(count) < least:
        raise InvalidInputError(
            f"the number of {device_type}s must be an integer of at least {least}, not {count!r}"
        )
    if int(count) > MAX_DEVICES:
        raise InvalidInputError(f"the number of {device_type}s must be at most {MAX_DEVICES:,}")
    return int(count)


def check_device_count(given: object) -> dict[str, int]:
    """Returns the numbers of CPUs and IPUs, one each by default. Other types may only have 0."""
    if not isinstance(given, Mapping):
        raise InvalidInputError(f"device_count must be a dict such as {{'IPU': 2}}, not {given!r}")
    counts = {CPU: 1, IPU: 1}
    for name, count in cast(Mapping[Any, Any], given).items():
        if (device_type := str(name).upper()) in counts:
            counts[device_type] = check_count(device_type, count)
        elif count != 0:
            raise InvalidInputError(f"device_count: the device types are CPU and IPU, not {name!r}")
    return counts
