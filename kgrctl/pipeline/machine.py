"""The memory and cores that this process may use. In a container or a job, not the host's."""

from __future__ import annotations

import ctypes
import math
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# For cgroups v2 and v1: the limit, the use, and the part of that use which is only file cache.
MEMORY_FILES = (
    ("memory.max", "memory.current", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)
_CEILING: ContextVar[float | None] = ContextVar("ceiling", default=None)


def ceiling(gigabytes: float | None) -> float | None:
    """The resident bytes that this process has once it has taken so much more."""
    if gigabytes is None:
        return None
    import psutil

    return psutil.Process().memory_info().rss + gigabytes * 1e9


@contextmanager
def capped(ceiling: float | None) -> Iterator[None]:
    """Within the block, `free_memory` also keeps the process under a ceiling."""
    token = _CEILING.set(ceiling)
    try:
        yield
    finally:
        _CEILING.reset(token)


def release_freed_memory() -> None:
    """Hand back what glibc keeps for reuse. It is worth doing after work on the whole graph."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def free_memory() -> float:
    """The bytes that this process can still allocate."""
    import psutil

    if _CEILING.get():
        release_freed_memory()  # or it would count as used
    process = psutil.Process()
    used, limits = process.memory_info(), [float(psutil.virtual_memory().available)]
    for group in _groups("memory"):
        for limit, usage, cache in MEMORY_FILES:
            with suppress(OSError, ValueError, KeyError):  # absent, or "max"
                stats = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
                taken = int((group / usage).read_text()) - int(stats[cache])
                limits.append(int((group / limit).read_text()) - taken)
    if most := _CEILING.get():
        limits.append(most - used.rss)
    job = _variable("SLURM_MEM_PER_NODE") or _variable("SLURM_MEM_PER_CPU") * cores()
    if job:
        limits.append(job * 2**20 - used.rss)
    if hasattr(psutil, "RLIMIT_AS") and (space := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        limits.append(space - used.vms)
    return max(min(limits), 0)


def cores() -> int:
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
    limits = [len(allowed) or os.cpu_count() or 1, _variable("SLURM_CPUS_PER_TASK")]
    for group in _groups("cpu"):
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = " ".join((group / name).read_text() for name in files).split()
                limits.append(math.ceil(int(quota) / int(period)))
    return min(limit for limit in limits if limit > 0)


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of those above it, whose limits bind too."""
    lines = MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (CGROUPS / controllers / group for group in (own, *own.parents))


def _variable(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isdecimal() else 0
