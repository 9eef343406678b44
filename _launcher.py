"""Detects a start by `mpiexec`, and makes an uncaught exception in one rank end the whole job."""

import os
import signal
import sys
from types import TracebackType

_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
"""The environment variables in which MPICH and Open MPI give the number of ranks."""
_LOCAL_SIZE_VARIABLES = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")


def stated_sizes() -> dict[str, str]:
    """The number of ranks, by each variable of the environment that says there are several."""
    sizes = {name: os.environ.get(name, "").strip() for name in _SIZE_VARIABLES}
    return {name: size for name, size in sizes.items() if size not in ("", "1")}


def is_one_of_several_ranks() -> bool:
    """Whether an MPI launcher started this process together with others, or may have."""
    # `mpiexec -pmi-port` states no size, only where to ask for it.
    return bool(stated_sizes()) or "PMI_PORT" in os.environ


def ranks_on_this_host() -> int:
    """How many ranks the launcher started on this machine, or 1 if it does not say."""
    stated = (os.environ.get(name, "") for name in _LOCAL_SIZE_VARIABLES)
    return max((1, *(int(size) for size in stated if size.isdecimal())))


def size_contradiction(size: int) -> str | None:
    """The launcher's variable, as NAME=VALUE, that rules out a job of `size` ranks, if any."""
    wrong = [name for name, stated in stated_sizes().items() if stated != str(size)]
    on_this_host = os.environ.get("MPI_LOCALNRANKS", "")
    if on_this_host.isdecimal() and int(on_this_host) > size:
        wrong.append("MPI_LOCALNRANKS")
    return f"{wrong[0]}={os.environ[wrong[0]]}" if wrong else None


def end_job_on_exception() -> None:
    """Under MPI, makes an uncaught exception kill this process, so that the launcher ends the job.

    Until a rank has initialised MPI, the launcher notices only its death by a signal. A rank that
    merely exited, say because its data is missing, would leave the others waiting for it.
    """
    if not is_one_of_several_ranks():
        return
    print_exception = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        print_exception(kind, error, trace)
        sys.stdout.flush()
        sys.stderr.flush()
        os.kill(os.getpid(), signal.SIGKILL)

    sys.excepthook = hook
