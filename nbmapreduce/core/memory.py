"""How much memory and how many cores this machine, its container or its JupyterHub has to give."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.sizes import MB, parse_size

MIN_SLOT_MEMORY = 64 * MB
# For each default slot: a budget of half of this, its process's libraries, and a share of the rest.
MEMORY_PER_SLOT = 256 * MB
CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits: list[float] = [cores or 1]
    for group in _control_groups("cpu"):
        v1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        for quota_and_period in (v1, _numbers(group / "cpu.max")):
            if len(quota_and_period) == 2:
                limits.append(quota_and_period[0] / quota_and_period[1])
    with suppress(KeyError, ValueError):
        limits.append(float(os.environ["CPU_LIMIT"]))
    return math.ceil(min(limit for limit in limits if limit > 0))


def total_memory() -> int:
    limits = [_installed_memory()]
    for group in _control_groups("memory"):
        for name in ("memory.limit_in_bytes", "memory.max", "memory.high"):
            limits += _numbers(group / name)
    with suppress(KeyError, UsageError):
        limits.append(parse_size(os.environ["MEM_LIMIT"], "MEM_LIMIT"))
    return min(limits)


def _installed_memory() -> int:
    if sys.platform == "win32":
        import psutil

        return psutil.virtual_memory().total
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")  # psutil is slow to import


def usable_slots(budget: int | None = None) -> int:
    """One for each core, as far as there is memory for them."""
    each = max(MEMORY_PER_SLOT, 2 * (budget or 0))
    return max(min(usable_cores(), total_memory() // each), 1)


def default_slot_memory(slots: int) -> int:
    """The slots share half, which leaves the rest to the notebook and the file cache."""
    return max(total_memory() // (2 * slots), MIN_SLOT_MEMORY)


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, whose limits also hold.

    A line of the membership file is `4:cpu,cpuacct:/group` in cgroup v1, and `0::/group` in v2.
    A container sees its own group as the root, which is the last of these folders.
    """
    for line in _text(MEMBERSHIP).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            for folder in (group, *group.parents):
                yield CGROUPS / (controllers and controller) / folder


def _numbers(file: Path) -> list[int]:
    """Where there is no limit, a file is missing, or says "max" or -1."""
    return [int(word) for word in _text(file).split() if word.isdigit()]


def _text(file: Path) -> str:
    try:
        return os.fsdecode(file.read_bytes())
    except OSError:
        return ""
