"""The query engine: a probability for each gram and a backoff weight for each history.

p(w | h) is the probability of the longest known gram that ends the text, times the weights of the
longer histories. Kneser-Ney fits this form exactly, and so does any backoff model.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tinyllm.lm.trie import ABSENT, ROOT, Trie, first_gram
from tinyllm.parallel import BLOCK, for_each, spans
from tinyllm.symbols import BREAK, MAX_ORDER, Floats, Ints, sequence_spans

_NO_HISTORY = np.full(MAX_ORDER, BREAK, np.int8)


class Backoff(NamedTuple):
    """One history: the tokens seen after it, their probabilities, and its weight for the rest."""

    tokens: Ints
    probs: Floats
    gamma: float


class Tables(NamedTuple):
    """`probs[k]` and `gammas[k]` are indexed by the nodes of order k. ABSENT has a gamma of 1."""

    trie: Trie
    probs: list[Floats]
    gammas: list[Floats]

    @classmethod
    def uniform(cls, trie: Trie) -> Tables:
        """Order 0, on which an estimator builds."""
        return cls(trie, [np.array([0, 1 / trie.vocab_size])], [])

    @property
    def order(self) -> int:
        return len(self.gammas)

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
        """p(w | history) for every w."""
        weight, weighted = 1.0, []
        for k, node in self.histories(history):
            tokens, probs, gamma = self.backoff(k, node)
            weighted.append((tokens, weight * probs))
            weight *= gamma
        p = np.full(self.trie.vocab_size, weight * self.probs[0][ROOT])
        for tokens, probs in reversed(weighted):
            p.put(tokens, probs, mode="clip")
        return p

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

    def nll_of_block(self, symbols: Ints) -> Floats:
        """`nll` of every symbol of a block that begins with a marker, however long it is."""
        context = self.order - 1
        padded = np.concatenate((_NO_HISTORY[:context], symbols))
        if len(symbols) <= BLOCK:
            return self.nll(padded)
        nll = np.empty(len(symbols))

        def score(span: slice) -> None:
            nll[span] = self.nll(padded[span.start : span.stop + context])

        for_each(score, spans(0, len(symbols)))
        return nll

    def nll_of_sequences(self, stream: Iterable[Ints]) -> list[Floats]:
        """The NLLs of each sequence's tokens, as views of one array."""
        symbols = np.concatenate([_NO_HISTORY[:0], *stream])
        nll = self.nll_of_block(symbols)
        return [nll[span] for span in sequence_spans(symbols)]


def log(p: Floats) -> Floats:
    """ln p, in place. A probability of 0 is no error."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(p, out=p)
