"""How much memory there is, how much a model needs, and how counting divides a budget."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from tinyllm.io.files import StrPath
from tinyllm.parallel import thread_count

MB = 1 << 20
MIN_BUDGET = 200 * MB
INTERPRETER = 45 * MB
PER_THREAD = 32 * MB  # the least that a thread needs to split text and sort a small run
MAX_SPOOL = 64 * MB

# Peak memory, measured on word 5-grams.
BYTES_PER_GRAM = {"load": 46, "compile": 49, "prune": 98, "import": 85}
BYTES_PER_WORD = 220

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"


def machine_memory() -> int | None:
    """The least of the machine's, the container's and the process's limits, if any is known."""
    limits = []
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError), open(path, "rb") as file:
            limits.append(int(file.read()))
    with suppress(ImportError):
        import resource

        limits.append(resource.getrlimit(resource.RLIMIT_AS)[0])
    return min((limit for limit in limits if limit > 0), default=None)


def needed(job: str, sizes: Sequence[int]) -> int:
    """For a model with this many grams of each order."""
    return INTERPRETER + sizes[0] * BYTES_PER_WORD + sum(sizes) * BYTES_PER_GRAM[job]


def require_memory(job: str, sizes: Sequence[int], whose: str = "its") -> None:
    if (available := machine_memory()) and needed(job, sizes) > available:
        raise ValueError(
            f"{whose} {sum(sizes):,} grams take about {size_text(needed(job, sizes))} to {job} "
            f"({BYTES_PER_GRAM[job]} bytes each), but this machine has {size_text(available)}: "
            f"compile the model on a larger one, or train a lower order"
        )


def size_text(size: int) -> str:
    """Rounded up, in the form that --memory takes."""
    return f"{-(-size // MB)}M" if size < 10_000 * MB else f"{-(-size // (MB << 10))}G"


class Budget(NamedTuple):
    """The memory of one counting job. What does not fit goes to nameless files in `temp_dir`."""

    total: int
    temp_dir: str

    @classmethod
    def of(cls, total: int | None, temp_dir: StrPath) -> Budget:
        """By default, half of the machine."""
        if total is None:
            total = max(MIN_BUDGET, (machine_memory() or 4096 * MB) // 2)
        if total < MIN_BUDGET:
            raise ValueError(f"counting needs a --memory of at least {size_text(MIN_BUDGET)}")
        if not os.path.isdir(temp_dir):
            raise ValueError(f"{os.fspath(temp_dir)} is not a directory for temporary files")
        return cls(total, os.path.abspath(temp_dir))

    @property
    def spool(self) -> int:
        """The size at which runs move to disk. There are two sets while one is being merged."""
        return min(self.total // 42, MAX_SPOOL)

    @property
    def threads(self) -> int:
        return min(thread_count(), self.total // 4 // PER_THREAD)

    @property
    def sorting(self) -> int:
        return min(self.total // 4, self.threads * 6 * PER_THREAD)

    @property
    def vocabulary(self) -> int:
        return self.total - INTERPRETER - 2 * self.spool - self.sorting

    def sortable(self, order: int) -> int:
        """How many grams a thread may sort at once, with their copies, keys and positions."""
        return self.sorting // self.threads // (20 * order + 80)

    def holding(self, vocabulary: int) -> int:
        """A total that has room for this much vocabulary."""
        total = self.total
        while self._replace(total=total).vocabulary < vocabulary:
            total += total // 16
        return total

    def check_vocabulary(self, size: int) -> None:
        if size > self.vocabulary:
            raise ValueError(
                f"the vocabulary takes about {size_text(size)} and must stay in memory: "
                f"raise --memory from {size_text(self.total)} to {size_text(self.holding(size))}"
            )

    def fits_dicts(self, tokens: int, order: int) -> bool:
        """Whether the dict counter fits, should every gram be distinct."""
        return tokens * order * (6 * order + 130) < self.total // 2
