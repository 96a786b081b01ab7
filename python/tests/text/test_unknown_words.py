"""An unknown word gets its share of <unk> in every score of a text, and only there."""

import json
import math
import random
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest
from pytest import approx

from tinyllm import kenlm
from tinyllm.text import Corpus, TextLM

LN_10 = math.log(10)


def text_routes(model, folder, line, tinyllm, write):
    """The line's NLL by each route that shares <unk> out."""
    words, stand_in = [*line.split(), "</s>"], kenlm.Model(folder)
    state, other_state, by_word, by_id, by_state = model.start(), model.start(), 0, 0, 0
    theirs = kenlm.State()
    stand_in.BeginSentenceWrite(theirs)
    for word, token in zip(words, [*model.ids(line), 0]):
        logp, state = model.advance(state, word)
        by_word -= logp
        logp, other_state = model.advance(other_state, word if word == "<unk>" else token)
        by_id -= logp
        by_state -= stand_in.BaseScore(theirs, word, theirs) * LN_10
    write("line.txt", [line])
    tinyllm(f"lm filter --model {folder} --data line.txt --out kept.jsonl")
    return [
        by_word,
        by_id,
        by_state,
        -sum(math.log(model.prob(words[:t], word)) for t, word in enumerate(words)),
        -sum(math.log(model.prob(" ".join(words[:t]), word)) for t, word in enumerate(words)),
        -model.logprob(line),
        math.log(model.perplexity(line)) * len(words),
        math.log(model.perplexity(f"{line}\n{line}")) * len(words),
        math.log(model.perplexities(["a", line])[1]) * len(words),
        model.scores([line], per_token=True).token_nll[0].sum(),
        sum(token.nll for token in model.explain(line).tokens),
        tinyllm.rows(f"lm score --model {folder} --data line.txt")[0]["nll"],
        math.log(tinyllm.last["ppl"]) * len(words),
        math.log(json.loads(Path("kept.jsonl").read_text())["ppl"]) * len(words),
        -stand_in.score(line) * LN_10,
        -sum(log10 for log10, _, _ in stand_in.full_scores(line)) * LN_10,
    ]


def corpus_routes(model, folder, line, tinyllm):
    """Its NLL by each route that keeps to the field's convention."""
    ids = [*model.ids(line), 0]
    typed = " ".join(model.words[token] for token in ids[:-1])
    return [
        model.lm.nll(ids).sum(),
        model.evaluate([line])["nll_mean"] * len(ids),
        tinyllm(f"eval --model {folder} --data line.txt")["nll_mean"] * len(ids),
        -model.logprob(typed),
        -kenlm.Model(folder).score(typed) * LN_10,
    ]


def made(kind, babble, seed):
    lines = [*babble(seed, 60), *(f"{word} rare{word} b" for word in "abcdefghijkl")]
    plain, limited = TextLM.train(lines, 3), TextLM.train(lines, 3, min_count=2)
    small = TextLM.train(["a x", "x b"], 2)
    limited.compile("quantized", quantize=8)
    limited.export("limited.arpa")
    plain.export("plain.arpa")
    return {
        "plain": lambda: plain,
        "tuned": lambda: plain.tuned(babble(seed + 9, 60)),
        "plain pruned": lambda: plain.pruned([1, 1, 2]),
        "plain exported": lambda: TextLM.load("plain.arpa"),
        "plain mixed": lambda: TextLM.mix([plain, small], weights=[9, 1]),
        "limited": lambda: limited,
        "limited mixed": lambda: TextLM.mix([limited, small], weights=[9, 1]),
        "limited pruned": lambda: limited.pruned(max_grams=60),
        "limited quantized": lambda: TextLM.load("quantized"),
        "limited exported": lambda: TextLM.load("limited.arpa"),
    }[kind]()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "kind",
    [
        *("plain", "tuned", "plain pruned", "plain exported", "plain mixed"),
        *("limited", "limited mixed", "limited pruned", "limited quantized", "limited exported"),
    ],
)
def test_the_routes_agree_and_differ_by_ln_m(kind, seed, babble, tinyllm, write):
    model, rng = made(kind, babble, seed), random.Random(seed)
    model.compile("m")
    model.export("m.arpa")
    p1 = {word: model.prob("", word, bos=False) for word in model.words}
    rarest = min(p for word, p in p1.items() if word != "<unk>")
    m = max(1, p1["<unk>"] / rarest)
    assert (m > 1.01) == kind.startswith("limited")
    assert model.prob("", "xqz", bos=False) <= rarest * (1 + 1e-15)

    for _ in range(2):
        words = rng.choices([*"abcde", "xqz", "jjkw", "<unk>"], k=rng.randint(3, 9))
        line, unknown = " ".join(words), words.count("xqz") + words.count("jjkw")
        of_text = text_routes(model, "m", line, tinyllm, write)
        of_corpus = corpus_routes(model, "m", line, tinyllm)
        assert of_corpus == approx([of_corpus[0]] * len(of_corpus), rel=1e-12, abs=0)
        assert of_text == approx(
            [of_corpus[0] + unknown * math.log(m)] * len(of_text), rel=1e-12, abs=0
        )
        assert -kenlm.Model("m.arpa").score(line) * LN_10 == approx(of_corpus[0], abs=1e-6)


def test_the_share_by_hand():
    # Of 6 tokens, <unk> is 4. Each of the three gives up 1/2, and gets 1/2 back.
    model = TextLM.train(["a x y Z <UNK>"], 1, discount=0.5, vocab=["a"], lowercase=True)
    for word, p in ("a", 1 / 6), ("<unk>", 4 / 6), ("<UNK>", 4 / 6), ("zebra", 1 / 6):
        assert model.prob("", word) == approx(p, rel=1e-15, abs=0)
    nll = model.scores(["zebra <UNK> <s> a"], per_token=True).token_nll[0]
    assert np.exp(-nll) == approx(np.array([1, 4, 1, 1, 1]) / 6, rel=1e-15, abs=0)
    assert model.evaluate(["zebra"])["ppl"] == approx((4 / 36) ** -0.5, rel=1e-15, abs=0)


def test_an_unknown_character_gets_its_share():
    model = TextLM.train(["axyzz"], 1, discount=0.5, tokenizer="chars", vocab=["a"], min_count=1)
    assert model.logprob("q") == approx(math.log(1 / 36), rel=1e-15, abs=0)
    assert model.prob("", "<unk>") == approx(4 / 6, rel=1e-15, abs=0)


def test_the_share_holds_behind_a_clean_function():
    TextLM.train(["a x y z z"], 1, discount=0.5, vocab=["a"]).save("m")
    model = TextLM.load("m", clean=lambda text: text.replace("?", "<unk>"))
    assert [model.prob("", word) for word in ("?", "<unk>", "q")] == approx(
        [4 / 6, 4 / 6, 1 / 6], rel=1e-15, abs=0
    )
    assert model.logprob("? q") == approx(math.log(4 / 6**3), rel=1e-15, abs=0)


def test_impossible_words_do_not_set_the_share(write):
    unigrams = ["-99 <s>", "-99 never", "-1 </s>", "-2 rare", "-0.5 <unk>"]
    model = TextLM.load(
        write("m.arpa", ["\\data\\", "ngram 1=5", "\\1-grams:", *unigrams, "\\end\\"])
    )
    assert model.prob("", "zebra") == approx(0.01, rel=1e-14, abs=0)


@pytest.mark.parametrize("limit", [{"min_count": 2}, {"max_vocab": 2000}])
def test_junk_scores_worse_than_prose_and_does_not_fill_the_head(limit, tinyllm, write):
    lines = [line for line in "\n".join(topics.values()).split("\n") if len(line.split()) > 5]
    model, held_out = TextLM.train(lines[:-300], 3, **limit), lines[-300:]
    assert model.perplexity("xqz jjkw vvbn") > np.median(model.perplexities(held_out))
    model.save("m")
    write("in.txt", ["a kkzxq of xqvkq of", *held_out])
    tinyllm("lm filter --model m --data in.txt --buckets --out all.jsonl")
    assert json.loads(Path("all.jsonl").read_text("utf-8").split("\n")[0])["bucket"] != "head"


def test_a_small_part_does_not_make_misspellings_likely(prose):
    parts = TextLM.train(prose, 3), TextLM.train(["open sesame", "hocus pocus"], 3)
    TextLM.mix(parts, weights=[9, 1]).export("mixed.arpa")
    stored = kenlm.Model("mixed.arpa")
    scores = {w: stored.score(w, bos=False, eos=False) for w in TextLM.load("mixed.arpa").words}
    assert min(scores, key=scores.get) == "<unk>"


def test_the_filter_has_no_cliff_between_two_weights(prose, tinyllm, write):
    parts = TextLM.train(prose[:20], 3), TextLM.train(["open sesame"], 3)
    write("line.txt", ["the xqz of the jjkw"])
    found = []
    for weight in np.geomspace(0.1, 30, 40).tolist():
        TextLM.mix(parts, weights=[weight, 1]).compile("m")
        tinyllm("lm filter --model m --data line.txt --out kept.jsonl")
        found.append(json.loads(Path("kept.jsonl").read_text())["ppl"])
    assert np.abs(np.diff(np.log(found))).max() < math.log(300) / 39  # the step of the weights


def test_eval_says_how_many_sequences_it_scored(write):
    write("t.txt", ["a b", "", "b", ""])
    for how, sequences in [
        ({"tokenizer": "words"}, 2),
        ({"tokenizer": "verbatim"}, 4),
        ({"tokenizer": "bytes", "lines": True}, 4),
        ({"tokenizer": "bytes"}, 1),
    ]:
        model = TextLM.train(Corpus("t.txt"), 3, **how)
        assert model.evaluate(Corpus("t.txt"))["sequences"] == sequences
        assert model.evaluate(["a", "b", "a"])["sequences"] == 3
    with pytest.raises(ValueError, match="each line is a sequence"):
        TextLM.train(["a"], 2).evaluate(Corpus("t.txt"), whole_files=True)
