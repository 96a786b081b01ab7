"""The two estimators that Kneser-Ney is measured against. Neither of them backs off."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tinyllm.arrays.counts import Counts
from tinyllm.arrays.symbols import BREAK, START
from tinyllm.arrays.tables import EMPTY, State, Tables
from tinyllm.common.array_types import Floats, Ints
from tinyllm.lm.ngram import NGramLM


def maximum_likelihood(counts: Counts) -> NGramLM:
    """The model p(w | h) = c(hw) / c(h), from `lm.counts`. It gives 0 after an unseen history."""
    check_counts(counts)
    return NGramLM.from_tables(_Baseline(counts, 0.0))


def add_delta(counts: Counts, delta: float = 1.0) -> NGramLM:
    """The model that adds `delta` to every count: p(w | h) = (c(hw) + delta) / (c(h) + delta V).

    That is 1 / V after an unseen history. `counts` is `lm.counts` of a fitted `NGramLM`.
    """
    check_counts(counts)
    if not 0 < delta * counts.trie.vocab_size < math.inf:
        raise ValueError(f"delta must be a finite number above 0, but it is {delta}")
    return NGramLM.from_tables(_Baseline(counts, delta))


def check_counts(counts: object) -> None:
    """Raise ValueError unless `counts` is a `Counts`, such as `lm.counts`."""
    if not isinstance(counts, Counts):
        raise ValueError(
            f"a baseline is made from counts, not from a {type(counts).__name__}: pass lm.counts, "
            f"or model.lm.counts for a TextLM"
        )


class _Baseline(Tables):
    """A baseline's tables, in which a short history is answered by a lower order's baseline.

    A history is short if it has under n - 1 symbols and no <s>, as without `bos`. Plain tables
    cannot tell that from an unseen one, so a state here holds the history itself.
    """

    def __init__(self, counts: Counts, delta: float) -> None:
        full = _additive(counts, delta)
        super().__init__(full.trie, full.probs, full.gammas)
        self._made_from = counts, delta
        self._of_order = {self.order: full}

    def __reduce__(self) -> tuple[Any, ...]:
        return _Baseline, self._made_from

    def _answering(self, history: Sequence[int]) -> Tables:
        """The tables of the order for which this is a full history."""
        counts, delta = self._made_from
        n = self.order if START in history else len(history) + 1 - history.count(BREAK)
        if n not in self._of_order:
            self._of_order[n] = _additive(counts.up_to(n), delta)
        return self._of_order[n]

    def prob(self, history: tuple[int, ...], token: int) -> float:
        return self._answering(history).prob(history, token)

    def distribution(self, history: Sequence[int]) -> Floats:
        return self._answering(history).distribution(history)

    def unigrams(self) -> Floats:
        return self._of_order[self.order].unigrams()

    def advance(self, state: State, token: int) -> tuple[float, State]:
        history = state[len(EMPTY) :]
        p = self.prob(history, token) if token >= 0 else 0.0
        return p, (*EMPTY, *self._latest([*history, token]))

    def probabilities(self, symbols: Ints) -> Floats:
        """p of each symbol. The tokens just after a BREAK have short histories, and are redone."""
        p, n = super().probabilities(symbols), self.order
        is_cut = (symbols[:-1] == BREAK) & (symbols[1:] >= 0)
        for cut in is_cut.nonzero()[0].tolist():
            for t in range(max(cut + 1, n), min(cut + n, len(symbols))):
                if symbols[t] >= 0:
                    p[t - n] = self.prob(self._latest(symbols[cut:t].tolist()), int(symbols[t]))
        return p

    def _latest(self, symbols: list[int]) -> tuple[int, ...]:
        """The last n - 1 symbols, but none from before a marker."""
        first = max((t for t, symbol in enumerate(symbols) if symbol < 0), default=0)
        return tuple(symbols[max(first, len(symbols) - self.order + 1) :])


def _additive(counts: Counts, delta: float) -> Tables:
    """Add-delta as tables. Lower orders hold the p after an unseen history."""
    trie, added = counts.trie, delta * counts.trie.vocab_size
    unseen = 1 / trie.vocab_size if delta else 0.0
    probs = [np.full(trie.size(k), unseen) for k in range(trie.order + 1)]
    gammas = [np.ones(trie.size(k)) for k in range(trie.order)]
    for k in range(min(2, trie.order), trie.order + 1):
        # A history is full if it has n - 1 symbols, or reaches back to <s>.
        grams = slice(1, None if k == trie.order else counts.initial[k].stop)
        history, count = trie.parents(k, grams), counts.raw[k][grams]
        total = np.bincount(history, weights=count)[history] + added
        probs[k][grams] = (count + float(delta)) / total
        gammas[k - 1][history] = added / total
    return Tables(trie, probs, gammas)
