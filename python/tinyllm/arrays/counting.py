"""Count the grams of a stream in arrays, with one sort for all orders.

Each position of the stream starts a **window** of n symbols, padded with START where its sequence
ends. The k-grams are the windows' first k symbols, so sorted windows give every order, sorted.

One sort cannot hold a large text. So each block of windows is sorted and added up into a **run**,
the runs are merged, and the grams are read off the merged windows.
"""

import sys
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from heapq import heappop, heappush
from itertools import chain
from typing import Any

import numpy as np

from tinyllm.arrays.grams import Grams, changes, group_sums, joined_grams, tally
from tinyllm.arrays.symbols import START, overlapping
from tinyllm.common.array_types import Ints
from tinyllm.common.memory import Budget
from tinyllm.files.outputs import naming_full_disk
from tinyllm.parallel import pmap, spans

NO_TOKEN = "there is no token to train the model on"

RunRecords = np.ndarray[Any, Any]  # grams with their counts, laid out by `record_type`

RUN_ROWS = 1 << 20  # larger runs sort no faster
MERGE_ROWS = 1 << 17  # about how many grams one step of a merge reads
# Runs of repetitive text hold the same grams again and again. Merging them whenever they outgrow
# the largest by this factor keeps their size in proportion to the number of distinct grams.
GROWTH = 12
MAX_RUNS = 512  # more would each be read in blocks too small to be worth a call


def count_in_arrays(
    stream: Iterable[Ints], n: int, budget: Budget | None = None
) -> Iterator[Grams]:
    """The grams of orders 1 to n, with raw counts, in blocks. Orders interleave; each ascends."""
    merged = merge_runs(window_tallies(stream, n, budget), n, budget)
    grams = grams_of_windows(merged, n, budget)
    first = next(grams, None)
    if first is None:
        raise ValueError(NO_TOKEN)
    return chain([first], grams)


def window_tallies(
    stream: Iterable[Ints],
    n: int,
    budget: Budget | None,
    lead: Ints | None = None,
    is_end: bool = True,
) -> Iterator[Grams]:
    """The windows of a stream with their counts, as one sorted run for each block.

    To count only a stretch of a stream, give the n - 1 symbols before it as `lead`, and say whether
    it `is_end` of the stream.
    """
    padding = np.full(n - 1 if is_end else 0, START, np.int8)
    blocks = overlapping(chain(stream, [padding]), run_rows(n, budget), n - 1, lead)
    return pmap(lambda block: tally(windows(block, n)), blocks)


def grams_of_windows(ascending: Iterable[Grams], n: int, budget: Budget | None) -> Iterator[Grams]:
    """The grams of every order with their counts, from blocks of distinct, ascending windows."""
    # A window yields a gram of every order, so fewer of them fit than a sort can take.
    rows = 1 + run_rows(n, budget) // n
    smaller = (block.cut(span) for block in ascending for span in spans(0, block.size, rows))
    return mended(chain.from_iterable(pmap(prefixes, smaller)))


def windows(symbols: Ints, n: int) -> Ints:
    """Every window of n symbols that lies wholly in this block, one in each column."""
    columns = np.empty((n, len(symbols)), symbols.dtype)
    np.maximum(symbols, START, out=columns[0])  # the lead of the first block is only padding
    sequence_ends = (symbols[1:] == START).nonzero()[0]
    for j in range(1, n):
        columns[j, :-j] = columns[j - 1, 1 : len(symbols) - j + 1]
        columns[j, sequence_ends] = START
    return columns[:, : len(symbols) - n + 1]


def prefixes(block: Grams) -> list[Grams]:
    """The grams of every order in a block of ascending windows."""
    found = []
    differs = np.zeros(block.size, bool)
    for k, column in enumerate(block.columns, 1):
        differs |= changes(column)
        heads = differs.nonzero()[0]
        ends_in_token = (column[heads] != START).nonzero()[0]
        counts = group_sums(block.counts, heads)[ends_in_token]
        found.append(Grams(block.columns[:k].take(heads[ends_in_token], 1), counts))
    return found


def mended(blocks: Iterable[Grams]) -> Iterator[Grams]:
    """The same blocks, except that a gram which ends one and begins the next is counted as one."""
    held: dict[int, Grams] = {}
    for block in blocks:
        if not block.size:
            continue
        if (last := held.get(block.order)) is not None:
            if np.array_equal(last.columns[:, -1], block.columns[:, 0]):
                block.counts[0] += last.counts[-1]
                last = last.cut(slice(-1))
            yield last
        held[block.order] = block
    yield from held.values()


# Runs, and how they are merged.


def run_rows(order: int, budget: Budget | None) -> int:
    """The most grams that are sorted at once."""
    return min(RUN_ROWS, budget.sortable(order)) if budget else RUN_ROWS


def record_type(order: int) -> np.dtype[np.void]:
    """The layout of one gram and its count in a file of runs."""
    return np.dtype([("gram", np.int32, (order,)), ("count", np.int64)])


def as_records(grams: Grams) -> RunRecords:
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
        self.merge_rows = min(MERGE_ROWS, run_rows(order, budget) // 3)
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

        def merge(blocks: list[RunRecords]) -> Grams:
            return tally(
                *joined_grams([Grams(block["gram"].T, block["count"]) for block in blocks])
            )

        return pmap(merge, self._merges())

    def _merges(self) -> Iterator[list[RunRecords]]:
        """Cut all the runs at the same grams, and yield the blocks between two cuts together.

        The next block always comes from the run that has been read the least far. Every gram up to
        that point is then in memory, so those grams can be merged apart from all the others.
        """
        unread = [run for run in self.runs if run]
        step = max(1, self.merge_rows // max(1, len(unread)))
        # This heap has each unfinished run's number, under the last gram that was read from it.
        reached: list[tuple[list[int], int]] = [([], i) for i in range(len(unread))]
        held: list[RunRecords] = []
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

    def _read(self, rows: range) -> RunRecords:
        self.file.seek(rows.start * self.record.itemsize)
        return np.frombuffer(self.file.read(len(rows) * self.record.itemsize), self.record)


def merge_runs(
    tallies: Iterable[Grams], order: int, budget: Budget | None = None
) -> Iterator[Grams]:
    """Merge runs into ascending blocks of distinct grams. It reads them now, and merges lazily."""
    with ExitStack() as stack:
        store = stack.enter_context(closing(Runs(order, budget)))
        for grams in tallies:
            store.add([grams])
            largest = max(RUN_ROWS, *map(len, store.runs))
            if store.rows > GROWTH * largest or len(store.runs) == MAX_RUNS:
                with closing(store) as old:
                    store = stack.enter_context(closing(Runs(order, budget)))
                    store.add(old.merged())
        stack.pop_all()  # from here on, `_drain` closes the store
    return _drain(store)


def _drain(store: Runs) -> Iterator[Grams]:
    with closing(store):
        yield from store.merged()
