"""Mix models into one backoff model.

Each gram hw of any part gets sum_i w_i(h) p_i(w | h), and all others are reached by backing off.

    linear    w_i(h) = w_i
    bayes     w_i(h) is proportional to w_i p_i(h): the part that expected h is trusted to go on
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Literal

import numpy as np

from tinyllm.arrays.backoff import backoff_weights
from tinyllm.arrays.levels import Levels
from tinyllm.arrays.tables import Tables
from tinyllm.arrays.union import Part, Union
from tinyllm.lm.kneser_ney import Floats
from tinyllm.lm.ngram import NGramLM
from tinyllm.memory import require_memory
from tinyllm.parallel import for_each, spans

Method = Literal["bayes", "linear"]

SETTLED, MAX_ROUNDS = 1e-7, 1000


def likeliest_weights(p: Floats) -> Floats:
    """By expectation-maximisation. `p[i, t]` is what part i gives to held-out token t."""
    weights = np.full((len(p), 1), 1 / len(p))
    for _ in range(MAX_ROUNDS):
        shares = weights * p
        shares /= shares.sum(0)  # how much of each token is owed to each part
        weights, before = shares.mean(1, keepdims=True), weights
        if np.abs(weights - before).max() < SETTLED:
            break
    return weights.ravel()


def posterior(before: Floats, shares: Floats) -> Floats:
    """Bayes' rule, column by column. What no part predicts, such as <s>, changes no weight."""
    total = shares.sum(0)
    after: Floats = np.divide(shares, total, out=before.copy(), where=total > 0)
    return after


def mix(parts: Sequence[Part], weights: Floats, vocab_size: int, method: Method) -> NGramLM:
    """The `weights` sum to 1."""
    sizes = [size for part in parts for size in part.tables.sizes]
    require_memory("mix", sizes, "the models'")
    union = Union(parts, vocab_size)
    trie = union.trie
    probs = Levels(np.zeros(trie.starts[-1]), trie.keys.sizes)

    def fill(k: int, own: Sequence[Floats], trust: Floats, after: Floats, nodes: slice) -> None:
        before = trust.take(trie.parents(k, nodes), 1) if method == "bayes" else weights[:, None]
        shares = before * [p[nodes] for p in own]
        probs[k][nodes] = shares.sum(0)
        if after.size:
            after[:, nodes] = posterior(before, shares)

    trust = np.stack([weights, weights], 1)  # each part's weight after each node one order lower
    for k, own in enumerate(zip(*map(union.probabilities, range(len(parts)))), 1):
        is_history = method == "bayes" and k < trie.order
        after = np.empty((len(parts), trie.size(k) if is_history else 0))
        for_each(partial(fill, k, own, trust, after), spans(1, trie.size(k)))
        trust = after
    return NGramLM.from_tables(Tables(trie, probs, backoff_weights(trie, union.suffix, probs)))
