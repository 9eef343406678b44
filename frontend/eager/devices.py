"""Device names in TensorFlow's syntax, such as "/job:localhost/device:IPU:0"."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from ...errors import InvalidInputError

CPU, IPU = "CPU", "IPU"
_SHORT_FORM_TYPES = frozenset({CPU, IPU, "GPU", "TPU", "EPU", "CUSTOM"})


class LogicalDevice(NamedTuple):
    """A device that a context offers: its name, and its type, "CPU" or "IPU"."""

    name: str
    device_type: str


def _index(value: Any, what: str) -> int:
    if not str(value).isdecimal():
        raise InvalidInputError(f"{what} must be an integer of at least 0, not {value!r}")
    return int(value)


@dataclass(frozen=True, eq=False)
class DeviceSpec:
    """A parsed device name. A field that is None matches any device."""

    job: str | None = None
    replica: int | None = None
    task: int | None = None
    device_type: str | None = None
    device_index: int | None = None

    def __post_init__(self) -> None:
        for name in ("replica", "task", "device_index"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, _index(value, name))
        if self.device_type in ("cpu", "ipu", "gpu"):
            object.__setattr__(self, "device_type", self.device_type.upper())

    @classmethod
    def from_string(cls, spec: str) -> Self:
        """Parses a full name, or a short form such as "IPU", "ipu:1" or "CPU:*"."""
        found: dict[str, Any] = {}
        for part in filter(None, spec.split("/")):
            match part.split(":"):
                case ["job", job]:
                    found["job"] = job
                    continue
                case ["replica" | "task" as name, number]:
                    found[name] = _index(number, f"the {name} in '{spec}'")
                    continue
                case ["device", kind, index] if kind:
                    pass
                case [kind] if kind.upper() in _SHORT_FORM_TYPES:
                    kind, index = kind.upper(), "*"
                case [kind, index] if kind.upper() in _SHORT_FORM_TYPES:
                    kind = kind.upper()
                case _:
                    attribute = part.partition(":")[0]
                    raise InvalidInputError(f"Unknown attribute: '{attribute}' in '{spec}'")
            if "device_type" in found:
                raise InvalidInputError(f"Cannot specify multiple device types: {spec}")
            found["device_type"] = kind
            if index != "*":
                found["device_index"] = _index(index, f"the device index in '{spec}'")
        return cls(**found)

    def parse_from_string(self, spec: str) -> Self:
        """Returns `from_string(spec)`. The fields of this spec play no part."""
        return self.from_string(spec)

    def to_string(self) -> str:
        fields = {"job": self.job, "replica": self.replica, "task": self.task}
        if self.device_type is not None:
            index = "*" if self.device_index is None else self.device_index
            fields["device"] = f"{self.device_type}:{index}"
        return "".join(f"/{name}:{value}" for name, value in fields.items() if value is not None)

    def replace(self, **fields: Any) -> Self:
        return replace(self, **fields)

    def make_merged_spec(self, dev: "DeviceSpec") -> Self:
        """Returns a copy of this spec, overridden by each field that `dev` sets."""
        return replace(self, **dev._set_fields())

    def matches(self, device: "DeviceSpec") -> bool:
        """Whether `device` agrees with every field that is set here."""
        return all(getattr(device, name) == value for name, value in self._set_fields().items())

    def _set_fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def __str__(self) -> str:
        return self.to_string()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DeviceSpec) and self.to_string() == other.to_string()

    def __hash__(self) -> int:
        return hash(self.to_string())


LOCALHOST = DeviceSpec(job="localhost", replica=0, task=0)
HOST = LOCALHOST.replace(device_type=CPU, device_index=0)


def as_spec(device: object) -> DeviceSpec:
    """Returns a name, a `LogicalDevice` or a `DeviceSpec` as a `DeviceSpec`."""
    match device:
        case DeviceSpec():
            return device
        case LogicalDevice(name=name) | (str() as name):
            return DeviceSpec.from_string(name)
        case _:
            raise InvalidInputError(
                f"Expecting a string device name. Got {type(device).__name__}({device!r})"
            )


def full_spec(device: LogicalDevice) -> DeviceSpec:
    """Returns the spec of `device`, with the local job, replica and task where it names none."""
    return LOCALHOST.make_merged_spec(as_spec(device))


def is_local(device: LogicalDevice) -> bool:
    """Whether `device` belongs to this process's job, replica and task."""
    return LOCALHOST.matches(full_spec(device))


def local_devices(device_type: str, count: int) -> list[LogicalDevice]:
    return [LogicalDevice(f"/device:{device_type}:{n}", device_type) for n in range(count)]
