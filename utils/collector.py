"""Frees IR promptly. It is full of reference cycles, and holds a model's weights."""

import atexit
import gc
import sys
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xdsl.ir import Block, Operation

_is_paused = ContextVar("is_paused", default=False)
_is_left_to_exit = ContextVar("is_left_to_exit", default=False)


def leave_garbage_to_exit() -> None:
    """Frees no more IR or other cycles, for a process that compiles once and then ends.

    The system takes the memory back at once, where Python would visit each object.
    """
    gc.disable()
    atexit.register(gc.freeze)  # Python collects as it exits, even with the collector off.
    _is_left_to_exit.set(True)


@contextmanager
def collector_paused() -> Generator[None]:
    """Turns the cycle collector off for the whole process, until the block ends.

    It would otherwise walk all of the growing IR again and again, and find little to free. The
    outermost block ends by freeing the IR that was discarded in it. All of that is still in the
    youngest generation, so the rest of the heap is not walked.
    """
    if _is_paused.get() or _is_left_to_exit.get():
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

    # At exit, Python may clear this module's globals before the last owner is dropped.
    _is_finalizing = staticmethod(sys.is_finalizing)

    def __init__(self, roots: "Iterable[Operation | Block]") -> None:
        # Imported late, so that a process can stop the collector before it loads xDSL.
        from .xdsl_internals import dismantle

        self._dismantle = partial(dismantle, list(roots))

    def __del__(self) -> None:
        if not (self._is_finalizing() or _is_left_to_exit.get()):
            self._dismantle()
