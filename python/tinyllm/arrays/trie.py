"""The grams of a model, as a trie with one sorted array for each order.

A gram is a node, numbered by its place in its level. Its key is `parent * radix + token`, where
the parent is the node of the gram without its last token. So a key fits in 64 bits at any order,
each level ascends as the model file does, and the successors of a history are one slice.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tinyllm.arrays.index import DenseIndex, Index, build_index
from tinyllm.arrays.symbols import BREAK
from tinyllm.lm.kneser_ney import Ints
from tinyllm.parallel import spans

ABSENT = 0  # node 0 of every level stands for all the grams that the level lacks
ROOT = 1  # the one node of level 0: the empty history
START_NODE = 1  # <s> is the first node of level 1: a history, but no gram

DENSE_SLOTS = 50_000_000  # 200 MB, which is enough for a byte 4-gram of English

_ROOTS = np.broadcast_to(np.int64(ROOT), sys.maxsize // 8)  # takes no memory


def first_gram(k: int) -> int:
    """The first node of level k that is a gram."""
    return START_NODE + 1 if k == 1 else ABSENT + 1


class Trie:
    def __init__(self, vocab_size: int) -> None:
        self.vocab_size = vocab_size
        self.radix = np.array(vocab_size - BREAK, np.int64)  # room for the markers, too
        self._last_token = np.array(vocab_size - 1, np.uint64)
        self.keys: list[Ints] = [np.array([ABSENT, ROOT], np.int64)]
        self.indexes: list[Index] = [DenseIndex(self.keys[0])]

    @property
    def order(self) -> int:
        return len(self.keys) - 1

    def size(self, k: int) -> int:
        """The number of nodes of order k, ABSENT included."""
        return len(self.keys[k])

    def key(self, parents: Ints, tokens: Ints) -> Ints:
        keys: Ints = np.multiply(parents, self.radix, dtype=np.int64)
        keys += tokens
        return keys

    def add_level(self, keys: Ints, index: Index | None = None) -> None:
        """Add the next order. `keys` ascend strictly, from a 0 for ABSENT."""
        key_limit = len(self.keys[-1]) * int(self.radix)
        spare_slots = DENSE_SLOTS - sum(len(index.slots) for index in self.indexes)
        self.indexes.append(index or build_index(keys, key_limit, spare_slots))
        self.keys.append(keys)

    def child(self, k: int, parents: Ints, tokens: Ints) -> Ints:
        """The nodes of order k that extend `parents` by `tokens`."""
        return self.indexes[k].find(self.keys[k], self.key(parents, tokens))

    def find(self, columns: Ints) -> Ints:
        """The node of each gram."""
        nodes = _ROOTS[: columns.shape[1]]
        for k, tokens in enumerate(columns, 1):
            nodes = self.child(k, nodes, tokens)
        return nodes

    def match(self, symbols: Ints) -> list[Ints]:
        """`match(symbols)[k][t]` is the node of `symbols[t : t + k]`, for every order k."""
        symbols = symbols.astype(np.int64)
        nodes = [
            _ROOTS[: len(symbols) + 1],
            self.indexes[1].find(self.keys[1], symbols + self.radix),
        ]
        for k in range(2, len(self.keys)):
            nodes.append(self.child(k, nodes[-1][:-1], symbols[k - 1 :]))
        return nodes

    def endings(self, history: Sequence[int]) -> list[tuple[int, int]]:
        """The order and node of each known ending of a history, from the longest to the empty."""
        matches = self.match(np.array(history, np.int64))[: len(history) + 1]
        nodes = [(k, int(found[-1])) for k, found in enumerate(matches)]
        return [(k, node) for k, node in reversed(nodes) if node != ABSENT]

    def parents(self, k: int, nodes: slice | Ints) -> Ints:
        return (self.keys[k][nodes] - BREAK) // self.radix

    def columns(self, k: int, nodes: slice | Ints) -> Ints:
        """The symbols of nodes of order k: the inverse of `find`."""
        columns = np.empty((k, len(self.keys[k][nodes])), np.int32)
        for j in range(k, 0, -1):
            keys, nodes = self.keys[j][nodes], self.parents(j, nodes)
            columns[j - 1] = keys - nodes * self.radix
        return columns

    def successors(self, k: int, parent: int) -> tuple[slice, Ints]:
        """The nodes of order k that extend one parent by a token, and those tokens."""
        keys, base = self.keys[k], parent * int(self.radix)
        nodes = slice(keys.searchsorted(base), keys.searchsorted(base + self.vocab_size))
        # Even damaged keys must give tokens of the vocabulary. Unsigned, a negative one is huge.
        tokens = np.minimum((keys[nodes] - base).view(np.uint64), self._last_token)
        return nodes, tokens.view(np.int64)

    def families(self, k: int) -> list[slice]:
        """The grams of order k in blocks, cut so that those with one parent stay together."""
        firsts = np.array([span.start for span in spans(1, self.size(k))], np.int64)
        eldest = self.keys[k].searchsorted(self.parents(k, firsts) * self.radix)
        cuts = sorted({*eldest.tolist(), self.size(k)})
        return [slice(start, stop) for start, stop in pairwise(cuts)]
