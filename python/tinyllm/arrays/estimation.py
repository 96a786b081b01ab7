"""Apply the formulas of `kneser_ney` to large counts, a block of histories at a time."""

from __future__ import annotations

from typing import Literal

import numpy as np

from tinyllm.arrays.counts import Counts
from tinyllm.arrays.grams import changes
from tinyllm.arrays.tables import Tables
from tinyllm.lm import kneser_ney as kn
from tinyllm.lm.kneser_ney import FALLBACK_DISCOUNTS, Discounts, Floats, Ints, Mask
from tinyllm.parallel import for_each


def estimate(counts: Counts, discount: float | Literal["modified"] = "modified") -> Tables:
    """Kneser-Ney's tables."""
    probs, gammas, found = [np.array([0, 1 / counts.trie.vocab_size])], [], []
    for k in range(1, counts.trie.order + 1):
        adjusted = counts.adjusted(k)
        discounts = _modified(adjusted) if discount == "modified" else (discount,) * 3
        p, gamma = interpolated(counts, k, adjusted, discounts or FALLBACK_DISCOUNTS, probs[-1])
        probs.append(p)
        gammas.append(gamma)
        found.append(discounts)
    return Tables(counts.trie, probs, gammas, found, counts, discount)


def _modified(adjusted: Ints) -> Discounts | None:
    n = kn.counts_of_counts(adjusted)
    if not kn.formulas_hold(n):
        return None
    # `ney_discount` gives the same Y, but wants a Python object for every gram.
    return kn.modified_discounts(n, y=n[1] / (n[1] + 2 * n[2]))


def interpolated(
    counts: Counts,
    k: int,
    adjusted: Ints,
    discounts: Discounts,
    p_below: Floats,
    kept: Mask | None = None,
) -> tuple[Floats, Floats]:
    """p of the nodes of order k, and gamma of those of order k - 1.

    A gram that is not `kept` is pruned: its whole count is taken, not only its discount.
    """
    trie = counts.trie
    probs: Floats = np.zeros(trie.size(k))
    gammas: Floats = np.ones(trie.size(k - 1))  # a history never continued passes on all its mass

    def fill(grams: slice) -> None:
        parents = trie.parents(k, grams)
        eldest = changes(parents)
        taken = kn.discount_taken(adjusted[grams], discounts)
        if kept is not None:
            taken = np.where(kept[grams], taken, adjusted[grams])
        history = eldest.astype(np.int64).cumsum() - 1
        p_lower = p_below.take(counts.suffix[k][grams])
        probs[grams], gamma = kn.interpolate(adjusted[grams], taken, history, p_lower)
        gammas[parents.take(eldest.nonzero()[0])] = gamma

    for_each(fill, trie.families(k))
    return probs, gammas
