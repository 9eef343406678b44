"""The processes of a job: this one alone, or the ranks that `mpiexec` started."""

import atexit
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

from .._launcher import is_one_of_several_ranks
from ..errors import ExecutionError, UnsupportedError

_T = TypeVar("_T")


class Job:
    """The processes that run a program's replicas. This base class is a job of one process."""

    rank, size = 0, 1

    def all_gather(self, message: _T) -> list[_T]:
        """Returns the `message` of every rank, in rank order. All ranks must call it."""
        return [message]

    def local_replicas(self, replicas: int) -> range:
        """Returns the replicas that this rank runs, out of `replicas` in all."""
        each, left = divmod(replicas, self.size)
        if left:
            raise UnsupportedError(f"{replicas} replicas do not divide among {self.size} MPI ranks")
        return range(self.rank * each, (self.rank + 1) * each)


class _RankEnded(NamedTuple):
    """The message that a rank sends as it exits."""

    rank: int


class _MpiJob(Job):
    """A job of several MPI ranks.

    No rank waits for ever for one that has ended: a rank that is killed ends the whole job, and one
    that exits normally tells the others.
    """

    def __init__(self) -> None:
        try:
            self._mpi: Any = import_module("mpi4py.MPI")
        except (ImportError, RuntimeError) as error:
            raise UnsupportedError(
                f"replicas under mpiexec need mpi4py ({error}): pip install 'ipuc[mpi]'"
            ) from None
        self._communicator = self._mpi.COMM_WORLD.Dup()  # apart from the user's own messages
        self.rank, self.size = self._communicator.rank, self._communicator.size
        self._ended_rank: int | None = None
        atexit.register(self._announce_exit)

    def all_gather(self, message: _T) -> list[_T]:
        if self._ended_rank is None:
            messages = self._communicator.allgather(message)
            self._ended_rank = next((m.rank for m in messages if isinstance(m, _RankEnded)), None)
            if self._ended_rank is None:
                return messages
        raise ExecutionError(f"MPI rank {self._ended_rank} has ended, and its replicas are needed")

    def _announce_exit(self) -> None:
        if self._ended_rank is None and not self._mpi.Is_finalized():
            self._communicator.allgather(_RankEnded(self.rank))


@cache
def launched_job() -> Job:
    """Returns the job that this process belongs to. Under `mpiexec`, it starts MPI."""
    return _MpiJob() if is_one_of_several_ranks() else Job()
