"""Arrays that are kept in files, a shard in each, and the tasks that read and write them.

A task reads what earlier tasks wrote, and writes whole files of its own. So it can run on any
machine that sees the folder, and can safely be run twice.

A shard that needs values from all over another array gets them by an **exchange**, in three rounds
of tasks. Say that receivers 0 and 1 hold the shards `10 20 30` and `40 50`, and two senders ask for
the positions of some values. First each sender sorts its questions into a file, so that each
receiver's are one stretch. It keeps the `ranking` that sorted them, and reports the stretches'
ends.

                questions    ranking    its file       its row of `Routes`
    sender 0    50 10 30     1 2 0      10 30 | 50     0 2 3
    sender 1    40 20 50     1 0 2      20 | 40 50     0 1 3

Then each receiver reads its stretch of every sender's file, which its **inbox** lists as a start
and a stop. It writes the answers in the same order.

                  inbox         it reads       its file    its row of `Routes.back()`
    receiver 0    0:2  0:1      10 30 | 20     0 2 | 1     0 2 3
    receiver 1    2:3  1:3      50 | 40 50     4 | 3 4     0 1 3

Last, each sender collects its answers in the same way, and undoes its sort. Sender 0 reads `0 2`
and `4`, which `unsorted` turns into `4 0 2`.
"""

import math
import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tinyllm.common.array_types import Array, Ints
from tinyllm.common.memory import SHARD_ROWS
from tinyllm.files.outputs import writing
from tinyllm.files.safetensors import contents
from tinyllm.parallel import max_threads, pmap, spans

if TYPE_CHECKING:
    from concurrent.futures import Executor


class Files(NamedTuple):
    """Numbered files, `stem.0`, `stem.1` and so on, each a bare array of one dtype."""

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
        """The bytes of these files. Each is deleted once it is read, to make room for its copy."""
        for i in numbers:
            yield from contents(open(self.path(i), "rb", buffering=0))  # noqa: SIM115
            os.remove(self.path(i))

    def received(self, inbox: Ints) -> Iterator[Array]:
        """The stretch of each file that `inbox` lists. Its row i is a start and stop in file i."""
        stretches = enumerate(inbox.tolist())
        return (self.get(i, start, stop) for i, (start, stop) in stretches if start < stop)

    def all_received(self, inbox: Ints) -> Array:
        return np.concatenate([np.empty(0, self.dtype), *self.received(inbox)])

    def remove(self) -> None:
        """Delete the files from number 0 up to the first that is missing."""
        with suppress(FileNotFoundError):
            for i in count():
                os.remove(self.path(i))


class Shards(NamedTuple):
    """One long array, whose shard i is file i."""

    files: Files
    cuts: Ints  # the position at which each shard begins, and then the array's length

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
        """The values at ascending positions. Of each shard, it reads only the range they span."""
        values = np.empty(len(ascending), self.files.dtype)
        ends = ascending.searchsorted(self.cuts)
        for i in np.diff(ends).nonzero()[0].tolist():
            wanted = ascending[ends[i] : ends[i + 1]]
            first, last = (int(position - self.cuts[i]) for position in wanted[[0, -1]])
            values[ends[i] : ends[i + 1]] = self.files.get(i, first, last + 1).take(
                wanted - wanted[0]
            )
        return values


def cuts_of(sizes: Iterable[int]) -> Ints:
    """Where each of some consecutive stretches begins, and then where the last one ends."""
    return np.array([0, *sizes], np.int64).cumsum()


class Routes(NamedTuple):
    """The stretches of an exchange. Receiver r's begins at `ends[s, r]` in sender s's file."""

    ends: Ints

    @classmethod
    def of(cls, rows: Iterable[Ints], n_receivers: int) -> Routes:
        return cls(np.array(list(rows), np.int64).reshape(-1, n_receivers + 1))

    def inboxes(self) -> list[Ints]:
        """For each receiver, the start and the stop of its stretch in every sender's file."""
        return [self.ends[:, r : r + 2].copy() for r in range(self.ends.shape[1] - 1)]

    def back(self) -> Routes:
        """The routes of the answers, if each receiver answers in the order in which it read."""
        return Routes(np.pad(np.diff(self.ends).T.cumsum(1), [(0, 0), (1, 0)]))


def stretch_ends(ascending: Array, firsts: Array) -> Ints:
    """A sender's row of `Routes`, from its sorted questions and each receiver's first value."""
    return np.concatenate([[0], ascending.searchsorted(firsts[1:]), [len(ascending)]])


def unsorted(answers: Array, ranking: Ints) -> Array:
    """Put answers in the order that their questions had before `ranking` sorted them."""
    restored = np.empty_like(answers)
    restored[ranking] = answers
    return restored


def save(path: Path, value: object) -> None:
    """Pickle to a file a value that is too large to be sent with every task, or back from one."""
    with writing(path, durable=False) as file:
        pickle.dump(value, file)


def load(path: Path) -> Any:
    with open(path, "rb") as file:
        return pickle.load(file)


class Job(NamedTuple):
    """Where shards wait, who runs the tasks, and about how many grams a shard may have."""

    folder: Path
    executor: Executor | None  # None for the threads of this process
    rows: int = SHARD_ROWS

    def files(self, name: str, dtype: Any) -> Files:
        return Files(str(self.folder / name), np.dtype(dtype))

    def shards(self, name: str, dtype: Any, cuts: Ints) -> Shards:
        return Shards(self.files(name, dtype), cuts)

    def map[R](self, task: Callable[..., R], *arguments: Iterable[Any]) -> list[R]:
        return list(self.results(task, *arguments))

    def results[R](self, task: Callable[..., R], *arguments: Iterable[Any]) -> Iterator[R]:
        """Run a task for each set of arguments, and yield the results in order as they come."""
        calls = [partial(task, *values) for values in zip(*arguments)]
        if self.executor is None:
            return pmap(lambda call: call(), calls)
        # Sending has a cost, so calls go in bundles, small enough that there are many to share.
        bundles = [calls[span] for span in spans(0, len(calls), math.isqrt(len(calls) // 8) or 1)]
        return chain.from_iterable(self.executor.map(_on_one_thread, bundles))

    def run[R](self, task: Callable[[], R]) -> R:
        """Run one task by itself. It may use all of its machine's cores."""
        return task() if self.executor is None else self.executor.submit(task).result()


def _on_one_thread[R](calls: Iterable[Callable[[], R]]) -> list[R]:
    """Make the calls on one thread, since the cluster decides how many tasks share a machine."""
    with max_threads(1):
        return [call() for call in calls]
