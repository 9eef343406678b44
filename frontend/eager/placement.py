"""Which device runs an op, and whether its operands may be copied there."""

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


def missing_type(dtypes: Iterable[DType]) -> str | None:
    """Why an op on these types has no IPU kernel, if it has none."""
    return next((f"the tiles have no {dtype}" for dtype in dtypes if not on_tiles(dtype)), None)


def place(
    context: Context, asked: DeviceSpec, op: str, no_ipu_kernel: str | None = None
) -> DeviceSpec:
    """The first device that matches and has a kernel, IPUs before CPUs.

    `no_ipu_kernel` is the reason why the tiles cannot run the op, if there is one.
    """
    devices = [full_spec(device) for device in context.list_logical_devices() if is_local(device)]
    able = [device for device in devices if device.device_type != IPU or not no_ipu_kernel]
    able.sort(key=lambda device: device.device_type != IPU)
    requests = [asked]
    if context.soft_device_placement:
        requests.append(asked.replace(device_type=None, device_index=None))
    for request in requests:
        if device := next(filter(request.matches, able), None):
            return device
    cause = f" It has no IPU kernel: {no_ipu_kernel}." if no_ipu_kernel else ""
    raise InvalidArgumentError(
        f"Could not satisfy device specification '{asked}' for {op}.{cause} "
        f"enable_soft_placement={int(context.soft_device_placement)}. "
        f"All available devices [{', '.join(context.devices())}]."
    )


def check_copy(
    policy: int, op: str, number: int, is_int32: bool, source: DeviceSpec, device: DeviceSpec
) -> None:
    """Applies the device policy to an operand that lies on `source`."""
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
    """The `stacklevel` of the innermost frame outside the frontends."""
    frontends = str(Path(__file__).parent.parent)
    files = (frame.f_code.co_filename for frame, _ in walk_stack(inspect.currentframe()))
    return next((n for n, file in enumerate(files) if not file.startswith(frontends)), 1)
