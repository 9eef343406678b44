"""The global context, and the functions that act on it."""

from collections.abc import Generator
from contextlib import contextmanager
from typing import Any

from ...errors import InvalidInputError
from .config import POLICY_NAMES
from .devices import LogicalDevice
from .state import Context, Device, DeviceScope

_context = Context()


def context() -> Context:
    return _context


def set_context(new: object) -> None:
    """Swaps the global context. Tensors that were made under the old one stay usable."""
    global _context
    if not isinstance(new, Context):
        raise InvalidInputError(f"expected an ipuc.eager.Context, not {new!r}")
    _context = new


def device(name: Device) -> DeviceScope:
    return _context.device(name)


def list_logical_devices(device_type: str | None = None) -> list[LogicalDevice]:
    return _context.list_logical_devices(device_type)


def num_ipus() -> int:
    return _context.num_ipus()


def executing_eagerly() -> bool:
    return _context.executing_eagerly()


def in_eager_mode() -> bool:
    return _context.in_eager_mode()


def in_graph_mode() -> bool:
    return _context.in_graph_mode()


def get_device_policy() -> str:
    return POLICY_NAMES[_context.device_policy]


def set_device_policy(policy: int | str | None) -> None:
    _context.device_policy = policy


@contextmanager
def device_policy(policy: int | str | None) -> Generator[None]:
    scoped = _context
    old, scoped.device_policy = scoped.device_policy, policy
    try:
        yield
    finally:
        scoped.device_policy = old


def get_soft_device_placement() -> bool:
    return _context.soft_device_placement


def set_soft_device_placement(enabled: bool) -> None:
    _context.soft_device_placement = bool(enabled)


def set_execution_mode(mode: int | str | None) -> None:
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
        scoped.async_clear_error()
        scoped.execution_mode = old


def is_async() -> bool:
    return _context.is_async()


def async_wait() -> None:
    _context.async_wait()


def async_clear_error() -> None:
    _context.async_clear_error()


def set_global_seed(seed: Any) -> None:
    _context.set_global_seed(seed)


def global_seed() -> Any:
    return _context.global_seed
