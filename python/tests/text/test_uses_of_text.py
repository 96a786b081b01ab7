"""predict, generate, compare, explain and prune, on text and from the command line."""

import json
import math
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest
from pytest import approx

from tinyllm.lm.baselines import maximum_likelihood
from tinyllm.text import TextLM, training
from tinyllm.text.compare import compare

PETS = ["the cat sat", "the cat ran", "the dog sat"]


@pytest.fixture
def pets():
    model = TextLM.train(PETS, 2, discount=0.5)
    model.save("m")
    return model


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


def test_maximum_likelihood_on_words(pets):
    mle = TextLM(maximum_likelihood(pets.lm.counts), pets.tokenizer)
    assert mle.prob("the", "cat") == 2 / 3
    assert (mle.logprob("the dog ran"), mle.perplexity("the dog ran")) == (-math.inf, math.inf)


def test_compare(tinyllm, write, monkeypatch):
    calls, count_in_arrays = [], training.count_in_arrays
    monkeypatch.setattr(
        training, "count_in_arrays", lambda *a: calls.append(1) or count_in_arrays(*a)
    )
    command = f"lm compare --tokenizer words --train {write('a', PETS)} --data - --n 3 2 1"
    rows = {(r["n"], r["estimator"]): r for r in tinyllm(command, b"the dog ran")["results"]}
    assert (len(calls), len(rows)) == (1, 12)
    assert rows[1, "mle"]["ppl"] == approx(
        (3 / 12 * 1 / 12 * 1 / 12 * 3 / 12) ** -0.25, rel=1e-12, abs=0
    )
    assert (rows[2, "mle"]["ppl"], rows[2, "mle"]["zero_prob"]) == (None, 1)
    assert rows[3, "mle"]["zero_prob"] == 2  # "dog ran" is an unseen history
    assert rows[3, "add_delta"]["ppl"] == approx(
        (4 / 10 * 2 / 10 * 1 / 8 * 1 / 7) ** -0.25, rel=1e-12, abs=0
    )
    assert "inf (2 unseen)" in tinyllm.lines[3]
    for n in 1, 2, 3:
        for name, discount in ("kn", 0.75), ("modified_kn", "modified"):
            expected = TextLM.train(PETS, n, discount=discount).perplexity("the dog ran")
            assert rows[n, name]["ppl"] == approx(expected, rel=1e-14, abs=0)

    model = TextLM.train(PETS, 3)
    ours = compare(model.lm.counts, model.tokenizer, ["the cat", "sat"], delta=0.5, discount=0.1)
    stdin = b'{"t": "the cat"}\n{"t": "sat"}'
    write("a", [json.dumps({"t": line}) for line in PETS])
    theirs = tinyllm(f"{command} --field t --delta 0.5 --discount 0.1", stdin)["results"]
    assert [row["ppl"] for row in ours] == approx(
        [row["ppl"] or math.inf for row in theirs], rel=1e-15, abs=0
    )
    assert ours[1]["ppl"] == approx((3.5**3 * 2.5**2 / 15.5**5) ** -0.2, rel=1e-12, abs=0)
    assert "no held-out token" in tinyllm.fails(f"{command} --field t")
    with pytest.raises(ValueError, match="from 1 to 3, but it is 4"):
        compare(model.lm.counts, model.tokenizer, ["a"], [4])


def test_explain_keeps_users_text_as_text(pets):
    text = "the <b>\x1b\ncat"
    explained = pets.explain(text)
    assert [(token.text, token.order, token.known) for token in explained.tokens] == [
        *[("the", 2, True), ("<b>\x1b", 0, False), ("</s>", 1, True)],
        *[("cat", 1, True), ("</s>", 1, True)],
    ]
    assert explained.perplexity == approx(pets.perplexity(text), rel=1e-12, abs=0)
    bits = -math.log2(1 / 3 * 3 / 8 / 7)
    assert str(explained).split("\n")[2] == f"<b>\\x1b (unknown)  {bits:.2f}      0  ######"
    html = explained._repr_html_()
    assert f'underline wavy" title="{bits:.2f} bits, order 0">&lt;b&gt;\\x1b</span> <span' in html
    assert f"rgba(240, 110, 30, {0.85 * bits / 16:.2f})" in html
    assert (html.count("&lt;/s&gt;</span>\n"), html.count("wavy"), "<b>" in html) == (2, 1, False)
    assert pets.explain("").tokens == []
    in_bytes = TextLM.train(["ab"], 2, tokenizer="bytes").explain("a\né")
    assert [token.text for token in in_bytes.tokens] == ["a", "\n", "\\xc3", "\\xa9"]


def test_pruned_words_leave_the_vocabulary_and_bytes_stay(pets, tinyllm, write):
    assert tinyllm("lm compile --model m --out c --prune 0 1")["grams"] == [6, 3]
    assert tinyllm("lm export --model m --out m.arpa --prune 1")["vocab_size"] == 5
    pruned = pets.pruned([1])
    assert pruned.tokenizer.names() == ["</s>", "<unk>", "the", "cat", "sat"]
    assert sum(p for _, p in pruned.predict("the")) == approx(
        1 - pruned.prob("the", "<unk>"), rel=1e-12, abs=0
    )
    assert pruned.evaluate(PETS)["oov"] == 2
    assert TextLM.load("m.arpa").perplexity(PETS[2]) == approx(
        pruned.perplexity(PETS[2]), rel=1e-7, abs=0
    )
    assert pets.pruned([9]).tokenizer.names() == ["</s>", "<unk>"]
    for model in "c", "m.arpa":
        assert "needs counts" in tinyllm.fails(f"lm compile --model {model} --out d --prune 1")
    assert "never decrease" in tinyllm.fails("lm compile --model m --out d --prune 1 0")
    tinyllm.train(write("a", PETS))
    assert tinyllm("lm compile --model m --out c --prune 2")["vocab_size"] == 256
