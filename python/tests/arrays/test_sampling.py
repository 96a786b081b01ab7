import itertools
import math
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tinyllm.arrays.sampling import Sampler, draw, likeliest

HAND = [[0, 1, 2], [0, 1, 0, 1], [2, 0, 1, 2]]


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
