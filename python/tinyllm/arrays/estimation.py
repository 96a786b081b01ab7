"""Apply the formulas of `kneser_ney` to large counts, a block of histories at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal

import numpy as np

from tinyllm.arrays.by_order import Levels
from tinyllm.arrays.counts import Counts
from tinyllm.arrays.tables import Tables
from tinyllm.arrays.trie import ROOT, Trie
from tinyllm.lm import kneser_ney as kn
from tinyllm.lm.kneser_ney import FALLBACK_DISCOUNTS, Discounts, Floats, Ints, Mask
from tinyllm.parallel import for_each, pmap

Take = Callable[[Ints], Floats]  # from each gram's count, what it gives up to the lower order


def estimate(counts: Counts, discount: float | Literal["modified"] = "modified") -> Tables:
    """Kneser-Ney's tables."""
    probs, gammas = blank_values(counts.trie)
    probs[0][ROOT], found = 1 / counts.trie.vocab_size, []
    for k, adjusted in enumerate(pmap(counts.adjusted, range(1, counts.trie.order + 1)), 1):
        found.append(estimated_discounts(kn.counts_of_counts(adjusted), discount))
        take = discounting(found[-1] or FALLBACK_DISCOUNTS)
        interpolate_order(counts, k, adjusted, take, probs, gammas)
    return Tables(counts.trie, probs, gammas, found, counts)


def discounting(discounts: Discounts) -> Take:
    return partial(kn.discount_taken, discounts=discounts)


def interpolated(
    counts: Counts, adjusted: Iterable[Ints], takes: Iterable[Take]
) -> tuple[Levels, Levels]:
    """The probabilities and gammas of any interpolated smoother. Both lists begin at order 1."""
    probs, gammas = blank_values(counts.trie)
    probs[0][ROOT] = 1 / counts.trie.vocab_size
    for k, (own, take) in enumerate(zip(adjusted, takes), 1):
        interpolate_order(counts, k, own, take, probs, gammas)
    return probs, gammas


def blank_values(trie: Trie) -> tuple[Levels, Levels]:
    """Probabilities of 0, and gammas of 1: a history never continued passes on all its mass."""
    sizes = trie.keys.sizes
    return Levels(np.zeros(sum(sizes)), sizes), Levels(np.ones(sum(sizes[:-1])), sizes[:-1])


def estimated_discounts(
    n: dict[int, int], discount: float | Literal["modified"]
) -> Discounts | None:
    """From one order's counts of counts. None stands for the fallback."""
    if discount != "modified":
        return discount, discount, discount
    if not kn.formulas_hold(n):
        return None
    # `ney_discount` gives the same Y, but wants a Python object for every gram.
    return kn.modified_discounts(n, y=n[1] / (n[1] + 2 * n[2]))


def interpolate_order(
    counts: Counts,
    k: int,
    adjusted: Ints,
    take: Take,
    probs: Levels,
    gammas: Levels,
    kept: Mask | None = None,
) -> None:
    """Fill in the probabilities of order k, and the gammas of order k - 1."""

    def fill(grams: slice) -> None:
        parents, history = counts.trie.histories(k, grams)
        p_lower = probs[k - 1].take(counts.suffix[k][grams])
        stays = None if kept is None else kept[grams]
        found = interpolate_pruned(adjusted[grams], take, stays, history, p_lower)
        probs[k][grams], gammas[k - 1][parents] = found

    for_each(fill, counts.trie.families(k))


def interpolate_pruned(
    adjusted: Ints, take: Take, kept: Mask | None, history: Ints, p_lower: Floats
) -> tuple[Floats, Floats]:
    """A gram that is not `kept` is pruned: its whole count is taken, not only its discount."""
    taken = take(adjusted) if kept is None else np.where(kept, take(adjusted), adjusted)
    return kn.interpolate(adjusted, taken, history, p_lower)
