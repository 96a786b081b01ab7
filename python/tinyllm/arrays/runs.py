"""Sort and add up more grams than one sort can hold: tally blocks into runs, then merge them."""

from __future__ import annotations

import sys
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from heapq import heappop, heappush
from typing import Any

import numpy as np

from tinyllm.arrays.grams import Grams, joined, tally
from tinyllm.files.outputs import naming_full_disk
from tinyllm.memory import Budget
from tinyllm.parallel import pmap

Records = np.ndarray[Any, Any]

RUN_ROWS = 1 << 20  # larger runs sort no faster
MERGE_ROWS = 1 << 17
# Runs of repetitive text hold the same grams again and again. Merging them whenever they outgrow
# the largest by this factor keeps their size in proportion to the number of distinct grams.
GROWTH = 12
MAX_RUNS = 512  # more would each be read in blocks too small to be worth a call


def run_rows(order: int, budget: Budget | None) -> int:
    return min(RUN_ROWS, budget.sortable(order)) if budget else RUN_ROWS


def record_type(order: int) -> np.dtype[np.void]:
    return np.dtype([("gram", np.int32, (order,)), ("count", np.int64)])


def as_records(grams: Grams) -> Records:
    records = np.empty(grams.size, record_type(grams.order))
    records["gram"], records["count"] = grams.columns.T, grams.counts
    return records


class Runs:
    """Sorted runs of grams, end to end in a temporary file, or in memory if there is no budget."""

    def __init__(self, order: int, budget: Budget | None) -> None:
        import tempfile  # slow to import, and small jobs never need it

        self.record = record_type(order)
        spool = budget.spool if budget else 0
        self.folder = budget.temp_dir if budget else None
        self.file = tempfile.SpooledTemporaryFile(spool, dir=self.folder)  # noqa: SIM115
        self.piece_rows = min(MERGE_ROWS, run_rows(order, budget) // 3)
        self.runs: list[range] = []
        self.rows = 0

    def close(self) -> None:
        self.file.close()

    def add(self, blocks: Iterable[Grams]) -> None:
        """Append one run, given as ascending blocks."""
        first = self.rows
        for grams in blocks:
            with naming_full_disk(self.folder):
                self.file.write(as_records(grams).data)
                self.file.flush()
            self.rows += grams.size
        self.runs.append(range(first, self.rows))

    def merged(self) -> Iterator[Grams]:
        """All the runs as one, in ascending blocks."""

        def merge(parts: list[Records]) -> Grams:
            return tally(*joined([Grams(part["gram"].T, part["count"]) for part in parts]))

        return pmap(merge, self._pieces())

    def _pieces(self) -> Iterator[list[Records]]:
        """Cut all the runs at the same grams, so that each piece can be merged on its own.

        The next block always comes from the run that has been read the least far. Every gram up to
        that point is in memory, and so makes a piece.
        """
        unread = [run for run in self.runs if run]
        step = max(1, self.piece_rows // max(1, len(unread)))
        reached: list[tuple[list[int], int]] = [([], i) for i in range(len(unread))]
        held: list[Records] = []
        while reached:
            for _ in unread:
                if reached:
                    i = heappop(reached)[1]
                    held.append(self._read(unread[i][:step]))
                    unread[i] = unread[i][step:]
                    if unread[i]:
                        heappush(reached, (held[-1]["gram"][-1].tolist(), i))
            last = reached[0][0] if reached else [sys.maxsize]
            cuts = [bisect_right(block["gram"], last, key=np.ndarray.tolist) for block in held]
            yield [block[:cut] for block, cut in zip(held, cuts)]
            held = [block[cut:] for block, cut in zip(held, cuts) if cut < len(block)]

    def _read(self, rows: range) -> Records:
        self.file.seek(rows.start * self.record.itemsize)
        return np.frombuffer(self.file.read(len(rows) * self.record.itemsize), self.record)


def merge_runs(
    tallies: Iterable[Grams], order: int, budget: Budget | None = None
) -> Iterator[Grams]:
    """Add up sorted tallies. They are all read before this returns; the merge itself is lazy."""
    with ExitStack() as stack:
        store = stack.enter_context(closing(Runs(order, budget)))
        for grams in tallies:
            store.add([grams])
            largest = max(RUN_ROWS, *map(len, store.runs))
            if store.rows > GROWTH * largest or len(store.runs) == MAX_RUNS:
                with closing(store) as old:
                    store = stack.enter_context(closing(Runs(order, budget)))
                    store.add(old.merged())
        stack.pop_all()
    return _drain(store)


def _drain(store: Runs) -> Iterator[Grams]:
    with closing(store):
        yield from store.merged()
