"""Sampling, baselines, explanations and pruning, on ids."""

import itertools
import math
import random
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

from tinyllm.arrays.sampling import Sampler, draw, likeliest
from tinyllm.estimators.pruning_by_count import prune
from tinyllm.lm.baselines import add_delta, maximum_likelihood
from tinyllm.lm.ngram import NGramLM

HAND = [[0, 1, 2], [0, 1, 0, 1], [2, 0, 1, 2]]


def corpus(seed, size=5):
    rng = random.Random(seed)
    weights = [1 / rank**2 for rank in range(1, size + 1)]
    return [rng.choices(range(size), weights, k=rng.randint(1, 12)) for _ in range(25)]


def contexts(n, size):
    return [list(c) for length in range(n) for c in itertools.product(range(size), repeat=length)]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [1, 4, 1, 4, 6]),
        ({"never": 4}, [1, 4, 1, 4, 0]),
        ({"temperature": 0, "never": 4}, [0, 1, 0, 0, 0]),
        ({"temperature": 0.5}, [1, 16, 1, 16, 36]),
        ({"temperature": 1e-9}, [0, 0, 0, 0, 1]),
        ({"top_k": 1}, [0, 0, 0, 0, 1]),
        ({"top_k": 4}, [1, 4, 0, 4, 6]),
        ({"top_k": 99}, [1, 4, 1, 4, 6]),
        ({"top_p": 10 / 16}, [0, 4, 0, 0, 6]),
        ({"top_p": 0.63}, [0, 4, 0, 4, 6]),
        ({"top_k": 2, "top_p": 0.55}, [0, 0, 0, 0, 6]),
    ],
)
def test_the_weights_of_a_sampler(settings, expected):
    weights = Sampler(**settings).weights(np.array([1, 4, 1, 4, 6]) / 16)
    assert_allclose(weights / weights.sum(), np.array(expected) / sum(expected), rtol=1e-15)


def test_a_sampler_refuses():
    for settings in [-1], [math.nan], [math.inf], [1, 0], [1, None, 0], [1, None, 1.1]:
        with pytest.raises(ValueError, match=r"^(the temperature|top_k|top_p) must be"):
            Sampler(*settings)
    for p in 0.0, math.inf:
        with pytest.raises(ValueError, match="no token can follow"):
            Sampler().weights(np.full(3, p))


def test_ranking_and_drawing():
    p = np.random.default_rng(0).integers(0, 9, 200).astype(float)
    assert likeliest(p, 70).tolist() == sorted(range(200), key=lambda i: -p[i])[:70]
    cdf = np.array([0, 1, 0, 3, 0.0]).cumsum()
    assert [draw(cdf, u) for u in (0, 0.24, 0.25, 1 - 2**-53)] == [1, 1, 3, 3]


def test_samples_follow_prob(exact, fitted):
    lm, oracle = fitted(HAND, 3, 0.75, 3), exact(HAND, 3, 0.75, 3)
    ids = list(itertools.islice(Sampler().tokens(lm.tables, [-1], 0), 8000))
    grams, histories = Counter(zip(ids, ids[1:], ids[2:])), Counter(itertools.pairwise(ids[:-1]))
    expected = {
        (*h, w): histories[h] * float(oracle.prob(list(h), w)) for h in histories for w in range(3)
    }
    chi_squared = sum((grams[gram] - count) ** 2 / count for gram, count in expected.items())
    assert len(histories) == 9
    assert chi_squared < 42.3  # exceeded once in a thousand times, with 18 degrees of freedom


@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_the_baselines_are_their_formulas(n, exact, fitted):
    sequences = corpus(n, 3)
    counts, raw = fitted(sequences, 4, 1, 4).counts.up_to(n), exact(sequences, n, 1, 4).raw
    mle, smoothed, laplace = maximum_likelihood(counts), add_delta(counts, 0.25), add_delta(counts)
    for context in contexts(n, 4):
        history = tuple(context) if len(context) == n - 1 else (-1, *context)
        c = np.array([raw[(*history, w)] for w in range(4)])
        assert [mle.prob(context, w) for w in range(4)] == approx(c / max(c.sum(), 1), abs=1e-15)
        assert_allclose(np.exp(smoothed.logprobs(context)), (c + 0.25) / (c.sum() + 1), rtol=1e-14)
        assert np.exp(laplace.logprobs(context)).sum() == approx(1, abs=1e-15)
        assert laplace.nll([*context, 0])[-1] == approx(
            -math.log((c[0] + 1) / (c.sum() + 4)), rel=1e-12, abs=0
        )
    for delta in 0, -1, math.inf, math.nan:
        with pytest.raises(ValueError, match="delta must be"):
            add_delta(counts, delta)


@pytest.mark.parametrize("discount", ["modified", 0.4])
def test_an_explanation_adds_up_to_exactly_prob(discount, exact, fitted):
    lm, oracle = fitted(corpus(0), 3, discount, 6), exact(corpus(0), 3, discount, 6)
    for context, token in itertools.product([*contexts(3, 6), [1, 1, 0, 0]], [0, 2, 5]):
        explanation, p = lm.explain(context, token), 1 / 6
        assert explanation.steps[-1].p == explanation.prob == lm.prob(context, token)
        for k, step in enumerate(explanation.steps, 1):
            gram = (*step.history, token)
            assert (step.order, step.raw) == (k, oracle.raw[gram])
            assert step.adjusted == oracle.adjusted.get(gram, 0)
            assert step.total == sum(oracle.after.get(step.history, {}).values())
            p = (step.adjusted - step.discount) / max(step.total, 1) + step.gamma * p
            assert step.p == approx(p, rel=1e-14, abs=0)


def test_an_explanation_reads_like_the_chapter(fitted):
    lm = fitted(HAND, 2, 0.5)
    assert str(lm.explain([1], 2, "abc")).split("\n")[:-1] == [
        "p(c | b) = 0.611111",
        "order  history  raw  adjusted  discount  total     gamma         p",
        "    0                                                     0.333333",
        "    1             3         2       0.5      6      0.25  0.333333",
        "    2        b    2         2       0.5      3  0.333333  0.611111",
    ]
    assert str(lm.explain([], 0)).startswith("p(0 | <s>) = 0.666667\n")
    assert str(fitted(HAND, 3).explain([0, 1], 0)).startswith("p(0 | 0 1) = ")
    assert str(fitted(HAND, 1).explain([1], 0)).startswith("p(0) = ")
    with pytest.raises(ValueError, match="only 2 names"):
        lm.explain([], 0, "ab")
    html = lm.explain([0], 1, ["<script>", "a&b", "c"])._repr_html_()
    assert "<b>p(a&amp;b | &lt;script&gt;) = 0.895833</b>" in html
    assert "<tr><td>2</td><td>&lt;script&gt;</td><td>4</td>" in html
    assert (html.count("<th>"), html.count("<td>"), "<script" in html) == (8, 24, False)


@pytest.mark.parametrize("reserved", [None, 1])
@pytest.mark.parametrize("limits", [[0], [0, 1], [0, 0, 2], [1, 2, 3], [7], [999]])
def test_pruning_is_its_definition(limits, reserved, storage, exact, fitted):
    sequences = [[(token + 1) % 8 for token in sequence] for sequence in corpus(3, 8)]
    oracle = exact(sequences, 3, "modified", 9)
    tables, tokens = prune(fitted(sequences, 3, "modified", 9).tables, limits, reserved=reserved)
    lm = NGramLM.from_tables(tables)

    def kept(gram):
        limit = limits[min(len(gram), len(limits)) - 1]
        return oracle.raw[gram] > limit or bool(reserved and gram == (0,))

    def p(history, w):
        lower = p(history[1:], w) if history else Fraction(1, len(tokens))
        after, d = oracle.after.get(history), oracle.discounts[len(history) + 1]
        if not after:
            return lower
        left = {v: a - d[min(a, 3) - 1] for v, a in after.items() if kept((*history, v))}
        total = sum(after.values())
        return (left.get(w, 0) + (total - sum(left.values())) * lower) / total

    assert_array_equal(tokens, [w for w in range(9) if not (reserved and limits[0]) or kept((w,))])
    assert sum(lm.tables.sizes) == sum(map(kept, oracle.raw))
    assert lm.discounts(3) == approx([float(d) for d in oracle.discounts[3]], rel=1e-12, abs=0)
    for context in contexts(3, min(len(tokens), 4)):
        history = (-1, *tokens[context].tolist())[-2:]
        assert_allclose(np.exp(lm.logprobs(context)), [float(p(history, w)) for w in tokens], 1e-13)
        assert np.exp(lm.logprobs(context)).sum() == approx(1, abs=1e-14)


@pytest.mark.parametrize("limits", [1, [], [1, 0], [0, 0, 0], [-1], [0.5]])
def test_thresholds_never_decrease(limits, fitted):
    with pytest.raises(ValueError, match=r"^(pruning takes (a list|1 to 2)|a threshold must be)"):
        prune(fitted(HAND, 2).tables, limits)
