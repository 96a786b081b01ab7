"""Interpolated Kneser-Ney: from raw counts to a probability per gram and a weight per history.

    p_k(w | h) = (a(hw) - D(a(hw))) / T(h) + gamma(h) p_{k-1}(w | h')
    gamma(h)   = (D1 N1(h) + D2 N2(h) + D3 N3+(h)) / T(h)

a is the adjusted count, T(h) its total after h, Nj(h) the number of tokens that follow h with
a = j, and h' is h without its first symbol. The recursion ends at p_0 = 1 / V.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tinyllm.lm.counts import Counts
from tinyllm.lm.tables import Tables
from tinyllm.parallel import for_each
from tinyllm.prob.mle import ney_ratio
from tinyllm.symbols import Floats, Ints, Mask

Discounts = tuple[float, float, float]

FALLBACK_DISCOUNTS: Discounts = (0.5, 1.0, 1.5)


def adjusted_counts(counts: Counts, k: int) -> Ints:
    """a_k: how many distinct symbols come before each gram.

    Raw counts stay at the top order, and for grams that begin with <s>, which nothing precedes.
    """
    raw = counts.raw[k]
    if k == counts.trie.order:
        return raw
    adjusted = np.bincount(counts.suffix[k + 1], minlength=len(raw))
    adjusted[counts.initial[k]] = raw[counts.initial[k]]
    if not adjusted[counts.initial[k].stop :].all():
        raise ValueError(f"a gram of order {k} neither begins with <s> nor ends a longer gram")
    return adjusted


def modified_discounts(adjusted: Ints) -> Discounts | None:
    """Chen and Goodman's D_j = j - (j + 1) Y n_{j+1} / n_j, or None where that breaks down."""
    n = {j: int(np.count_nonzero(adjusted == j)) for j in (1, 2, 3, 4)}
    if not all(n.values()):
        return None
    y_top, y_bottom = ney_ratio(n[1], n[2])
    # One division of exact integers, so that a discount of 0 cannot come out just above it.
    d1, d2, d3 = (
        (j * n[j] * y_bottom - (j + 1) * y_top * n[j + 1]) / (n[j] * y_bottom) for j in (1, 2, 3)
    )
    return (d1, d2, d3) if min(d1, d2, d3) > 0 else None


def interpolate(
    counts: Counts, adjusted: Ints, discounts: Discounts, lower: Tables, kept: Mask | None = None
) -> Tables:
    """Extend the tables of the orders below k by p_k, and by gamma for its histories.

    A gram that is not `kept` is pruned: its whole count goes to gamma, not only its discount.
    """
    trie, k = counts.trie, lower.order + 1
    d = np.array([0.0, *discounts])
    probs: Floats = np.zeros(trie.size(k))
    gammas: Floats = np.ones(trie.size(k - 1))  # a history never continued passes on all its mass

    def estimate(grams: slice) -> None:
        parents = trie.parents(k, grams)
        h = parents - parents[0]
        a = adjusted[grams]
        total = np.bincount(h, weights=a)
        pruned: Any = 0
        if kept is not None:
            a = a * kept[grams]
            pruned = total - np.bincount(h, weights=a)
        j = np.minimum(a, 3)
        n_j = np.bincount(4 * h + j, minlength=4 * len(total)).reshape(-1, 4)
        removed = d[1] * n_j[:, 1] + d[2] * n_j[:, 2] + d[3] * n_j[:, 3] + pruned
        p_lower = lower.probs[k - 1].take(counts.suffix[k][grams])
        probs[grams] = (a - d.take(j) + removed.take(h) * p_lower) / total.take(h)
        np.divide(removed, total, out=gammas[parents[0] : parents[-1] + 1], where=total > 0)

    for_each(estimate, trie.families(k))
    return Tables(trie, [*lower.probs, probs], [*lower.gammas, gammas])
