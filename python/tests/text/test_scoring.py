import json
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx

from tinyllm.arrays.tables import Tables
from tinyllm.lm.ngram import NGramLM
from tinyllm.text import Corpus, TextLM

# Trained on "a b" with D = 1/2. V = 4: </s>, <unk>, a, b. Each seen token follows one symbol.
SEEN = (1 - 1 / 2) / 3 + (3 / 2) / 3 / 4
UNKNOWN = (3 / 2) / 3 / 4
FOLLOWS = (1 - 1 / 2) + SEEN / 2
A_Z = [FOLLOWS, UNKNOWN / 2, SEEN]


@pytest.fixture
def ab():
    model = TextLM.train(["a b"], 2, discount=0.5)
    model.save("ab")
    return model


def test_an_unknown_word(ab, tinyllm, write, close):
    nll = -math.log(math.prod(A_Z))
    expected = {
        **{"ppl": math.exp(nll / 3), "nll_mean": nll / 3, "bpb": None, "tokens": 3, "bytes": None},
        **{"oov": 1, "ppl_known": (FOLLOWS * SEEN) ** -0.5, "sequences": 1},
    }
    assert ab.evaluate(["a z"]) == close(expected, 1e-12)
    settings = {"model": "ngram", "n": 2, "vocab_size": 4, "tokenizer": "words"}
    assert tinyllm(f"eval --model ab --data {write('t', 'a z')}") == close(
        expected | settings, 1e-12
    )
    assert tinyllm("eval --model ab/model.safetensors --data t")["oov"] == 1


def test_prob_and_logprob(ab):
    assert [ab.prob("", "a"), ab.prob("a", "z"), ab.prob(["a", "z"], "</s>")] == approx(
        A_Z, rel=1e-12, abs=0
    )
    assert (
        ab.prob("b\n", "a")
        == ab.prob("<s> a", "b")
        == ab.prob(["<s>"], "a")
        == approx(FOLLOWS, rel=1e-12, abs=0)
    )
    assert math.exp(ab.logprob("a z")) == approx(math.prod(A_Z), rel=1e-12, abs=0)
    assert math.exp(ab.logprob("a z", eos=False)) == approx(math.prod(A_Z[:2]), rel=1e-12, abs=0)
    assert math.exp(ab.logprob("a z", bos=False)) == approx(
        SEEN * math.prod(A_Z[1:]), rel=1e-12, abs=0
    )
    assert math.exp(ab.logprob("a", bos=False, eos=False)) == approx(SEEN, rel=1e-12, abs=0)
    assert math.exp(ab.logprob("")) == approx(SEEN / 2, rel=1e-12, abs=0)
    assert ab.logprob("", False, False) == ab.logprob("", eos=False) == 0
    for call, reason in [
        (lambda: ab.prob("a", "b b"), "2 tokens"),
        (lambda: ab.perplexity(["a"]), "one string"),
        (lambda: ab.perplexity(b"a"), "takes a str"),
        (lambda: TextLM(NGramLM(1, 1, 9), ab.tokenizer), "does not have the 4 ids"),
    ]:
        with pytest.raises(ValueError, match=reason):
            call()


def test_a_literal_unk_is_counted():
    model = TextLM.train(["a <unk> b"], 2)
    grams = [tuple(gram) for block in model.lm.counts.blocks() for gram in block.columns.T.tolist()]
    assert grams == [(0,), (1,), (2,), (3,), (-1, 2), (1, 3), (2, 1), (3, 0)]


def test_corpus_perplexity_is_not_a_mean_over_lines(ab, monkeypatch, write):
    """2 tokens at NLL 1 and 8 at NLL 3."""
    nll = np.array([9.0, 1, 1, 9, *[3] * 8])
    monkeypatch.setattr(Tables, "probabilities", lambda self, symbols: np.exp(-nll))
    lines = ["a", "b b b b b b b"]
    for texts in lines, Corpus(write("t", lines)):
        assert round(ab.evaluate(texts)["ppl"], 2) == 13.46
    assert ab.perplexity("\n".join(lines)) == approx(math.exp(2.6), rel=1e-12, abs=0)


@pytest.mark.parametrize("tokenizer", ["words", "verbatim", "chars", "bytes", "lines"])
def test_every_way_of_scoring_agrees(tokenizer, prose, write, chunking, close):
    how = (
        {"tokenizer": "bytes", "lines": True} if tokenizer == "lines" else {"tokenizer": tokenizer}
    )
    model = TextLM.train(prose[:20], 3, **how)
    documents = [prose[20], "", "\n".join(prose[21:24]), " ", prose[24] + "\n", "The end."]
    ppl = model.perplexities(iter(documents))
    assert_allclose(ppl, [model.perplexity(document) for document in documents], rtol=1e-12)
    assert ppl.tolist() == pickle.loads(pickle.dumps(model)).perplexities(documents).tolist()
    scores, total = model.scores(documents), model.evaluate(documents)
    assert (scores.tokens.sum(), scores.oov.sum()) == (total["tokens"], total["oov"])
    assert scores.nll.sum() == approx(total["nll_mean"] * total["tokens"], rel=1e-14, abs=0)
    assert -model.logprob(documents[2]) == approx(scores.nll[2], rel=1e-14, abs=0)
    corpus = Corpus(write("t", prose[20:]))
    assert_allclose(model.perplexities(corpus), model.perplexities(prose[20:]), rtol=1e-15)
    if tokenizer != "bytes":
        assert model.evaluate(corpus) == close(model.evaluate(prose[20:]), 1e-14)
    assert model.perplexities([]).shape == (0,)


def test_a_document_without_tokens_keeps_its_place(ab, tinyllm, write):
    assert ab.perplexities(["", "a b", " \n"]).tolist() == [
        math.inf,
        approx(1 / FOLLOWS, rel=1e-12, abs=0),
        math.inf,
    ]
    rows = tinyllm.rows(f"lm score --model ab --data {write('t', ['', 'a z'])} --per-token")
    nll = -math.log(math.prod(A_Z))
    assert rows[0] == {
        **{"line": 1, "nll": 0, "tokens": 0, "oov": 0, "ppl": None},
        "log10_prob": approx(math.log10(SEEN / 2), rel=1e-12, abs=0),
        "per_token": [],
    }
    assert rows[1].pop("per_token") == [
        {"token": token, "nll": approx(-math.log(p), rel=1e-12, abs=0), "order": order}
        for token, p, order in zip(["a", "<unk>", "</s>"], A_Z, [2, 0, 1])
    ]
    totals = {"tokens": 3, "oov": 1, "ppl": approx(math.exp(nll / 3), rel=1e-12, abs=0)}
    assert (
        rows[1]
        == {
            "line": 2,
            "nll": approx(nll, rel=1e-12, abs=0),
            "log10_prob": approx(-nll / math.log(10), rel=1e-12, abs=0),
        }
        | totals
    )
    assert tinyllm.last == tinyllm.last | totals | {"documents": 2}


def test_score_numbers_records_and_gives_deciles(tinyllm, write, prose, chunking):
    tinyllm.train(write("a", prose[:9]) + " --tokenizer words")
    write("b.jsonl", ["", *(json.dumps({"text": text}) for text in prose[9:20])])
    rows = tinyllm.rows("lm score --model m --data a b.jsonl")
    places = [("a", i) for i in range(1, 10)] + [("b.jsonl", i) for i in range(2, 13)]
    assert [(row["file"], row["line"]) for row in rows] == places
    assert tinyllm.last["deciles"] == sorted(row["ppl"] for row in rows)[1:-1:2]
    assert tinyllm.last["tokens"] == sum(len(line.split()) + 1 for line in prose[:20])
    assert tinyllm("lm score --model m --data -")["deciles"] == []


def test_a_byte_model_of_whole_files_scores_lines_as_if_after_a_newline(tinyllm, write):
    text = "Once\nab\nab\n"
    tinyllm.train(write("a", text))
    model, lm = TextLM.load("m"), NGramLM.load("m/model.safetensors")
    # The byte 255 never occurs, so it cuts the history.
    expected = lm.nll(b"\xff\nOnce")[2:].sum()
    assert tinyllm.rows("lm score --model m --data a")[0]["nll"] == approx(
        expected, rel=1e-12, abs=0
    )
    assert -model.logprob("Once") == approx(expected, rel=1e-12, abs=0) != lm.nll(b"Once").sum()
    assert -model.logprob("On", bos=False) == approx(lm.nll(b"\xffOn")[1:].sum(), rel=1e-12, abs=0)
    assert TextLM.train([text], 3, tokenizer="bytes").logprob("Once") == model.logprob("Once")
    assert tinyllm("eval --model m --data a")["ppl"] == approx(
        lm.perplexity(text.encode()), rel=1e-12, abs=0
    )
    assert (model.perplexity(""), model.logprob("")) == (math.inf, 0)

    documents = TextLM.train(["Once", "ab"], 3, tokenizer="bytes")
    assert documents.perplexity("Once") == approx(
        documents.lm.perplexity(b"Once"), rel=1e-12, abs=0
    )
    assert documents.prob("On", "c") == documents.lm.prob(b"On", ord("c"))


@pytest.mark.parametrize("tokenizer", ["words", "chars", "bytes"])
def test_a_model_applies_its_own_preprocessing(tokenizer, tinyllm, write):
    tinyllm.train(
        f"{write('a', 'the end')} --tokenizer {tokenizer} --lowercase --strip-punctuation"
    )
    raw = tinyllm(f"eval --model m --data {write('b', 'The END!')}")
    assert (raw["ppl"], raw["bpb"]) == (tinyllm("eval --model m --data a")["ppl"], None)


def test_bits_per_byte_need_every_byte(write, write_tokens, chunking):
    model = TextLM.train(["né", "non"], 2, tokenizer="chars")
    result = model.evaluate(["né", "on"])
    assert (result["tokens"], result["bytes"]) == (6, 7)
    assert result["bpb"] == approx(6 * result["nll_mean"] / math.log(2) / 7, rel=1e-12, abs=0)
    assert model.evaluate(["ne\u0301"])["bpb"] is model.evaluate(["no?"])["bpb"] is None
    assert model.evaluate(Corpus(write("a", ["né" * 40, "", "on"]), "a"))["bytes"] == 2 * 125
    for other in write("b", "ne\u0301" * 40), write_tokens("t.bin", [2], 5):
        assert model.evaluate(Corpus("a", other))["bytes"] is None


def test_info(tinyllm, write):
    tinyllm.train(write("a", ["a b c c d d d e e e e"]) + " --tokenizer words", n=1)
    info = tinyllm("lm info --model m")
    # n1..n4 = 3, 1, 1, 1, so Y = 3/5.
    order = {
        "order": 1,
        "grams": 6,
        "discounts": approx([3 / 5, 1 / 5, 3 / 5], rel=1e-12, abs=0),
        "fallback": False,
    }
    assert info == info | {"tokenizer": "words", "vocab_size": 7, "n": 1, "orders": [order]}
    assert tinyllm.lines[-2].split() == ["1", "6", "0.6000", "0.2000", "0.6000", "no"]
    model = TextLM.train(["a"], 1, lowercase=True)
    assert model.info()["orders"][0]["fallback"] is model.info()["lowercase"] is True
    assert repr(model).startswith("TextLM(<words, lowercase>, NGramLM(n=1,")
