import tracemalloc
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest
from pytest import approx

from tinyllm.text import Corpus, TextLM


@pytest.fixture
def model(babble, write):
    write("dev.txt", babble(1, 10))
    return TextLM.train(Corpus(write("train.txt", babble(0, 40))), 2)


def peak_bytes(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


PETS = ["the cat sat", "the cat ran", "the dog sat"]


@pytest.fixture
def pets():
    model = TextLM.train(PETS, 2, discount=0.5)
    model.save("m")
    return model


HAND = ["a b c", "a b a b", "c a b c"]


def test_a_prompt_of_ids_is_within_the_vocabulary(tinyllm, write_tokens):
    tinyllm.train(write_tokens("t.bin", [0, 1, 2, 0, 1], 3))
    model = TextLM.load("m")
    assert model.prob("2", "0") == model.lm.prob([2], 0)
    assert model.prob("", "0") == model.lm.prob([], 0)
    with pytest.raises(ValueError, match=r"token id 3 is outside 0\.\.2$"):
        model.predict("0 3")


@pytest.mark.parametrize("command", ["lm predict --prompt 3", "lm export --ids --out m.arpa"])
def test_a_large_vocabulary_is_not_named_all_at_once(command, tinyllm, write_tokens):
    """A string for each id would take over 56 bytes. A few numbers for each take less."""
    small, large, peaks = 1 << 15, 1 << 18, []
    for size in small, large:
        tinyllm.train(write_tokens("a.bin", range(32), size))
        peaks.append(peak_bytes(tinyllm, f"{command} --model m --threads 1"))
    assert peaks[1] - peaks[0] < 48 * (large - small)


@pytest.mark.parametrize("kind", [list, tuple])
def test_only_the_end_of_a_long_context_is_looked_at(kind, model):
    context = kind(["of", "the"] * 10_000)
    assert model.prob(context, "light") == model.prob("of the", "light")
    assert peak_bytes(model.prob, context, "light") < 2 * len(context)  # a copy takes 8 for each


def test_predict(pets, tinyllm):
    """Continuation counts total 8 over 6 seen tokens, and V = 7."""
    once = (1 - 0.5) / 8 + 3 / 8 / 7
    top = [
        ("cat", approx(1.5 / 3 + once / 3, rel=1e-12, abs=0)),
        ("dog", approx(0.5 / 3 + once / 3, rel=1e-12, abs=0)),
    ]
    assert pets.predict("the", 2) == top
    assert len(pets.predict()) == 6
    assert sum(p for _, p in pets.predict("zebra")) == approx(
        1 - 3 / 8 / 7, rel=1e-12, abs=0
    )  # less <unk>
    result = tinyllm("lm predict --model m --prompt the --top 2")
    assert [(entry["token"], entry["prob"]) for entry in result["top"]] == top
    assert tinyllm.lines[1].split() == ["'cat'", "0.538690"]
    with pytest.raises(ValueError, match=r"^top must be"):
        pets.predict("the", 0)


def test_generate_stops_at_the_end_and_ties_go_to_the_lowest_id(pets, tinyllm):
    result = tinyllm("generate --model m --greedy --out last.json")
    assert (result["ids"], result["text"]) == ([2, 3, 4], "the cat sat")
    assert Path("last.json").read_text() == tinyllm.out
    assert pets.generate("the", temperature=0) == pets.generate("the", top_k=1) == "cat sat"
    assert pets.generate("", 2, top_p=0.01) == "the cat"
    assert pets.generate("the", 0) == ""
    for flag in "--top-k 1", "--top-p 0.01", "--temperature 0":
        assert tinyllm(f"generate --model m --prompt dog --seed 5 {flag}")["text"] == "sat"
    tinyllm.fails("generate --model m --greedy --temperature 2", status=2)
    assert "part of a model" in tinyllm.fails("generate --model m --out m/config.json")


def test_generate_never_emits_unk():
    model = TextLM.train(["<unk> <unk> <unk> a"], 1, discount=0.5)
    words = Counter(model.generate("", 1, seed=seed) for seed in range(400))
    assert words.keys() == {"a", ""}
    assert 160 < words["a"] < 240  # a and </s> are equally likely; this is 4 standard deviations


def test_a_seed_repeats_but_a_context_varies(tinyllm, write, prose):
    tinyllm.train(write("a", prose), n=2)
    sample = "generate --model m --prompt T --max-tokens 200"
    ids = tinyllm(sample)["ids"]
    assert len(ids) == 200
    assert ids == tinyllm(f"{sample} --seed 0")["ids"] != tinyllm(f"{sample} --seed 1")["ids"]
    assert len({b for a, b in pairwise(ids) if a == ord(" ")}) > 3
    assert TextLM.load("m").generate("T") == bytes(ids[:16]).decode(errors="replace")


def test_generate_from_other_models(tinyllm, write, write_tokens):
    tinyllm.train(write("a", b"a\xff\nb\n") + " --lines")
    assert tinyllm(["generate", "--model", "m", "--prompt", "b\na", "--greedy"])["text"] == "\ufffd"
    tinyllm.train(write_tokens("t.bin", [3, 1, 4, 2], 5))
    assert tinyllm("generate --model m --prompt 3 --greedy --max-tokens 3")["text"] == "1 4 2"
    ids = TextLM.load("m")
    assert ids.prob(["3", "1"], "4") == ids.prob("3 1", "4") == ids.lm.prob([3, 1], 4)
    assert "a prompt is ids" in tinyllm.fails("generate --model m --prompt the")
    assert TextLM.train(["né né"], 9, tokenizer="chars").generate("n", temperature=0) == "é né"


def test_without_bos_a_lower_order_answers(exact):
    model = TextLM.train(HAND, 3, discount=0.5)
    oracle = exact([[*model.ids(line), 0] for line in HAND], 3, 0.5, 5)
    for context, history in ("", ()), ("a", (2,)), ("<s> a", (-1, 2)), ("c a b", (2, 3)):
        for given in context, context.split():
            expected = oracle.interpolated(history, 3)
            assert model.prob(given, "b", bos=False) == approx(expected, rel=1e-15, abs=0)


def test_completing_a_word(tinyllm):
    model = TextLM.train(
        ["the value", "the value", "the van", "a vase", "the v", "the wax <x"], 2, lowercase=True
    )
    everything = model.predict("the", 99)
    for typed in "v", "va", "Val", "value", "values", "w", "zz", "<":
        fitting = [x for x in everything if x[0].startswith(typed.lower()) and x[0] != "</s>"]
        assert model.predict("the", 3, starts_with=typed) == fitting[:3]
    model.save("m")
    top = tinyllm("lm predict --model m --prompt the --starts-with va")["top"]
    assert [entry["token"] for entry in top] == ["value", "van", "vase"]
    assert tinyllm("lm predict --model m --starts-with zz")["top"] == []
