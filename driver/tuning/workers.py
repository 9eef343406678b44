"""Runs one function in forked processes, which end with the search or with their parent."""

import multiprocessing
import os
import signal
import sys
import threading
import traceback
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Generic, NamedTuple, TypeVar

from ..._launcher import is_one_of_several_ranks
from ...errors import Error

_Job = TypeVar("_Job")
_Result = TypeVar("_Result")


class _Worker(NamedTuple):
    process: BaseProcess
    pipe: Connection


class WorkerFault(RuntimeError):
    """An exception that a worker did not expect, as the text of its traceback."""


def can_fork() -> bool:
    """Returns whether forking is safe: macOS's libraries and MPI are not made for it."""
    is_allowed = not multiprocessing.current_process().daemon and not is_one_of_several_ranks()
    return sys.platform == "linux" and is_allowed


class Workers(Generic[_Job, _Result]):
    """Gives the results of `work` in the order of the jobs, so that no timing changes a search.

    A fork inherits the imported model, and the classes of a script or a notebook, and runs no
    `__main__` again. With a `count` of 0, each job runs in this process as it is collected.
    """

    def __init__(self, work: Callable[[_Job], _Result], count: int) -> None:
        self._work, self._count = work, count
        self._all: list[_Worker] = []
        self._jobs = deque[tuple[_Job, _Worker | None]]()

    @property
    def is_busy(self) -> bool:
        return bool(self._jobs)

    @property
    def has_room(self) -> bool:
        return len(self._jobs) < max(self._count, 1)

    def submit(self, job: _Job) -> None:
        worker, busy = None, [worker for _, worker in self._jobs]
        if self._count:
            worker = next((each for each in self._all if each not in busy), None) or self._start()
            worker.pipe.send(job)
        self._jobs.append((job, worker))

    def collect(self, seconds: float | None) -> tuple[_Job, _Result | Error] | None:
        """Returns the oldest job with its result, or None if that takes over `seconds`."""
        job, worker = self._jobs[0]
        if worker is not None and not worker.pipe.poll(seconds):
            return None
        self._jobs.popleft()
        return job, self._work(job) if worker is None else self._receive(worker)

    def finished(self) -> Iterator[tuple[_Job, _Result | Error]]:
        """Yields the results that are ready, whatever their order."""
        for job, worker in self._jobs:
            if worker is not None and worker.pipe.poll():
                yield job, self._receive(worker)

    def close(self) -> None:
        for worker in self._all:
            worker.process.kill()
        for worker in self._all:
            worker.process.join()
            worker.pipe.close()

    def _receive(self, worker: _Worker) -> _Result | Error:
        try:
            result = worker.pipe.recv()
        except (EOFError, OSError):
            worker.process.join()
            self._all.remove(worker)
            return Error(
                f"its process ended with the status {worker.process.exitcode}, "
                "perhaps as this computer ran out of memory"
            )
        if isinstance(result, WorkerFault):
            raise result
        return result

    def _start(self) -> _Worker:
        context = multiprocessing.get_context("fork")
        ours, theirs = context.Pipe()
        process = context.Process(target=_serve, args=(self._work, theirs), daemon=True)
        # Ctrl-C reaches the whole group. It stays blocked in the worker, which this process ends.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
        try:
            # Python warns of any fork beside threads. The kernels' pool starts anew after one.
            with warnings.catch_warnings(action="ignore"):
                process.start()
            self._all.append(worker := _Worker(process, ours))
            theirs.close()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return worker


def _serve(work: Callable[[_Job], object], pipe: Connection) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # OpenMP would wait for threads that the fork does not have
    while True:
        job = pipe.recv()
        try:
            result = work(job)
        except Exception:
            result = WorkerFault(traceback.format_exc())
        pipe.send(result)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
