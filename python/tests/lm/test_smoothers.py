from fractions import Fraction as F

import numpy as np
import pytest
from pytest import approx

from tinyllm.estimators.tuning import LEAST
from tinyllm.lm import smoothers

A, B, C = 0, 1, 2

HAND = [[A, B, C], [A, B, A, B], [C, A, B, C]]


def stream(*sequences):
    return [np.array([symbol for ids in sequences for symbol in (-1, *ids)])]


def test_absolute_discounting_by_hand(fitted):
    lm = smoothers.absolute_discounting(fitted(HAND, 2, "modified", 4).counts, 0.5)
    p_b, p_c = (F(7, 2) + F(3, 2) / 4) / 11, (F(5, 2) + F(3, 2) / 4) / 11  # a 4, b 4, c 3 times
    assert lm.prob([B], C) == approx(F(3, 2) / 3 + F(1, 3) * p_c, rel=1e-15, abs=0)
    assert lm.prob([B], B) == approx(F(1, 3) * p_b, rel=1e-15, abs=0)
    assert lm.prob([3], B) == approx(p_b, rel=1e-15, abs=0)


def test_the_original_kneser_ney_by_hand(fitted):
    lm = smoothers.original_kneser_ney(fitted(HAND, 2).counts)
    y1, y2 = F(1, 1 + 2 * 1), F(3, 3 + 2 * 2)  # adjusted counts 3 1 2, and 2 1 4 1 2 1
    assert [lm.discounts(1), lm.discounts(2)] == [(float(y1),) * 3, (float(y2),) * 3]
    p_c = (2 - y1 + 3 * y1 / 3) / 6
    assert lm.prob([B], C) == approx((2 - y2 + 2 * y2 * p_c) / 3, rel=1e-15, abs=0)


def test_without_singletons_the_original_takes_a_half(fitted):
    assert smoothers.original_kneser_ney(fitted([[A, A]], 1).counts).discounts(1) == (0.5,) * 3


def test_linear_interpolation_by_hand(fitted):
    lm = smoothers.linear_interpolation(fitted(HAND, 2, "modified", 4).counts, [0.5, 0.75])
    p_c = F(1, 2) * F(3, 11) + F(1, 2) / 4
    assert lm.prob([B], C) == approx(F(3, 4) * F(2, 3) + p_c / 4, rel=1e-15, abs=0)
    assert lm.prob([A], C) == approx(p_c / 4, rel=1e-15, abs=0)
    assert lm.prob([3], C) == approx(p_c, rel=1e-15, abs=0)


def test_a_learned_weight_by_hand(fitted):
    # p(a) = w + (1 - w) / 2 is likeliest at the held-out share of a, which is 4/5.
    counts = fitted([[A, A]], 1, "modified", 2).counts
    assert smoothers.learned_weights(counts, stream([A, A, B, A, A])) == approx([3 / 5], abs=1e-3)


@pytest.mark.parametrize(
    "make",
    [
        lambda counts: smoothers.absolute_discounting(counts, "modified"),
        lambda counts: smoothers.absolute_discounting(counts, 1.5),
        lambda counts: smoothers.linear_interpolation(counts, [0.5]),
        lambda counts: smoothers.linear_interpolation(counts, [0.5, 1.5]),
        lambda counts: smoothers.original_kneser_ney(HAND),
    ],
)
def test_bad_settings_are_refused(fitted, make):
    with pytest.raises(ValueError, match=r"discount|weights|counts"):
        make(fitted(HAND, 2).counts)


def test_learned_weights_have_no_better_neighbour(fitted, babble):
    train, dev = ([[ord(w) - 97 for w in line.split()] for line in babble(s, 60)] for s in (1, 2))
    counts = fitted(train, 3).counts
    weights = np.array(smoothers.learned_weights(counts, stream(*dev)))

    def nll(chosen):
        return sum(map(sum, smoothers.linear_interpolation(counts, chosen).nll_batch(dev)))

    for step in *np.eye(3) / 50, *np.eye(3) / -50:
        assert nll((weights + step).clip(0, 1 - LEAST)) >= nll(weights) - 1e-9
