"""Arrays that are kept in files, a shard in each, and the tasks that read and write them.

A task reads what earlier tasks wrote, and writes whole files of its own. So it can run on any
machine that sees the folder, and can safely be run twice.
"""

from __future__ import annotations

import math
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from tinyllm.common.array_types import Array, Ints
from tinyllm.common.memory import SHARD_ROWS
from tinyllm.files.outputs import writing
from tinyllm.files.safetensors import contents
from tinyllm.parallel import max_threads, pmap, spans

if TYPE_CHECKING:
    from concurrent.futures import Executor

R = TypeVar("R")


class Files(NamedTuple):
    """Numbered files of one type of value."""

    stem: str
    dtype: np.dtype[Any]

    def path(self, i: int) -> str:
        return f"{self.stem}.{i}"

    def put(self, i: int, blocks: Array | Iterable[Array]) -> None:
        with writing(self.path(i), durable=False) as file:
            for block in [blocks] if isinstance(blocks, np.ndarray) else blocks:
                file.write(np.ascontiguousarray(block, self.dtype).data)

    def size(self, i: int) -> int:
        return os.path.getsize(self.path(i)) // self.dtype.itemsize

    def get(self, i: int, start: int = 0, stop: int | None = None) -> Array:
        values = np.empty((self.size(i) if stop is None else stop) - start, self.dtype)
        with open(self.path(i), "rb") as file:
            file.seek(start * self.dtype.itemsize)
            if file.readinto(values.view(np.uint8).data) < values.nbytes:
                raise OSError(f"{self.path(i)} is cut short")
        return values

    def blocks(self, i: int, size: int | None = None) -> Iterator[Array]:
        return (self.get(i, span.start, span.stop) for span in spans(0, self.size(i), size))

    def drained(self, numbers: Iterable[int]) -> Iterator[bytes]:
        """Their bytes. Each file goes once it is read, so that its copy can take its room."""
        for i in numbers:
            yield from contents(open(self.path(i), "rb", buffering=0))  # noqa: SIM115
            os.remove(self.path(i))

    def received(self, inbox: Ints) -> Iterator[Array]:
        """From each file in turn, the stretch that a row of `inbox` gives the two ends of."""
        stretches = enumerate(inbox.tolist())
        return (self.get(i, start, stop) for i, (start, stop) in stretches if start < stop)

    def all_received(self, inbox: Ints) -> Array:
        return np.concatenate([np.empty(0, self.dtype), *self.received(inbox)])

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            for i in count():
                os.remove(self.path(i))


class Shards(NamedTuple):
    """Files that are one long array."""

    files: Files
    cuts: Ints  # where each begins, and then the length

    @property
    def size(self) -> int:
        return int(self.cuts[-1])

    @property
    def numbers(self) -> range:
        return range(len(self.cuts) - 1)

    def span(self, i: int) -> slice:
        return slice(int(self.cuts[i]), int(self.cuts[i + 1]))

    def read(self, span: slice) -> Array:
        ends = self.cuts.clip(span.start, span.stop)
        inbox = np.stack([ends[:-1], ends[1:]], 1) - self.cuts[:-1, None]
        return self.files.all_received(inbox)

    def blocks(self) -> Iterator[Array]:
        return (block for i in self.numbers for block in self.files.blocks(i))

    def take(self, ascending: Ints) -> Array:
        """It reads no more of a shard than lies between the first and the last that are wanted."""
        values = np.empty(len(ascending), self.files.dtype)
        ends = ascending.searchsorted(self.cuts)
        for i in np.diff(ends).nonzero()[0].tolist():
            wanted = ascending[ends[i] : ends[i + 1]]
            first, last = (int(place - self.cuts[i]) for place in wanted[[0, -1]])
            values[ends[i] : ends[i + 1]] = self.files.get(i, first, last + 1).take(
                wanted - wanted[0]
            )
        return values


def cuts_of(sizes: Iterable[int]) -> Ints:
    return np.array([0, *sizes], np.int64).cumsum()


class Routes(NamedTuple):
    """Every sender has sorted its file by receiver. `ends[s, r]` is where r's stretch begins."""

    ends: Ints

    @classmethod
    def of(cls, rows: Iterable[Ints], n_receivers: int) -> Routes:
        return cls(np.array(list(rows), np.int64).reshape(-1, n_receivers + 1))

    def inboxes(self) -> list[Ints]:
        return [self.ends[:, r : r + 2].copy() for r in range(self.ends.shape[1] - 1)]

    def back(self) -> Routes:
        """The routes of the replies, if each receiver answers in the order in which it received."""
        return Routes(np.pad(np.diff(self.ends).T.cumsum(1), [(0, 0), (1, 0)]))


def stretch_ends(ascending: Array, firsts: Array) -> Ints:
    """A sender's row of `Routes`, for receivers whose shares begin at these values."""
    return np.concatenate([[0], ascending.searchsorted(firsts[1:]), [len(ascending)]])


def unsorted(answers: Array, ranking: Ints) -> Array:
    """Back in the order in which the questions were before `ranking` sorted them."""
    found = np.empty_like(answers)
    found[ranking] = answers
    return found


def save(path: Path, value: object) -> None:
    """For what is too large to be sent with every task, or back from one."""
    with writing(path, durable=False) as file:
        pickle.dump(value, file)


def load(path: Path) -> Any:
    with open(path, "rb") as file:
        return pickle.load(file)


class Job(NamedTuple):
    """Where shards wait, who works on them, and how many rows each may have."""

    folder: Path
    executor: Executor | None
    rows: int = SHARD_ROWS

    def files(self, name: str, dtype: Any) -> Files:
        return Files(str(self.folder / name), np.dtype(dtype))

    def shards(self, name: str, dtype: Any, cuts: Ints) -> Shards:
        return Shards(self.files(name, dtype), cuts)

    def map(self, task: Callable[..., R], *arguments: Iterable[Any]) -> list[R]:
        return list(self.results(task, *arguments))

    def results(self, task: Callable[..., R], *arguments: Iterable[Any]) -> Iterator[R]:
        """In order, each as soon as it is there."""
        calls = [partial(task, *own) for own in zip(*arguments)]
        if self.executor is None:
            return pmap(lambda call: call(), calls)
        # Sending a task has its cost. With batches of this size, there are still many to share.
        batches = [calls[span] for span in spans(0, len(calls), math.isqrt(len(calls) // 8) or 1)]
        return chain.from_iterable(self.executor.map(_on_one_thread, batches))

    def run(self, task: Callable[[], R]) -> R:
        """One task by itself, which may use all of its machine's cores."""
        return task() if self.executor is None else self.executor.submit(task).result()


def _on_one_thread(calls: Iterable[Callable[[], R]]) -> list[R]:
    """It is for the workers to decide how many tasks share a machine."""
    with max_threads(1):
        return [call() for call in calls]
