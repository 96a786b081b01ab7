"""Drop rare grams by the rules of KenLM's `lmplz --prune`. What is left still sums to 1."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence

import numpy as np

from tinyllm import memory
from tinyllm.lm.kneser_ney import adjusted_counts, interpolate
from tinyllm.lm.ngram import NGramLM
from tinyllm.lm.tables import Tables
from tinyllm.lm.trie import ROOT, START_NODE, Trie, first_gram
from tinyllm.symbols import START, Ints, Mask, bounded_int


def checked_thresholds(thresholds: Sequence[int], n: int) -> list[int]:
    """One for each order: the last repeats."""
    if not isinstance(thresholds, Iterable):
        raise ValueError(f"pruning takes a list, such as [0, 1, 1], not {thresholds!r}")
    limits = [bounded_int("a threshold", limit, 0, sys.maxsize) for limit in thresholds]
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
    memory.require_memory("prune", lm.tables.sizes, "the model's")
    kept = [raw > limit for raw, limit in zip(counts.raw, [-1, *limits])]
    kept[1][START_NODE] = True
    tokens = np.arange(lm.vocab_size)
    if reserved is not None:
        nodes, unigrams = trie.successors(1, ROOT)
        kept[1][nodes] |= unigrams < reserved
        tokens = np.union1d(tokens[:reserved], unigrams[kept[1][nodes]])

    # Adjusted counts, discounts and totals all come from the data before pruning.
    tables = Tables(trie, [np.array([0, 1 / len(tokens)])], [])
    for k in range(1, lm.n + 1):
        tables = interpolate(counts, adjusted_counts(counts, k), lm.discounts(k), tables, kept[k])
    return NGramLM.from_tables(_only(tables, kept, tokens), lm.estimated_discounts), tokens


def _only(tables: Tables, kept: list[Mask], tokens: Ints) -> Tables:
    """The tables of the kept nodes and tokens, numbered afresh. It empties the old lists."""
    old, new = tables.trie, Trie(len(tokens))
    new_id = np.full(old.vocab_size + 1, START)  # the last entry is what START indexes
    new_id[tokens] = np.arange(len(tokens))
    for k, keep in enumerate(kept):
        keep[: first_gram(k)] = True
        for values in tables.probs, tables.gammas:
            values[k : k + 1] = [array[keep] for array in values[k : k + 1]]
        if k:
            nodes = keep.nonzero()[0][1:]
            parents = old.parents(k, nodes)
            symbols = new_id[old.keys[k][nodes] - parents * old.radix]
            new.add_level(np.append(0, new.key(kept[k - 1].cumsum()[parents] - 1, symbols)))
    return Tables(new, tables.probs, tables.gammas)
