"""Labelling drops nothing, junk does not pass for prose, and a failed job leaves nothing."""

import gzip
import itertools
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from pytest import approx

from tinyllm.text import Corpus, TextLM
from tinyllm.text.filter import Rules, filter_corpus
from tinyllm.text.tokenizer.base import Options
from tinyllm.text.training import new_tokenizer, train_to_directory

FILTER = "lm filter --model m --data"
FOREIGN = ["def f(x): return x", "", "der Hund und the Katze", " "]


def records(texts):
    return [json.dumps({"text": text}) for text in texts]


def read(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


@pytest.fixture
def model(prose):
    model = TextLM.train(prose, 3)
    model.save("m")
    return model


@pytest.fixture
def mixed(model, prose, write):
    """Nine documents that the model knows, between four that it cannot judge."""
    texts = [*FOREIGN[:2], *prose[:9], *FOREIGN[2:]]
    write("mixed.txt", texts)
    write("mixed.jsonl", records(texts))
    return texts


@pytest.mark.parametrize("name", ["mixed.txt", "mixed.jsonl"])
def test_buckets_put_what_cannot_be_judged_in_the_tail(name, mixed, model, tinyllm):
    ppl = model.perplexities(mixed[2:11]).tolist()
    low, high = sorted(ppl)[2], sorted(ppl)[5]
    known = ["head" if p <= low else "middle" if p <= high else "tail" for p in ppl]
    result = tinyllm(f"{FILTER} {name} --buckets --out all")
    assert (result["kept"], result["rejected"], result["cutoffs"]) == (13, 0, [low, high])
    assert result["buckets"] == {"head": 3, "middle": 3, "tail": 3 + 4}
    labels = ["tail", "tail", *known, "tail", "tail"]
    assert [(r["text"], r["bucket"]) for r in read("all")] == list(zip(mixed, labels))
    with ThreadPoolExecutor(2) as pool:
        filter_corpus("m", Corpus(name), "shared", Rules(buckets=True), executor=pool)
    assert read("shared") == read("all")


def test_cutoffs_put_them_there_whatever_their_perplexity(mixed, tinyllm):
    result = tinyllm(f"{FILTER} mixed.jsonl --cutoffs 1e30 1e31 --out all")
    assert result["buckets"] == {"head": 9, "middle": 0, "tail": 4}
    assert [r["text"] for r in read("all") if r["bucket"] == "tail"] == FOREIGN


def test_text_of_another_domain_is_all_tail(model, tinyllm, write):
    write("a.jsonl", [*records(FOREIGN), "{broken"])
    result = tinyllm(f"{FILTER} a.jsonl --buckets --out all --rejected rest")
    assert result["buckets"] == {"head": 0, "middle": 0, "tail": 4}
    assert [(r["text"], r["bucket"]) for r in read("all")] == [(text, "tail") for text in FOREIGN]
    assert Path("rest").read_text() == "{broken\n"


@pytest.mark.parametrize("limit", ["--max-oov 0.5", "--max-ppl 1e30", "--min-ppl 0"])
def test_any_stated_limit_rejects_them(limit, mixed, tinyllm):
    result = tinyllm(f"{FILTER} mixed.jsonl --buckets {limit} --out kept --rejected rest")
    assert result["reasons"] == {"out_of_range": 0, "unknown": 2, "empty": 2, "malformed": 0}
    assert [record["text"] for record in read("rest")] == FOREIGN


@pytest.mark.parametrize("form", ["save", "compile", "export"])
def test_an_unk_that_was_never_counted_is_already_one_word(form, tinyllm, write):
    """With D = 1/2 and V = 4, a seen token has p1 = 1/6 + 1/8, and an unseen one 1/8."""
    getattr(TextLM.train(["a b"], 2, discount=0.5), form)("m")
    tinyllm(f"{FILTER} {write('a.txt', ['a kkzxq'])} --max-ppl 99 --out kept.jsonl")
    p = (1 / 2 + 7 / 24 / 2) * (1 / 8 / 2) * (7 / 24)
    assert read("kept.jsonl")[0]["ppl"] == approx(p ** (-1 / 3), rel=1e-7, abs=0)


def test_json_in_a_directory_is_named_as_json(model, prose, tinyllm, write):
    data = Path(write("a.txt", prose)).read_bytes()
    write("b.txt.gz", gzip.compress(data))
    write("c.ndjson", records(prose))
    tinyllm(f"{FILTER} a.txt b.txt.gz c.ndjson --buckets --out kept/ --rejected rest/")
    for folder in "kept", "rest":
        assert sorted(os.listdir(folder)) == ["a.jsonl", "b.jsonl.gz", "c.ndjson"]
    kept = tinyllm.files("kept")
    assert kept["a.jsonl"] == gzip.decompress(kept["b.jsonl.gz"]) == kept["c.ndjson"]
    tinyllm(f"{FILTER} a.txt --max-ppl 1e9 --out plain/")
    assert tinyllm.files("plain") == {"a.txt": data}


def test_two_inputs_never_share_a_renamed_output(model, prose, tinyllm, write):
    write("a.txt", prose)
    write("a.jsonl", records(prose))
    tinyllm(f"{FILTER} a.txt a.jsonl --buckets --out kept/")
    assert sorted(tinyllm.files("kept")) == ["a.jsonl", "a.txt.jsonl"]


class FailingPool(ThreadPoolExecutor):
    """One task fails while the next is held up, until the job is over or has waited for it."""

    def __init__(self, failing, held_at):
        super().__init__(2)
        self.numbers, self.held_at = itertools.count(-failing), held_at
        self.held, self.over, self.task = threading.Event(), threading.Event(), threading.local()

    def hold(self, place):
        if place == self.held_at and getattr(self.task, "number", None) == 1:
            self.held.set()
            self.over.wait(0.1)

    def submit(self, function, *arguments, **keywords):
        def run(number):
            self.task.number = number
            if number == 0:
                self.held.wait(1)
                raise OSError("a worker's disk failed")
            self.hold("start")
            return function(*arguments, **keywords)

        return super().submit(run, next(self.numbers))


@pytest.mark.parametrize("held_at", ["start", "rename"])
@pytest.mark.parametrize(("job", "failing"), [("train", 0), ("filter", 0), ("filter", 2)])
def test_a_failed_job_leaves_nothing(job, failing, held_at, model, prose, write, monkeypatch):
    corpus = Corpus(write("a.txt", prose), write("b.txt", prose))
    with FailingPool(failing, held_at) as pool:
        replace = os.replace
        monkeypatch.setattr(os, "replace", lambda *paths: pool.hold("rename") or replace(*paths))
        with suppress(OSError):
            if job == "train":
                words = new_tokenizer("words", Options(), corpus)
                train_to_directory(corpus, "out", 2, words, executor=pool)
            else:
                filter_corpus("m", corpus, "out/", Rules(buckets=True), executor=pool)
        pool.over.set()
    assert list(Path().rglob(".tinyllm-*")) == []
