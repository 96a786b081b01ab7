import math
import random
import string
import tracemalloc
from fractions import Fraction as F
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from tinyllm.common.memory import BYTES_PER_GRAM
from tinyllm.estimators.mixing import likeliest_weights
from tinyllm.lm.baselines import maximum_likelihood
from tinyllm.text import Corpus, TextLM

TEXTS = [["a b c", "a b a b", "c a b c"], ["a d", "d b a", "b a d d"], ["e"]]
WITH_UNK = [["a <unk> c", "a b <unk> <unk>", "c a b"], ["<unk> d", "d b <unk> a d"], ["e <unk> a"]]
GAPS = """\\data\\
ngram 1=5
ngram 2=1
ngram 3=1
ngram 4=1
\\1-grams:
-0.3 <s> -0.2
-0.4 </s>
-0.5 a 0.1
-0.6 b -0.3
-0.7 c
\\2-grams:
-0.1 <s> a -0.5
\\3-grams:
-0.2 <s> a b -0.1
\\4-grams:
-0.1 <s> a b c
\\end\\
"""


class ExactPart:
    def __init__(self, exact, lines, n):
        self.words = [*dict.fromkeys(["</s>", "<unk>", *" ".join(lines).split()])]
        ids = [[*map(self.words.index, line.split()), 0] for line in lines]
        self.model, self.n = exact(ids, n, 0.5, len(self.words)), n
        self.grams = {tuple([*self.words, "<s>"][i] for i in gram) for gram in self.model.raw}

    def p(self, history, word, joint):
        """It reads a word that it lacks as <unk>, whose probability all such words share."""
        *ids, token = (
            -1 if w == "<s>" else self.words.index(w if w in self.words else "<unk>")
            for w in (*history, word)
        )
        p = self.model.interpolated(tuple(ids[max(len(ids) - self.n + 1, 0) :]), token)
        return p / (len(joint) - len(self.words) + 1) if token == 1 else p


@pytest.mark.parametrize("method", ["linear", "bayes"])
@pytest.mark.parametrize("orders", [(1, 1), (2, 2), (3, 1), (2, 4, 3)])
@pytest.mark.parametrize("texts", [TEXTS, WITH_UNK], ids=["plain", "with_unk"])
def test_against_exact_fractions(texts, method, orders, exact, storage, listed):
    parts = [ExactPart(exact, lines, n) for lines, n in zip(texts, orders)]
    weights = [3, 1, 2][: len(parts)]
    words = {word for part in parts for word in part.words}
    stored = {gram for part in parts for gram in part.grams} | {(word,) for word in words}

    @cache
    def p(h, word):
        if (*h, word) in stored:
            trust = list(map(F, weights))
            for t, w in enumerate(h):
                if method == "bayes" and w != "<s>":
                    trust = [x * part.p(h[:t], w, words) for x, part in zip(trust, parts)]
            return sum(x * part.p(h, word, words) for x, part in zip(trust, parts)) / sum(trust)
        after = [w for w in words if (*h, w) in stored]
        n, d = 1 - sum(p(h, w) for w in after), 1 - sum(p(h[1:], w) for w in after)
        return F(n) / d * p(h[1:], word)

    models = [TextLM.train(lines, n, discount=0.5) for lines, n in zip(texts, orders)]
    mixed = TextLM.mix(models, weights=weights, method=method)
    assert listed(mixed) == stored | {("<s>",)}
    assert mixed.mixture == (
        method,
        approx([w / sum(weights) for w in weights], abs=1e-15),
        None,
        None,
        None,
    )
    for h in {gram[:-1] for gram in stored} | {("c", "d")[: max(orders) - 1]}:
        for word in words:
            assert mixed.prob(list(h), word, bos=False) == approx(p(h, word), rel=1e-13, abs=0)
    assert [model.words for model in models] == [tuple(part.words) for part in parts]


def test_weights_by_hand():
    # 2 ln(1/4 + w/2) + ln(3/4 - w/2) is largest at w = 5/6.
    p = np.array([[3, 3, 1], [1, 1, 3]]) / 4
    assert likeliest_weights(p) == approx([5 / 6, 1 / 6], abs=1e-5)


def test_the_report_by_hand():
    # Each model gives 3/8 to its word and to </s>, and 1/4 to <unk>.
    a, b = (TextLM.train([word], 1, discount=0.75) for word in "ab")
    assert a.prob("", "a") == (1 - 0.75 + 1.5 / 3) / 2 == 3 / 8
    # Extended, each gives 1/8 to the other's word. z is unknown to both, and </s> alike in both.
    # So the likelihood is (1 + 2w)^3 (3 - 2w)^2, which is largest at w = 7/10.
    report = TextLM.mix([a, b], tune=["a a z b", "a b"]).mixture
    assert report.weights == approx([7 / 10, 3 / 10], abs=1e-5)
    assert (report.method, report.tokens) == ("linear", 7)
    assert report.part_ppl == approx([8 / 3 ** (5 / 7), 8 / 3 ** (4 / 7)], rel=1e-14, abs=0)
    assert report.ppl == approx(8 / (2.4**3 * 1.6**2 * 3**2) ** (1 / 7), rel=1e-9, abs=0)


def test_unk_has_no_say_in_the_weights():
    parts = TextLM.train(["a <unk>"], 1), TextLM.train(["b"], 1)
    assert (
        TextLM.mix(parts, tune=["a b z <unk>"]).mixture == TextLM.mix(parts, tune=["a b"]).mixture
    )


@pytest.mark.parametrize("form", ["save", "compile", "export"])
def test_a_parts_training_text_is_refused(form, prose, tinyllm, write):
    getattr(TextLM.train(prose[:10], 3), form)("domain")
    TextLM.train(prose[10:20], 3).save("general")
    command = "lm mix general domain --out mixed --tune"
    reason = tinyllm.fails(f"{command} {write('dom.txt', prose[:10])}")
    assert "domain seems to have been trained on the text" in reason
    tinyllm(f"{command} {write('dev.txt', prose[20:])}")


@pytest.mark.parametrize("method", ["linear", "bayes"])
def test_many_parts_take_the_memory_that_is_allowed_for(method):
    rng = random.Random(0)
    texts = ([" ".join(rng.choices(string.ascii_letters, k=900))] for _ in range(40))
    parts = [TextLM.train(lines, 4) for lines in texts]
    grams = sum(sum(part.lm.tables.sizes) for part in parts)
    tracemalloc.start()
    try:
        TextLM.mix(parts, weights=[1] * len(parts), method=method)
        assert tracemalloc.get_traced_memory()[1] < 2 * BYTES_PER_GRAM["mix"] * grams
    finally:
        tracemalloc.stop()


def test_the_reported_perplexities_are_the_models_own(babble):
    models = [TextLM.train(babble(1, 50, letters), 3) for letters in ("abcdef", "fedcba")]
    dev = babble(2, 30, "abcdef") + babble(3, 10, "fedcba")
    mixed = TextLM.mix(models, tune=iter(dev))
    found = [model.evaluate(dev)["ppl"] for model in (*models, mixed)]
    assert [*mixed.mixture.part_ppl, mixed.mixture.ppl] == approx(found, rel=1e-12, abs=0)
    assert found[2] < found[0] < found[1]


@pytest.mark.parametrize("method", ["linear", "bayes"])
def test_any_kind_of_part_gives_a_model_that_sums_to_one(
    method, babble, write, sums_to_one, listed
):
    model = TextLM.train(babble(1, 80), 5, tokenizer="verbatim")
    model.compile("rough", quantize=2)
    model.pruned([1, 1, 2]).export("pruned.arpa")
    mixed = TextLM.mix(
        ["rough", Path("pruned.arpa"), write("gaps.arpa", GAPS)], weights=[1, 2, 9], method=method
    )
    sums_to_one(mixed, [*babble(1, 9), *babble(2, 9), "a b c a"])
    grams = listed(mixed)
    assert all(gram[1:] in grams and gram[:-1] in grams for gram in grams if len(gram) > 1)


def test_a_file_that_lacks_suffixes_and_is_not_normalised(write):
    part = TextLM.load(write("gaps.arpa", GAPS))
    mixed = TextLM.mix([part, part], weights=[1, 1])
    assert mixed.lm.tables.sizes == [5, 3, 2, 1]
    for context in [], ["a"], ["a", "b"], ["b", "a", "b"]:
        p = np.exp(part.lm.logprobs(part.ids(" ".join(context))))
        assert [mixed.prob(context, w) for w in ("a", "b", "c")] == approx(
            p[2:] / p.sum(), rel=1e-12, abs=0
        )


def test_histories_that_every_token_follows(sums_to_one):
    texts = ["a a", "a <unk> a", "<unk> <unk>", "a"] * 9
    models = [TextLM.train(texts[:stop], 3) for stop in (4, 36)]
    sums_to_one(TextLM.mix(models, weights=[1, 1]), texts[:4])


def test_bytes_and_long_repeats(sums_to_one):
    models = [TextLM.train([text * 3000], 8, tokenizer="bytes") for text in ("abc", "abd")]
    sums_to_one(TextLM.mix(models, tune=["abcabd"]), ["abc" * 4, "abdabdabx"])


def test_the_command(tinyllm, write, babble):
    for name, letters in ("a", "abcdef"), ("b", "gfedcb"):
        tinyllm.train(write("t.txt", babble(1, 50, letters)) + " --tokenizer words", out=name)
    expected = TextLM.mix(["a", "b"], tune=Corpus(write("dev.txt", babble(2, 20))), method="linear")
    expected.compile("expected")
    expected.export("expected.arpa")
    for out in "mixed", "mixed.arpa":
        result = tinyllm(f"lm mix a b --tune dev.txt --method linear --out {out}")
        assert result.items() >= expected.mixture._asdict().items()
    assert tinyllm.files("mixed") == tinyllm.files("expected")
    assert Path("mixed.arpa").read_text() == Path("expected.arpa").read_text()
    assert tinyllm("lm mix mixed.arpa a --weights 1 3 --out again")["weights"] == [0.25, 0.75]

    plain = write("gaps.arpa", GAPS)
    reason = tinyllm.fails(f"lm mix a {plain} --weights 1 1 --out never")
    assert "the tokenizer is words in a, but verbatim in gaps.arpa" in reason
    tinyllm(f"lm mix a {plain} --weights 1 1 --out both --tokenizer words")
    assert "counts would be lost" in tinyllm.fails("lm mix a b --weights 1 1 --out a")
    assert "also an input" in tinyllm.fails("lm mix a mixed --weights 1 1 --out mixed")
    assert "2 numbers" in tinyllm.fails("lm mix a b --weights 1 --out never")
    tinyllm.fails("lm mix a b --out never", status=2)
    assert not Path("never").exists()


@pytest.mark.parametrize(
    ("how", "reason"),
    [
        ({}, "either"),
        ({"weights": [1, 1], "tune": ["a"]}, "either"),
        ({"weights": [1, 0]}, "above 0"),
        ({"weights": [1, math.nan]}, "above 0"),
        ({"weights": 0.5}, "2 numbers"),
        ({"weights": [1, 1], "method": "log"}, "linear or bayes"),
        ({"tune": [""]}, "no token"),
    ],
)
def test_bad_choices(how, reason):
    with pytest.raises(ValueError, match=reason):
        TextLM.mix([TextLM.train(["a"], 2)] * 2, **how)


def test_models_that_cannot_be_mixed():
    model = TextLM.train(["a"], 2)
    for models, reason in (
        ([model], "two or more"),
        ("ab", "a list"),
        ([model, model.lm], "a list"),
        ([model, TextLM.train(["a"], 2, lowercase=True)], "but words, lowercase in model 2"),
        ([model, TextLM(maximum_likelihood(model.lm.counts), model.tokenizer)], "probability of 0"),
    ):
        with pytest.raises(ValueError, match=reason):
            TextLM.mix(models, weights=[1, 1])


def test_a_file_of_unigrams_is_not_accused_of_knowing_the_tuning_text(babble, write):
    lines = [f"{math.log10(1 / 13)} {word}" for word in ["</s>", *"abcdefghijkl"]]
    write("flat.arpa", ["\\data\\", "ngram 1=13", "\\1-grams:", *lines, "\\end\\"])
    other = TextLM.train(babble(0, 200), 2, tokenizer="verbatim")
    mixed = TextLM.mix(["flat.arpa", other], tune=babble(1, 200))
    assert mixed.mixture.part_ppl[0] == approx(13, rel=1e-12, abs=0)
