"""Chooses the device of an eager op, and checks that its operands may be copied there."""

import inspect
import warnings
from collections.abc import Iterable
from pathlib import Path
from traceback import walk_stack

from ...target.dtypes import DType, on_tiles
from .config import (
    DEVICE_PLACEMENT_SILENT,
    DEVICE_PLACEMENT_SILENT_FOR_INT32,
    DEVICE_PLACEMENT_WARN,
)
from .devices import IPU, DeviceSpec, full_spec, is_local
from .errors import InvalidArgumentError, PlacementWarning
from .state import Context


def unsupported_dtype(dtypes: Iterable[DType]) -> str | None:
    """Returns a message that names the first of `dtypes` that the tiles lack, or None."""
    return next((f"the tiles have no {dtype}" for dtype in dtypes if not on_tiles(dtype)), None)


def place(
    context: Context, asked: DeviceSpec, op: str, host_reason: str | None = None
) -> DeviceSpec:
    """Returns the first device that matches `asked` and can run the op, IPUs before CPUs.

    `host_reason` says why the tiles cannot run the op, if they cannot. Under soft placement any
    device will do if no matching one can.
    """
    devices = [full_spec(device) for device in context.list_logical_devices() if is_local(device)]
    capable = [device for device in devices if device.device_type != IPU or not host_reason]
    capable.sort(key=lambda device: device.device_type != IPU)
    requests = [asked]
    if context.soft_device_placement:
        requests.append(asked.replace(device_type=None, device_index=None))
    for request in requests:
        if device := next(filter(request.matches, capable), None):
            return device
    cause = f" It has no IPU kernel: {host_reason}." if host_reason else ""
    raise InvalidArgumentError(
        f"Could not satisfy device specification '{asked}' for {op}.{cause} "
        f"enable_soft_placement={int(context.soft_device_placement)}. "
        f"All available devices [{', '.join(context.devices())}]."
    )


def check_copy(
    policy: int, op: str, number: int, is_int32: bool, source: DeviceSpec, device: DeviceSpec
) -> None:
    """Allows, warns of or forbids the copy of operand `number` to `device`, as `policy` says."""
    if source == device or policy == DEVICE_PLACEMENT_SILENT:
        return
    if policy == DEVICE_PLACEMENT_SILENT_FOR_INT32 and is_int32:
        return
    conflict = f"{op} as input #{number} was expected to be on {device} but is actually on {source}"
    if policy != DEVICE_PLACEMENT_WARN:
        raise InvalidArgumentError(
            f"Tensors on conflicting devices: cannot compute {conflict}. Copy it with .ipu() or "
            ".cpu(), or call set_device_policy('silent')."
        )
    warnings.warn(f"copying a tensor to compute {conflict}", PlacementWarning, _caller_level())


def _caller_level() -> int:
    """Returns the `stacklevel` of the innermost frame outside the frontends."""
    frontends = str(Path(__file__).parent.parent)
    files = (frame.f_code.co_filename for frame, _ in walk_stack(inspect.currentframe()))
    return next((n for n, file in enumerate(files) if not file.startswith(frontends)), 1)
