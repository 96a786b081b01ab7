"""The query engine: a probability for each gram and a backoff weight for each history.

p(w | h) is the probability of the longest known gram that ends the text, times the weights of the
longer histories. Kneser-Ney fits this form exactly, and so does any backoff model.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tinyllm.lm.trie import ABSENT, ROOT, Trie, first_gram
from tinyllm.parallel import BLOCK, pmap, spans
from tinyllm.symbols import NO_HISTORY, Floats, Ints, Mask, overlapping


class Backoff(NamedTuple):
    """One history: the tokens seen after it, their probabilities, and its weight for the rest."""

    tokens: Ints
    probs: Floats
    gamma: float


class Tables:
    """`probs[k]` and `gammas[k]` are indexed by the nodes of order k. ABSENT has a gamma of 1."""

    def __init__(self, trie: Trie, probs: list[Floats], gammas: list[Floats]) -> None:
        self.trie, self.probs, self.gammas = trie, probs, gammas
        self.order = len(gammas)

    @classmethod
    def uniform(cls, trie: Trie) -> Tables:
        """Order 0, on which an estimator builds."""
        return cls(trie, [np.array([0, 1 / trie.vocab_size])], [])

    @property
    def sizes(self) -> list[int]:
        """The number of grams of each order."""
        return [self.trie.size(k) - first_gram(k) for k in range(1, self.order + 1)]

    def histories(self, history: Sequence[int]) -> list[tuple[int, int]]:
        """The order and node of each known suffix of a history, from the longest to the empty."""
        matches = self.trie.match(np.array(history, np.int64))[: len(history) + 1]
        nodes = [(k, int(found[-1])) for k, found in enumerate(matches)]
        return [(k, node) for k, node in reversed(nodes) if node != ABSENT]

    def backoff(self, k: int, node: int) -> Backoff:
        grams, tokens = self.trie.successors(k + 1, node)
        gamma = float(self.gammas[k].take(node, mode="clip"))
        return Backoff(tokens, self.probs[k + 1][grams], gamma)

    def distribution(self, history: Sequence[int]) -> Floats:
        """p(w | history) for every w: the unigrams, corrected by each longer history in turn."""
        weight, weighted = 1.0, []
        for k, node in self.histories(history)[:-1]:
            tokens, probs, gamma = self.backoff(k, node)
            weighted.append((tokens, weight * probs))
            weight *= gamma
        unigrams, unseen = self._unigrams
        p = unigrams * weight
        np.copyto(p, weight * self.gammas[0][ROOT] * self.probs[0][ROOT], where=unseen)
        for tokens, probs in reversed(weighted):
            p.put(tokens, probs, mode="clip")
        return p

    @cached_property
    def _unigrams(self) -> tuple[Floats, Mask]:
        """Order 1 by token, and the tokens that it lacks."""
        tokens, probs, _ = self.backoff(0, ROOT)
        unigrams, unseen = np.zeros(self.trie.vocab_size), np.ones(self.trie.vocab_size, bool)
        unigrams.put(tokens, probs, mode="clip")
        unseen.put(tokens, False, mode="clip")
        return unigrams, unseen

    def nll(self, symbols: Ints) -> Floats:
        """-ln p of each symbol after the first n - 1, which are context. Markers get no meaning."""
        n = self.order
        nodes = self.trie.match(symbols)
        p = self.probs[n].take(nodes[n], mode="clip")
        unmatched = np.logical_not(nodes[n]).nonzero()[0]
        weight: float | Floats = 1.0
        for k in range(n - 1, -1, -1):
            histories, grams = nodes[k][n - k - 1 :][unmatched], nodes[k][n - k :][unmatched]
            weights = self.gammas[k].take(histories, mode="clip") * weight
            p[unmatched] = weights * self.probs[k].take(grams, mode="clip")
            still = np.logical_not(grams).nonzero()[0]
            if not len(still):
                break
            unmatched, weight = unmatched[still], weights[still]
        return np.subtract(0.0, log(p), out=p)  # negating would turn a 0 into -0

    def nll_of_blocks(self, blocks: list[Ints]) -> Floats:
        """`nll` of every symbol of a stream, however long it is. The first has no history."""
        context, length = self.order - 1, sum(map(len, blocks))
        if length <= BLOCK:
            return self.nll(np.concatenate([NO_HISTORY[:context], *blocks]))
        nll = np.empty(length)
        scored = pmap(self.nll, overlapping(blocks, BLOCK, context))
        for span, values in zip(spans(0, length, BLOCK), scored):
            nll[span] = values
        return nll

    def matched_orders(self, symbols: Ints) -> Ints:
        """The length of the longest known gram that ends at each symbol."""
        orders = np.zeros(len(symbols), np.int8)
        for k, nodes in enumerate(self.trie.match(symbols)[1:], 1):
            orders[k - 1 :][nodes != ABSENT] = k
        return orders


def log(p: Floats) -> Floats:
    """ln p, in place. A probability of 0 is no error."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(p, out=p)
