"""Whether `mpiexec` started this process, and how a rank that fails takes the job with it."""

import os
import signal
import sys
from types import TracebackType

_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
"""Set by the launchers of MPICH and its kin, and of Open MPI."""


def is_one_of_several_ranks() -> bool:
    return any(os.environ.get(name, "1") != "1" for name in _SIZE_VARIABLES)


def end_job_on_exception() -> None:
    """Until a rank has started MPI, the launcher heeds only its death by a signal.

    A rank that merely exited, say for want of its data, would leave the others waiting for it.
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
