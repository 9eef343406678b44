"""Frees IR promptly. It is full of reference cycles, and holds a model's weights."""

import gc
import sys
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from contextvars import ContextVar

from xdsl.ir import Block, Operation

from .xdsl_internals import dismantle

_is_paused = ContextVar("is_paused", default=False)


@contextmanager
def collector_paused() -> Generator[None]:
    """Turns the cycle collector off for the whole process, until the block ends.

    It would otherwise walk all of the growing IR again and again, and find little to free. The
    outermost block ends by freeing the IR that was discarded in it. All of that is still in the
    youngest generation, so the rest of the heap is not walked.
    """
    if _is_paused.get():
        yield
        return
    was_enabled, token = gc.isenabled(), _is_paused.set(True)
    gc.disable()
    try:
        yield
    finally:
        _is_paused.reset(token)
        gc.collect(0)
        if was_enabled:
            gc.enable()


class IrOwner:
    """Frees some IR as soon as this object is dropped, without waiting for the cycle collector.

    The IR is then unusable, so no one may keep a part of it for longer. Its attributes are safe.
    """

    def __init__(self, roots: Iterable[Operation | Block]) -> None:
        self._roots = list(roots)

    def __del__(self) -> None:
        if not sys.is_finalizing():
            dismantle(self._roots)
