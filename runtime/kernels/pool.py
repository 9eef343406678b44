"""The process's one pool of threads. They help whichever run asks first, and sleep when idle."""

import ctypes
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from queue import SimpleQueue

import numpy as np

from ..._launcher import ranks_on_this_host
from ...errors import InvalidInputError
from ...target.dtypes import INT64
from ...utils.cores import current_core, leave_core, usable_cores
from .code.machine import Compiled, Machine, compile_kernels
from .code.threads import LINE, Board, Help, Lead

_SETTING = "IPUC_NUM_THREADS"
_MAX_THREADS = 256


def thread_count() -> int:
    """Returns how many threads a run uses: the setting, or else this process's share of CPUs."""
    if setting := os.environ.get(_SETTING):
        if not (setting.isdecimal() and 1 <= int(setting) <= _MAX_THREADS):
            raise InvalidInputError(f"{_SETTING} must be from 1 to {_MAX_THREADS}, not {setting!r}")
        return int(setting)
    return _share_of_cores(int(time.monotonic()))


@lru_cache(1)
def _share_of_cores(second: int) -> int:
    """Counts the CPUs once in each `second`, as reading a quota takes longer than a small run."""
    return min(usable_cores(ranks_on_this_host()), _MAX_THREADS)


@cache
def _yield_address() -> int:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class _Board:
    """The words that a leader shares with up to `threads - 1` helpers."""

    def __init__(self, threads: int) -> None:
        self.words = np.zeros(Board.RANGES + threads * LINE, INT64)
        self.words[Board.THREADS], self.words[Board.YIELD] = 1, _yield_address()
        self.address = self.words.ctypes.data


class _Helper(threading.Thread):
    """A thread that takes tasks while there is a leader, and otherwise waits to be woken."""

    def __init__(self, board: _Board, number: int, help: Compiled) -> None:
        super().__init__(name=f"ipuc-kernels-{number}", daemon=True)
        self._board, self._number = board, number
        self._help = help
        self._alarm, self._is_asleep = SimpleQueue[int](), True

    def run(self) -> None:
        words = self._board.words
        while True:
            leave_core(self._alarm.get())
            while True:
                self._is_asleep = False
                self._help(self._board.address, self._number)
                self._is_asleep = True
                # A leader that began just now has not seen this thread asleep.
                if not (words[Board.BUSY] and self._number < words[Board.THREADS]):
                    break

    def wake(self) -> None:
        if self._is_asleep and self._alarm.empty():
            self._alarm.put(current_core())


class Pool:
    """Makes tables of calls. While one run has the helpers, any other works alone."""

    def __init__(self, machine: Machine) -> None:
        self._lead, self._help = compile_kernels(
            [Lead(), Help()], machine._replace(optimises=False)
        )
        self._reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._board, self._helpers = _Board(_MAX_THREADS), list[_Helper]()
        self._lock, self._absent = threading.Lock(), list[threading.Thread]()

    def run(self, batches: Sequence[tuple[int, int]], is_shared: bool) -> None:
        """Makes the calls between each pair of addresses, with helpers if they can be shared."""
        threads = thread_count() if is_shared else 1
        if threads == 1 or not self._lock.acquire(blocking=False):
            self._make(_Board(1), batches)
            return
        words = self._board.words
        try:
            words[Board.THREADS], words[Board.BUSY] = threads, 1
            self._wake(threads - 1)
            self._make(self._board, batches)
        finally:
            words[Board.BUSY] = 0
            self._lock.release()

    def beside(self, run: Callable[[], object], prepare: Callable[[], object]) -> None:
        """Calls `run`. Meanwhile a thread calls `prepare`, in the place of one helper.

        `prepare` must only fill a cache, as it may not be called, and its errors are dropped.
        """

        def work(core: int) -> None:
            leave_core(core)
            with suppress(Exception):
                prepare()
            self._absent.remove(thread)
            for helper in self._helpers:
                helper.wake()

        thread = threading.Thread(target=work, args=(current_core(),))
        if thread_count() > 1:
            self._absent.append(thread)
            try:
                thread.start()
            except RuntimeError:  # The system allows no more threads.
                self._absent.remove(thread)
        run()
        if thread.is_alive():
            thread.join()

    def _wake(self, count: int) -> None:
        while len(self._helpers) < count:
            helper = _Helper(self._board, len(self._helpers) + 1, self._help)
            try:
                helper.start()
            except RuntimeError:  # The system allows no more threads, so the others do its tasks.
                break
            self._helpers.append(helper)
        for helper in self._helpers[: max(count - len(self._absent), 0)]:
            helper.wake()

    def _make(self, board: _Board, batches: Sequence[tuple[int, int]]) -> None:
        for start, stop in batches:
            board.words[Board.FIRST_CALL], board.words[Board.END_OF_CALLS] = start, stop
            self._lead(board.address, 0)


pool_for = cache(Pool)
"""Returns the pool for a machine's code."""
