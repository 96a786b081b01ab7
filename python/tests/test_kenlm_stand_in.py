"""`tinyllm.kenlm` by hand arithmetic. `peers/` compares it with the real module."""

import copy
import math
import os
import pickle

import pytest
from pytest import approx

from tinyllm import kenlm
from tinyllm.text import TextLM


def word_by_word(model, words, bos=True):
    state, scores = kenlm.State(), []
    (model.BeginSentenceWrite if bos else model.NullContextWrite)(state)
    for word in words:
        scores.append(model.BaseFullScore(state, word, state))
    return scores


@pytest.mark.parametrize("name", ["source.arpa", "probing.bin", "trie.bin"])
def test_by_hand(name, course):
    model = pickle.loads(
        pickle.dumps(kenlm.LanguageModel(course / "fixtures/kenlm" / name, kenlm.Config()))
    )
    assert (model.order, model.path) == (3, os.fsencode(course / "fixtures/kenlm" / name))
    assert repr(model) == f"<Model from b'{name}'>"
    terms = [(-0.25, 2, False), (-0.125, 3, False), (-2.125, 1, True), (-0.75, 1, False)]
    expected = [approx(term, abs=1e-14) for term in terms]
    assert list(model.full_scores(b"a\nb  z")) == expected
    assert word_by_word(model, ["a", "b", "z", "</s>"]) == expected
    for found, total in [
        (model.score("a b z"), -3.25),
        (model.score("a b z </s>", eos=False), -3.25),
        (model.score("<s> a b z", bos=False), -3.25),
        (model.score("a b", bos=False, eos=False), -0.875),
        (model.score(""), -1.25),
        (model.score("", False, False), 0),
        (math.log10(model.perplexity("a b z")), 3.25 / 4),
    ]:
        assert found == approx(total, abs=1e-14)
    assert [w in model for w in ("a", b"a", "<s>", "</s>", "<unk>", "z", "")] == [True] * 4 + [
        False
    ] * 3


def test_states_compare_hash_and_copy(course):
    model = kenlm.Model(course / "fixtures/kenlm/source.arpa")
    start = kenlm.State()
    out = kenlm.State()
    model.BeginSentenceWrite(start)
    model.BaseScore(start, "a", out)
    saved = out.__copy__()
    assert saved == copy.copy(out) == copy.deepcopy(out) == out.__deepcopy__()
    assert saved == out != start and hash(saved) == hash(out) and (saved < start) != (saved > start)
    model.NullContextWrite(out)
    assert out == kenlm.State() != saved


def test_errors(write):
    for path in "missing", write("text", "no model"):
        with pytest.raises(OSError, match=path):
            kenlm.Model(path)
    TextLM.train(["a"], 2).save("m")
    with pytest.raises(TypeError):
        kenlm.Model("m").score(["a"])
    assert kenlm.Model("m").score("<s>", bos=False, eos=False) == -99


@pytest.mark.parametrize(
    "how",
    [
        {"tokenizer": "verbatim"},
        {"lowercase": True, "strip_punctuation": True},
        {"tokenizer": "chars"},
        {"tokenizer": "bytes", "lines": True},
        {"tokenizer": "bytes"},
    ],
)
def test_a_directory_applies_its_own_tokenizer(how, prose):
    own = TextLM.train(prose[:20], 3, **how)
    own.save("m")
    model = kenlm.Model("m")
    for line in *prose[18:], "The , end":
        expected = approx(own.logprob(line) / math.log(10), rel=1e-12, abs=0)
        assert model.score(line) == expected
        assert (
            sum(score.log_prob for score in word_by_word(model, [*line.split(), "</s>"]))
            == expected
        )


def test_an_exported_file_is_read_as_kenlm_reads_it():
    TextLM.train(["a b"], 2, lowercase=True).export("m.arpa")
    assert "A" not in kenlm.Model("m.arpa") and "A" in TextLM.load("m.arpa")
