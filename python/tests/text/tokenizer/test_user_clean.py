"""A `clean=` function that changes nothing changes no number."""

import re
from functools import partial

import pytest
from pytest import approx

from tinyllm.text import Corpus, TextLM

KINDS = [
    {"tokenizer": "bytes"},
    {"tokenizer": "bytes", "whole_files": True},
    {"tokenizer": "bytes", "whole_files": True, "lowercase": True},
    {"tokenizer": "bytes", "lines": True},
    {"tokenizer": "words"},
    {"tokenizer": "verbatim"},
    {"tokenizer": "chars"},
]
TEXTS = ["abc", "a b\r\nc é\r\n", "\ufeffa\n\n\ufeffb", "a\rb\r", "a b c\n" * 9 + "c " * 30]


def same(text):
    return text


@pytest.mark.parametrize("how", KINDS)
@pytest.mark.parametrize("text", TEXTS)
def test_every_tokenizer(how, text, write, chunking, close):
    TextLM.train(TEXTS, 3, **how).save("m")
    plain, model = TextLM.load("m"), TextLM.load("m", clean=same)
    for texts in [text], Corpus(write("a", text)):
        assert model.evaluate(texts) == close(plain.evaluate(texts), 1e-15)
        assert model.perplexities(texts).tolist() == plain.perplexities(texts).tolist()
    assert model.logprob(text) == plain.logprob(text)
    assert model.prob(text, "a") == plain.prob(text, "a")


def test_bytes_that_are_no_text_and_token_files(write, write_tokens):
    TextLM.train(["abc"], 2, tokenizer="bytes").save("m")
    plain, model = TextLM.load("m"), TextLM.load("m", clean=same)
    for texts in [b"a\xffc"], Corpus(write("a", b"a\xffc")), Corpus(write_tokens("b", b"abc", 256)):
        result = model.evaluate(texts)
        assert (result["tokens"], result["bytes"]) == (3, 3)
        assert result == plain.evaluate(texts)


def test_a_mixture_begins_a_document_in_one_way():
    TextLM.train(["ab", "ba"], 2, tokenizer="bytes").save("documents")
    TextLM.train(["b\na\na"], 2, tokenizer="bytes").save("file")
    paths = ["documents", "file"]
    plain = TextLM.mix(paths, weights=[1, 1])
    model = TextLM.mix([TextLM.load(path, clean=same) for path in paths], weights=[1, 1])
    assert model.prob("", "a") == plain.prob("", "a") == plain.prob("\n", "a", bos=False)
    assert model.logprob("a") == approx(plain.logprob("a"), rel=1e-15, abs=0)
    assert model.info() == plain.info()


def test_the_function_gets_each_line_without_its_end(write, chunking):
    TextLM.train(["abc"], 2, tokenizer="bytes").save("m")
    result = TextLM.load("m", clean="[{}]".format).evaluate(Corpus(write("a", "a\r\n\nb")))
    expected = TextLM.load("m").evaluate(Corpus(write("b", "[a]\r\n[]\n[b]")))
    assert result == expected | {"bpb": None, "bytes": None}


@pytest.mark.parametrize("how", KINDS[:2])
def test_text_that_was_changed_has_no_bits_per_byte(how, write, chunking):
    TextLM.train(TEXTS, 2, **how).save("m")
    model = TextLM.load("m", clean=lambda text: text.replace("x", ""))
    for texts in ["a", "x"], Corpus(write("a", "a\n" * 40 + "x")):
        assert model.evaluate(texts)["bpb"] is None


def test_models_that_share_any_callable_mix():
    TextLM.train(["a 0"], 2).save("a")
    TextLM.train(["b 0"], 2).save("b")
    zeroed = partial(re.sub, r"\d", "0")
    parts = [TextLM.load(name, clean=zeroed) for name in "ab"]
    mixed = TextLM.mix(parts, weights=[1, 1])
    assert mixed.logprob("a 7") == mixed.logprob("a 0")
    assert "b" in mixed and "b" not in parts[0]
