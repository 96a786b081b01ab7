"""The array counter. It sorts once, for all orders.

Each position of the stream starts a window of n symbols, padded with START where its sequence
ends. The k-grams are the windows' first k symbols, so sorted windows give every order, sorted.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from tinyllm.arrays import runs
from tinyllm.arrays.grams import Grams, changes, run_sums, tally
from tinyllm.arrays.symbols import overlapping
from tinyllm.lm.kneser_ney import START, Ints
from tinyllm.memory import Budget
from tinyllm.parallel import pmap, spans

NO_TOKEN = "there is no token to train the model on"


def count_in_arrays(
    stream: Iterable[Ints], n: int, budget: Budget | None = None
) -> Iterator[Grams]:
    """Blocks of grams with their raw counts. Orders are mixed, but each order ascends."""
    merged = runs.merge_runs(window_tallies(stream, n, budget), n, budget)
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
    """Sorted runs. A part of a stream has a `lead` of n - 1 symbols, and may not be its end."""
    padding = np.full(n - 1 if is_end else 0, START, np.int8)
    blocks = overlapping(chain(stream, [padding]), runs.run_rows(n, budget), n - 1, lead)
    return pmap(lambda block: tally(windows(block, n)), blocks)


def grams_of_windows(ascending: Iterable[Grams], n: int, budget: Budget | None) -> Iterator[Grams]:
    # A window yields a gram of every order, so fewer of them fit than a sort can take.
    rows = 1 + runs.run_rows(n, budget) // n
    few = (block.cut(span) for block in ascending for span in spans(0, block.size, rows))
    return mended(chain.from_iterable(pmap(prefixes, few)))


def windows(symbols: Ints, n: int) -> Ints:
    """Every full window of a block, as columns."""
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
        counts = run_sums(block.counts, heads)[ends_in_token]
        found.append(Grams(block.columns[:k].take(heads[ends_in_token], 1), counts))
    return found


def mended(blocks: Iterable[Grams]) -> Iterator[Grams]:
    """Join the two parts of any gram whose windows fell into two blocks."""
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
