"""Find the rows of a text's grams: of one token, of a sentence, or of a long text."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from tinyllm.arrays.index import look_up
from tinyllm.arrays.symbols import BREAK
from tinyllm.arrays.trie import ABSENT, MASK, ROOT, ROOT_KEY, Trie, extended
from tinyllm.lm.kneser_ney import START, Ints, Mask

SHORT = 1500  # up to this many grams, a text costs more in numpy calls than in work
DIRECT_SLOTS = 50_000_000  # 200 MB at most, which is enough for a byte 4-gram of English

_ROOTS = np.broadcast_to(np.int64(ROOT), sys.maxsize // 8)  # takes no memory


class Finder(Protocol):
    """`symbols` begin with as many of context as the model's order."""

    def children(self, rows: Sequence[int], token: int) -> list[int]:
        """Given a row of each order from 0 up: ROOT, then each of them followed by `token`.

        The list may stop where all that is left is ABSENT.
        """

    def match(self, symbols: Ints) -> list[Ints]:
        """`[k][t]` is the row of the k-gram that ends t symbols after the context.

        It may be ABSENT for a gram that is neither the longest known one nor one backed off from.
        """

    def match_short(self, symbols: Ints) -> tuple[Ints, Mask]:
        """For a short text in int64: a row at each `[t, order - k]`, and whether it is right."""


class HashFinder:
    """The `Finder` of a `Trie`."""

    def __init__(self, trie: Trie) -> None:
        self._trie, self._has_suffixes = trie, trie.has_suffixes
        self._keys = trie.keys.flat
        self._pilots = trie.pilots.flat
        self._slots = trie.slots.flat
        self._plans: dict[int, tuple[Any, ...]] = {}  # for `match_short`, by the text's length

    def children(self, rows: Sequence[int], token: int) -> list[int]:
        """The formulas of `trie.py` and `index.py`, on Python's own integers."""
        keys, unigrams, indexes, multiplier = self._memoryviews
        found, k = [ROOT, unigrams[token]], 0
        for row in rows[1:]:
            modulus, pilots, slots = indexes[k]
            key = (keys[row] + token) * multiplier & MASK
            bucket = key % modulus
            child = slots[bucket ^ key % pilots[bucket]]
            if keys[child] != key:
                if self._has_suffixes:
                    break
                child = ABSENT
            found.append(child)
            k += 1  # noqa: SIM113 (zip or enumerate would be measurably slower here)
        return found

    @cached_property
    def _memoryviews(self) -> tuple[Any, ...]:
        """They give a Python number in a third of the time that numpy takes."""
        trie, higher = self._trie, range(2, self._trie.order + 1)
        indexes = [(trie.moduli[k], trie.pilots[k].data, trie.slots[k].data) for k in higher]
        return self._keys.data, self._unigram_rows.data, indexes, trie.multiplier

    def match_short(self, symbols: Ints) -> tuple[Ints, Mask]:
        length = len(symbols)
        shape, powers, roots, moduli, bases = self._plans.get(length) or self._plan(length)
        keys = np.ndarray(shape, np.uint64, symbols, 0, (8, 8)).dot(powers)  # of sliding windows
        keys += roots
        buckets = keys % moduli
        buckets += bases
        rows = look_up(keys, buckets, self._pilots, self._slots)
        return rows, self._keys.take(rows, None, None, "clip") == keys  # keywords are slower

    def _plan(self, length: int) -> tuple[Any, ...]:
        powers, *tiles = self._tiles
        size = length - self._trie.order + 1
        self._plans[length] = (size, self._trie.order), powers, *(tile[:size] for tile in tiles)
        return self._plans[length]

    @cached_property
    def _tiles(self) -> tuple[Any, ...]:
        """Multiplied out, a key is ROOT_KEY M^k + the sum of each symbol times a power of M.

        Column c is for order n - c. What depends on the order alone is repeated for each symbol,
        because broadcasting is slow on few numbers.
        """
        trie, n = self._trie, self._trie.order
        orders = range(n, -1, -1)
        powers = [[trie.multiplier**i & MASK if i <= k else 0 for k in orders] for i in orders[:-1]]
        roots = [ROOT_KEY * trie.multiplier**k & MASK for k in orders]
        per_order = roots, trie.moduli[::-1], trie.slots.starts[n::-1]
        tiles = (np.tile(np.array(x, np.uint64), (SHORT // n + 1, 1)) for x in per_order)
        return np.array(powers, np.uint64), *tiles

    def match(self, symbols: Ints) -> list[Ints]:
        """After the direct orders, every symbol is looked up at one order.

        Hits then go on upward, and misses downward.
        """
        trie, n = self._trie, self._trie.order
        symbols, size = symbols.astype(np.int64), len(symbols) - n + 1
        found = dict(enumerate(rows[-size:] for rows in self._direct_rows(symbols)))
        direct = len(found) - 1
        if direct == n:
            return list(found.values())
        # An order that has twice the grams of the one below is likely to know a new text's.
        first = max(k for k in range(n + 1) if k <= direct or trie.size(k) > 2 * trie.size(k - 1))
        keys = [np.full(len(symbols) + 1, ROOT_KEY, np.uint64)]
        for k in range(n):
            keys.append(extended(keys[k][:-1], symbols[k:], trie.multiplier))
        if first > direct:
            found[first] = trie.rows(first, keys[first][-size:])
        unmatched = found[first] == ABSENT
        for k in *range(first + 1, n + 1), *range(first - 1, direct, -1):
            if k > first:
                needed = np.append(True, found[k - 1][:-1] != ABSENT)  # its parent is known
                if self._has_suffixes:
                    needed &= found[k - 1] != ABSENT
            else:
                needed = unmatched | np.append(unmatched[1:], False)  # as a gram, or as a history
            places = needed.nonzero()[0]
            found[k] = np.zeros(size, np.int64)
            found[k][places] = trie.rows(k, keys[k][-size:].take(places))
            unmatched &= found[k] == ABSENT
        return [found[k] for k in range(n + 1)]

    def _direct_rows(self, symbols: Ints) -> list[Ints]:
        """The rows of orders 0 and 1, and of those that have a direct table."""
        found = [_ROOTS[: len(symbols)], self._unigram_rows.take(symbols)]
        for k, table in enumerate(self._direct_tables, 2):
            places = found[-1][:-1].astype(np.int64)
            places *= self._trie.vocab_size - BREAK
            places += symbols[k - 1 :]
            found.append(table.take(places, mode="clip"))
        return found

    @cached_property
    def _unigram_rows(self) -> Ints:
        """By symbol. The markers are negative, and so come last."""
        trie = self._trie
        rows = np.zeros(trie.vocab_size - BREAK, np.int32)
        tokens = trie.links(1, slice(1, trie.size(1)))[1].clip(START, trie.vocab_size - 1)
        rows[tokens] = np.arange(trie.starts[1] + 1, trie.starts[2])
        return rows

    @cached_property
    def _direct_tables(self) -> list[Ints]:
        """With few tokens, as with bytes, there is room for a slot for every parent and token.

        That is three times as fast as hashing, which scatters the frequent grams through memory.
        """
        trie = self._trie
        radix = self._trie.vocab_size - BREAK
        tables = list[Ints]()
        for k in range(2, trie.order + 1):
            n_slots = trie.starts[k] * radix
            if n_slots > min(64 * trie.size(k), DIRECT_SLOTS - sum(map(len, tables))):
                break
            parents, tokens = trie.links(k, slice(1, trie.size(k)))
            tables.append(np.zeros(n_slots, np.int32))
            rows = np.arange(trie.starts[k] + 1, trie.starts[k + 1])
            tables[-1].put((parents + trie.starts[k - 1]) * radix + tokens, rows, mode="clip")
        return tables
