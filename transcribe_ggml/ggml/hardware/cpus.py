"""How many threads this process can keep busy. ggml's workers spin, so one too many stalls them all."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

ROOT = Path("/")


def allowed() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def quotas(root: Path) -> Iterator[int]:
    """Whole CPUs granted by this process's control group and each one above it, in either cgroup version."""
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, name = line.split(":", 2)
        files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(name.lstrip("/"))
        for level in (group, *group.parents):
            with suppress(OSError, ValueError):  # no such controller here, or "max"
                folder = root / "sys/fs/cgroup" / controllers / level
                quota, period = map(int, " ".join((folder / file).read_text() for file in files).split())
                if quota > 0:
                    yield max(1, quota // period)


@cache  # reading them takes a short clip a hundredth of its time
def least_quota(root: Path) -> int:
    return min(quotas(root), default=sys.maxsize)


def usable() -> int:
    return min(len(allowed()), least_quota(ROOT))


def cores() -> int:
    """The default number of threads: one for each physical core, as hyperthreads share the vector units."""
    try:
        folder = ROOT / "sys/devices/system/cpu"
        physical = {(folder / f"cpu{cpu}/topology/thread_siblings_list").read_text() for cpu in allowed()}
    except OSError:
        return usable()
    return min(len(physical), usable())
