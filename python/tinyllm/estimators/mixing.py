"""Mix models into one backoff model.

Each gram hw of any part gets sum_i w_i(h) p_i(w | h), and all others are reached by backing off.
Each part is first extended to the joint vocabulary, as `Union.probabilities` describes.

    linear    w_i(h) = w_i
    bayes     w_i(h) is proportional to w_i p_i(h): the part that expected h is trusted to go on
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tinyllm.arrays.by_order import ByOrder
from tinyllm.arrays.tables import Tables
from tinyllm.arrays.trie import START_NODE
from tinyllm.common.array_types import Floats
from tinyllm.estimators.backoff_weights import backoff_weights
from tinyllm.estimators.union import Part, Union

Method = Literal["linear", "bayes"]

SETTLED, MAX_ROUNDS = 1e-7, 1000  # learning stops once no weight moves by as much as SETTLED
LEAST_TRUST = 1e-200  # so that a history which no part expects still has a mean


def likeliest_weights(p: Floats) -> Floats:
    """Learn weights by expectation-maximisation. `p[i, t]` is part i's p of held-out token t."""
    weights = np.full((len(p), 1), 1 / len(p))
    for _ in range(MAX_ROUNDS):
        shares = weights * p
        shares /= shares.sum(0)  # how much of each token is owed to each part
        weights, before = shares.mean(1, keepdims=True), weights
        if np.abs(weights - before).max() < SETTLED:
            break
    return weights.ravel()


def mix(parts: Sequence[Part], weights: Floats, vocab_size: int, method: Method) -> Tables:
    """The tables of the mixture, for `weights` that sum to 1. Parts are added one at a time."""
    union = Union(parts, vocab_size)
    trie = union.trie
    probs = ByOrder(np.zeros(trie.starts[-1]), trie.keys.sizes)
    if method == "linear":
        for i, weight in enumerate(weights):
            for k, p in enumerate(union.probabilities(i), 1):
                probs[k][:] += weight * p
    else:
        _add_by_trust(union, weights, probs)
    return Tables(trie, probs, backoff_weights(trie, union.suffix, probs))


def _add_by_trust(union: Union, weights: Floats, probs: ByOrder) -> None:
    """Fill `probs` with the mean of the parts, each weighed by its trust, w_i p_i(h)."""
    trie = union.trie
    all_trust = ByOrder(np.zeros(trie.starts[-2]), probs.sizes[:-1])
    for i, weight in enumerate(weights):
        trust = np.full(trie.size(0), weight)
        for k, p in enumerate(union.probabilities(i), 1):
            all_trust[k - 1][:] += trust
            trust = trust.take(trie.parents(k, slice(None))) * p
            probs[k][:] += trust
            np.maximum(trust, LEAST_TRUST, out=trust)
            if k == 1:
                trust[START_NODE] = weight  # no part predicts <s>
    for k in range(1, trie.order + 1):
        probs[k][:] /= all_trust[k - 1].take(trie.parents(k, slice(None)))
