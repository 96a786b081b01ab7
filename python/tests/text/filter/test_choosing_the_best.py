import json
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pytest import approx

from tinyllm.text import Corpus, TextLM
from tinyllm.text.filter import Rules, filter_corpus


def read(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


@pytest.fixture
def model(babble):
    model = TextLM.train(babble(1, 60), 2)
    model.save("m")
    return model


def test_without_a_rule_nothing_is_dropped(model, tinyllm, write):
    texts = ["b e", "", "x y z"]
    assert tinyllm(f"lm filter --model m --data {write('t', texts)} --out o")["kept"] == 3
    assert [(row["text"], row["oov"]) for row in read("o")] == list(zip(texts, [0, 0, 3]))
    assert [row["ppl"] for row in read("o")] == [
        *model.perplexities(texts[:1]),
        None,
        *model.perplexities(texts[2:]),
    ]


@pytest.mark.parametrize(("share", "count"), [("10%", 6), ("0.5", 31), ("0.1%", 0), ("100%", 60)])
def test_keep_takes_exactly_the_best_in_their_order(
    share, count, model, tinyllm, write, babble, chunking
):
    texts = [*babble(2, 20) * 3, "", "x y"]  # so there are ties
    write("1", texts[:25]), write("2", texts[25:])
    result = tinyllm(f"lm filter --model m --data 1 2 --keep {share} --out kept --rejected rest")
    ppl = model.perplexities(texts[:60])
    best = sorted(range(60), key=ppl.__getitem__)[:count]
    assert Path("kept").read_text().splitlines() == [texts[i] for i in sorted(best)]
    assert Path("rest").read_text().splitlines() == [
        t for i, t in enumerate(texts) if i not in best
    ]
    assert (result["kept"], result["reasons"]["not_best"]) == (count, 60 - count)
    assert result["worst_kept"] == (ppl[best[-1]] if best else None)
    with ThreadPoolExecutor(2) as pool:
        filter_corpus(
            "m", Corpus("1", "2"), "each/", Rules(keep=max(count, 0.1) / 62), executor=pool
        )
    assert Path("each/1").read_text() + Path("each/2").read_text() == Path("kept").read_text()


def test_buckets_are_thirds_of_what_is_kept(model, tinyllm, write, babble):
    write("t", sorted(set(babble(2, 200)))[:60])
    result = tinyllm("lm filter --model m --data t --keep 50% --buckets --out o")
    assert result["buckets"] == {"head": 10, "middle": 10, "tail": 10}


def test_minus_ranks_by_the_difference_in_cross_entropy(model, tinyllm, write, babble):
    others = babble(3, 60, "lkjihgfedcba")
    general = TextLM.train(babble(4, 30) + others, 2)
    general.save("general")
    texts = babble(5, 10) + babble(6, 30, "lkjihgfedcba")
    start = f"lm filter --model m --minus general --data {write('t', texts)}"
    tinyllm(f"{start} --cutoffs -0.1 0.5 --out all")
    expected = [math.log(model.perplexity(t) / general.perplexity(t)) for t in texts]
    assert [row["diff"] for row in read("all")] == approx(expected, abs=1e-12)
    labels = ["head" if x <= -0.1 else "middle" if x <= 0.5 else "tail" for x in expected]
    assert [row["bucket"] for row in read("all")] == labels and len(set(labels)) == 3
    tinyllm(f"{start} --keep 25% --out best")
    best = sorted(sorted(range(40), key=expected.__getitem__)[:10])
    assert Path("best").read_text().splitlines() == [texts[i] for i in best]
    assert "part of a model" in tinyllm.fails(f"{start} --out general/config.json")
    TextLM.train(others, 2, tokenizer="chars").save("general")
    assert "words in the model, but chars in --minus" in tinyllm.fails(f"{start} --out never")


def test_a_word_that_neither_knows_does_not_favour_the_small_model(write):
    small, large = (TextLM.train([" ".join(map(str, range(size)))], 1) for size in (3, 300))
    assert small.prob("", "z") > 50 * large.prob("", "z")
    filter_corpus(small, Corpus(write("t", ["0", "0 z z"])), "o", Rules(minus=large))
    first, second = read("o")
    assert 4 * second["diff"] == approx(2 * first["diff"], rel=1e-12, abs=0)
