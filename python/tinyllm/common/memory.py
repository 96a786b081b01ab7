"""How much memory a model needs, and how a job divides a budget."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tinyllm.common import machine
from tinyllm.parallel import thread_count

MB = 1 << 20
MIN_BUDGET = 200 * MB
INTERPRETER = 45 * MB
PER_THREAD = 32 * MB  # the least that a thread needs to split text and sort a small run
MAX_SPOOL = 64 * MB
SHARD_ROWS = 1 << 19  # the usual number of grams in a shard

# Peak memory, measured on word 5-grams.
BYTES_PER_GRAM = {
    "load": 48,
    "compile": 48,
    "export": 51,
    "quantize": 93,
    "prune": 92,
    "import": 57,
    "tune": 80,
    "mix": 110,
    "shrink": 98,
}
BYTES_PER_WORD = 220


def needed(job: str, sizes: Sequence[int]) -> int:
    """The peak bytes of a job on a model that has this many grams of each order."""
    return INTERPRETER + sizes[0] * BYTES_PER_WORD + sum(sizes) * BYTES_PER_GRAM[job]


def costliest(jobs: Iterable[str]) -> str | None:
    """The one of these jobs that takes the most memory."""
    return max(jobs, key=BYTES_PER_GRAM.__getitem__, default=None)


def require_memory(
    job: str, sizes: Sequence[int], whose: str = "its", held_out: int = 0, budget: int | None = None
) -> None:
    """Refuse a job that would not fit in the machine, or in a `budget` of so many bytes.

    `sizes` has the grams of each order. `held_out` is what a text to tune on adds, in bytes.
    """
    total, available = needed(job, sizes) + held_out, machine.memory()
    if budget and total > budget:
        limit, way_out = f"`memory=` is {size_text(budget)}", "raise that"
    elif available and total > available:
        limit = f"this machine has {size_text(available)}"
        way_out = "use a larger one"
    else:
        return
    if held_out > MB:
        limit = f"and the text to tune on {size_text(held_out)} more, but {limit}"
        way_out += ", or tune on a sample"
    else:
        limit = f"but {limit}"
    raise ValueError(
        f"{whose} {sum(sizes):,} grams take about {size_text(needed(job, sizes))} to {job} "
        f"({BYTES_PER_GRAM[job]} bytes each), {limit}: {way_out}. Counts can be compiled "
        f"or exported in any memory, with `prune=` but no other pruning or tuning"
    )


def parse_size(text: str) -> int:
    """The bytes in a size such as "500M" or "1.5G", in which K is 1024."""
    if match := re.fullmatch(r"(\d{1,15}(?:\.\d+)?)([KMGT])(?:I?B)?", text.upper()):
        return int(float(match[1]) * 1024 ** (1 + "KMGT".index(match[2])))
    raise ValueError(f"{text!r} is not a size such as 500M or 1.5G")


def size_text(size: int) -> str:
    """A number of bytes as text that `parse_size` takes, rounded up."""
    return f"{-(-size // MB)}M" if size < 10_000 * MB else f"{-(-size // (MB << 10))}G"


class Budget(NamedTuple):
    """The memory of one job. What does not fit goes to nameless files in `temp_dir`."""

    total: int
    temp_dir: str

    @classmethod
    def of(cls, total: int | str | None, temp_dir: str | os.PathLike[str] | None) -> Budget:
        """Check a caller's budget: bytes, a size such as "2G", or None for half of the machine."""
        import tempfile  # slow to import, and small jobs never need it

        temp_dir = temp_dir or tempfile.gettempdir()
        if total is None:
            total = max(MIN_BUDGET, (machine.memory() or 4096 * MB) // 2)
        if isinstance(total, str):
            total = parse_size(total)
        if total < MIN_BUDGET:
            raise ValueError(f"this needs a `memory=` of at least {size_text(MIN_BUDGET)}")
        if not os.path.isdir(temp_dir):
            raise ValueError(f"{os.fspath(temp_dir)} is not a directory for temporary files")
        return cls(int(total), os.path.abspath(temp_dir))

    @property
    def spool(self) -> int:
        """The size at which runs move to disk. There are two sets while one is being merged."""
        return min(self.total // 42, MAX_SPOOL)

    @property
    def threads(self) -> int:
        return min(thread_count(), self.total // 4 // PER_THREAD)

    @property
    def sorting(self) -> int:
        """The bytes that all threads together may use for sorting."""
        return min(self.total // 4, self.threads * 6 * PER_THREAD)

    @property
    def vocabulary(self) -> int:
        """The bytes that are left for the vocabulary."""
        return self.total - INTERPRETER - 2 * self.spool - self.sorting

    def sortable(self, order: int) -> int:
        """How many grams a thread may sort at once, with their copies, keys and positions."""
        return self.sorting // self.threads // (20 * order + 80)

    def shard_rows(self, sizes: Sequence[int]) -> int:
        """How many grams of a model a thread may estimate at once, beside the vocabulary."""
        self.check_vocabulary(sizes[0] * BYTES_PER_WORD)
        free = self.total - INTERPRETER - sizes[0] * BYTES_PER_WORD
        # Small shards sort faster, but every shard of an order talks to every shard below it.
        best = max(SHARD_ROWS, max(sizes) // 1000)
        return min(free // self.threads // (20 * len(sizes) + 120), best)

    def check_vocabulary(self, size: int) -> None:
        if size > self.vocabulary:
            raise ValueError(
                f"the vocabulary must stay in memory, and has outgrown the "
                f"{size_text(self.vocabulary)} that {size_text(self.total)} leaves for it: "
                f"raise `memory=`, by about {BYTES_PER_WORD} bytes for each further word"
            )
