"""Keeps the cycle collector out of the compiler's way. IR is full of reference cycles."""

import atexit
import gc
from collections.abc import Generator
from contextlib import contextmanager
from contextvars import ContextVar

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
