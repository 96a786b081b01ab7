import itertools
import random
from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

from tinyllm.estimators.pruning_by_count import prune
from tinyllm.lm.ngram import NGramLM
from tinyllm.text import Corpus, TextLM

HAND = [[0, 1, 2], [0, 1, 0, 1], [2, 0, 1, 2]]


def corpus(seed, size=5):
    rng = random.Random(seed)
    weights = [1 / rank**2 for rank in range(1, size + 1)]
    return [rng.choices(range(size), weights, k=rng.randint(1, 12)) for _ in range(25)]


def contexts(n, size):
    return [list(c) for length in range(n) for c in itertools.product(range(size), repeat=length)]


@pytest.fixture
def model(babble, write):
    write("dev.txt", babble(1, 10))
    return TextLM.train(Corpus(write("train.txt", babble(0, 40))), 2)


PETS = ["the cat sat", "the cat ran", "the dog sat"]


@pytest.fixture
def pets():
    model = TextLM.train(PETS, 2, discount=0.5)
    model.save("m")
    return model


@pytest.mark.parametrize("reserved", [None, 1])
@pytest.mark.parametrize("limits", [[0], [0, 1], [0, 0, 2], [1, 2, 3], [7], [999]])
def test_pruning_is_its_definition(limits, reserved, storage, exact, fitted):
    sequences = [[(token + 1) % 8 for token in sequence] for sequence in corpus(3, 8)]
    oracle = exact(sequences, 3, "modified", 9)
    full = fitted(sequences, 3, "modified", 9).tables
    tables, tokens = prune(full.counts, full.estimated, limits, reserved=reserved)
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
    with pytest.raises(
        ValueError,
        match=r"^(pruning takes (a list|1 to 2)|a threshold must be|.*entropy=)",
    ):
        prune(fitted(HAND, 2).counts, [None, None], limits)


@pytest.mark.parametrize("how", [{}, {"thresholds": [0, 1], "max_grams": 30}])
def test_pruning_takes_one_rule(model, how):
    with pytest.raises(ValueError, match="pruning takes thresholds"):
        model.pruned(**how)


def test_pruned_words_leave_the_vocabulary_and_bytes_stay(pets, tinyllm, write):
    assert tinyllm("lm compile --model m --out c --prune 0 1")["grams"] == [6, 3]
    assert tinyllm("lm export --model m --out m.arpa --prune 1")["vocab_size"] == 5
    pruned = pets.pruned([1])
    assert pruned.tokenizer.names() == ["</s>", "<unk>", "the", "cat", "sat"]
    assert sum(p for _, p in pruned.predict("the")) == approx(
        1 - pruned.prob("the", "<unk>"), rel=1e-12, abs=0
    )
    assert pruned.evaluate(PETS)["oov"] == 2
    assert TextLM.load("m.arpa").perplexity(PETS[2]) == approx(
        pruned.perplexity(PETS[2]), rel=1e-7, abs=0
    )
    assert pets.pruned([9]).tokenizer.names() == ["</s>", "<unk>"]
    for model in "c", "m.arpa":
        assert "needs counts" in tinyllm.fails(f"lm compile --model {model} --out d --prune 1")
    assert "never decrease" in tinyllm.fails("lm compile --model m --out d --prune 1 0")
    tinyllm.train(write("a", PETS))
    assert tinyllm("lm compile --model m --out c --prune 2")["vocab_size"] == 256
