"""Drop rare grams by the rules of KenLM's `lmplz --prune`. What is left still sums to 1."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

import numpy as np

from tinyllm.arrays.estimation import interpolated
from tinyllm.arrays.tables import Tables
from tinyllm.arrays.trie import ROOT, START_NODE, Trie, first_gram
from tinyllm.lm.kneser_ney import START, Floats, Ints, Mask
from tinyllm.lm.ngram import NGramLM, checked_int
from tinyllm.memory import require_memory


def checked_thresholds(thresholds: Sequence[int], n: int) -> list[int]:
    """One for each order: the last repeats."""
    if not isinstance(thresholds, Iterable):
        raise ValueError(f"pruning takes a list, such as [0, 1, 1], not {thresholds!r}")
    limits = [checked_int("a threshold", limit, 0, sys.maxsize) for limit in thresholds]
    if not 1 <= len(limits) <= n or limits != sorted(limits):
        raise ValueError(f"pruning takes 1 to {n} thresholds that never decrease, not {limits}")
    return limits + limits[-1:] * (n - len(limits))


def prune(
    lm: NGramLM, thresholds: Sequence[int], *, reserved: int | None = None
) -> tuple[NGramLM, Ints]:
    """Without the k-grams whose raw count is at most the k-th threshold.

    V stays, unless ids below `reserved` are said to be the only ones that must: then pruned
    unigrams leave the vocabulary. Also returns the old id of each token that remains.
    """
    counts, trie = lm.counts, lm.counts.trie
    limits = checked_thresholds(thresholds, lm.n)
    require_memory("prune", lm.tables.sizes, "the model's")
    kept = [raw > limit for raw, limit in zip(counts.raw, [-1, *limits])]
    kept[1][START_NODE] = True
    tokens = np.arange(lm.vocab_size)
    if reserved is not None:
        nodes, unigrams = trie.successors(1, ROOT)
        kept[1][nodes] |= unigrams < reserved
        tokens = np.union1d(tokens[:reserved], unigrams[kept[1][nodes]])

    # Adjusted counts, discounts and totals all come from the data before pruning.
    probs, gammas = [np.array([0, 1 / len(tokens)])], []
    for k in range(1, lm.n + 1):
        p, gamma = interpolated(counts, k, counts.adjusted(k), lm.discounts(k), probs[-1], kept[k])
        probs.append(p)
        gammas.append(gamma)
    for k, keep in enumerate(kept):
        keep[: first_gram(k)] = True  # ABSENT, ROOT and <s>
    _drop(probs, kept)
    _drop(gammas, kept)
    tables = Tables(_smaller_trie(trie, kept, tokens), probs, gammas, lm.tables.estimated)
    return NGramLM.from_tables(tables), tokens


def _drop(orders: list[Floats], kept: list[Mask]) -> None:
    """In place, so that only one order is ever held twice."""
    for k, values in enumerate(orders):
        orders[k] = values[kept[k]]


def _smaller_trie(old: Trie, kept: list[Mask], tokens: Ints) -> Trie:
    """The kept nodes and tokens, numbered afresh."""
    new = Trie(len(tokens))
    new_id = np.full(old.vocab_size + 1, START)  # the last entry is what START indexes
    new_id[tokens] = np.arange(len(tokens))
    for k in range(1, len(kept)):
        nodes = kept[k].nonzero()[0][1:]
        parents = old.parents(k, nodes)
        symbols = new_id[old.keys[k][nodes] - parents * old.radix]
        new.add_level(np.append(0, new.key(kept[k - 1].cumsum()[parents] - 1, symbols)))
    return new
