"""The count of usable CPUs, on copies of the files that Linux shows in containers."""

import os

import pytest

from ipuc.utils import cores
from ipuc.utils.cores import usable_cores

V2 = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
V1 = "37 36 0:33 {} /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Gives the process 12 of 16 CPUs, and returns a function that writes its control groups."""
    monkeypatch.setattr(cores, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(12), raising=False)

    def write(groups, mounts, files):
        files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        for name, text in {
            "proc/self/cgroup": groups,
            "proc/self/mountinfo": mounts,
            **files,
        }.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


def test_without_control_groups_the_affinity_decides(machine):
    assert (usable_cores(), usable_cores(4), usable_cores(32)) == (12, 4, 1)


@pytest.mark.parametrize(
    ("quota", "expected"),
    [("max", 12), ("400000", 4), ("250000", 2), ("50000", 1), ("6400000", 12), ("", 12)],
)
def test_a_quota_of_version_2(machine, quota, expected):
    machine("0::/\n", V2, {"cpu.max": f"{quota} 100000\n"})
    assert usable_cores() == expected


def test_a_parents_quota_holds_and_processes_divide_it(machine):
    quotas = {"pod/cpu.max": "600000 100000", "pod/job/cpu.max": "max 100000"}
    machine("0::/pod/job\n", V2, quotas | {"other/cpu.max": "100000 100000"})
    assert (usable_cores(), usable_cores(2)) == (6, 3)


@pytest.mark.parametrize(("top", "folder"), [("/", "docker/a/"), ("/docker/a", "")])
@pytest.mark.parametrize(("quota", "expected"), [("-1", 12), ("150000", 3)])
def test_a_quota_of_version_1(machine, top, folder, quota, expected):
    files = {"cpu.cfs_quota_us": f"{quota}\n", "cpu.cfs_period_us": "50000\n"}
    files = {f"cpu,cpuacct/{folder}{name}": text for name, text in files.items()}
    machine("3:cpuset:/x\n2:cpu,cpuacct:/docker/a\n0::/\n", V1.format(top), files)
    assert usable_cores() == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="only Linux has affinities")
@pytest.mark.parametrize("allowed", [{0, 1, 2}, {1}])
def test_a_thread_leaves_a_core_and_keeps_its_affinity(allowed, monkeypatch):
    def move(_, cpus):
        if not cpus:
            raise OSError("invalid argument")
        masks.append(cpus)

    masks = []
    monkeypatch.setattr(cores, "current_core", lambda: 1)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: allowed)
    monkeypatch.setattr(os, "sched_setaffinity", move)
    cores.leave_core(0)
    cores.leave_core(1)
    assert masks == ([{0, 2}, allowed] if len(allowed) > 1 else [])
