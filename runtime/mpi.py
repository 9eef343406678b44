"""The processes of a job: this one alone, or the ranks that `mpiexec` started."""

import atexit
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

from .._launcher import is_one_of_several_ranks
from ..errors import ExecutionError, UnsupportedError

_T = TypeVar("_T")


class Job:
    """One process."""

    rank, size = 0, 1

    def share(self, message: _T) -> list[_T]:
        """Every rank's message. All ranks must call it."""
        return [message]

    def own(self, replicas: int) -> range:
        each, left = divmod(replicas, self.size)
        if left:
            raise UnsupportedError(f"{replicas} replicas do not divide among {self.size} MPI ranks")
        return range(self.rank * each, (self.rank + 1) * each)


class _Leaving(NamedTuple):
    rank: int


class _MpiJob(Job):
    """No rank waits for one that has gone: it is killed, which ends the job, or it says so."""

    def __init__(self) -> None:
        try:
            self._mpi: Any = import_module("mpi4py.MPI")
        except (ImportError, RuntimeError) as error:
            raise UnsupportedError(
                f"replicas under mpiexec need mpi4py ({error}): pip install 'ipuc[mpi]'"
            ) from None
        self._ranks = self._mpi.COMM_WORLD.Dup()  # apart from the user's own messages
        self.rank, self.size = self._ranks.rank, self._ranks.size
        self._gone: int | None = None
        atexit.register(self._leave)

    def share(self, message: _T) -> list[_T]:
        if self._gone is None:
            messages = self._ranks.allgather(message)
            self._gone = next((m.rank for m in messages if isinstance(m, _Leaving)), None)
            if self._gone is None:
                return messages
        raise ExecutionError(f"MPI rank {self._gone} has ended, and its replicas are needed")

    def _leave(self) -> None:
        if self._gone is None and not self._mpi.Is_finalized():
            self._ranks.allgather(_Leaving(self.rank))


@cache
def launched_job() -> Job:
    return _MpiJob() if is_one_of_several_ranks() else Job()
