"""Choose a smoother's parameters so that held-out text becomes as likely as it can.

At each order, a parameter x_j takes some count from each gram of its class, and hands it down:

    p = a / T - sum_j x_j own_j + gamma p_lower            gamma = sum_j x_j share_j

For Kneser-Ney x_j is the discount D_j, share_j is N_j / T, and own_j is 1 / T for a gram of class
j. None of those depend on x, so they are gathered once for each held-out token.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tinyllm.arrays.counts import Counts
from tinyllm.arrays.estimation import discounting, interpolated
from tinyllm.arrays.symbols import START, no_history, overlapping, predicted
from tinyllm.arrays.tables import Tables
from tinyllm.arrays.trie import ABSENT
from tinyllm.common.array_types import Floats, Ints
from tinyllm.common.memory import require_memory
from tinyllm.lm import kneser_ney as kn
from tinyllm.parallel import BLOCK, pmap

LEAST = 0.01  # a parameter's floor. At 0, what the held-out text lacks would become impossible.
# An unknown word gains from every discount, and a known one mostly loses. Left out, unknown words
# make `ppl` worse; counted in full, they make `ppl_known` worse. This weight improves both.
UNKNOWN_WEIGHT = 0.25
FIRST_STEP, LAST_STEP, MAX_STEPS = 0.05, 1e-4, 100
BYTES_PER_EVIDENCE = 80  # for one held-out token at one order
MAX_SAMPLE = 20_000  # so many of its grams are enough to tell whether a text was trained on
LUCK = 8  # by chance, a short new text may have this many grams that training saw once
NO_HELD_OUT = "the text to tune on has no token that the model knows"

Classes = Callable[[Ints], Sequence[Ints]]  # for each parameter, how much of it each gram pays


class Evidence(NamedTuple):
    """What one order knows of those held-out tokens whose history it has seen."""

    positions: Ints  # of those tokens in their block
    frequency: Floats  # a / T
    own: Floats  # own_j, at [j, token]
    share: Floats  # share_j, at [j, token]


class HeldOut(NamedTuple):
    """A block of held-out tokens."""

    uniform: float  # 1 / V
    weights: Floats  # how much each token counts in the likelihood
    orders: list[Evidence]


def tune(
    tables: Tables, symbols: Iterable[Ints], unk: int | None = None, budget: int | None = None
) -> Tables:
    """The same counts, with the discounts under which the stream `symbols` is likeliest."""
    counts, orders = tables.known_counts(), range(1, tables.order + 1)
    symbols = list(symbols)
    held_out_bytes = sum(map(len, symbols)) * tables.order * BYTES_PER_EVIDENCE
    require_memory("tune", tables.sizes, "the model's", held_out_bytes, budget)
    refuse_training_text(tables, symbols, unk, "the model")
    adjusted = list(pmap(counts.adjusted, orders))
    held_out = gathered(counts, adjusted, discount_classes, symbols, unk)
    start = np.array([tables.discounts(k) for k in orders])
    best = likeliest_parameters(held_out, start, most=np.array([1.0, 2.0, 3.0]))
    discounts = [(d1, d2, d3) for d1, d2, d3 in best.tolist()]
    probs, gammas = interpolated(counts, zip(adjusted, map(discounting, discounts)))
    return Tables(counts.trie, probs, gammas, discounts, counts, is_tuned=True)


def discount_classes(adjusted: Ints) -> list[Ints]:
    """For each of D1, D2 and D3, an array that is 1 for the grams that it is taken from."""
    return [chosen.view(np.int8) for chosen in (adjusted == 1, adjusted == 2, adjusted >= 3)]


def gathered(
    counts: Counts,
    adjusted: Sequence[Ints],
    classes: Classes,
    symbols: Iterable[Ints],
    unk: int | None,
) -> list[HeldOut]:
    """The evidence of every order for each token of the stream `symbols`, in blocks.

    `adjusted` has the counts that the smoother uses, from order 1 up. The token `unk` has the
    weight UNKNOWN_WEIGHT, unless it was counted in training like any other word.
    """
    trie, n = counts.trie, counts.trie.order
    weight_of = np.ones(trie.vocab_size)
    if unk is not None and trie.find(np.array([[unk]]))[0] == ABSENT:
        weight_of[unk] = UNKNOWN_WEIGHT
    blocks = [  # each token has a column: the n-gram that it ends
        sliding_window_view(block[1:], n).T[:, predicted(block, n)]
        for block in overlapping(symbols, BLOCK, n)
    ]
    held_out = [HeldOut(1 / trie.vocab_size, weight_of[block[-1]], []) for block in blocks]
    if not any((block.weights == 1).any() for block in held_out):
        raise ValueError(NO_HELD_OUT)
    for k, own in enumerate(adjusted, 1):
        # With these, a sum over the grams after any history is the difference of two entries.
        running = [np.append(0, values.cumsum(dtype=np.int64)) for values in (own, *classes(own))]
        evidence = partial(_evidence, counts, own, classes, running)
        for block, found in zip(held_out, pmap(evidence, (block[n - k :] for block in blocks))):
            block.orders.append(found)
    return held_out


def refuse_training_text(
    tables: Tables, symbols: Iterable[Ints], unk: int | None, name: str
) -> None:
    """Refuse a text that the model was trained on: it would teach that nothing new ever comes.

    By Good and Turing, a new text has about 2 n2 / n1 grams that were seen once for each that was
    never seen. The training text is full of the first kind, and has none of the second.
    """
    n = tables.order
    if n == 1 and not tables.counts:  # nothing in such tables shows what was seen once
        return
    windows = sliding_window_view(np.concatenate([no_history(n), *symbols]), n)
    windows = windows[:: len(windows) // MAX_SAMPLE + 1]
    grams = np.unique(windows[(windows[:, 1:] >= 0).all(1) & (windows[:, 0] >= START)], axis=0)
    times = _times_seen(tables, grams[grams[:, -1] >= 0])
    never, once = np.count_nonzero(times == 0), np.count_nonzero(times == 1)
    if n == 1:  # all new words make the one gram <unk>, so it counts each time
        never += np.count_nonzero(windows == unk)
    n_j = kn.counts_of_counts(tables.counts.raw[n]) if tables.counts else {1: 1, 2: 0}
    if once > 3 * max(1, 2 * n_j[2] / max(n_j[1], 1)) * never + LUCK:
        raise ValueError(
            f"{name} seems to have been trained on the text to tune on: of {len(grams):,} of its "
            f"{n}-grams, {once:,} were seen once in training, but only {never:,} are new. "
            f"Give held-out text"
        )


def _times_seen(tables: Tables, grams: Ints) -> Ints:
    """The raw count of the gram in each row. Without counts, a guess of 0, 1 or 2."""
    if tables.counts:
        return tables.counts.raw[-1][tables.counts.trie.find(grams.T)]
    times = np.zeros(len(grams), np.int64)
    for i, (*history, token) in enumerate(grams.tolist()):
        state = tables.state_after(history)
        if tables.matched_order(state, token) == tables.order:
            # A gamma of about a half or more suggests a history whose grams were each seen once.
            times[i] = 1 if tables.gammas.scalars()[state[-1]] > 0.45 else 2
    return times


def _evidence(
    counts: Counts, adjusted: Ints, classes: Classes, running: list[Ints], grams: Ints
) -> Evidence:
    """One order's evidence for the held-out gram in each column. `gathered` makes `running`."""
    parents = counts.trie.find(grams[:-1])
    ends = counts.trie.ends[len(grams) - 1]
    positions = ((parents != ABSENT) & (ends[parents] > ends[parents - 1])).nonzero()[0]
    first, stop = ends[parents[positions] - 1], ends[parents[positions]]
    own = adjusted[counts.trie.find(grams[:, positions])]
    total, *sizes = (sums[stop] - sums[first] for sums in running)
    return Evidence(positions, own / total, np.array(classes(own)) / total, np.array(sizes) / total)


def likeliest_parameters(held_out: list[HeldOut], start: Floats, most: Floats) -> Floats:
    """The best parameters found, at `[k - 1, j]`, up to `most`. They are never worse than `start`.

    Each parameter follows only the sign of its slope, in steps that halve when the sign flips and
    otherwise grow (Rprop). So no step size has to suit both the common classes and the rare.
    """
    x, best, best_likelihood = start, start, -np.inf
    steps, direction = np.full(x.shape, FIRST_STEP), np.zeros(x.shape)
    for _ in range(MAX_STEPS):
        likelihoods, slopes = zip(*pmap(partial(log_likelihood, x), held_out))
        if sum(likelihoods) > best_likelihood:
            best, best_likelihood = x, sum(likelihoods)
        signs: Floats = np.sign(reduce(np.add, slopes))
        steps[signs * direction < 0] /= 2
        steps[signs * direction > 0] *= 1.2
        moved = np.clip(x + signs * np.minimum(steps, FIRST_STEP, out=steps), LEAST, most)
        if np.abs(moved - x).max() < LAST_STEP:
            break
        x, direction = moved, signs
    return best


def log_likelihood(x: Floats, block: HeldOut) -> tuple[float, Floats]:
    """The weighted sum of ln p over a block, and its slope in each parameter."""
    p, passed = np.full(len(block.weights), block.uniform), []
    for x_k, (positions, frequency, own, share) in zip(x[:, :, None], block.orders):
        gamma, p_lower = (x_k * share).sum(0), p.take(positions)
        p[positions] = frequency - (x_k * own).sum(0) + gamma * p_lower
        passed.append((gamma, p_lower))
    slopes = np.empty(x.shape)
    # This is the slope of the sum in one order's p. Going down, each gamma multiplies it.
    effect = block.weights / p
    for k in reversed(range(len(x))):
        (positions, _, own, share), (gamma, p_lower) = block.orders[k], passed[k]
        here = effect.take(positions)
        slopes[k] = ((share * p_lower - own) * here).sum(1)
        effect[positions] = here * gamma
    return float((block.weights * np.log(p)).sum()), slopes
