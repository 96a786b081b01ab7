"""The query engine: a probability for each gram and a backoff weight for each history.

p(w | h) is the probability of the longest known gram that ends the text, times the weights of the
longer histories. Kneser-Ney fits this form exactly, and so does any backoff model.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np

from tinyllm.arrays.counts import Counts
from tinyllm.arrays.successors import SuccessorDicts
from tinyllm.arrays.symbols import Ids, no_history, overlapping, sequence_spans, symbol_stream
from tinyllm.arrays.trie import ABSENT, ROOT, Trie, first_gram
from tinyllm.lm import kneser_ney as kn
from tinyllm.lm.kneser_ney import FALLBACK_DISCOUNTS, Discounts, Floats, Ints, Mask, Successors
from tinyllm.parallel import BLOCK, pmap, spans

NO_COUNTS = (
    "this needs counts, which ARPA, compiled, pruned and baseline models lack: use the model as "
    "trained, or write this one with compile or export"
)


class Scorer(Protocol):
    """All that text needs of a model. A history is its last order - 1 symbols, or fewer."""

    order: int
    vocab_size: int

    def prob(self, history: tuple[int, ...], token: int) -> float: ...

    def distribution(self, history: Sequence[int]) -> Floats:
        """p(w | history) for every w."""

    def nll(self, symbols: Ints) -> Floats:
        """-ln p of each symbol after the first n - 1, which are context. Markers get no meaning."""

    def matched_orders(self, symbols: Ints) -> Ints:
        """The length of the longest known gram that ends at each symbol."""


class Tables:
    """A `Scorer`. `probs[k]` and `gammas[k]` are indexed by the trie's nodes of order k.

    For the hand example of `kneser_ney.py`, where node 0 is ABSENT and has a gamma of 1:

        order 0    ABSENT  ROOT               order 1    ABSENT  <s>   a     b     c
        probs        0     1/3                probs        0      0   1/2   1/6   1/3
        gammas       1     1/4                gammas       1     1/3  1/8   1/3   1/2
    """

    def __init__(
        self,
        trie: Trie,
        probs: list[Floats],
        gammas: list[Floats],
        estimated: Sequence[Discounts | None] = (),
        counts: Counts | None = None,
        discount: float | Literal["modified"] = "modified",
    ) -> None:
        """The last three say how Kneser-Ney made the tables, as far as that is known.

        `estimated` has each order's discounts, or None for an order that used the fallback.
        """
        self.trie, self.probs, self.gammas = trie, probs, gammas
        self.order, self.vocab_size = len(gammas), trie.vocab_size
        self.estimated, self.counts, self.discount = list(estimated), counts, discount
        self._dicts = SuccessorDicts(trie, probs, gammas)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the caches, so that no query changes a pickle's bytes."""
        made = self.estimated, self.counts, self.discount
        return Tables, (self.trie, self.probs, self.gammas, *made)

    @property
    def sizes(self) -> list[int]:
        """The number of grams of each order."""
        return [self.trie.size(k) - first_gram(k) for k in range(1, self.order + 1)]

    def discounts(self, order: int) -> Discounts:
        if not self.estimated:
            raise ValueError(NO_COUNTS)
        return self.estimated[order - 1] or FALLBACK_DISCOUNTS

    def required_counts(self) -> Counts:
        if self.counts is None:
            raise ValueError(NO_COUNTS)
        return self.counts

    def prob(self, history: tuple[int, ...], token: int) -> float:
        weight = 1.0
        for p_of, gamma in self._dicts[history]:
            if token in p_of:
                return weight * p_of[token]
            weight *= gamma
        return weight * self._dicts.uniform

    def successors(self, k: int, node: int) -> Successors:
        """What follows one node of order k."""
        grams, tokens = self.trie.successors(k + 1, node)
        gamma = float(self.gammas[k].take(node, mode="clip"))
        return Successors(tokens, self.probs[k + 1][grams], gamma)

    @cached_property
    def _unigrams(self) -> tuple[Floats, Mask]:
        """Order 1 by token, and the tokens that it lacks."""
        tokens, p, _ = self.successors(0, ROOT)
        unigrams, unseen = np.zeros(self.vocab_size), np.ones(self.vocab_size, bool)
        unigrams[tokens], unseen[tokens] = p, False
        return unigrams, unseen

    def distribution(self, history: Sequence[int]) -> Floats:
        endings = [self.successors(k, node) for k, node in self.trie.endings(history) if k]
        unigrams, unseen = self._unigrams
        p = kn.distribution(endings, unigrams)
        weight = math.prod(ending.gamma for ending in endings) * self.gammas[0][ROOT]
        np.copyto(p, weight * self.probs[0][ROOT], where=unseen)
        return p

    def logprobs(self, history: Sequence[int]) -> Floats:
        return log(self.distribution(history))

    def nll(self, symbols: Ints) -> Floats:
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

    def nll_of_sequences(self, sequences: Iterable[Ids]) -> list[Floats]:
        blocks = list(symbol_stream(sequences))
        nll = nll_of_stream(self, blocks)
        return [nll[span] for span in sequence_spans(blocks)]

    def matched_orders(self, symbols: Ints) -> Ints:
        orders = np.zeros(len(symbols), np.int8)
        for k, nodes in enumerate(self.trie.match(symbols)[1:], 1):
            orders[k - 1 :][nodes != ABSENT] = k
        return orders


def nll_of_stream(scorer: Scorer, blocks: list[Ints]) -> Floats:
    """`nll` of every symbol of a stream, however long it is. The first has no history."""
    context, length = scorer.order - 1, sum(map(len, blocks))
    if length <= BLOCK:
        return scorer.nll(np.concatenate([no_history(context), *blocks]))
    nll = np.empty(length)
    scored = pmap(scorer.nll, overlapping(blocks, BLOCK, context))
    for span, values in zip(spans(0, length, BLOCK), scored):
        nll[span] = values
    return nll


def log(p: Floats) -> Floats:
    """ln p, in place. A probability of 0 is no error."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(p, out=p)
