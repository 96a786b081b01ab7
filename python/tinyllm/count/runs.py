"""Sort and add up more grams than one sort can hold: tally blocks into runs, then merge them."""

from __future__ import annotations

import tempfile
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing

import numpy as np

from tinyllm.count.grams import Grams, joined, tally
from tinyllm.memory import Budget
from tinyllm.parallel import pmap

RUN_ROWS = 1 << 20  # larger runs sort no faster
MERGE_ROWS = 1 << 17
# Runs of repetitive text hold the same grams again and again. Merging them whenever they outgrow
# the largest by this factor keeps their size in proportion to the number of distinct grams.
GROWTH = 12


def run_rows(order: int, budget: Budget | None) -> int:
    return min(RUN_ROWS, budget.sortable(order)) if budget else RUN_ROWS


class Runs:
    """Sorted runs of grams, end to end in a temporary file, or in memory if there is no budget."""

    def __init__(self, order: int, budget: Budget | None) -> None:
        self.record = np.dtype([("gram", np.int32, (order,)), ("count", np.int64)])
        spool = budget.spool if budget else 0
        self.folder = budget.temp_dir if budget else None
        self.file = tempfile.SpooledTemporaryFile(spool, dir=self.folder)  # noqa: SIM115
        # A piece yields grams of every lower order too, so it is smaller than a run.
        self.piece_rows = min(MERGE_ROWS, run_rows(order, budget) * 2 // (order + 2) + 2)
        self.runs: list[range] = []
        self.rows = 0

    def close(self) -> None:
        self.file.close()

    def add(self, blocks: Iterable[Grams]) -> None:
        """Append one run, given as ascending blocks."""
        first = self.rows
        for grams in blocks:
            records = np.empty(grams.size, self.record)
            records["gram"], records["count"] = grams.columns.T, grams.counts
            try:
                self.file.write(records.data)
                self.file.flush()
            except OSError as error:  # the file has no name, so say where the disk is full
                raise OSError(error.errno, error.strerror, self.folder) from None
            self.rows += grams.size
        self.runs.append(range(first, self.rows))

    def merged(self) -> Iterator[Grams]:
        """All the runs as one, in ascending blocks."""
        return pmap(lambda parts: tally(*joined(parts)), self._pieces())

    def _pieces(self) -> Iterator[list[Grams]]:
        """Cut all the runs at the same grams, so that each piece can be merged on its own."""
        left = self.runs
        while left := [run for run in left if run]:
            rows = sum(map(len, left))
            shares = [1 + self.piece_rows * len(run) // rows for run in left]
            stops = [self._gram(run[share]) for run, share in zip(left, shares) if share < len(run)]
            if stops:
                stop = min(stops)
                shares = [
                    bisect_left(run[:share], stop, key=self._gram)
                    for run, share in zip(left, shares)
                ]
            yield [self._read(run[:share]) for run, share in zip(left, shares)]
            left = [run[share:] for run, share in zip(left, shares)]

    def _read(self, rows: range) -> Grams:
        self.file.seek(rows.start * self.record.itemsize)
        records = np.frombuffer(self.file.read(len(rows) * self.record.itemsize), self.record)
        return Grams(records["gram"].T, records["count"])

    def _gram(self, row: int) -> list[int]:
        self.file.seek(row * self.record.itemsize)
        return memoryview(self.file.read(self.record["gram"].itemsize)).cast("i").tolist()


def merge_runs(
    tallies: Iterable[Grams], order: int, budget: Budget | None = None
) -> Iterator[Grams]:
    """Add up sorted tallies. They are all read before this returns; the merge itself is lazy."""
    with ExitStack() as stack:
        store = stack.enter_context(closing(Runs(order, budget)))
        for grams in tallies:
            store.add([grams])
            if store.rows > GROWTH * max(RUN_ROWS, *map(len, store.runs)):
                with closing(store) as old:
                    store = stack.enter_context(closing(Runs(order, budget)))
                    store.add(old.merged())
        stack.pop_all()
    return _drain(store)


def _drain(store: Runs) -> Iterator[Grams]:
    with closing(store):
        yield from store.merged()
