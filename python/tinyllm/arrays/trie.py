"""The grams of a model: a trie, in which any gram is also found at once by its hash.

A gram is a **node**, numbered by its place among the ascending grams of its order. Its **row** is
its place among the nodes of all orders. Its **parent** is the gram without its last token, and

    key = (the parent's key + token) * multiplier        modulo 2^64

So a text's keys need no look-up to be worked out, and a key and its parent's give the token back.
For the hand example of `kneser_ney.py`:

    order     0             1                          2
    node    ABSENT ROOT   ABSENT <s>  a   b   c      ABSENT  <s>a  <s>c  ab  ba  bc  ca
    row       0     1       2     3   4   5   6        7      8     9    10  11  12  13
    ends      1     5       1     3   4   6   7        the node after a node's last child
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import numpy as np

from tinyllm.arrays.grams import changes
from tinyllm.arrays.index import Hashes, build_index, look_up, remainder, slots_for
from tinyllm.arrays.levels import Levels
from tinyllm.lm.kneser_ney import Ints
from tinyllm.parallel import for_each, spans

ABSENT = 0  # node 0 of every order, and row 0, stand for all the grams that the model lacks
ROOT = 1  # the node and the row of the empty history
START_NODE = 1  # <s> is the first node of order 1: a history, but no gram
MAX_ROWS = 2**31 - 1

ROOT_KEY = 0x243F6A8885A308D3
MASK = 2**64 - 1
# If two grams of a model share a key under one multiplier, the model takes the next.
MULTIPLIERS = [pow(0x9E3779B97F4A7C15, 1 + 100 * seed, 2**64) for seed in range(8)]
_INVERSES = [np.uint64(pow(multiplier, -1, 2**64)) for multiplier in MULTIPLIERS]
DAMAGED = "the tables are damaged, which their checksum would show"


@contextmanager
def reporting_damage() -> Iterator[None]:
    """Only damage that was not checked for can send an index astray, or make shapes disagree."""
    try:
        yield
    except (IndexError, ValueError) as error:
        raise ValueError(DAMAGED) from error


def first_gram(k: int) -> int:
    """The first node of order k that is a gram."""
    return START_NODE + 1 if k == 1 else ABSENT + 1


def check_rows(n_grams: Sequence[int]) -> None:
    if 2 + sum(count + first_gram(1) for count in n_grams) > MAX_ROWS:
        raise ValueError(
            f"a model holds under {MAX_ROWS:,} grams, not {sum(n_grams):,}: compile it with "
            f"`prune=`, or export it"
        )


def extended(keys: Hashes, tokens: Ints, multiplier: int) -> Hashes:
    """The keys of grams, each followed by one more token."""
    longer: Hashes = keys + tokens.astype(np.int64, copy=False).view(np.uint64)
    longer *= np.uint64(multiplier)
    return longer


class Trie:
    """Each order has its own stretch of `pilots` and `slots`, and its own modulus."""

    def __init__(
        self,
        vocab_size: int,
        keys: Levels,
        ends: Levels,
        pilots: Levels,
        slots: Levels,
        moduli: list[int],
        has_suffixes: bool,
        seed: int,
    ) -> None:
        """If it `has_suffixes` of all its grams, as counts do, a miss rules out any longer gram."""
        self.vocab_size = vocab_size
        self.moduli = moduli
        self.has_suffixes = has_suffixes
        self.seed = seed  # which of the MULTIPLIERS it uses
        self.keys, self.ends, self.pilots, self.slots = keys, ends, pilots, slots

    @classmethod
    def rooted(cls, vocab_size: int, n_grams: Sequence[int] = ()) -> Trie:
        """A trie of order 0, with room for this many grams of each further order."""
        sizes = [2, *(count + first_gram(1) for count in n_grams)]
        check_rows(n_grams)
        n_slots = sum(map(slots_for, sizes))
        keys = np.zeros(sum(sizes), np.uint64)
        ends = np.zeros(sum(sizes[:-1]), np.int32)
        pilots, slots = np.zeros(n_slots, np.uint8), np.zeros(n_slots, np.int32)
        trie = cls(
            vocab_size, Levels(keys), Levels(ends), Levels(pilots), Levels(slots), [], True, 0
        )
        trie.keys.append(2)[ROOT] = ROOT_KEY
        trie._index_last_level()
        return trie

    @property
    def order(self) -> int:
        return len(self.keys) - 1

    @property
    def starts(self) -> list[int]:
        """The first row of each order, and then the number of rows."""
        return self.keys.starts

    @property
    def multiplier(self) -> int:
        return MULTIPLIERS[self.seed]

    @property
    def _inverse(self) -> np.uint64:
        return _INVERSES[self.seed]

    def size(self, k: int) -> int:
        """The number of nodes of order k, ABSENT included."""
        return self.starts[k + 1] - self.starts[k]

    def add_level(self, parents: Ints, tokens: Ints) -> None:
        """Add the next order: its nodes after ABSENT, ascending by parent and then by token."""
        k = self.order + 1
        keys = self.keys.append(len(parents) + 1)[1:]
        ends = self.ends.append(self.size(k - 1))
        below = self.keys[k - 1]

        def fill(span: slice) -> None:
            keys[span] = extended(below.take(parents[span]), tokens[span], self.multiplier)

        for_each(fill, spans(0, len(keys)))
        ends[ABSENT] = 1
        for span in spans(0, len(keys)):
            first = parents[span.start]
            children = np.bincount(parents[span] - first)
            ends[first : first + len(children)] += children
        ends.cumsum(out=ends)
        self._index_last_level()

    def drop_level(self) -> None:
        for levels in self.keys, self.ends, self.pilots, self.slots:
            levels.pop()
        self.moduli.pop()

    def up_to(self, n: int) -> Trie:
        """The trie of a lower order, sharing these arrays."""
        keys, pilots, slots = (x.first(n + 1) for x in (self.keys, self.pilots, self.slots))
        ends, moduli = self.ends.first(n), self.moduli[: n + 1]
        return Trie(
            self.vocab_size, keys, ends, pilots, slots, moduli, self.has_suffixes, self.seed
        )

    def _index_last_level(self) -> None:
        keys = self.keys[self.order][1:]
        pilots, slots = (x.append(slots_for(len(keys))) for x in (self.pilots, self.slots))
        modulus = build_index(keys, self.starts[self.order] + 1, pilots, slots)
        self.moduli.append(modulus or 0)
        if modulus is None:
            self._take_next_multiplier()

    def _take_next_multiplier(self) -> None:
        """Every gram keeps its node."""
        if self.seed + 1 == len(MULTIPLIERS):
            raise ValueError(f"its grams of order {self.order} share keys under every hash")
        all_links = [self.links(k, slice(1, None)) for k in range(1, self.order + 1)]
        for _ in all_links:
            self.drop_level()
        self.seed += 1
        for parents, tokens in all_links:
            self.add_level(parents, tokens)

    # Finding grams by their keys.

    def find(self, columns: Ints) -> Ints:
        """The node of each gram, given one in each column."""
        k, keys = len(columns), np.full(columns.shape[1], ROOT_KEY, np.uint64)
        for tokens in columns:
            keys += tokens.astype(np.uint64)
            keys *= np.uint64(self.multiplier)
        nodes: Ints = np.maximum(self.rows(k, keys) - self.starts[k], ABSENT)
        return nodes

    def rows(self, k: int, keys: Hashes) -> Ints:
        rows = look_up(keys, remainder(keys, self.moduli[k]), self.pilots[k], self.slots[k])
        rows *= self.keys.take(rows) == keys
        return rows

    def is_continued(self, row: int) -> bool:
        """Whether a longer gram begins with this one."""
        return bool(self.ends.flat[row] != self.ends.flat[row - 1])

    def successors(self, k: int, row: int) -> tuple[slice, Ints]:
        """The rows of the grams that extend one of order k by a token, and those tokens."""
        first, stop = self.ends.flat[row - 1 : row + 1].tolist()
        rows = slice(self.starts[k + 1] + max(first, first_gram(k + 1)), self.starts[k + 1] + stop)
        tokens = self.keys.flat[rows] * self._inverse - self.keys.flat[row]
        # Even damaged keys must give tokens of the vocabulary.
        return rows, np.minimum(tokens, np.uint64(self.vocab_size - 1)).view(np.int64)

    def parents(self, k: int, nodes: slice) -> Ints:
        """The parent of each of these nodes of order k."""
        start, stop, _ = nodes.indices(self.size(k))
        ends = self.ends[k - 1]
        first, last = ends.searchsorted(np.array([start, stop - 1], ends.dtype), "right")
        children = np.diff(ends[first : last + 1].clip(start, stop), prepend=start)
        return np.repeat(np.arange(first, first + len(children)), children)

    def histories(self, k: int, nodes: slice) -> tuple[Ints, Ints]:
        """The distinct parents of these nodes of order k, and which of them each node has."""
        parents = self.parents(k, nodes)
        eldest = changes(parents)
        return parents.take(eldest.nonzero()[0]), eldest.astype(np.int64).cumsum() - 1

    @reporting_damage()
    def links(self, k: int, nodes: slice) -> tuple[Ints, Ints]:
        """The parent's node, and the last token, of each of these nodes of order k."""
        parents = self.parents(k, nodes)
        tokens = self.keys[k][nodes] * self._inverse - self.keys[k - 1].take(parents)
        return parents, tokens.view(np.int64)

    def columns(self, k: int, nodes: slice) -> Ints:
        """The symbols of these nodes of order k, with one gram in each column."""
        parents, tokens = self.links(k, nodes)
        columns = np.empty((k, len(tokens)), np.int32)
        columns[-1] = tokens
        if k > 1 and len(tokens):  # the parents ascend, so they lie within one slice
            prefixes = self.columns(k - 1, slice(parents[0], parents[-1] + 1))
            prefixes.take(parents - parents[0], 1, out=columns[:-1], mode="clip")
        return columns

    def families(self, k: int) -> list[slice]:
        """The grams of order k in blocks, cut so that those with one parent stay together."""
        ends, first = self.ends[k - 1], first_gram(k)
        rough = np.array([span.stop for span in spans(first, self.size(k))], ends.dtype)
        cuts = sorted({first, *ends[ends.searchsorted(rough)].tolist()})
        return [slice(start, stop) for start, stop in pairwise(cuts)]
