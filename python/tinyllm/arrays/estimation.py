"""Apply the formulas of `kneser_ney` to counts in arrays, a block of histories at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from tinyllm.arrays.by_order import ByOrder
from tinyllm.arrays.counts import Counts
from tinyllm.arrays.tables import Discount, Discounts, Tables
from tinyllm.arrays.trie import ROOT, Trie
from tinyllm.common.array_types import Floats, Ints, Mask
from tinyllm.lm import kneser_ney as kn
from tinyllm.parallel import for_each, pmap

Take = Callable[[Ints], Floats]  # from each gram's count, what it gives up to the lower order


def estimate(counts: Counts, discount: Discount = "modified") -> Tables:
    """Kneser-Ney's tables."""
    found: list[Discounts | None] = []

    def orders() -> Iterator[tuple[Ints, Take]]:
        for adjusted in pmap(counts.adjusted, range(1, counts.trie.order + 1)):
            found.append(estimated_discounts(kn.counts_of_counts(adjusted), discount))
            yield adjusted, discounting(found[-1] or kn.FALLBACK_DISCOUNTS)

    probs, gammas = interpolated(counts, orders())
    return Tables(counts.trie, probs, gammas, found, counts)


def discounts_of(counts: Counts, discount: Discount) -> list[Discounts | None]:
    """The discounts that `estimate` would find for each order."""

    def of_order(k: int) -> Discounts | None:
        return estimated_discounts(kn.counts_of_counts(counts.adjusted(k)), discount)

    return list(pmap(of_order, range(1, counts.trie.order + 1)))


def estimated_discounts(n: dict[int, int], discount: Discount) -> Discounts | None:
    """One order's discounts, from its counts of counts. None stands for the fallback."""
    if discount != "modified":
        return discount, discount, discount
    if not kn.formulas_hold(n):
        return None
    # `ney_discount` gives the same Y, but wants a Python object for every gram.
    return kn.modified_discounts(n, y=n[1] / (n[1] + 2 * n[2]))


def discounting(discounts: Discounts) -> Take:
    """The `Take` of a smoother that subtracts these three discounts."""
    return partial(kn.discount_taken, discounts=discounts)


def interpolated(
    counts: Counts,
    orders: Iterable[tuple[Ints, Take]],
    kept: Sequence[Mask] | None = None,
    vocab_size: int | None = None,
) -> tuple[ByOrder, ByOrder]:
    """The probabilities and gammas of any interpolated smoother.

    From order 1 up, `orders` has the count that the smoother uses of each node, and what it takes
    from those. In pruning, `kept[k]` says which nodes stay, and `vocab_size` how many tokens do.
    """
    probs, gammas = blank_values(counts.trie)
    probs[0][ROOT] = 1 / (vocab_size or counts.trie.vocab_size)

    def fill(k: int, adjusted: Ints, take: Take, grams: slice) -> None:
        parents, history = counts.trie.histories(k, grams)
        p_lower = probs[k - 1].take(counts.suffix[k][grams])
        stays = None if kept is None else kept[k][grams]
        found = interpolate_pruned(adjusted[grams], take, stays, history, p_lower)
        probs[k][grams], gammas[k - 1][parents] = found

    for k, (adjusted, take) in enumerate(orders, 1):
        for_each(partial(fill, k, adjusted, take), counts.trie.families(k))
    return probs, gammas


def interpolate_pruned(
    adjusted: Ints, take: Take, kept: Mask | None, history: Ints, p_lower: Floats
) -> tuple[Floats, Floats]:
    """`kn.interpolate`, where a gram that is not `kept` gives up its whole count."""
    taken = take(adjusted) if kept is None else np.where(kept, take(adjusted), adjusted)
    return kn.interpolate(adjusted, taken, history, p_lower)


def blank_values(trie: Trie) -> tuple[ByOrder, ByOrder]:
    """Probabilities of 0, and gammas of 1: a history never continued passes on all its mass."""
    sizes = trie.keys.sizes
    return ByOrder(np.zeros(sum(sizes)), sizes), ByOrder(np.ones(sum(sizes[:-1])), sizes[:-1])
