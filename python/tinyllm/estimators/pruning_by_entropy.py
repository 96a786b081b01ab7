"""Prune a model to a size or by a threshold, keeping the grams that predict the most.

Without the gram hw, its p becomes p' = gamma'(h) p(w | h'), and the N that backing off shares among
the other tokens becomes N + p - p'. That loses, in nats (Stolcke, 1998),

    visits(h) (p ln(p / p') + N ln(N / (N + p - p')))

where visits(h) is how often a new text will ask about h. A gram's loss depends on which others
stay, so working out the losses and choosing the grams take turns, for a few rounds.

The p and the visits come from a **source**: `FromCounts` if the model has counts, or `FromTables`.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real

import numpy as np

from tinyllm.arrays.by_order import ByOrder
from tinyllm.arrays.tables import Tables
from tinyllm.arrays.trie import ROOT, START_NODE, Trie, first_gram
from tinyllm.common.array_types import Floats, Ints
from tinyllm.common.memory import require_memory
from tinyllm.estimators.backoff_weights import NOTHING, backoff_weights, remainders
from tinyllm.estimators.pruning_by_count import smaller_trie
from tinyllm.estimators.union import Part, Union
from tinyllm.lm import kneser_ney as kn
from tinyllm.parallel import for_each, pmap

ROUNDS = 3  # of working out losses and choosing grams. More gained nothing on five kinds of text.
STEPS = 4  # tokens by which `visits` runs a text on. Twice as many improved pruned models by 0.3%.
HISTORY_DISCOUNT = 0.5  # like any gram, a history comes back less often than it was seen
TINY = 1e-300  # stands in for 0 under a logarithm


def shrink(tables: Tables, room: int, eos: int | None = None) -> Tables:
    """Prune a model to all its unigrams and at most `room` longer grams.

    `eos` is the token that ends a sequence, if there is one. Only a model without counts needs it.
    """
    tables.listed_trie()  # refuses a model that cannot list its grams
    if sum(tables.sizes[1:]) <= room:
        return tables
    return _shrunk(tables, eos, partial(_best, room))


def shrink_by_threshold(tables: Tables, threshold: float, eos: int | None = None) -> Tables:
    """Drop each gram without which the perplexity rises by a share below `threshold`."""
    if not isinstance(threshold, Real) or not 0 < threshold <= 1:
        raise ValueError(f"`entropy=` is a share above 0, such as 1e-7, but it is {threshold!r}")
    tables.listed_trie()
    if tables.order == 1:  # unigrams always stay
        return tables
    # With counts, visits are numbers of positions in the training text. Without, they are shares.
    positions = tables.counts.n_tokens if tables.counts else 1
    return _shrunk(tables, eos, partial(_above, math.log1p(threshold) * positions))


def _shrunk(
    tables: Tables, eos: int | None, choose: Callable[[Trie, Sequence[Ints], ByOrder], ByOrder]
) -> Tables:
    """Prune to the nodes that `choose` marks, given the trie, the suffixes and the losses."""
    require_memory("shrink", tables.sizes, "the model's")
    source = FromCounts(tables) if tables.counts else FromTables(tables, eos)
    trie, suffix = source.trie, source.suffix
    kept = ByOrder(np.ones(trie.starts[-1], bool), trie.keys.sizes)
    losses = ByOrder(np.zeros(trie.starts[-1], np.float32), trie.keys.sizes)
    for round_number in range(ROUNDS):
        # New losses are averaged with the old, or a gram and its suffix would take turns forever.
        _update_losses(source, kept, losses, rate=1.0 if round_number == 0 else 0.5)
        kept = choose(trie, suffix, losses)
    masks = [kept[k] for k in range(trie.order + 1)]
    probs = _update_losses(source, kept, losses, rate=0.0).only(masks)
    del source, losses
    smaller = smaller_trie(trie, masks, np.arange(trie.vocab_size))
    # A kept node's new number is how many kept nodes come before it.
    suffix = [suffix[0]] + [
        masks[k - 1].cumsum(dtype=np.int32).take(suffix[k][masks[k]]) - 1
        for k in range(1, len(masks))
    ]
    gammas = backoff_weights(smaller, suffix, probs)
    return Tables(smaller, probs, gammas, tables.estimated)


def loss_per_visit(p: Floats, p_without: Floats, n_without: Floats) -> Floats:
    """The nats that dropping a gram loses per visit. `p_without` is p', `n_without` is N + p."""
    p, p_without = np.maximum(p, TINY), np.maximum(p_without, TINY)
    n = np.maximum(n_without - p, NOTHING)
    n_after = np.maximum(n_without - p_without, NOTHING)
    loss: Floats = p * np.log(p / p_without) + n * np.log(n / n_after)
    return loss


def _update_losses(
    source: FromCounts | FromTables, kept: ByOrder, losses: ByOrder, rate: float
) -> ByOrder:
    """Work out each gram's loss in the model of the `kept` grams. Returns each node's p there.

    `losses` move toward the new values by the fraction `rate`. At 0, only p is worked out.
    """
    trie = source.trie
    source.begin_round(kept)
    probs = ByOrder(np.zeros(trie.starts[-1]), kept.sizes)
    probs[0][1:] = 1 / trie.vocab_size

    def update(k: int, grams: slice) -> None:
        parents, history = trie.histories(k, grams)
        p_lower, stays = probs[k - 1].take(source.suffix[k][grams]), kept[k][grams]
        p, n_visits = source.candidates(k, grams, parents, history, p_lower)
        stored, stored_lower = p * stays, p_lower * stays  # 0 for a gram that is not kept
        n, d = remainders(stored, stored_lower, history)
        # Without one gram, its p returns to N and its p_lower to D, and gamma' is their ratio.
        n_without = n.take(history) + stored
        p_without = n_without / (d.take(history) + stored_lower) * p_lower
        probs[k][grams] = np.where(stays, p, p_without)
        if rate:
            loss = n_visits.take(history) * loss_per_visit(p, p_without, n_without)
            losses[k][grams] += rate * (loss - losses[k][grams])

    for k in range(1, trie.order + 1):
        for_each(partial(update, k), trie.families(k))
    return probs


def _above(least: float, trie: Trie, suffix: Sequence[Ints], losses: ByOrder) -> ByOrder:
    """Mark the unigrams, the grams whose loss reaches `least`, and their parents and suffixes."""
    kept = ByOrder(losses.flat >= least, losses.sizes)
    kept.flat[: trie.starts[2]] = kept.flat[trie.starts[:-1]] = True  # the second is each ABSENT
    for k in range(trie.order, 2, -1):
        for needed in trie.parents(k, slice(None)), suffix[k]:
            kept[k - 1][needed[kept[k]]] = True
    return kept


def _best(room: int, trie: Trie, suffix: Sequence[Ints], losses: ByOrder) -> ByOrder:
    """Mark the nodes that stay: the unigrams, and the `room` longer grams that are worth most.

    A gram stays only with its parent and its suffix, or KenLM could not load the model.
    """
    worth = ByOrder(losses.flat.copy(), losses.sizes)
    always = np.union1d(np.arange(trie.starts[2]), trie.starts[:-1])  # the unigrams, and ABSENT
    count = len(always) + room
    worth.flat[always] = np.inf
    # A gram must be worth about this much to stay. One that is worth more adds its surplus to its
    # parent and its suffix, so that they are not dropped while it needs them.
    price = np.partition(worth.flat, -count)[-count]
    for k in range(trie.order, 2, -1):
        earners = (worth[k][1:] > price).nonzero()[0] + 1
        surplus = worth[k][earners] - price
        for needed in trie.parents(k, slice(None)), suffix[k]:
            np.add.at(worth[k - 1], needed[earners], surplus)
    # No gram may outrank the two that it needs. Then the best `count` include all that they need.
    for k in range(3, trie.order + 1):
        for needed in trie.parents(k, slice(None)), suffix[k]:
            np.minimum(worth[k], worth[k - 1].take(needed), out=worth[k])
    least = np.partition(worth.flat, -count)[-count]
    kept = worth.flat > least
    ties = (worth.flat == least).nonzero()[0]  # shorter grams come first, so nothing is orphaned
    kept[ties[: count - np.count_nonzero(kept)]] = True
    return ByOrder(kept, losses.sizes)


# The two sources.


class FromCounts:
    """The source for a model with counts, which is estimated again in each round.

    A pruned gram's occurrences go to its suffix, which must now predict them (Siivola, 2007).
    """

    def __init__(self, tables: Tables) -> None:
        counts, self._discounts = tables.known_counts(), tables.discounts
        self.trie, self.suffix = counts.trie, counts.suffix
        self._unpruned = dict(enumerate(pmap(counts.adjusted, range(1, tables.order + 1)), 1))

    def begin_round(self, kept: ByOrder) -> None:
        """Hand the counts of the grams that are not `kept` down to their suffixes."""
        self._adjusted = adjusted = dict(self._unpruned)
        for k in range(self.trie.order, 1, -1):
            # The suffix's continuation count already has 1 for this gram, so it gains the rest.
            gone = (~kept[k] & (adjusted[k] > 1)).nonzero()[0]
            more = np.bincount(self.suffix[k][gone], adjusted[k][gone] - 1, len(adjusted[k - 1]))
            adjusted[k - 1] = adjusted[k - 1] + more.astype(np.int64)

    def candidates(
        self, k: int, grams: slice, parents: Ints, history: Ints, p_lower: Floats
    ) -> tuple[Floats, Floats]:
        """The p that each of these grams would have if kept, and the visits of each history."""
        adjusted = self._adjusted[k][grams]
        taken = kn.discount_taken(adjusted, self._discounts(k))
        p, _ = kn.interpolate(adjusted, taken, history, p_lower)
        total: Floats = np.bincount(history, adjusted).astype(np.float64, copy=False)
        return p, total - HISTORY_DISCOUNT


class FromTables:
    """The source for a model without counts. Grams keep their p, and `visits` are simulated."""

    def __init__(self, tables: Tables, eos: int | None) -> None:
        union = Union([Part(tables, np.arange(tables.vocab_size))], tables.vocab_size)
        self.trie, self.suffix = union.trie, union.suffix
        self._p = ByOrder.of([np.zeros(2), *union.probabilities(0)])
        del union
        self._visits = visits(self.trie, self.suffix, self._p, eos)

    def begin_round(self, kept: ByOrder) -> None:
        """Do nothing, since neither p nor the visits depend on what is kept."""

    def candidates(
        self, k: int, grams: slice, parents: Ints, history: Ints, p_lower: Floats
    ) -> tuple[Floats, Floats]:
        return self._p[k][grams], self._visits[k - 1].take(parents)


def visits(trie: Trie, suffix: Sequence[Ints], probs: ByOrder, eos: int | None) -> list[Floats]:
    """The chance, by order and node, that a text which the model writes ends in that history.

    The product p(a) p(b | a) is a poor guess at it for Kneser-Ney, whose lower orders are not
    frequencies (Chelba and others, 2010). So that is only the start. The text then runs on for
    STEPS tokens, which brings the chances close to the stationary distribution.

    Every token must be a unigram, every gram must have its `suffix`, and the model must sum to 1.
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
        """Move the chance of every history that ends with </s> to <s>, which follows it."""
        chances[1][START_NODE] = chances[1][ends_sequence[1]].sum()
        for chance, ended in zip(chances, ends_sequence):
            chance[ended] = 0

    chances = [np.zeros(2)]
    chances[0][ROOT] = 1
    for k in range(1, n):
        chances.append(chances[k - 1].take(parents[k]) * probs[k])
    for _ in range(STEPS):
        restart(chances)
        # `asked` is the weight with which a history's own probabilities decide the next token. It
        # is the history's chance, less what the longer histories do not pass down by their gammas.
        asked = chances[:]
        for k in range(n - 1, 0, -1):
            withheld = sum_by_suffix(k, chances[k] - asked[k] * gammas[k])
            asked[k - 1] = np.maximum(chances[k - 1] - withheld, 0)
        # A gram's next chance is `asked` of its history, times its p. Where a longer gram ends with
        # it, `correction` puts that gram's chance in place of what backing off would have given.
        correction = np.zeros(trie.size(n))
        for k in range(n, 0, -1):
            chance = np.maximum(asked[k - 1].take(parents[k]) * probs[k] + correction, 0)
            passed_on = (asked[k - 1] * gammas[k - 1]).take(parents[k])
            correction = sum_by_suffix(k, chance - passed_on * probs[k - 1].take(suffix[k]))
            if k < n:
                chances[k] = chance
    restart(chances)
    return chances
