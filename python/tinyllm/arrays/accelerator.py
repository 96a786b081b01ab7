"""All that `lm/ngram.py` knows of the accelerator, which in turn knows nothing of it."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain

from tinyllm.arrays.counting import count_in_arrays
from tinyllm.arrays.counts import Counts, collect
from tinyllm.arrays.estimation import estimate
from tinyllm.arrays.explain import Explanation
from tinyllm.arrays.grams import Grams
from tinyllm.arrays.symbols import Ids, symbol_stream
from tinyllm.arrays.tables import Tables
from tinyllm.common.memory import require_memory
from tinyllm.lm.kneser_ney import Ints

__all__ = ["Counts", "Explanation", "Tables", "count", "estimate", "link", "sized_up"]


def sized_up(sequences: Iterable[Ids], n: int, limit: int) -> tuple[Iterable[Ids], bool]:
    """The same sequences, and whether their grams could hold more than `limit` symbols in all."""
    unread, read, symbols = iter(sequences), list[Ids](), 0
    for ids in unread:
        symbols += len(ids) * n * (n + 1) // 2  # a token ends a gram of each order
        if symbols > limit:
            return chain(read, [ids], unread), True
        if len(ids):
            read.append(tuple(ids))  # a copy, since a generator may reuse its buffer
    return read, False


def count(sequences: Iterable[Ids], n: int, vocab_size: int) -> Counts:
    """Count by sorting. A `vocab_size` of 0 means one more than the largest id."""
    return collect(count_in_arrays(symbol_stream(sequences), n), n, vocab_size)


def link(orders: Iterable[tuple[Ints, Ints]], sizes: list[int], vocab_size: int) -> Counts:
    """From each order's grams, one in each row, and their counts. `sizes` says how many."""
    require_memory("load", sizes)
    return Counts((Grams(grams.T, counts) for grams, counts in orders), sizes, vocab_size)
