"""How often each history comes up in the text that a model itself would write.

A product of the model's probabilities, p(a) p(b | a), is a poor guess at that for Kneser-Ney, whose
lower orders are not frequencies (Chelba and others, 2010). It is only the start here. The text is
then made to run on by a few tokens, which brings the guess close to the stationary distribution.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tinyllm.arrays.backoff import backoff_weights
from tinyllm.arrays.levels import Levels
from tinyllm.arrays.trie import ROOT, START_NODE, Trie, first_gram
from tinyllm.lm.kneser_ney import Floats, Ints

STEPS = 4  # twice as many improved pruned models by 0.3%


def visits(trie: Trie, suffix: Sequence[Ints], probs: Levels, eos: int | None) -> list[Floats]:
    """By order and node, the chance that the text so far ends in that history.

    Every token must be a unigram, every gram have its `suffix`, and the model sum to 1.
    """
    n, gammas = trie.order, backoff_weights(trie, suffix, probs)
    parents = [np.empty(0, np.int32)]
    parents += [trie.parents(k, slice(None)).astype(np.int32) for k in range(1, n + 1)]
    ends_sequence = [np.zeros(2, bool), np.zeros(trie.size(1), bool)]
    if eos is not None:
        ends_sequence[1][first_gram(1) + eos] = True
    for k in range(2, n):
        ends_sequence.append(ends_sequence[k - 1].take(suffix[k]))

    def sum_by_suffix(k: int, values: Floats) -> Floats:
        return np.bincount(suffix[k], values, trie.size(k - 1)).astype(np.float64, copy=False)

    def restart(chances: list[Floats]) -> None:
        """What follows </s> is <s>."""
        chances[1][START_NODE] = chances[1][ends_sequence[1]].sum()
        for chance, ended in zip(chances, ends_sequence):
            chance[ended] = 0

    chances = [np.zeros(2)]
    chances[0][ROOT] = 1
    for k in range(1, n):
        chances.append(chances[k - 1].take(parents[k]) * probs[k])
    for _ in range(STEPS):
        restart(chances)
        # A history is asked where no longer one is known, and times gamma where one backs off.
        asked = chances[:]
        for k in range(n - 1, 0, -1):
            withheld = sum_by_suffix(k, chances[k] - asked[k] * gammas[k])
            asked[k - 1] = np.maximum(chances[k - 1] - withheld, 0)
        # A gram comes next if its history is asked, unless a longer gram has answered instead.
        correction = np.zeros(trie.size(n))
        for k in range(n, 0, -1):
            chance = np.maximum(asked[k - 1].take(parents[k]) * probs[k] + correction, 0)
            passed_on = (asked[k - 1] * gammas[k - 1]).take(parents[k])
            correction = sum_by_suffix(k, chance - passed_on * probs[k - 1].take(suffix[k]))
            if k < n:
                chances[k] = chance
    restart(chances)
    return chances
