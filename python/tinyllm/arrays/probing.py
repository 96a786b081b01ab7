"""Score a KenLM probing file where it lies. It has only hashes of its grams, so cannot list them.

A gram's key is its last word's id, mixed with each earlier word in turn, from right to left. Each
order is a hash table of (key, log10 p, log10 gamma), searched from `key % buckets` onward until a
key of 0. A gram's **row** is the place of its p among the file's four-byte cells.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from tinyllm.arrays.index import Hashes, remainder
from tinyllm.arrays.levels import Array
from tinyllm.arrays.symbols import BREAK
from tinyllm.arrays.trie import ABSENT, MASK, ROOT, first_gram
from tinyllm.lm.kneser_ney import START, Floats, Ints, Mask

KEY_FACTOR, WORD_FACTOR = 8978948897894561157, 17894857484156487943
SINGLE_PROBES, WINDOW = 4, 16  # few searches are longer, and those are given many buckets at once
ROW_BITS = 40  # in a state, each row also carries its gram's first word, above these bits
MAX_LOG10 = 100.0  # only damage gives a larger backoff
LN_10 = math.log(10)


class _Order(NamedTuple):
    keys: Any  # for each bucket, as eight bytes that may not be aligned
    first_row: int
    step: int  # cells for each bucket

    def rows(self, keys: Hashes) -> Ints:
        """Of these keys, or ABSENT."""
        buckets = len(self.keys)
        rows, waiting = np.zeros(len(keys), np.int64), np.arange(len(keys))
        places = remainder(keys, buckets).view(np.int64)
        for probe in range(SINGLE_PROBES + buckets // WINDOW + 1):
            if probe < SINGLE_PROBES:
                found = self.keys[places].view("<u8")
            else:
                window = self.keys[(places[:, None] + np.arange(WINDOW)) % buckets].view("<u8")
                settles = (window == keys[:, None]) | (window == 0)
                settles[:, -1] = True
                offsets = settles.argmax(1)
                found, places = window[np.arange(len(keys)), offsets], (places + offsets) % buckets
            hits = (found == keys).nonzero()[0]
            rows[waiting.take(hits)] = places.take(hits) * self.step + self.first_row
            left = ((found != keys) & (found != 0)).nonzero()[0]
            if not len(left):
                break
            waiting, keys, places = waiting.take(left), keys.take(left), places.take(left) + 1
            places[places == buckets] = 0
        return rows


class ProbingTable:
    """It is its own `Finder`. Every gram's suffix is stored, so a miss rules out longer ones."""

    def __init__(
        self,
        cells: Array,
        stretches: list[tuple[int, int]],
        sizes: list[int],
        ids: Ints,
        vocab_size: int,
    ) -> None:
        """`stretches` has each order's first cell and length. `ids` has ours for each word."""
        self.cells, self.vocab_size, self._unigrams = cells, vocab_size, stretches[0][0]
        nodes = [len(ids) + 1, *(size + first_gram(2) for size in sizes[1:])]
        self.starts = [0, *accumulate(nodes, initial=2)]  # as if it were a trie, for its sizes
        # By symbol, with the markers last. A token that the file lacks is its word 0, <unk>.
        self._word = np.zeros(vocab_size - BREAK, np.int64)
        self._word[ids[ids >= START]] = (ids >= START).nonzero()[0]
        self._orders = []
        for k, (first, buckets) in enumerate(stretches[1:], 2):
            step = 4 if k < len(stretches) else 3
            keys = np.ndarray(buckets, "V8", cells, 4 * first, (4 * step,))
            self._orders.append(_Order(keys, first + 2, step))
        self._halves, self._word_of = cells.view("<u4").data, self._word.data

    def children(self, rows: Sequence[int], token: int) -> list[int]:
        if token == BREAK:
            return [ROOT]
        key, halves = self._word_of[token], self._halves
        found = [ROOT, key << ROW_BITS | self._unigrams + 2 * key]
        for row, (keys, first_row, step) in zip(rows[1:], self._orders):
            word = row >> ROW_BITS
            key = (key * KEY_FACTOR ^ (word + 1) * WORD_FACTOR) & MASK
            buckets = len(keys)
            for bucket in range(key % buckets, key % buckets + buckets):
                child = first_row + bucket % buckets * step
                stored = halves[child - 2] | halves[child - 1] << 32
                if stored == key or not stored:
                    break
            if stored != key:
                break
            found.append(word << ROW_BITS | child)
        return found

    def is_continued(self, row: int) -> bool:
        """KenLM marks a gram that no word follows with a backoff of -0."""
        return bool(self._halves[row % (1 << ROW_BITS) + 1] != 1 << 31)

    def match(self, symbols: Ints) -> list[Ints]:
        size, words = len(symbols) - len(self._orders), self._word.take(symbols)
        factors = (words + 1).view(np.uint64) * np.uint64(WORD_FACTOR)
        found = [np.full(len(symbols), ROOT), (self._unigrams + 2 * words) * (symbols != BREAK)]
        ends = found[1][1:].nonzero()[0] + 1
        keys = words.take(ends).view(np.uint64)
        for k, order in enumerate(self._orders, 2):
            has_history = found[-1].take(ends - 1).nonzero()[0]
            ends, keys = ends.take(has_history), keys.take(has_history)
            keys = keys * np.uint64(KEY_FACTOR) ^ factors.take(ends - k + 1)
            rows = order.rows(keys)
            found.append(np.zeros(len(symbols), np.int64))
            found[-1][ends] = rows
            ends, keys = ends[rows != ABSENT], keys[rows != ABSENT]
        return [rows[-size:] for rows in found]

    def match_short(self, symbols: Ints) -> tuple[Ints, Mask]:
        rows = np.stack(self.match(symbols)[::-1], axis=1)
        return rows, rows != ABSENT

    def successors(self, state: Sequence[int]) -> list[tuple[Ints, Ints]]:
        """The rows and the tokens after each row of a state, found by trying every token."""
        tokens = np.arange(self.vocab_size)
        keys = self._word[tokens].view(np.uint64)
        found = [(self._unigrams + 2 * self._word[tokens], tokens)]
        for row, order in zip(state[1:], self._orders):
            factor = ((row >> ROW_BITS) + 1) * WORD_FACTOR & MASK
            keys = keys * np.uint64(KEY_FACTOR) ^ np.uint64(factor)
            rows = order.rows(keys)
            keys, tokens = keys[rows != ABSENT], tokens[rows != ABSENT]
            found.append((rows[rows != ABSENT], tokens))
        return found


class Logarithms:
    """The file's probabilities or its gammas, read by row, like `Levels`."""

    def __init__(self, cells: Array, *, gammas: bool) -> None:
        self._cells, self._gammas = cells[1:] if gammas else cells, gammas
        self._one_by_one = self._cells.data

    def take(self, rows: Ints) -> Floats:
        """KenLM keeps a flag in the sign of a probability's logarithm."""
        logs = self._cells.take(rows, mode="clip").astype(np.float64)
        logs[rows <= ROOT] = 0 if self._gammas else -np.inf
        logs = np.minimum(logs, MAX_LOG10) if self._gammas else -np.abs(logs)
        values: Floats = np.exp(logs * LN_10)
        return values

    def at(self, rows: slice | Ints) -> Floats:
        return self.take(np.r_[rows])

    def scalars(self) -> Any:
        return self

    def __getitem__(self, row: int) -> float:
        if row <= ROOT:
            return 1.0 if self._gammas else 0.0
        log: float = self._one_by_one[row % (1 << ROW_BITS)]
        return math.exp((min(log, MAX_LOG10) if self._gammas else -abs(log)) * LN_10)
