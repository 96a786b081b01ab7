"""Every route to a score gives the same number."""

import json
import math
import random

import pytest
from pytest import approx

from tinyllm.text import Corpus, TextLM

SUBWORDS = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {
        "type": "WordLevel",
        "vocab": {token: i for i, token in enumerate("b?aAcd")},
        "unk_token": "?",
    },
}
# A bigram of "a b" with D = 1/2 and V = 4. Each of a, b and </s> follows one other symbol.
UNIGRAM = (1 / 2) / 3 + (1 / 2) / 4
SEEN, UNSEEN = 1 / 2 + UNIGRAM / 2, UNIGRAM / 2


def records(texts):
    return [json.dumps({"text": text}) for text in texts]


@pytest.mark.parametrize("form", ["trained", "saved", "compiled", "exported"])
@pytest.mark.parametrize(
    ("tokenizer", "option", "source"),
    [
        ("words", None, "txt"),
        ("words", "lowercase", "jsonl"),
        ("verbatim", None, "txt"),
        ("chars", None, "txt"),
        ("chars", "lowercase", "jsonl"),
        ("bytes", None, "txt"),
        ("bytes", None, "jsonl"),
        ("bytes", "lowercase", "txt"),
        ("bytes", "lines", "txt"),
        ("t.json", None, "jsonl"),
        ("t.json", "lowercase", "txt"),
        ("t.json", "lines", "txt"),
    ],
)
def test_every_route_to_a_score_agrees(tokenizer, option, source, form, tinyllm, write):
    if tokenizer == "t.json":
        pytest.importorskip("tokenizers")
        write("t.json", json.dumps(SUBWORDS))
    rng, spaced = random.Random(0), tokenizer not in ("bytes", "chars")
    join = " ".join if spaced else "".join
    alphabet = "aaAbbcd" if spaced else "aaAbbc "
    end = ["</s>"] if tokenizer != "bytes" else ["\n"] if option == "lines" else []
    training = [join(rng.choices(alphabet, k=rng.randint(1, 9))) for _ in range(40)]
    write(f"train.{source}", training if source == "txt" else records(training))
    sentences = [rng.choices(alphabet + "z", k=length) for length in (1, 2, 3, 5, 9, 14)]
    texts = list(map(join, sentences))
    write("test.txt", texts)
    write("test.jsonl", records(texts))

    def same(expected):
        return approx(expected, rel=1e-7 if form == "exported" else 1e-12, abs=0)

    for n in 4, 2, 1:
        options = {option: True} if option else {}
        trained = TextLM.train(Corpus(f"train.{source}"), n, tokenizer=tokenizer, **options)
        path, needs = f"model-{n}", {}
        if form == "exported":
            trained.export(path, ids=tokenizer == "bytes")
            needs = {"tokenizer": tokenizer} if tokenizer == "t.json" else {}
        else:
            (trained.compile if form == "compiled" else trained.save)(path)
        model = trained if form == "trained" else TextLM.load(path, **needs)

        logprobs, sizes = [], [len(sentence + end) for sentence in sentences]
        for sentence in sentences:
            steps = []
            for i, token in enumerate(sentence + end):
                context, p = sentence[:i], trained.prob(sentence[:i], token)
                assert [model.prob(context, token), model.prob(join(context), token)] == same(
                    [p, p]
                )
                if token != "z":  # which is unknown, and so never suggested
                    label = token.lower() if option == "lowercase" else token
                    assert dict(model.predict(join(context), 256))[label] == same(p)
                steps.append(math.log(p))
            assert model.logprob(join(sentence), eos=False) == same(sum(steps[: len(sentence)]))
            logprobs.append(sum(steps))
        ppl = [math.exp(-logprob / size) for logprob, size in zip(logprobs, sizes)]
        pooled = math.exp(-sum(logprobs) / sum(sizes))

        assert list(map(model.logprob, texts)) == same(logprobs)
        assert list(map(model.perplexity, texts)) == same(ppl)
        for documents in texts, Corpus("test.jsonl"):
            assert model.evaluate(documents)["ppl"] == same(pooled)
        for data in "test.txt", "test.jsonl":
            assert model.perplexities(Corpus(data)) == same(ppl)
            flags = "--tokenizer t.json" if needs else ""
            rows = tinyllm.rows(f"lm score --model {path} --data {data} {flags}")
            assert [row["log10_prob"] * math.log(10) for row in rows] == same(logprobs)
            assert [*(row["ppl"] for row in rows), tinyllm.last["ppl"]] == same([*ppl, pooled])
        scores = model.scores(texts)
        assert (-scores.nll, scores.tokens.tolist()) == (same(logprobs), sizes)
        assert scores.logprob == same(logprobs)


@pytest.fixture(params=["words", "verbatim"])
def bigram(request):
    return TextLM.train(["a b"], 2, tokenizer=request.param, discount=0.5)


@pytest.mark.parametrize(
    ("text", "bos", "eos", "p"),
    [
        ("a </s>", True, False, SEEN * UNSEEN),
        ("a </s>", True, True, SEEN * UNSEEN),
        ("</s>", False, False, UNIGRAM),
        ("</s>", True, False, UNSEEN),
        ("<s> a", False, False, SEEN),
        ("<s> a", True, False, SEEN),
        ("<s> a b </s>", False, False, SEEN**3),
    ],
)
def test_a_typed_marker_counts_once(text, bos, eos, p, bigram):
    assert bigram.logprob(text, bos, eos) == approx(math.log(p), rel=1e-14, abs=0)


def test_an_empty_hypothesis_is_not_free(tinyllm, write):
    model = TextLM.train(["a b"], 2, discount=0.5)
    model.save("m")
    texts, p = ["", "a b", " "], [UNSEEN, SEEN**3, UNSEEN]
    rows = tinyllm.rows(f"lm score --model m --data {write('a.txt', texts)}")
    assert [10 ** row["log10_prob"] for row in rows] == approx(p, rel=1e-14, abs=0)
    assert (rows[0]["nll"], rows[0]["tokens"], rows[0]["ppl"]) == (0, 0, None)
    scores = model.scores(texts)
    assert list(map(math.exp, scores.logprob)) == approx(p, rel=1e-14, abs=0)
    assert (scores.nll[0], scores.tokens[0], scores.ppl[0]) == (0, 0, math.inf)


@pytest.mark.parametrize("flags", ["words", "words --strip-punctuation", "verbatim", "bytes"])
def test_a_batch_gives_logprob_for_every_document(flags, prose, tinyllm, write):
    tinyllm.train(f"{write('a.txt', prose)} --tokenizer {flags}")
    model = TextLM.load("m")
    texts = ["", "the ferry", " ", "\n", "\n\n", "...", "the\n\nferry\n", "</s>", "<s> </s>", ""]
    expected = approx(list(map(model.logprob, texts)), rel=1e-12, abs=0)
    rows = tinyllm.rows(f"lm score --model m --data {write('a.jsonl', records(texts))}")
    assert [row["log10_prob"] * math.log(10) for row in rows] == expected
    assert model.scores(texts).logprob == expected


def test_a_byte_model_of_whole_files_scores_text_as_after_a_newline(prose, write):
    model = TextLM.train(Corpus(write("a.txt", prose)), 2, tokenizer="bytes")
    assert model.prob("", "S") == model.lm.prob(b"\n", ord("S"))
    assert model.logprob("She") == approx(-model.lm.nll(b"\nShe")[1:].sum(), rel=1e-12, abs=0)


def test_generation_from_whole_files_begins_as_a_file_does(write):
    model = TextLM.train(Corpus(write("a.txt", ["x", "y", "y", "y"])), 2, tokenizer="bytes")
    assert model.generate("", 1, temperature=0) == "x"


@pytest.mark.parametrize("n", [2, 3, 5])
@pytest.mark.parametrize("kind", [list, tuple])
def test_a_padded_context_is_the_start_of_a_sentence(kind, n, prose):
    model = TextLM.train(prose, n)
    for padding in 2, 4:
        assert model.prob(kind(["<s>"] * padding), "The") == model.prob([], "The")
        assert model.prob(kind(["<s>"] * padding + ["The"]), "ferry") == model.prob("The", "ferry")


def test_the_unknown_word_is_never_suggested(tinyllm):
    model = TextLM.train(["a <unk>", "a <unk>", "a b"], 2)
    model.save("m")
    assert model.predict("a", 1) == [("b", approx(model.prob("a", "b"), rel=1e-12, abs=0))]
    top = tinyllm("lm predict --model m --prompt a --top 9")["top"]
    assert sorted(entry["token"] for entry in top) == ["</s>", "a", "b"]
