import itertools
import math
import pickle
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx

from tinyllm.lm.baselines import add_delta, maximum_likelihood
from tinyllm.text import TextLM


def corpus(seed, size=5):
    rng = random.Random(seed)
    weights = [1 / rank**2 for rank in range(1, size + 1)]
    return [rng.choices(range(size), weights, k=rng.randint(1, 12)) for _ in range(25)]


def contexts(n, size):
    return [list(c) for length in range(n) for c in itertools.product(range(size), repeat=length)]


@pytest.fixture
def model(prose):
    return TextLM.train(prose[:12], 3)


PETS = ["the cat sat", "the cat ran", "the dog sat"]


@pytest.fixture
def pets():
    model = TextLM.train(PETS, 2, discount=0.5)
    model.save("m")
    return model


def walk(model, words, bos=True):
    state, logps = model.start(bos=bos), []
    for word in words:
        logp, state = model.advance(state, word)
        logps.append(logp)
    return logps, state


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


@pytest.mark.parametrize("baseline", [add_delta, maximum_likelihood])
def test_a_baseline_of_a_model_shows_the_right_call(baseline, model):
    for wrong in model.lm, model:
        with pytest.raises(ValueError, match=r"\.counts\b"):
            baseline(wrong)


@pytest.mark.parametrize("baseline", [add_delta, maximum_likelihood])
def test_saving_a_baseline_gives_the_true_cause(baseline, model):
    lm = baseline(model.lm.counts)
    for unsaveable in lm, TextLM(lm, model.tokenizer):
        with pytest.raises(ValueError, match="baseline"):
            unsaveable.save("never")


def test_maximum_likelihood_on_words(pets):
    mle = TextLM(maximum_likelihood(pets.lm.counts), pets.tokenizer)
    assert mle.prob("the", "cat") == 2 / 3
    assert (mle.logprob("the dog ran"), mle.perplexity("the dog ran")) == (-math.inf, math.inf)


@pytest.mark.parametrize(("baseline", "delta"), [(maximum_likelihood, 0), (add_delta, 1)])
def test_a_baseline_answers_a_short_history_from_its_counts(baseline, delta):
    """PETS has 12 tokens and V = 7. "the" is followed 3 times, and "the cat" twice."""
    trained = TextLM.train(PETS, 3)
    model = pickle.loads(pickle.dumps(TextLM(baseline(trained.lm.counts), trained.tokenizer)))
    expected = [(count + delta) / (total + 7 * delta) for count, total in [(3, 12), (2, 3), (1, 2)]]
    words, close = ["the", "cat", "sat"], approx(expected, rel=1e-15, abs=0)
    assert [model.prob(words[:t], word, bos=False) for t, word in enumerate(words)] == close
    assert np.exp(walk(model, words, bos=False)[0]) == close
    assert model.logprob("the cat sat", bos=False, eos=False) == approx(
        math.log(math.prod(expected)), rel=1e-15, abs=0
    )
    assert model.prob("zebra the", "cat") == delta / 7  # an unseen history is no short one


def test_predict_lists_no_impossible_word():
    trained = TextLM.train(PETS, 2)
    mle = TextLM(maximum_likelihood(trained.lm.counts), trained.tokenizer)
    assert (mle.predict("zebra"), mle.predict("dog")) == ([], [("sat", 1)])
    assert mle.predict("dog", starts_with="c") == []
