"""Drop rare grams by the rules of KenLM's `lmplz --prune`. What is left still sums to 1."""

import sys
from collections.abc import Iterable, Sequence

import numpy as np

from tinyllm.arrays.counts import Counts
from tinyllm.arrays.estimation import discounting, interpolated
from tinyllm.arrays.grams import Grams
from tinyllm.arrays.symbols import START
from tinyllm.arrays.tables import Discounts, Tables
from tinyllm.arrays.trie import Trie, first_gram
from tinyllm.common.arguments import checked_int
from tinyllm.common.array_types import Ints, Mask
from tinyllm.common.memory import require_memory
from tinyllm.lm import kneser_ney as kn
from tinyllm.parallel import pmap, spans

BY_ENTROPY = ". For a threshold such as 1e-7, as SRILM has, call pruned(entropy=1e-7)"


def checked_thresholds(thresholds: Sequence[int], n: int) -> list[int]:
    """A valid threshold for each of n orders. If fewer are given, the last one repeats."""
    if not isinstance(thresholds, Iterable):
        raise ValueError(f"pruning takes a list, such as [0, 1, 1], not {thresholds!r}{BY_ENTROPY}")
    thresholds = list(thresholds)
    if any(isinstance(limit, float) and 0 < limit < 1 for limit in thresholds):
        raise ValueError(f"these thresholds are counts, such as [0, 1, 1]{BY_ENTROPY}")
    limits = [checked_int("a threshold", limit, 0, sys.maxsize) for limit in thresholds]
    if not 1 <= len(limits) <= n or limits != sorted(limits):
        raise ValueError(f"pruning takes 1 to {n} thresholds that never decrease, not {limits}")
    return limits + limits[-1:] * (n - len(limits))


def kept_unigrams(
    unigrams: Grams, limit: int, vocab_size: int, reserved: int | None
) -> tuple[Mask, Ints]:
    """Which unigrams stay, and the ids that stay in the vocabulary. See `prune`."""
    kept, tokens = unigrams.counts > limit, np.arange(vocab_size)
    if reserved is None or not limit:  # at 0, even listed words that never occurred stay
        return kept, tokens
    kept |= unigrams.columns[0] < reserved
    return kept, np.union1d(tokens[:reserved], unigrams.columns[0][kept])


def prune(
    counts: Counts,
    estimated: Sequence[Discounts | None],
    thresholds: Sequence[int],
    *,
    reserved: int | None = None,
) -> tuple[Tables, Ints]:
    """Drop the k-grams whose raw count is at most the k-th threshold.

    `estimated` has each order's discounts, as in `Tables`. Returns the new tables, and the old id
    of each token that remains. By default the vocabulary stays whole. Given `reserved`, a token
    leaves it with its unigram, unless its id is below that.
    """
    trie = counts.trie
    limits = checked_thresholds(thresholds, trie.order)
    require_memory("prune", counts.sizes, "the model's")
    kept = [raw > limit for raw, limit in zip(counts.raw, [-1, *limits])]
    nodes = slice(first_gram(1), None)
    unigrams = Grams(trie.columns(1, nodes), counts.raw[1][nodes])
    kept[1][nodes], tokens = kept_unigrams(unigrams, limits[0], trie.vocab_size, reserved)

    # Adjusted counts, discounts and totals all come from the data before pruning.
    takes = (discounting(discounts or kn.FALLBACK_DISCOUNTS) for discounts in estimated)
    orders = zip(pmap(counts.adjusted, range(1, trie.order + 1)), takes)
    probs, gammas = interpolated(counts, orders, kept, len(tokens))
    for k, keep in enumerate(kept):
        keep[: first_gram(k)] = True  # ABSENT, ROOT and <s>
    probs = probs.only(kept)
    gammas = gammas.only(kept[:-1])
    return Tables(smaller_trie(trie, kept, tokens), probs, gammas, estimated), tokens


def smaller_trie(old: Trie, kept: list[Mask], tokens: Ints) -> Trie:
    """A trie of only the nodes that `kept[k]` marks and of these `tokens`, all numbered afresh."""
    new = Trie.rooted(len(tokens), [int(np.count_nonzero(keep)) for keep in kept[1:]])
    new_id = np.full(old.vocab_size + 1, START, np.int32)  # the last entry is what START indexes
    new_id[tokens] = np.arange(len(tokens))
    for k in range(1, len(kept)):
        new_node = kept[k - 1].cumsum(dtype=np.int32) - 1

        def links(nodes: slice, k: int = k, new_node: Ints = new_node) -> Ints:
            parents, symbols = old.links(k, nodes)
            keep = kept[k][nodes].nonzero()[0]
            return np.stack([new_node[parents[keep]], new_id[symbols[keep]]])

        blocks = pmap(links, spans(1, old.size(k)))
        new.add_order(*np.concatenate([np.empty((2, 0), np.int32), *blocks], axis=1))
    return new
