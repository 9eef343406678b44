"""Detects a start by `mpiexec`, and makes an uncaught exception in one rank end the whole job."""

import os
import signal
import sys
from types import TracebackType

_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
"""The environment variables in which MPICH and Open MPI give the number of ranks."""


def is_one_of_several_ranks() -> bool:
    """Whether an MPI launcher started this process together with others."""
    return any(os.environ.get(name, "1") != "1" for name in _SIZE_VARIABLES)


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
