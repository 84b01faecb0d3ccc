"""The limits of containers and hubs, on a 32-core node of 128 GB."""

import os

import pytest

from nbmapreduce.core import memory
from nbmapreduce.core.sizes import GB, MB

V1 = "5:memory:/pods/a\n4:cpu,cpuacct:/pods/a\n1:name=systemd:/pods/a\n0::/\n"
V1_NO_LIMIT = {
    "memory/memory.limit_in_bytes": 2**63 - 4096,
    "cpu/cpu.cfs_quota_us": -1,
    "cpu/cpu.cfs_period_us": 100000,
}


@pytest.fixture(autouse=True)
def node(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(32), raising=False)
    monkeypatch.setattr(memory, "_installed_memory", lambda: 128 * GB)
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "MEMBERSHIP", tmp_path / "membership")
    for name in ("CPU_LIMIT", "MEM_LIMIT"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("files", "cores", "size"),
    [
        ({}, 32, 128),
        ({"membership": V1, **V1_NO_LIMIT}, 32, 128),
        (
            {
                "membership": V1,
                **V1_NO_LIMIT,
                "memory/pods/a/memory.limit_in_bytes": GB,
                "cpu/pods/cpu.cfs_quota_us": 150000,
                "cpu/pods/cpu.cfs_period_us": 100000,
            },
            2,
            1,
        ),
        # In a container, the group's own files are at the root.
        (
            {
                "membership": V1,
                **V1_NO_LIMIT,
                "memory/memory.limit_in_bytes": 2 * GB,
                "cpu/cpu.cfs_quota_us": 50000,
            },
            1,
            2,
        ),
        ({"membership": "0::/", "cpu.max": "max 100000", "memory.max": "max"}, 32, 128),
        ({"membership": "0::/", "cpu.max": "400000 100000", "memory.max": 3 * GB}, 4, 3),
        ({"membership": "0::/a/b", "a/b/memory.max": 8 * GB, "a/memory.high": 4 * GB}, 32, 4),
    ],
)
def test_control_groups(tmp_path, files, cores, size):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}".strip() + "\n")
    assert (memory.usable_cores(), memory.total_memory()) == (cores, size * GB)


@pytest.mark.parametrize(
    ("cpu", "mem", "cores", "size"),
    [("0.5", str(GB), 1, 1), ("2.0", "4G", 2, 4), ("", "", 32, 128), ("0", "lots", 32, 128)],
)
def test_jupyterhubs_limits(monkeypatch, cpu, mem, cores, size):
    monkeypatch.setenv("CPU_LIMIT", cpu)
    monkeypatch.setenv("MEM_LIMIT", mem)
    assert (memory.usable_cores(), memory.total_memory()) == (cores, size * GB)


def test_a_small_pod_gets_only_the_slots_that_its_memory_holds(monkeypatch):
    assert memory.usable_slots() == 32
    monkeypatch.setenv("MEM_LIMIT", str(GB))
    assert (memory.usable_slots(), memory.default_slot_memory(4)) == (4, 128 * MB)
    assert memory.usable_slots(budget=256 * MB) == 2
