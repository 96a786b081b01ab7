"""Score a KenLM probing file where it lies. It has only hashes of its grams, so cannot list them.

A gram's key is its last word's id, mixed with each earlier word in turn, from right to left. Each
order is a hash table of (key, log10 p, log10 gamma), searched from `key % buckets` onward until a
key of 0. A gram's **row** is the position of its p among the file's four-byte cells.
"""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from tinyllm.arrays.bits import eight_bytes_at
from tinyllm.arrays.perfect_hash import remainder
from tinyllm.arrays.symbols import BREAK, START
from tinyllm.arrays.trie import ABSENT, MASK, ROOT, first_gram, short_text_rows
from tinyllm.common.array_types import Array, Floats, Hashes, Ints, Mask

KEY_FACTOR, WORD_FACTOR = 8978948897894561157, 17894857484156487943
FEW, WINDOW = 400, 1600  # the last FEW searches together look WINDOW buckets ahead at once
NO_WORD_FOLLOWS = 1 << 31  # KenLM marks such a gram with a backoff of -0
ROW_BITS = 40  # in a state, each row also carries its gram's first word, above these bits
MAX_LOG10_BACKOFF = 100.0  # the cap in any file. pocketsphinx writes 99.999 at a dead end.
LN_10 = math.log(10)


def prefixed(keys: Hashes, words: Ints) -> Hashes:
    """The keys of grams, each with one more word in front. Words are the file's ids, in int64."""
    longer: Hashes = keys * np.uint64(KEY_FACTOR)
    longer ^= (words + 1).view(np.uint64) * np.uint64(WORD_FACTOR)
    return longer


class _HashTable(NamedTuple):
    """Where one order's hash table lies among the cells."""

    first_row: int
    step: int  # cells for each bucket
    buckets: int


class ProbingTable:
    """A probing file's grams, and their `Finder`. All suffixes are stored, so a miss is final."""

    def __init__(
        self,
        cells: Array,
        stretches: list[tuple[int, int]],
        sizes: list[int],
        ids: Ints,
        vocab_size: int,
    ) -> None:
        """Use the file's `cells` in place. `ids[i]` is our id for the file's word i.

        For each order, `stretches` has its first cell and number of buckets, and `sizes` its grams.
        """
        self.cells = cells
        self.vocab_size = vocab_size
        self._unigrams = stretches[0][0]
        n_tokens = int(np.count_nonzero(ids >= 0))
        nodes = [n_tokens + first_gram(1), *(size + first_gram(2) for size in sizes[1:])]
        self.starts = [0, *accumulate(nodes, initial=2)]  # as if it were a trie, for its sizes
        # This is the file's word for each symbol, markers last. Any that it lacks is word 0, <unk>.
        self._word = np.zeros(vocab_size - BREAK, np.int64)
        self._word[BREAK] = len(ids)  # a word that is in no gram
        self._word[ids[ids >= START]] = (ids >= START).nonzero()[0]
        self._orders = [
            _HashTable(first + 2, 4 if k < len(stretches) else 3, buckets)
            for k, (first, buckets) in enumerate(stretches[1:], 2)
        ]
        self._bits = cells.view("<u4")
        self._halves, self._word_of = self._bits.data, self._word.data

    def _rows_in(self, table: _HashTable, keys: Hashes) -> Ints:
        """The row of each key in one order's table, or ABSENT."""
        first, step, buckets = table
        rows, waiting = np.zeros(len(keys), np.int64), np.arange(len(keys))
        homes = remainder(keys, buckets).view(np.int64)
        for _ in range(buckets):  # damage may have left no bucket empty
            if len(waiting) <= FEW:  # skip ahead, to the first bucket that could end the search
                window = homes + np.arange(min(WINDOW // (len(waiting) + 1), 64) + 1)[:, None]
                np.minimum(window, buckets - 1, out=window)
                stored = self._bits.take(window * step + (first - 2))
                ends = (stored == keys.astype(np.uint32)) | (stored == 0)
                ends[-1] = True
                homes = np.minimum(homes + ends.argmax(0), buckets - 1)
            probed = homes * step + first
            found = self._bits.take(probed - 1).astype(np.uint64) << np.uint64(32)
            found |= self._bits.take(probed - 2)
            hits = (found == keys).nonzero()[0]
            rows[waiting.take(hits)] = probed.take(hits)
            left = ((found != keys) & (found != 0)).nonzero()[0]
            if not len(left):
                break
            waiting, keys, homes = waiting.take(left), keys.take(left), homes.take(left) + 1
            homes[homes == buckets] = 0
        return rows

    def children(self, rows: Sequence[int], token: int) -> list[int]:
        if token == BREAK:
            return [ROOT]
        key, halves = self._word_of[token], self._halves
        child = self._unigrams + 2 * key
        found = [ROOT, key << ROW_BITS | child]
        for row, (first_row, step, buckets) in zip(rows[1:], self._orders):
            if halves[child] >> 31:  # the sign of p says that no longer gram ends with this one
                break
            word = row >> ROW_BITS
            key = (key * KEY_FACTOR ^ (word + 1) * WORD_FACTOR) & MASK
            home = bucket = key % buckets
            while True:
                child = first_row + bucket * step
                (stored,) = eight_bytes_at(halves, 4 * child - 8)
                if stored == key:
                    break
                bucket = bucket + 1 if bucket + 1 < buckets else 0
                if not stored or bucket == home:  # damage may have left no bucket empty
                    return found
            found.append(word << ROW_BITS | child)
        return found

    def is_continued(self, row: int) -> bool:
        return bool(self._halves[row % (1 << ROW_BITS) + 1] != NO_WORD_FOLLOWS)

    def match(self, symbols: Ints) -> list[Ints]:
        """`Finder.match`, from order 1 up."""
        size = len(symbols) - len(self._orders)
        words = self._word.take(symbols)
        keys, unigrams = words.view(np.uint64), (self._unigrams + 2 * words) * (symbols != BREAK)
        found = [np.full(len(symbols), ROOT, np.int64), unigrams]
        ends = np.arange(len(symbols))
        rows = unigrams
        for k, order in enumerate(self._orders, 2):
            # Failed searches are the slowest, and KenLM's two marks rule out most of them: a gram
            # exists only if its parent is marked as a history, and its suffix as a suffix.
            is_history = np.zeros(len(symbols) + 1, bool)  # for the symbol after it
            is_history[ends + 1] = (rows != ABSENT) & (self._bits.take(rows + 1) != NO_WORD_FOLLOWS)
            is_suffix = (rows != ABSENT) & (self._bits.take(rows) < 1 << 31)  # no sign bit on p
            possible = (is_suffix & is_history.take(ends)).nonzero()[0]
            ends = ends.take(possible)
            keys = prefixed(keys.take(possible), words.take(ends - k + 1))
            rows = self._rows_in(order, keys)
            found.append(np.zeros(len(symbols), np.int64))
            found[-1][ends] = rows
        return [rows[-size:] for rows in found]

    def match_short(self, symbols: Ints) -> tuple[Ints, Mask]:
        rows = short_text_rows(self, len(self._orders) + 1, symbols) & (1 << ROW_BITS) - 1
        return rows, rows != ABSENT

    def successors(self, state: Sequence[int]) -> list[tuple[Ints, Ints]]:
        """The rows and the tokens after each row of a state, found by trying every token."""
        tokens = np.arange(self.vocab_size)
        keys = self._word[tokens].view(np.uint64)
        found: list[tuple[Ints, Ints]] = [(self._unigrams + 2 * self._word[tokens], tokens)]
        for row, order in zip(state[1:], self._orders):
            keys = prefixed(keys, np.array([row >> ROW_BITS], np.int64))
            rows = self._rows_in(order, keys)
            keys, tokens = keys[rows != ABSENT], tokens[rows != ABSENT]
            found.append((rows[rows != ABSENT], tokens))
        return found


class Logarithms:
    """The file's probabilities or its gammas, read by row, like `ByOrder`."""

    def __init__(self, cells: Array, *, gammas: bool) -> None:
        self._cells, self._gammas = cells[1:] if gammas else cells, gammas
        self._one_by_one = self._cells.data

    def take(self, rows: Ints) -> Floats:
        """The value in each row, as a plain number and not as its logarithm."""
        logs = self._cells.take(rows, None, None, "clip").astype(np.float64)
        if self._gammas:
            np.minimum(logs, MAX_LOG10_BACKOFF, out=logs)
        else:
            np.copysign(logs, -1.0, out=logs)  # KenLM keeps a mark in the sign of log10 p
        logs *= LN_10
        values: Floats = np.exp(logs, out=logs)
        values[rows <= ROOT] = 1.0 if self._gammas else 0.0
        return values

    def at(self, rows: slice | Ints) -> Floats:
        return self.take(np.r_[rows])

    def scalars(self) -> Any:
        return self

    def __getitem__(self, row: int) -> float:
        if row <= ROOT:
            return 1.0 if self._gammas else 0.0
        log: float = self._one_by_one[row % (1 << ROW_BITS)]
        return math.exp((min(log, MAX_LOG10_BACKOFF) if self._gammas else -abs(log)) * LN_10)

    def log10(self, row: int) -> float:
        """The logarithm in one row. It is right even if the value is too small for a float."""
        log: float = self._one_by_one[row % (1 << ROW_BITS)]
        return log if self._gammas else -abs(log)
