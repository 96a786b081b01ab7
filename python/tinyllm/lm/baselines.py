"""The two estimators that Kneser-Ney is measured against. Both use the full history only."""

from __future__ import annotations

import math

import numpy as np

from tinyllm.arrays.counts import Counts
from tinyllm.arrays.tables import Tables
from tinyllm.lm.ngram import NGramLM


def maximum_likelihood(counts: Counts) -> NGramLM:
    """p(w | h) = c(hw) / c(h), and 0 after an unseen history. Take `counts` from `lm.counts`."""
    check_counts(counts)
    return NGramLM.from_tables(_additive(counts, 0.0, unseen=0.0))


def add_delta(counts: Counts, delta: float = 1.0) -> NGramLM:
    """p(w | h) = (c(hw) + delta) / (c(h) + delta V), which is 1 / V after an unseen history."""
    check_counts(counts)
    if not 0 < delta * counts.trie.vocab_size < math.inf:
        raise ValueError(f"delta must be a finite number above 0, but it is {delta}")
    return NGramLM.from_tables(_additive(counts, delta, unseen=1 / counts.trie.vocab_size))


def check_counts(counts: object) -> None:
    if not isinstance(counts, Counts):
        raise ValueError(
            f"a baseline is made from counts, not from a {type(counts).__name__}: pass lm.counts, "
            f"or model.lm.counts for a TextLM"
        )


def _additive(counts: Counts, delta: float, unseen: float) -> Tables:
    """Every lower order answers `unseen`, so backing off to it adds no knowledge."""
    trie, added = counts.trie, delta * counts.trie.vocab_size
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
