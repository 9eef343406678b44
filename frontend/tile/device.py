"""The device of a sharded array, as far as TessellateIPU's programs ask about it."""

from enum import Enum
from typing import NamedTuple

from ...target import Target
from ..trace import current_trace


class IpuTargetType(Enum):
    """What runs a program. `ipuc` is always a model of the chip."""

    IPU = 0
    IPU_MODEL = 1
    CPU = 2


class Device(NamedTuple):
    platform: str
    target_type: IpuTargetType
    num_tiles: int
    num_worker_contexts: int


def current_device() -> Device:
    """Returns the device of the current trace, or else the default IPU."""
    trace = current_trace()
    return device_of(trace.backend, trace.target) if trace else device_of("ipu", Target())


def device_of(platform: str, target: Target) -> Device:
    kind = IpuTargetType.IPU_MODEL if platform == "ipu" else IpuTargetType.CPU
    return Device(platform, kind, target.tiles, target.workers)


def is_ipu_model(device: Device) -> bool:
    """Returns whether `device` is a simulated IPU, which it is unless the backend is "cpu"."""
    return device.target_type is IpuTargetType.IPU_MODEL
