"""How much memory and how many cores this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")


def memory() -> int | None:
    """The bytes that this process may use, by the tightest limit that is known, if any is."""
    limits = []
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for group in _control_groups("memory"):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    with suppress(ImportError):
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return min((limit for limit in limits if limit > 0), default=None)


def cores() -> int:
    """How many cores this process may use, given its affinity and its control groups' quotas."""
    affinity = getattr(os, "sched_getaffinity", None)
    allowed = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min([allowed, *cpu_quotas()])


@cache  # it is asked for before every parallel loop
def cpu_quotas() -> tuple[int, ...]:
    """The cores' worth of time that each control group grants, rounded up."""
    quotas = []
    for group in _control_groups("cpu"):
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        match _numbers(group / "cpu.max") or version_1:
            case [quota, period] if quota > 0:
                quotas.append(math.ceil(quota / period))
    return tuple(quotas)


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of those above it, whose limits bind it too."""
    with suppress(OSError):
        for line in MEMBERSHIP.read_text(errors="replace").splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                root = CGROUPS / controller if controllers else CGROUPS  # version 1, or 2
                group = Path(name.lstrip("/"))
                yield from (root / folder for folder in [group, *group.parents])


def _numbers(path: Path) -> list[int]:
    """The integers in a file. There are none if it is missing or says "max"."""
    try:
        return list(map(int, path.read_bytes().split()))
    except OSError, ValueError:
        return []
