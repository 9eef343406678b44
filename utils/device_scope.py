"""The IPU on which the ops that are being traced or captured are to run."""

from collections.abc import Generator
from contextlib import contextmanager
from contextvars import ContextVar

current_device: ContextVar[int | None] = ContextVar("device", default=None)
"""The IPU that an `ipu_scope` names. Outside any, ops run on IPU 0."""


@contextmanager
def on_device(number: int | None) -> Generator[None]:
    token = current_device.set(number)
    try:
        yield
    finally:
        current_device.reset(token)
