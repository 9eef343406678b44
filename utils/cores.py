"""Counts the CPUs that this process can keep busy, and spreads its threads over them."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_ROOT = Path("/")
_QUOTA_FILES = {"cgroup2": ("cpu.max",), "cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}
"""The files that hold a quota and its period, by the type of the file system."""


def usable_cores(processes: int = 1) -> int:
    """Returns how many CPUs the affinity and the container's quota allow, and at least one.

    A quota of 2.5 CPUs gives 2, since a third thread would stall the others. The machine and the
    quota are divided among `processes`, but the affinity is each process's own.
    """
    share = min([os.cpu_count() or 1, *_quotas()]) // processes
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else share
    return max(min(share, allowed), 1)


def current_core() -> int:
    """Returns the number of the CPU that this thread is on, or -1 if the system does not say."""
    return _libc().sched_getcpu() if sys.platform == "linux" else -1


def leave_core(core: int) -> None:
    """Moves this thread to another CPU if it is on `core`, and leaves its affinity as it was.

    Linux may wake a thread on the CPU of the one that woke it, and leave the two there for a long
    time, though another CPU is idle.
    """
    if sys.platform == "linux" and current_core() == core:
        with suppress(OSError):  # There may be no other.
            allowed = os.sched_getaffinity(0)
            os.sched_setaffinity(0, allowed - {core})
            os.sched_setaffinity(0, allowed)


@cache
def _libc() -> ctypes.PyDLL:
    return ctypes.PyDLL(None)


def _quotas() -> Iterator[int]:
    """Yields the whole CPUs that each control group around this process is limited to."""
    for kind, folder in _control_groups():
        # A group without a limit has no such file, or has "max" or -1 in it.
        with suppress(OSError, ValueError):
            text = " ".join((folder / name).read_text() for name in _QUOTA_FILES[kind])
            quota, period = map(int, text.split())
            if quota > 0 and period > 0:
                yield quota // period


def _control_groups() -> Iterator[tuple[str, Path]]:
    """Yields the type and the folder of the process's groups for CPU time, and of their parents."""
    groups: dict[str, PurePosixPath] = {}
    for line in _lines("proc/self/cgroup"):
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in _lines("proc/self/mountinfo"):
        mount, _, system = line.partition(" - ")
        (top, point), kind = mount.split(" ")[3:5], system.split(" ")[0]
        if group := groups.get(kind):
            # A container may have only its own part of the tree mounted.
            inner = group.relative_to(top) if group.is_relative_to(top) else PurePosixPath()
            for part in (inner, *inner.parents):
                yield kind, _ROOT / point.lstrip("/") / part


def _lines(name: str) -> list[str]:
    try:
        return [os.fsdecode(line) for line in (_ROOT / name).read_bytes().splitlines()]
    except OSError:  # Only Linux has these files.
        return []
