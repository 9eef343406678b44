"""The processes of a job: this one alone, or the ranks that `mpiexec` started."""

import atexit
import os
import subprocess
import sys
import threading
from collections.abc import Generator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

from .._launcher import is_one_of_several_ranks, size_contradiction
from ..errors import Error, ExecutionError, InvalidInputError, NonFiniteError, UnsupportedError

_T = TypeVar("_T")
_START_SECONDS = 600
_WATCH = """
import os, signal, sys, threading
seconds, message, rank = sys.argv[1:]
until_rank_ends = threading.Thread(target=os.read, args=(0, 1), daemon=True)
until_rank_ends.start()
until_rank_ends.join(int(seconds))
if until_rank_ends.is_alive():
    print(message, file=sys.stderr, flush=True)
    os.kill(int(rank), getattr(signal, "SIGKILL", signal.SIGTERM))
"""


class Job:
    """The processes that run a program's replicas. This base class is a job of one process.

    The ranks go through the same steps, and each calls `all_gather` or `fail` once for each step.
    A failure on one rank is thus a failure on all, and they stay in step after it.
    """

    rank, size = 0, 1
    turn: AbstractContextManager[object] = nullcontext()
    """Held for a series of steps, so that those of two threads do not mix."""

    def all_gather(self, step: str, message: _T) -> list[_T]:
        """Returns the `message` of every rank, in rank order.

        Raises on all ranks if one has failed, or is at another step. `step` is a phrase for that
        error, such as "saving the program".
        """
        return [message]

    def fail(self, error: BaseException) -> None:
        """Makes the other ranks' next `all_gather` raise, as `error` keeps this one from it."""

    @contextmanager
    def together(self, step: str) -> Generator[None]:
        """A block that ends normally on all ranks, or raises on all. It must hold no other step."""
        with self.turn:
            try:
                yield
            except Exception as error:
                self.fail(error)
                raise
            self.all_gather(step, None)

    def local_replicas(self, replicas: int) -> range:
        """Returns the replicas that this rank runs, out of `replicas` in all."""
        each, left = divmod(replicas, self.size)
        if left:
            raise UnsupportedError(f"{replicas} replicas do not divide among {self.size} MPI ranks")
        return range(self.rank * each, (self.rank + 1) * each)


class _Reached(NamedTuple):
    """What a rank sends when it reaches a step."""

    step: str
    message: Any


class _Failed(NamedTuple):
    """What a rank sends in place of reaching a step."""

    kind: type[Error]
    """The class for the others to raise, so that one `except` clause serves all ranks."""
    reason: str


class _Ended(NamedTuple):
    """What a rank sends as it exits."""

    rank: int


class _MpiJob(Job):
    """A job of several MPI ranks.

    No rank waits for ever for one that has ended: a rank that is killed ends the whole job, and one
    that exits normally tells the others.
    """

    def __init__(self) -> None:
        with _start_deadline():
            self._mpi = _start_mpi()
            self._communicator = self._mpi.COMM_WORLD.Dup()  # apart from the user's own messages
        self.turn = threading.RLock()
        self.rank, self.size = self._communicator.rank, self._communicator.size
        self._ended_rank: int | None = None
        atexit.register(self._announce_exit)

    def all_gather(self, step: str, message: _T) -> list[_T]:
        received = self._exchange(_Reached(step, message))
        if self._ended_rank is not None:
            raise ExecutionError(
                f"MPI rank {self._ended_rank} has ended, and its replicas are needed"
            )
        for rank, each in enumerate(received):
            if isinstance(each, _Failed):
                raise each.kind(f"MPI rank {rank} failed: {each.reason}")
        for rank, each in enumerate(received):
            if each.step != received[0].step:
                raise ExecutionError(
                    f"MPI rank 0 is {received[0].step}, while rank {rank} is {each.step}: "
                    "every rank must make the same calls, in the same order"
                )
        return [each.message for each in received]

    def fail(self, error: BaseException) -> None:
        known = InvalidInputError, UnsupportedError, NonFiniteError
        kinds = (kind for kind in known if isinstance(error, kind))
        self._exchange(_Failed(next(kinds, ExecutionError), str(error) or type(error).__name__))

    def _exchange(self, sent: _Reached | _Failed | _Ended) -> list[Any]:
        """Returns what each rank sends, or nothing if one ended earlier."""
        if self._ended_rank is not None:
            return []
        received = self._communicator.allgather(sent)
        self._ended_rank = next((each.rank for each in received if isinstance(each, _Ended)), None)
        return received

    def _announce_exit(self) -> None:
        if not self._mpi.Is_finalized():
            self._exchange(_Ended(self.rank))


def _start_mpi() -> Any:
    """Returns mpi4py's module, once every rank has started MPI."""
    try:
        mpi = import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        raise UnsupportedError(
            f"replicas under mpiexec need mpi4py ({error}): pip install 'ipuc[mpi]'"
        ) from None
    if variable := size_contradiction(size := mpi.COMM_WORLD.size):
        raise UnsupportedError(
            f"the launcher set {variable}, but MPI's own size is {size}: start the job with "
            "the mpiexec of the MPI library that mpi4py uses"
        )
    return mpi


@contextmanager
def _start_deadline() -> Generator[None]:
    """Ends the job with a message if the block waits too long for the other ranks.

    A launcher may not notice a rank that exits before it starts MPI. The watch is a process of its
    own, as no thread of this one runs while MPI starts.
    """
    seconds = os.environ.get("IPUC_MPI_TIMEOUT") or str(_START_SECONDS)
    if not (seconds.isdecimal() and len(seconds) < 8 and int(seconds)):
        raise InvalidInputError(
            f"IPUC_MPI_TIMEOUT must be from 1 to 9999999 seconds, not {seconds!r:.40}"
        )
    message = (
        f"error: not every MPI rank has reached a program with replicas after {seconds} s. "
        "One may have exited before that; if it is only slow, raise IPUC_MPI_TIMEOUT"
    )
    command = [sys.executable, "-I", "-S", "-c", _WATCH, seconds, message, str(os.getpid())]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as watch:
        try:
            yield
        finally:
            watch.kill()


def job_for(replicas: int) -> Job:
    """Returns the job that runs a program with so many replicas. It may start MPI."""
    return _launched_job() if replicas > 1 else Job()


@cache
def _launched_job() -> Job:
    return _MpiJob() if is_one_of_several_ranks() else Job()
