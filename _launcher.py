"""Detects a start by `mpiexec`, and makes an uncaught exception in one rank end the whole job."""

import os
import signal
import sys
from functools import partial
from types import TracebackType

_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
"""The environment variables in which MPICH and Open MPI give the number of ranks."""
_LOCAL_SIZE_VARIABLES = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")
_SECONDS_TO_EXIT = 30
"""How long a rank may take to exit after an uncaught exception."""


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
    """Under MPI, makes an uncaught exception end the whole job, after Python's usual clean-up."""
    if not is_one_of_several_ranks() or not hasattr(signal, "alarm"):
        return
    print_exception = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        print_exception(kind, error, trace)
        # Leaving MPI waits for the other ranks, which may be waiting for a message from this one.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_SECONDS_TO_EXIT)
        if (mpi := sys.modules.get("mpi4py.MPI")) is None or not mpi.Is_initialized():
            # Python clears `sys` after the user's modules, whose files are closed by then.
            sys.__dict__["_ipuc_last_act"] = _DeathBySignal()

    sys.excepthook = hook


class _DeathBySignal:
    """Kills this process when it is dropped.

    Until a rank has started MPI, the launcher notices only its death by a signal. A rank that
    merely exited, say because its data is missing, would leave the others waiting for it.
    """

    def __init__(self) -> None:
        self._streams = sys.stdout, sys.stderr
        self._kill = partial(signal.raise_signal, signal.SIGKILL)

    def __del__(self) -> None:
        try:
            for stream in self._streams:
                stream.flush()
        finally:
            self._kill()
