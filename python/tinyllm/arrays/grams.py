"""Grams in arrays, and how to sort them and add up their counts.

A gram has two forms here. In `Grams` it is a column of symbols. Its **place** is one integer, with
the number of its parent in the high bits and its last token in the low ones. Places ascend as grams
do, so sorting them sorts the grams.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from tinyllm.arrays.symbols import START
from tinyllm.common.array_types import Ints, Mask
from tinyllm.parallel import for_each, spans

Packed = np.ndarray[Any, np.dtype[np.unsignedinteger[Any]]]

TOKEN_BITS = 27  # for a vocabulary of 2^26, and <s>
MAX_PARENTS = 1 << (63 - TOKEN_BITS)


class Grams(NamedTuple):
    """N grams of one order k. `columns` has shape [k, N], because numpy is fast along a row."""

    columns: Ints
    counts: Ints

    @property
    def order(self) -> int:
        return len(self.columns)

    @property
    def size(self) -> int:
        return len(self.counts)

    def rows(self) -> Ints:
        """The grams one in each row, as a model file has them."""
        return np.stack(tuple(self.columns), 1, dtype=np.int32)

    def cut(self, span: slice) -> Grams:
        return Grams(self.columns[:, span], self.counts[span])


def no_grams(order: int) -> Grams:
    return Grams(np.empty((order, 0), np.int32), np.empty(0, np.int64))


def joined_grams(blocks: Sequence[Grams]) -> Grams:
    counts = np.concatenate([block.counts for block in blocks], dtype=np.int64)
    columns = np.empty((blocks[0].order, len(counts)), np.int32)
    return Grams(np.concatenate([block.columns for block in blocks], 1, out=columns), counts)


def tally(columns: Ints, counts: Ints | None = None) -> Grams:
    """The distinct grams in ascending order, with their total counts. By default each counts 1."""
    order, size = columns.shape
    bits = _symbol_bits(columns)
    if counts is None and order * bits <= 64:
        # A whole gram fits in one integer, so there is no need to track where it came from.
        keys = _pack(columns, bits, np.uint32 if order * bits <= 32 else np.uint64)
        keys.sort()
        heads = changes(keys).nonzero()[0]
        return Grams(_unpack(keys[heads], order, bits), np.diff(heads, append=size))
    ranking = ascending(columns)
    columns = columns.take(ranking, 1)
    heads = np.flatnonzero(changes(columns).any(0))
    totals = np.diff(heads, append=size) if counts is None else group_sums(counts[ranking], heads)
    return Grams(columns.take(heads, 1), totals)


def ascending(columns: Ints) -> Ints:
    """The positions of the grams in ascending order, like `np.lexsort(columns[::-1])`.

    A radix sort, from the last symbols to the first. Sorting values is ten times as fast as
    argsort, so each key carries its position in its low bits, which also makes the sort stable.
    """
    order, size = columns.shape
    bits, position_bits = _symbol_bits(columns), size.bit_length()
    step = (64 - position_bits) // bits
    positions = np.arange(size, dtype=np.uint64)
    ranking = None
    for stop in range(order, 0, -step):
        keys = _pack(columns[max(stop - step, 0) : stop], bits, np.uint64)
        if ranking is not None:
            keys = keys.take(ranking)
        keys <<= position_bits
        keys |= positions
        keys.sort()
        keys &= (1 << position_bits) - 1
        ranking = keys.view(np.int64) if ranking is None else ranking.take(keys.view(np.int64))
    assert ranking is not None
    return ranking


def changes(values: np.ndarray[Any, Any]) -> Mask:
    """True where a value differs from the one before it on the last axis, and at the first."""
    changed = np.ones(values.shape, bool)
    np.not_equal(values[..., 1:], values[..., :-1], out=changed[..., 1:])
    return changed


def group_sums(values: Ints, heads: Ints) -> Ints:
    """The sum of the values from each of `heads` to the next. Faster than `np.add.reduceat`."""
    totals = np.zeros(len(values) + 1, np.int64)
    values.cumsum(out=totals[1:])
    return np.diff(totals[heads], append=totals[-1])


def running_ends(blocks: Iterable[Ints], n_groups: int) -> Iterator[Ints]:
    """For each of `n_groups` groups, the node after its last one, in blocks.

    `blocks` has the group of each node, such as its parent, from node 1 on. The groups ascend.
    """
    done, first = 0, 1
    for groups in blocks:
        for span in spans(done, int(groups[-1])):  # the last group may go on in the next block
            ends = groups.searchsorted(np.arange(span.start, span.stop), "right")
            yield first + ends.astype(np.int32)
        done, first = int(groups[-1]), first + len(groups)
    yield from (np.full(span.stop - span.start, first, np.int32) for span in spans(done, n_groups))


def _symbol_bits(columns: Ints) -> int:
    return (int(columns.max(initial=0)) - START).bit_length()


def _pack(columns: Ints, bits: int, dtype: type[np.unsignedinteger[Any]]) -> Packed:
    """Each gram as one integer, with a digit of `bits` bits for each symbol, counted from START."""
    keys: Packed = columns[0].astype(dtype)
    for column in columns[1:]:
        keys <<= bits
        np.add(keys, column, out=keys, dtype=dtype, casting="unsafe")
    keys += sum(-START << bits * digit for digit in range(len(columns)))
    return keys


def _unpack(keys: Packed, order: int, bits: int) -> Ints:
    shifts = bits * np.arange(order, dtype=keys.dtype)[::-1, None]
    columns: Ints = ((keys >> shifts) & ((1 << bits) - 1)).astype(np.int32)
    return columns + START


def sorted_values(values: Ints) -> tuple[Ints, Ints]:
    """`values.argsort()`, and the sorted values. None of them may be negative."""
    # Grouped by their top eight bits first, the values then sort within the cache.
    tops = (values >> max(int(values.max(initial=0)).bit_length() - 8, 0)).astype(np.uint8)
    ranking, result = tops.argsort(kind="stable"), np.empty_like(values)

    def sort(group: slice) -> None:
        group_values = values.take(ranking[group])
        within = group_values.argsort()
        ranking[group] = ranking[group].take(within)
        result[group] = group_values.take(within)

    cuts = [0, *np.bincount(tops).cumsum().tolist()]
    for_each(sort, [slice(start, stop) for start, stop in pairwise(cuts) if start < stop])
    return ranking, result


# Places.


def place_of(parents: Ints, tokens: Ints) -> Ints:
    places: Ints = parents.astype(np.int64, copy=False) << TOKEN_BITS | tokens - START
    return places


def parents_of(places: Ints) -> Ints:
    return places >> TOKEN_BITS


def tokens_of(places: Ints) -> Ints:
    tokens = places.astype(np.int32)
    tokens &= (1 << TOKEN_BITS) - 1
    tokens += START
    return tokens


def links_of(places: Ints) -> tuple[Ints, Ints]:
    """The parent and the last token of each place."""
    return parents_of(places), tokens_of(places)
