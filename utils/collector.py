"""Pauses Python's garbage collector while a large module is built."""

import gc
from collections.abc import Generator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Generator[None]:
    """Turns the cycle collector off for the whole process, until the block ends.

    It would otherwise walk all of the growing IR again and again, and find little to free.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
