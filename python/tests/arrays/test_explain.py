import itertools
import random

import pytest
from pytest import approx

HAND = [[0, 1, 2], [0, 1, 0, 1], [2, 0, 1, 2]]


def corpus(seed, size=5):
    rng = random.Random(seed)
    weights = [1 / rank**2 for rank in range(1, size + 1)]
    return [rng.choices(range(size), weights, k=rng.randint(1, 12)) for _ in range(25)]


def contexts(n, size):
    return [list(c) for length in range(n) for c in itertools.product(range(size), repeat=length)]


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
