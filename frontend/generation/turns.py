"""Lets the calls of `generate` in several threads share one cache."""

import threading
from collections.abc import Generator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal, TypeAlias

from ...driver.executable.executable import Executable
from ...errors import ExecutionError
from ...target.dtypes import Array

Ending: TypeAlias = Literal["max_tokens", "stop", "context"]


@dataclass(eq=False)
class Call:
    """One call of `generate`."""

    endings: list[Ending | None]
    is_over: bool = False
    saved: dict[str, Array] | None = None
    """Its keys and values, while another call has the cache."""

    def end(self) -> None:
        self.is_over, self.saved = True, None


class Turns:
    """Gives the cache to one call at a time. Each thread's latest call goes on, and no earlier."""

    def __init__(self) -> None:
        self.lock, self._thread = threading.RLock(), threading.local()
        self._latest = Call([])
        self._holder: tuple[Call, Executable] | None = None

    @property
    def latest(self) -> Call:
        """This thread's latest call, or that of any thread if it has made none."""
        return getattr(self._thread, "call", self._latest)

    def begin(self, call: Call) -> None:
        with self.lock:
            if earlier := getattr(self._thread, "call", None):
                earlier.end()
            self._latest = self._thread.call = call

    @contextmanager
    def turn(self, call: Call, step: Executable) -> Generator[None]:
        """Keeps all other calls from the cache of `step`, which is as `call` left it."""
        with self.lock:
            if call.is_over:
                raise ExecutionError("a later call of generate has taken over the cache")
            holder, program = self._holder or (call, step)
            if holder is not call and not holder.is_over:
                holder.saved = program.state()
            self._holder = None
            if call.saved is not None:
                step.set_state(call.saved)
            self._holder, call.saved = (call, step), None
            yield
