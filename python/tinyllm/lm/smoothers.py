"""The textbook's steps between counting and modified Kneser-Ney.

Each takes something from every count and shares it out by the lower order, as `kneser_ney.py`
does. They differ only in which counts they use, and in how much they take.
"""

from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from tinyllm.arrays.counts import Counts
from tinyllm.arrays.estimation import discounting, interpolated
from tinyllm.arrays.tables import Tables
from tinyllm.common.arguments import checked_discount
from tinyllm.common.array_types import Ints
from tinyllm.estimators.tuning import gathered, likeliest_parameters
from tinyllm.lm import kneser_ney as kn
from tinyllm.lm.baselines import check_counts
from tinyllm.lm.ngram import NGramLM


def absolute_discounting(counts: Counts, discount: float = 0.75) -> NGramLM:
    """The model that takes one `discount`, in (0, 1], from every raw count in `lm.counts`."""
    check_counts(counts)
    n, d = counts.trie.order, checked_discount(discount)
    if d == "modified":
        raise ValueError("absolute discounting takes one discount, in (0, 1]")
    probs, gammas = interpolated(counts, zip(counts.raw[1:], [discounting((d, d, d))] * n))
    return NGramLM.from_tables(Tables(counts.trie, probs, gammas, [(d, d, d)] * n))


def original_kneser_ney(counts: Counts) -> NGramLM:
    """Kneser-Ney with one discount for each order, Y = n1 / (n1 + 2 n2), from `lm.counts`."""
    check_counts(counts)
    adjusted = [counts.adjusted(k) for k in range(1, counts.trie.order + 1)]
    ys = [
        n[1] / (n[1] + 2 * n[2]) if n[1] else kn.FALLBACK_DISCOUNTS[0]
        for n in map(kn.counts_of_counts, adjusted)
    ]
    discounts = [(y, y, y) for y in ys]
    probs, gammas = interpolated(counts, zip(adjusted, map(discounting, discounts)))
    return NGramLM.from_tables(Tables(counts.trie, probs, gammas, discounts))


def linear_interpolation(counts: Counts, weights: Sequence[float]) -> NGramLM:
    """The Jelinek-Mercer model: p_k = w_k c(hw) / c(h) + (1 - w_k) p_{k-1}, from `lm.counts`.

    `weights` has a number from 0 to 1 for each order, w_1 first. See `learned_weights`.
    """
    check_counts(counts)
    if len(weights) != counts.trie.order or not all(0 <= w <= 1 for w in weights):
        raise ValueError(f"expected {counts.trie.order} weights from 0 to 1, not {weights!r:.60}")
    takes = [partial(np.multiply, 1.0 - w) for w in weights]
    probs, gammas = interpolated(counts, zip(counts.raw[1:], takes))
    return NGramLM.from_tables(Tables(counts.trie, probs, gammas))


def learned_weights(counts: Counts, symbols: Iterable[Ints], unk: int | None = None) -> list[float]:
    """The weights of `linear_interpolation` under which held-out text is likeliest.

    `symbols` is that text as arrays of ids, in which -1 (<s>) opens each sequence. `unk` is the id
    of unknown words, which count for less unless training saw that id.
    """
    held_out = gathered(counts, counts.raw[1:], lambda raw: [raw], symbols, unk)
    start = np.full((counts.trie.order, 1), 0.5)
    handed_down = likeliest_parameters(held_out, start, most=np.ones(1))
    return [1 - share for share in handed_down.ravel().tolist()]
