"""Backoff weights that make a model sum to 1, whatever its grams' probabilities are.

    gamma(h) = N / D        N = 1 - sum p(w | h)        D = 1 - sum p(w | h')

Both sums are over the tokens w that are stored after h, so N is what the other tokens share, and
D is what the lower order gives to those.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from tinyllm.arrays.by_order import ByOrder
from tinyllm.arrays.trie import Trie
from tinyllm.common.array_types import Floats, Ints
from tinyllm.parallel import for_each

NOTHING = 1e-12  # a smaller remainder may be all rounding error


def remainders(p: Floats, p_lower: Floats, history: Ints) -> tuple[Floats, Floats]:
    """N and D of each history, at least NOTHING. Where D is NOTHING, so is N: no token is left."""
    n, d = (np.maximum(1 - np.bincount(history, x), NOTHING) for x in (p, p_lower))
    return np.where(d > NOTHING, n, NOTHING), d


def backoff_weights(trie: Trie, suffix: Sequence[Ints], probs: ByOrder) -> ByOrder:
    """The gamma of every history. Every gram must have its `suffix`.

    After a history whose N is NOTHING, `probs` are scaled in place to sum to 1.
    """
    gammas = ByOrder(np.ones(trie.starts[-2]), probs.sizes[:-1])

    def fill(k: int, grams: slice) -> None:
        parents, history = trie.histories(k, grams)
        p = probs[k][grams]
        n, d = remainders(p, probs[k - 1].take(suffix[k][grams]), history)
        gammas[k - 1][parents] = n / d
        exhausted = (n == NOTHING).take(history)
        p[exhausted] /= np.bincount(history, p).take(history[exhausted])

    for k in range(1, trie.order + 1):
        for_each(partial(fill, k), trie.families(k))
    return gammas
