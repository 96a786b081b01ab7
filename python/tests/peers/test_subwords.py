import json
import math
import pickle
import shutil
from pathlib import Path

import kenlm
import pytest
from huggingface_hub import hf_hub_download
from pytest import approx

from tinyllm.text import TextLM

HELLO_WORLD, END_OF_TEXT = [15496, 995], 50256


@pytest.fixture
def gpt2():
    return shutil.copy(hf_hub_download("openai-community/gpt2", "tokenizer.json"), "gpt2.json")


def test_gpt2(gpt2, train, held_out):
    TextLM.train(train, 3, tokenizer=gpt2, lines=True).save("m")
    Path(gpt2).unlink()
    model = pickle.loads(pickle.dumps(TextLM.load("m")))
    assert model.lm.vocab_size == 50257
    assert model.perplexity("Hello world") == approx(
        model.lm.perplexity([*HELLO_WORLD, END_OF_TEXT]), rel=1e-12, abs=0
    )
    assert model.prob("Hello", " world") == model.lm.prob(HELLO_WORLD[:1], HELLO_WORLD[1])
    assert END_OF_TEXT not in model.tokenizer.context("a <|endoftext|> b")
    result = model.evaluate(held_out)
    assert (result["oov"], result["bytes"]) == (0, len("\n".join(held_out).encode()) + 1)
    assert result["bpb"] < 3
    model.export("m.arpa")
    expected = kenlm.Model("m.arpa").score("Hello Ġworld")
    assert model.logprob("Hello world") / math.log(10) == approx(expected, rel=1e-6, abs=0)


def test_a_tokenizer_with_unk_truncation_and_no_end():
    definition = {
        "version": "1.0",
        "truncation": {"max_length": 2, "strategy": "LongestFirst", "stride": 0},
        "added_tokens": [],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": {"?": 0, "a": 1, "<s>": 2}, "unk_token": "?"},
    }
    Path("t.json").write_text(json.dumps(definition))
    model = TextLM.train(["a a <s> a"], 2, tokenizer="t.json")
    result = model.evaluate(["a z a a"])
    assert (model.lm.vocab_size, result["tokens"], result["oov"], result["bpb"]) == (4, 5, 1, None)
    model.export("m.arpa")
    expected = kenlm.Model("m.arpa").score("a <U+003C>s> z")
    assert model.logprob("a <s> z") / math.log(10) == approx(expected, rel=1e-6, abs=0)
    Path("t.json").write_text("{}")
    with pytest.raises(ValueError, match=r"t\.json: not a usable tokenizer"):
        TextLM.train(["a"], 2, tokenizer="t.json")


def test_a_released_model_keeps_its_scores(course):
    """A bigram of "a b" with D = 1/2 and V = 4, as in the tests of the other saved models."""
    model = TextLM.load(course / "fixtures/models/subwords")
    assert model.perplexity("a b") == approx(1 / (1 / 2 + (1 / 6 + 1 / 8) / 2), rel=1e-15, abs=0)
    assert [token for token, _ in model.predict("a", 1)] == ["b"]
    assert model.generate(temperature=0) == "a b"


def test_a_saved_model_of_documents_keeps_its_scores(course):
    model = TextLM.load(course / "fixtures/models/subword-documents")
    assert model.perplexity("a\nb") == approx(1 / (1 / 2 + (1 / 6 + 1 / 8) / 2), rel=1e-15, abs=0)
