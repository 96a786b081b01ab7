"""Raw counts, arranged for estimation: each gram linked to its history and to its suffix."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from copy import copy

import numpy as np

from tinyllm.arrays.grams import Grams, joined_grams, no_grams
from tinyllm.arrays.symbols import START
from tinyllm.arrays.trie import ABSENT, ROOT, START_NODE, Trie, first_gram
from tinyllm.common.array_types import Ints, Mask
from tinyllm.lm import kneser_ney as kn
from tinyllm.parallel import for_each, pmap, spans


class Counts:
    """The raw counts of all grams, beside their trie. Lists go by order, and arrays by node.

    raw[k]      how often each gram occurs
    suffix[k]   the node, one order lower, of each gram without its first symbol
    initial[k]  the nodes of the grams that begin with <s>, which sort first
    """

    def __init__(
        self, orders: Iterable[Grams], sizes: Sequence[int], vocab_size: int, *, scored: bool = True
    ) -> None:
        """Link the grams of orders 1, 2, ... Their ids must be valid; all else is checked.

        A model that is only to be pruned or exported, and never `scored`, is quicker to link.
        """
        self.trie = Trie.rooted(vocab_size, sizes)
        self.raw: list[Ints] = [np.zeros(2, np.int64)]
        self.suffix: list[Ints] = [np.zeros(2, np.int32)]
        self.initial = [slice(0)]
        for grams in orders:
            self._link(grams, hashed=scored or grams.order < len(sizes))

    def __repr__(self) -> str:
        return f"Counts(n={self.trie.order}, vocab_size={self.trie.vocab_size}, grams={self.sizes})"

    @property
    def sizes(self) -> list[int]:
        """The number of grams of each order."""
        return [self.trie.size(k) - first_gram(k) for k in range(1, self.trie.order + 1)]

    @property
    def n_tokens(self) -> int:
        """The length of the training text."""
        return int(self.raw[1].sum(dtype=np.int64))

    def blocks(self, only: int | None = None) -> Iterator[Grams]:
        """The grams and their raw counts in ascending blocks: of every order, or `only` of one."""

        def block(order_and_span: tuple[int, slice]) -> Grams:
            k, span = order_and_span
            return Grams(self.trie.columns(k, span), self.raw[k][span])

        orders = [only] if only else range(1, self.trie.order + 1)
        return pmap(block, ((k, s) for k in orders for s in spans(first_gram(k), len(self.raw[k]))))

    def of_order(self, k: int) -> tuple[Ints, Ints]:
        """The grams of order k, one in each row, and their raw counts."""
        nodes = slice(first_gram(k), None)
        rows = np.empty((self.trie.size(k), k), np.int32)

        def fill(span: slice) -> None:
            rows[span] = self.trie.columns(k, span).T

        for_each(fill, spans(nodes.start, len(rows)))
        return rows[nodes], self.raw[k][nodes]

    def adjusted(self, k: int) -> Ints:
        """The adjusted count of each node of order k."""
        continuation = None
        if k < self.trie.order:
            continuation = np.bincount(self.suffix[k + 1], minlength=len(self.raw[k]))
        return checked_adjusted_counts(self.raw[k], continuation, self.initial[k].stop)

    def up_to(self, n: int) -> Counts:
        """The counts that a model of the lower order n would have. They share their arrays."""
        lower = copy(self)
        lower.trie, lower.initial = self.trie.up_to(n), self.initial[: n + 1]
        lower.raw, lower.suffix = self.raw[: n + 1], self.suffix[: n + 1]
        return lower

    def _link(self, grams: Grams, *, hashed: bool) -> None:
        """Add the next order, finding the parent and the suffix of each gram in the one below."""
        trie, k = self.trie, grams.order
        first = first_gram(k)
        raw = np.zeros(first + grams.size, grams.counts.dtype)
        parents, tokens, suffix = (np.zeros(len(raw), np.int32) for _ in range(3))
        if k == 1:
            parents[START_NODE], tokens[START_NODE] = ROOT, START

        def link(span: slice) -> None:
            nodes = slice(first + span.start, first + span.stop)
            block = Grams(np.ascontiguousarray(grams.columns[:, span]), grams.counts[span])
            parents[nodes] = trie.find(block.columns[:-1])
            refuse(block, parents[nodes] == ABSENT, "lacks its prefix")
            suffix[nodes] = trie.find(block.columns[1:])
            refuse(block, suffix[nodes] == ABSENT, "lacks its suffix")
            tokens[nodes], raw[nodes] = block.columns[-1], block.counts

        for_each(link, spans(0, grams.size))
        now, before = slice(first, None), slice(first - 1, -1)
        later_sibling = (parents[now] == parents[before]) & (tokens[now] > tokens[before])
        ascends = (parents[now] > parents[before]) | later_sibling
        refuse(grams, ~ascends, "is repeated or out of order")
        self.initial.append(slice(first + bisect_right(grams.columns[0], START)))
        self.raw.append(raw)
        self.suffix.append(suffix)
        trie.add_order(parents[1:], tokens[1:], hashed=hashed)


def collect(blocks: Iterable[Grams], n: int, vocab_size: int, *, scored: bool = True) -> Counts:
    """The `Counts` of the blocks from counting. A `vocab_size` of 0 means the largest id + 1."""
    orders = [[no_grams(k)] for k in range(1, n + 1)]
    for block in blocks:
        orders[block.order - 1].append(block)
    vocab_size = vocab_size or int(orders[0][-1].columns[0, -1]) + 1
    sizes = [sum(block.size for block in order) for order in orders]
    return Counts((joined_grams(orders.pop(0)) for _ in range(n)), sizes, vocab_size, scored=scored)


def checked_adjusted_counts(raw: Ints, continuation: Ints | None, n_initial: int) -> Ints:
    """The adjusted counts of ascending grams, of which the first `n_initial` begin with <s>."""
    if continuation is not None and not continuation[n_initial:].all():
        raise ValueError("a gram neither begins with <s> nor ends a longer gram")
    begins_with_start = np.zeros(len(raw), bool)
    begins_with_start[:n_initial] = True
    return kn.adjusted_counts(raw, continuation, begins_with_start)


def refuse(grams: Grams, faulty: Mask, fault: str) -> None:
    """Raise an error that names the first `faulty` gram, if there is one."""
    if faulty.any():
        raise ValueError(f"the gram {grams.columns[:, faulty.argmax()].tolist()} {fault}")
