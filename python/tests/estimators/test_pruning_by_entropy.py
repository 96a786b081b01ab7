import math
from collections import Counter
from fractions import Fraction as F
from functools import cache
from itertools import combinations, product

import numpy as np
import pytest
from pytest import approx

from tinyllm.arrays.by_order import ByOrder
from tinyllm.estimators.pruning_by_entropy import loss_per_visit, visits
from tinyllm.estimators.union import Part, Union
from tinyllm.text import TextLM

HAND = ["a b c", "a b a b", "c a b c", "b a b c"]

NAMES = "</s>", "<unk>", "a", "b", "c", "<s>"


def without_counts(model):
    model.compile("compiled")
    return TextLM.load("compiled")


def backing_off(stored_p, kept):
    """The model in which each kept gram has `stored_p(h, w, lower)`."""

    @cache
    def p(h, w):
        if not h or (*h, w) in kept:
            return stored_p(h, w, p(h[1:], w) if h else F(1, 5))
        after = [v for v in range(5) if (*h, v) in kept]
        return (
            F(1 - sum(p(h, v) for v in after)) / (1 - sum(p(h[1:], v) for v in after)) * p(h[1:], w)
        )

    return p


@pytest.mark.parametrize("from_counts", [True, False])
@pytest.mark.parametrize("size", [6, 7, 10, 15, 20])
def test_probabilities_against_exact_fractions(size, from_counts, exact, storage, listed):
    oracle = exact([[*map(NAMES.index, line.split()), 0] for line in HAND], 3, 0.5, 5)
    model = TextLM.train(HAND, 3, discount=0.5)
    pruned = (model if from_counts else without_counts(model)).pruned(max_grams=size)
    kept = {tuple(-1 if w == "<s>" else NAMES.index(w) for w in gram) for gram in listed(pruned)}
    assert len(kept) == size

    a = dict(oracle.adjusted)
    for gram in sorted(a, key=len, reverse=True):
        if gram not in kept:
            a[gram[1:]] += a[gram] - 1

    def from_handed_down_counts(h, w, lower):
        after = {gram[-1]: count for gram, count in a.items() if gram[:-1] == h}
        own = after[w] - F(1, 2) if w in after else 0
        return (own + F(len(after), 2) * lower) / sum(after.values())

    p = backing_off(
        from_handed_down_counts if from_counts else lambda h, w, _: oracle.interpolated(h, w), kept
    )
    for h in {gram[:-1] for gram in oracle.raw}:
        expected = [p(h, w) for w in range(5)]
        assert pruned.tables.distribution(h) == approx(expected, rel=1e-13, abs=0)


@pytest.mark.parametrize("n", [2, 3, 4])
def test_visits_approach_the_stationary_distribution(n, exact, monkeypatch):
    oracle = exact([[*map(NAMES.index, line.split()), 0] for line in HAND], n, 0.5, 5)
    chances, p = {(-1,): 1.0}, cache(oracle.interpolated)
    for _ in range(60):
        before, chances = chances, Counter()
        for (h, chance), w in product(before.items(), range(5)):
            chances[(*h, w)[1 - n :] if w else (-1,)] += chance * p(h, w)
    monkeypatch.setattr("tinyllm.estimators.pruning_by_entropy.STEPS", 60)
    tables = TextLM.train(HAND, n, discount=0.5).lm.tables
    union = Union([Part(tables, np.arange(5))], 5)
    found = visits(union.trie, union.suffix, ByOrder.of([np.zeros(2), *union.probabilities(0)]), 0)
    for k in range(1, n):
        grams = map(tuple, union.trie.columns(k, slice(1, None)).T.tolist())
        expected = [sum(x for h, x in chances.items() if h[-k:] == gram) for gram in grams]
        assert found[k][1:] == approx(expected, abs=1e-6)


def test_the_loss_is_the_divergence_of_the_whole_distribution():
    # Only a is stored, with 1/2; the lower order gives 1/4, 1/4 and 1/2. So b = (1/2) / (3/4).
    before, after = [1 / 2, 1 / 6, 1 / 3], [1 / 4, 1 / 4, 1 / 2]
    divergence = sum(p * math.log(p / q) for p, q in zip(before, after))
    found = loss_per_visit(np.array([1 / 2]), np.array([1 / 4]), np.array([1.0]))
    assert found == approx([divergence], rel=1e-14, abs=0)


def test_from_tables_it_finds_the_bigrams_that_a_full_search_does(exact, listed):
    oracle = exact([[*map(NAMES.index, line.split()), 0] for line in HAND], 2, 0.5, 5)
    bigrams = [gram for gram in oracle.raw if len(gram) == 2]

    steps = np.array(
        [[float(oracle.interpolated((h or -1,), w)) for w in range(5)] for h in range(5)]
    )
    often = dict(zip([-1, 1, 2, 3, 4], np.linalg.matrix_power(steps, 99)[0]))  # </s> leads to <s>

    def divergence(kept):
        p = backing_off(lambda h, w, _: oracle.interpolated(h, w), set(kept))
        full = oracle.interpolated
        return sum(
            often[h] * full((h,), w) * math.log(full((h,), w) / p((h,), w))
            for h in (-1, 2, 3, 4)
            for w in range(5)
        )

    model = without_counts(TextLM.train(HAND, 2, discount=0.5))
    for room in 1, 2, 3:
        best = min(combinations(bigrams, room), key=divergence)
        found = {gram for gram in listed(model.pruned(max_grams=6 + room)) if len(gram) == 2}
        assert found == {tuple(NAMES[i] for i in gram) for gram in best}


@pytest.mark.parametrize("kind", ["trained", "compiled", "quantized"])
@pytest.mark.parametrize("n", [2, 3, 5])
def test_size_closure_and_sums(n, kind, babble, storage, listed, sums_to_one):
    model = TextLM.train(babble(n, 60), n)
    if kind != "trained":
        model.compile("c", quantize=4 if kind == "quantized" else None)
        model = TextLM.load("c")
    everything = listed(model)
    for size in 15, 16, 40, len(everything) - 1:
        pruned = model.pruned(max_grams=size)
        grams = listed(pruned)
        assert len(grams) == size and grams < everything
        assert all(gram[1:] in grams and gram[:-1] in grams for gram in grams if len(gram) > 1)
        sums_to_one(pruned, babble(n, 3) + babble(9, 3))
    assert listed(model.pruned(max_grams=len(everything))) == everything


def test_counts_beat_cut_offs_and_tables(babble, listed):
    letters = [f"w{i}" for i in range(200)]
    model, test = TextLM.train(babble(1, 1500, letters), 3), babble(2, 1500, letters)
    cut = model.pruned([0, 8])
    size = len(listed(cut))
    ours, blind = (
        m.pruned(max_grams=size).evaluate(test)["ppl"] for m in (model, without_counts(model))
    )
    assert ours < min(blind, cut.evaluate(test)["ppl"])


def test_the_header_counts_markers_that_are_no_tokens(listed, prose):
    model = TextLM.train(prose, 3, tokenizer="bytes")
    assert len(listed(model.pruned(max_grams=400), ids=True)) == 400
    with pytest.raises(ValueError, match="the unigrams alone are 259"):
        model.pruned(max_grams=258)
    words = TextLM.train(prose, 3)
    assert len(listed(words.pruned(max_grams=400), ids=True)) == 400


def test_the_commands(tinyllm, write, babble, listed):
    tinyllm.train(write("train.txt", babble(1, 60)) + " --tokenizer words")
    tinyllm("lm export --model m --out m.arpa")
    for source in "m", "m.arpa":
        assert (
            sum(
                tinyllm(f"lm compile --model {source} --max-grams 50 --quantize 8 --out c")["grams"]
            )
            < 50
        )
        assert len(listed(TextLM.load("c"))) == 50
    tinyllm.fails("lm export --model m --max-grams 50 --prune 0 1 --out never", status=2)
    assert "--max-grams is 5, but" in tinyllm.fails("lm export --model m --max-grams 5 --out never")


@pytest.mark.parametrize("how", [{}, {"thresholds": [0], "max_grams": 9}, {"max_grams": 9.5}])
def test_bad_arguments(how):
    with pytest.raises(ValueError, match="max_grams"):
        TextLM.train(HAND, 2).pruned(**how)


@pytest.mark.parametrize("from_counts", [True, False])
def test_a_threshold_is_the_share_by_which_perplexity_rises(
    from_counts, exact, listed, monkeypatch
):
    """In one round, each bigram's loss is a relative entropy, which is worked out here in full."""
    monkeypatch.setattr("tinyllm.estimators.pruning_by_entropy.ROUNDS", 1)
    monkeypatch.setattr("tinyllm.estimators.pruning_by_entropy.STEPS", 60)
    oracle = exact([[*map(NAMES.index, line.split()), 0] for line in HAND], 2, 0.5, 5)
    bigrams, p = {gram for gram in oracle.raw if len(gram) == 2}, oracle.interpolated
    if from_counts:
        totals = {h: sum(oracle.raw[x] for x in bigrams if x[0] == h) for h, _ in bigrams}
        share = {h: (total - 0.5) / sum(totals.values()) for h, total in totals.items()}
    else:
        moves = np.array([[float(p((h or -1,), w)) for w in range(5)] for h in range(5)])
        share = dict(zip([-1, 1, 2, 3, 4], np.linalg.matrix_power(moves, 200)[0]))

    def rise(gram):
        h, without = gram[:1], backing_off(lambda h, w, _: p(h, w), bigrams - {gram})
        lost = sum(p(h, w) * math.log(p(h, w) / without(h, w)) for w in range(5))
        return math.expm1(share[gram[0]] * lost)

    rises = {tuple(NAMES[symbol] for symbol in gram): rise(gram) for gram in bigrams}
    model = TextLM.train(HAND, 2, discount=0.5)
    model = model if from_counts else without_counts(model)
    for threshold in (x * factor for x in rises.values() for factor in (0.999, 1.001)):
        kept = {gram for gram in listed(model.pruned(entropy=threshold)) if len(gram) == 2}
        assert kept == {gram for gram, x in rises.items() if x >= threshold}


def test_a_threshold_keeps_what_its_grams_need(babble, listed, sums_to_one, tinyllm):
    model, sizes = TextLM.train(babble(0, 300), 4), []
    for threshold in 1e-5, 1e-4, 1e-3, 1e-2:
        grams = listed(pruned := model.pruned(entropy=threshold))
        assert all({x[1:], x[:-1]} <= grams for x in grams if len(x) > 1)
        sums_to_one(pruned, babble(1, 5))
        sizes.append(len(grams))
    assert sizes == sorted(set(sizes), reverse=True)
    model.save("m")
    assert (
        sum(tinyllm("lm compile --model m --prune-entropy 1e-2 --out c")["grams"]) == sizes[-1] - 2
    )
    for wrong in 0, -1, 2, "1e-7", math.nan:
        with pytest.raises(ValueError, match="is a share above 0"):
            model.pruned(entropy=wrong)


def test_a_threshold_leaves_a_unigram_model_without_counts_whole():
    model = without_counts(TextLM.train(HAND, 1))
    assert model.pruned(entropy=1e-7).logprob("a b") == model.logprob("a b")
