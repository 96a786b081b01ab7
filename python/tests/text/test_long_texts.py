"""Short cuts for long prompts and large batches give what the plain way gives."""

import random

import numpy as np
import pytest

from tinyllm.text import TextLM

KINDS = ["words", "verbatim", "chars"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_end_of_a_long_prompt_is_the_end_of_all_its_tokens(kind, babble):
    rng, tokenizer = random.Random(0), TextLM.train(babble(0, 30), 2, tokenizer=kind).tokenizer
    for _ in range(40):
        words = rng.choices(["a", "b", "c", "x" * 45, "é", "e\u0301"], k=rng.randint(0, 90))
        prompt = "l\n" + "".join(word + rng.choice([" ", "  ", "\t"]) for word in words)
        everything = tokenizer.context(prompt)
        for length in 1, 2, 7:
            end = tokenizer.context_end(prompt, length)
            assert len(end) >= min(length, len(everything))
            assert end == everything[len(everything) - len(end) :]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("word", ["a", "a" * 100])
def test_only_the_end_of_a_long_prompt_is_split(kind, word):
    tokenizer = TextLM.train(["a b"], 2, tokenizer=kind).tokenizer
    assert 3 <= len(tokenizer.context_end(f"{word} " * 2000, 3)) < 150


@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_longer_than_a_chunk(kind, babble, monkeypatch):
    model = TextLM.train(babble(0, 30), 3, tokenizer=kind)
    texts = ["\n".join(babble(seed, seed % 4)) + " z" for seed in range(12)]
    one_by_one = [model.tokenizer.encode([text]).symbols.tolist() for text in texts]
    monkeypatch.setattr("tinyllm.files.inputs.CHUNK", 8)
    symbols, firsts, _ = model.tokenizer.encode(texts)
    assert [own.tolist() for own in np.split(symbols, firsts[1:])] == one_by_one
    assert "z" not in model


def test_a_carriage_return_ends_a_line_of_one_document():
    model = TextLM.train(["a b", "b"], 2)
    assert model.perplexity("a\rb") == model.perplexity("a\nb") != model.perplexity("a b")


def test_the_commonest_grams_of_many_blocks(as_if_large):
    words = [f"w{i}" for i in range(120)]
    model = TextLM.train([" ".join(words), "w110 w7 w110"], 1)
    as_if_large()
    # Of those that tie, the one that was seen first comes first.
    assert model.most_common(1, 5) == [("w110", 3), ("</s>", 2), ("w7", 2), ("w0", 1), ("w1", 1)]
    assert [word for word, count in model.most_common(1, None) if count == 1] == [
        word for word in words if word not in ("w7", "w110")
    ]
