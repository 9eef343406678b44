"""The global eager context, and functions that are short for its methods and properties."""

from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

from ...errors import InvalidInputError
from .config import POLICY_NAMES
from .devices import LogicalDevice
from .state import Context, Device, DeviceScope

_context = Context()


def context() -> Context:
    """Returns the global `Context`."""
    return _context


def set_context(new: object) -> None:
    """Replaces the global context. Tensors that were made under the old one stay usable."""
    global _context
    if not isinstance(new, Context):
        raise InvalidInputError(f"expected an ipuc.eager.Context, not {new!r}")
    _context = new


def device(name: Device) -> DeviceScope:
    """Returns a context manager that asks for ops to run on the device `name`."""
    return _context.device(name)


def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    """Returns the visible devices: all, or those of the type "CPU" or "IPU"."""
    return _context.list_logical_devices(device_type)


def num_ipus() -> int:
    return _context.num_ipus()


def executing_eagerly() -> bool:
    """Whether ops run at once, which they do unless this thread is tracing a function."""
    return _context.executing_eagerly()


def in_eager_mode() -> bool:
    """Whether ops run at once. It is another name for `executing_eagerly`."""
    return _context.in_eager_mode()


def in_graph_mode() -> bool:
    """Whether this thread is tracing a function."""
    return _context.in_graph_mode()


def get_device_policy() -> str:
    """Returns the name of this thread's device policy, such as "silent"."""
    return POLICY_NAMES[_context.device_policy]


def set_device_policy(policy: int | str | None) -> None:
    """Sets what happens in this thread when an operand lies on another device than its op."""
    _context.device_policy = policy


@contextmanager
def device_policy(policy: int | str | None) -> Generator[None]:
    """Sets this thread's device policy for the length of a `with` block."""
    scoped = _context
    old, scoped.device_policy = scoped.device_policy, policy
    try:
        yield
    finally:
        scoped.device_policy = old


def get_soft_device_placement() -> bool:
    """Whether an op falls back to another device if the requested one cannot run it."""
    return _context.soft_device_placement


def set_soft_device_placement(enabled: bool) -> None:
    """Sets whether an op falls back to another device if the requested one cannot run it."""
    _context.soft_device_placement = bool(enabled)


def set_execution_mode(mode: int | str | None) -> None:
    """Sets this thread's mode to `SYNC` or `ASYNC` or, before the first op, every thread's."""
    _context.execution_mode = mode


@contextmanager
def execution_mode(mode: int | str | None) -> Generator[None]:
    """Runs this thread's ops in `mode`. Leaving the block waits for them, and raises any error."""
    scoped = _context
    scoped.ensure_initialized()
    old = scoped.execution_mode
    scoped.async_wait()
    scoped.execution_mode = mode
    try:
        yield
        scoped.async_wait()
    finally:
        scoped.executor.clear_error(silently=False)
        scoped.execution_mode = old


def is_async() -> bool:
    """Whether this thread's ops are queued for a worker thread."""
    return _context.is_async()


def async_wait() -> None:
    """Waits for this thread's queued ops, and raises the error of any that failed."""
    _context.async_wait()


def async_clear_error() -> None:
    """Waits for this thread's queued ops, and forgets any error, so that new ops can run."""
    _context.async_clear_error()


def set_global_seed(seed: Any) -> None:
    """Restarts the random ops from an integer or a sequence of integers."""
    _context.set_global_seed(seed)


def global_seed() -> Any:
    """Returns the seed that `set_global_seed` was last given, or None."""
    return _context.global_seed
