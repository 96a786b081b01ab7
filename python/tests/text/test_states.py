"""One word at a time, as a decoder asks."""

import itertools
import math
import pickle
import random
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

from tinyllm.lm.baselines import maximum_likelihood
from tinyllm.text import TextLM

PETS = ["the cat sat", "the cat ran", "the dog sat"]


def walk(model, words, bos=True):
    state, logps = model.start(bos=bos), []
    for word in words:
        logp, state = model.advance(state, word)
        logps.append(logp)
    return logps, state


@pytest.mark.parametrize("n", [1, 2, 3, 5])
@pytest.mark.parametrize("discount", ["modified", 1.0])
def test_advancing_gives_the_oracles_probabilities(n, discount, prose, exact):
    model = TextLM.train(prose[:20], n, discount=discount)
    oracle = exact([[*model.ids(line), 0] for line in prose[:20]], n, discount, len(model.words))
    for line in prose[18:23]:
        ids = [*model.ids(line), 0]
        expected = [math.log(oracle.prob(ids[:t], token)) for t, token in enumerate(ids)]
        for words in [*line.split(), "</s>"], ids, np.array(ids):
            assert_allclose(walk(model, words)[0], expected, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize(
    "how", [{"tokenizer": "chars"}, {"tokenizer": "bytes"}, {"lowercase": True}]
)
@pytest.mark.parametrize("bos", [True, False])
def test_advancing_adds_up_to_logprob(how, bos, prose):
    model, text = TextLM.train(["\n".join(prose[:20])], 4, **how), prose[22].upper()
    tokens = text.split() if "lowercase" in how else text
    expected = model.logprob(text, bos=bos, eos=False)
    assert sum(walk(model, tokens, bos)[0]) == approx(expected, rel=1e-12, abs=0)


def test_a_state_keeps_only_what_can_still_matter():
    model = TextLM.train(PETS, 3)

    def state(text, bos=True):
        return walk(model, text.split(), bos)[1]

    assert state("sat dog") == state("ran ran dog") == state("dog", bos=False) != state("the dog")
    assert state("zebra the cat") == state("the cat") != state("dog cat")
    assert (
        state("the zebra") == state("the cat sat </s>") == model.start(bos=False) != model.start()
    )
    assert len({state("the cat"), pickle.loads(pickle.dumps(state("the cat")))}) == 1


def test_equal_states_have_equal_futures_and_the_fewest_there_can_be():
    """After pruning, some grams are left that nothing follows."""
    rng = random.Random(0)
    lines = [" ".join(rng.choices("abcd", [9, 3, 2, 1], k=9)) for _ in range(30)]
    model, futures = TextLM.train(lines, 4).pruned([0, 1, 3]), {}
    for history in itertools.product("abcdz", repeat=4):
        future = [walk(model, [*history, *more])[0][4:] for more in itertools.product("abcd", "ab")]
        assert futures.setdefault(walk(model, history)[1], future) == future
    assert len({str(future) for future in futures.values()}) == len(futures) > 10


def test_memory_does_not_grow_with_the_calls():
    model, rng = TextLM.train(PETS, 3), random.Random(0)

    def call(times):
        state = model.start()
        for _ in range(times):
            word = f"w{rng.random()}" if rng.random() < 0.5 else "cat"
            _, state = model.advance(state, word)
            model.prob([word, "the"], word)
        return tracemalloc.get_traced_memory()[1]

    tracemalloc.start()
    try:
        assert call(5000) * 1.2 > call(10_000)  # the first fills what is bounded
    finally:
        tracemalloc.stop()


def test_a_probability_of_zero_and_mistakes():
    trained = TextLM.train(PETS, 2)
    mle = TextLM(maximum_likelihood(trained.lm.counts), trained.tokenizer)
    assert walk(mle, ["the", "sat"])[0] == [0, -math.inf]
    for word, reason in (7, "0 to 6"), (-1, "0 to 6"), (True, "an integer"), ("a b", "2 tokens"):
        with pytest.raises(ValueError, match=reason):
            trained.advance(trained.start(), word)
    for state in (1, 10**6), trained.advance(trained.start(), "the"):
        with pytest.raises(ValueError, match="no state of this model"):
            trained.advance(state, "the")
    with pytest.raises(ValueError, match=r"start\(\)"):
        trained.advance(trained.start(), "<s>")


def test_prob_follows_a_model_that_is_fitted_again():
    model = TextLM.train(["a b"], 2, discount=0.5)
    assert model.prob(["a"], "b") > model.prob(["a"], "a")
    model.lm.fit([[3, 2, 2, 0]])
    assert model.prob(["a"], "a") == model.lm.prob([2], 2) > model.prob(["a"], "b")


def test_words_ids_and_membership():
    model = TextLM.train(PETS, 2, lowercase=True)
    assert model.words == ("</s>", "<unk>", "the", "cat", "sat", "ran", "dog")
    assert model.ids("The zebra\nsat") == [2, 1, 0, 4]
    assert model.ids("") == []
    assert all(word in model for word in ["cat", "CAT", "</s>", 6])
    assert not any(
        word in model
        for word in ["zebra", "<unk>", "<s>", "the cat", "", 1, 7, None, "x\nthe", "the </s>"]
    )
    assert TextLM.train(["ab"], 2, tokenizer="bytes").ids("a\n") == [97, 10]


def test_scores_give_each_tokens_nll(prose, chunking):
    model, texts = TextLM.train(prose[:20], 3), [prose[21], "", prose[22]]
    assert model.scores(texts).token_nll is None
    assert model.scores([], per_token=True).token_nll == []
    first, empty, last = model.scores(texts, per_token=True).token_nll
    assert len(empty) == 0
    for nll, line in (first, prose[21]), (last, prose[22]):
        assert_array_equal(nll, model.lm.nll([*model.ids(line), 0]))


@pytest.mark.parametrize("length", [0, 1, 299, 300, 301, 5000, 40_000])
def test_a_sentence_of_any_length_scores_as_in_a_batch(length, prose):
    model = TextLM.train(prose, 5, tokenizer="verbatim")
    text = " ".join(random.Random(length).choices(" ".join(prose).split(), k=length))
    assert model.perplexity(text) == approx(model.perplexities([text])[0], rel=1e-12, abs=0)


def test_a_state_is_refused_by_any_other_model(prose):
    model = TextLM.train(prose, 3)
    model.save("trained")
    model.compile("compiled")
    model.compile("quantized", quantize=8)
    model.compile("rougher", quantize=4)
    state = walk(model, ["the"])[1]
    for again in TextLM.load("trained"), TextLM.load("compiled"), pickle.loads(pickle.dumps(model)):
        assert again.advance(state, "boats") == model.advance(state, "boats")
    models = [
        model,
        TextLM.train(prose[1:], 3),
        TextLM.train(prose, 3, discount=0.5),
        TextLM.train([line.replace("e", "E") for line in prose], 3),
        model.pruned([0, 0, 1]),
        TextLM.load("quantized"),
        TextLM.load("rougher"),
    ]
    for one, other in itertools.permutations(models, 2):
        with pytest.raises(ValueError, match="no state of this model"):
            other.advance(one.start(), "the")
