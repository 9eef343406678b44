"""Runs a benchmark's work in processes of its own, so that nothing is remembered or shared."""

import multiprocessing
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

NOT_INSTALLED = "not installed"
SCRIPTS = Path(sysconfig.get_path("scripts"))
SPAWN = multiprocessing.get_context("spawn")


class Cost(NamedTuple):
    """The wall time and the peak memory of a process."""

    seconds: float
    megabytes: float


class CommandFailed(Exception):
    """A measured command failed. The exception's note holds the start of its standard error."""


def megabytes(max_rss: int) -> float:
    """`ru_maxrss` in megabytes. macOS counts it in bytes, and Linux in KiB."""
    return max_rss * (1 if sys.platform == "darwin" else 1024) / 1e6


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, SPAWN) as pool:
        return pool.submit(function, *arguments).result()


def cost_of(*command: str | Path, env: dict[str, str] | None = None) -> Cost:
    """Runs a command, and returns its wall time and peak memory.

    Linux counts the caller's peak too, so keep the calling process small.
    """
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log, env=env)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            failure = CommandFailed(f"{Path(command[0]).name} fails")
            failure.add_note(log.read(2000).decode(errors="replace"))
            raise failure
    return Cost(seconds, megabytes(usage.ru_maxrss))
