import math
import pickle
import random
import string
from fractions import Fraction as F
from itertools import product

import numpy as np
import pytest
from pytest import approx

from tinyllm.estimators.tuning import LEAST, tune
from tinyllm.lm import smoothers
from tinyllm.lm.ngram import NGramLM
from tinyllm.text import Corpus, TextLM

A, B, C = 0, 1, 2


def stream(*sequences):
    return [np.array([symbol for ids in sequences for symbol in (-1, *ids)])]


def tuned(lm, symbols, **how):
    return NGramLM.from_tables(tune(lm.tables, symbols, **how))


def test_a_tuned_discount_by_hand(fitted):
    # p(b) = (D2 / 2) / 2 is likeliest at 1/5. No gram pays D1 or D3, so they stay.
    lm = tuned(fitted([[A, A]], 1, 0.5, 2), stream([A, A, B, A, A]))
    assert lm.discounts(1) == approx((0.5, 4 / 5, 0.5), abs=1e-3)


@pytest.mark.parametrize("n", [1, 2, 3])
def test_tuned_discounts_give_the_oracles_model_and_none_nearby_is_better(
    n, storage, fitted, exact, babble
):
    train, dev = ([[ord(w) - 97 for w in line.split()] for line in babble(s, 40)] for s in (1, 2))
    lm, oracle = tuned(fitted(train, n, "modified", 13), stream(*dev)), exact(train, n, 0.5, 13)
    oracle.discounts = {k: list(map(F, lm.discounts(k))) for k in range(1, n + 1)}
    asked = [(ids[:t], token) for ids in dev for t, token in enumerate(ids)]
    for context, token in asked:
        assert lm.prob(context, token) == approx(oracle.prob(context, token), rel=1e-13, abs=0)

    def likelihood():
        return sum(math.log(oracle.prob(*query)) for query in asked)

    best = likelihood()
    for discounts, j, step in product(oracle.discounts.values(), range(3), [F(-1, 40), F(1, 40)]):
        assert LEAST <= discounts[j] <= j + 1
        if LEAST <= discounts[j] + step <= j + 1:
            discounts[j] += step
            assert likelihood() <= best + 1e-9
            discounts[j] -= step


def test_an_unknown_word_counts_a_quarter_unless_unk_was_counted(fitted):
    # As above, p(b) = D2 / 4. Four of b now weigh 1, so it is likeliest at 1/5 again.
    lm = tuned(fitted([[A, A]], 1, 0.5, 2), stream([A, B] * 4), unk=B)
    assert lm.discounts(1)[1] == approx(4 / 5, abs=1e-3)
    # Counted once, b has (1 - D1 / 2 + D2 / 2) / 3, and is tuned to its full share of 1/2.
    lm = tuned(fitted([[A, A, B]], 1, 0.5, 2), stream([A, B] * 4), unk=B)
    assert lm.prob([], B) == approx(1 / 2, abs=1e-3)


def test_a_tuned_model_is_written_as_tables_only(babble):
    model = TextLM.train(babble(1, 60), 3)
    tuned, test = pickle.loads(pickle.dumps(model.tuned(babble(2, 60)))), babble(3, 9)
    for save in tuned.save, tuned.lm.save:
        with pytest.raises(ValueError, match="cannot hold tuned discounts"):
            save("counts")
    assert tuned.lm.discounts(2) != model.lm.discounts(2)
    assert tuned.count("b e") == model.count("b e") > 0
    tuned.compile("compiled")
    tuned.export("tuned.arpa")
    assert TextLM.load("compiled").info()["orders"] == tuned.info()["orders"]
    assert TextLM.load("compiled").evaluate(test) == tuned.evaluate(test)
    assert TextLM.load("tuned.arpa").perplexities(test) == approx(
        tuned.perplexities(test), rel=1e-6, abs=0
    )
    for pruned in tuned.pruned([0, 1]), tuned.pruned(max_grams=60):
        assert pruned.info()["orders"][1]["discounts"] == list(tuned.lm.discounts(2))


@pytest.mark.parametrize("how", ["", "--prune 0 1", "--max-grams 70"])
def test_the_commands_tune_as_python_does(how, tinyllm, write, babble):
    tinyllm.train(write("train.txt", babble(1, 60)) + " --tokenizer words")
    model = TextLM.load("m").tuned(Corpus(write("dev.txt", babble(2, 60))))
    {"": lambda: model, "--prune 0 1": lambda: model.pruned([0, 1])}.get(
        how, lambda: model.pruned(max_grams=70)
    )().compile("expected")
    tinyllm(f"lm compile --model m --tune dev.txt --out c {how}")
    assert tinyllm.files("c") == tinyllm.files("expected")
    assert "also an input" in tinyllm.fails("lm export --model m --tune dev.txt --out dev.txt")
    assert "needs counts" in tinyllm.fails("lm export --model c --tune dev.txt --out x.arpa")


def test_texts_that_cannot_be_tuned_on(write, monkeypatch):
    model = TextLM.train(Corpus(write("train.txt", ["a b"])), 2)
    with pytest.raises(ValueError, match="no token"):
        model.tuned([""])
    with pytest.raises(ValueError, match=r"is made from .*train.txt"):
        model.tuned(Corpus("./train.txt"))
    monkeypatch.setattr("tinyllm.text.refining.MAX_SYMBOLS", 5)
    with pytest.raises(ValueError, match="give a sample"):
        model.tuned(["a b", "a b"])


@pytest.mark.parametrize("n", [1, 2, 3, 5])
def test_the_training_text_is_known_by_its_lack_of_new_grams(n, prose):
    model = TextLM.train(prose[:22], n)
    for text in prose[:22], prose[:24], prose[4:7]:
        with pytest.raises(ValueError, match="seems to have been trained on"):
            model.tuned(text)
    model.tuned(prose[22:])


def test_text_that_merely_repeats_itself_still_tunes(babble):
    passages = babble(0, 300, string.ascii_letters)
    train, dev = (random.Random(seed).choices(passages, k=900) for seed in (1, 2))
    model = TextLM.train(train, 5)
    assert model.tuned(dev).evaluate(dev)["ppl"] < model.evaluate(dev)["ppl"]


def test_a_tuning_text_that_does_not_fit_the_budget_is_refused_first(tinyllm, write, babble):
    tinyllm.train(write("train.txt", babble(1, 60)) + " --tokenizer words", n=5)
    write("dev.txt", babble(2, 100) * 1000)
    reason = tinyllm.fails("lm compile --model m --tune dev.txt --memory 200M --out c")
    assert "the text to tune on" in reason and "tune on a sample" in reason


def test_compare_learns_from_the_tuning_text_alone(tinyllm, write, babble):
    for seed, name in enumerate(["train.txt", "dev.txt", "test.txt"]):
        write(name, babble(seed, 60))
    command = "lm compare --train train.txt --data test.txt --tokenizer words --n 2"
    plain = tinyllm(command)["results"]
    rows = tinyllm(f"{command} --tune dev.txt")["results"]
    assert [row for row in rows if row in plain] == plain
    assert (
        "interpolation  absolute 0.75  KN 0.75  original KN  modified KN  tuned KN" in tinyllm.out
    )
    model, dev = TextLM.train(Corpus("train.txt"), 2), Corpus("dev.txt")
    counts, ids = model.lm.counts, [[*model.ids(line), 0] for line in babble(1, 60)]
    expected = {
        "interpolation": smoothers.linear_interpolation(
            counts, smoothers.learned_weights(counts, stream(*ids))
        ),
        "absolute": smoothers.absolute_discounting(counts),
        "original_kn": smoothers.original_kneser_ney(counts),
        "tuned_kn": model.tuned(dev).lm,
    }
    assert {row["estimator"]: row["ppl"] for row in rows if row not in plain} == {
        name: TextLM(lm, model.tokenizer).evaluate(Corpus("test.txt"))["ppl"]
        for name, lm in expected.items()
    }
    assert "is judged on" in tinyllm.fails(f"{command} --tune test.txt")
    assert "is trained on" in tinyllm.fails(f"{command} --tune train.txt")


def test_new_words_show_that_a_text_is_new_to_a_unigram_model():
    train = [f"the old{i}" for i in range(200)]
    dev = [f"the old{i} new{i}" for i in range(100)]
    model = TextLM.train(train, 1)
    assert model.tuned(dev).evaluate(dev)["ppl"] < model.evaluate(dev)["ppl"]
    assert TextLM.mix([TextLM.train(train, 3), model], tune=dev).mixture.tokens == 300
