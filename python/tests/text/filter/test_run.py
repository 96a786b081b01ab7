import gzip
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tinyllm.text import Corpus, TextLM
from tinyllm.text.filter import Rules, filter_corpus

FILTER = "lm filter --model m --data"


@pytest.fixture
def model(prose):
    model = TextLM.train(prose[:16], 3)
    model.save("m")
    return model


@pytest.fixture
def documents(prose, write):
    texts = prose[8:20]
    write("in.jsonl", [json.dumps({"id": i, "text": text}) for i, text in enumerate(texts)])
    write("in.txt", texts)
    return texts


def read(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def test_limits_are_inclusive_and_order_is_kept(model, documents, tinyllm, chunking):
    ppl = model.perplexities(documents).tolist()
    low, high = sorted(ppl)[2], sorted(ppl)[8]
    limits = f"--min-ppl {low!r} --max-ppl {high!r} --max-oov 1"
    counts = tinyllm(f"{FILTER} in.jsonl --out kept --rejected rest {limits}")
    assert counts == counts | {"documents": 12, "kept": 7, "rejected": 5}
    assert counts["reasons"] == {"out_of_range": 5, "unknown": 0, "empty": 0, "malformed": 0}
    oov = model.scores(documents).oov.tolist()
    records = [{"id": i, "text": documents[i], "ppl": ppl[i], "oov": oov[i]} for i in range(12)]
    assert read("kept") == [record for record in records if low <= record["ppl"] <= high]
    assert read("rest") == [record for record in records if not low <= record["ppl"] <= high]
    tinyllm(f"{FILTER} in.txt --out kept.txt.gz {limits}")
    lines = gzip.decompress(Path("kept.txt.gz").read_bytes()).decode().splitlines()
    assert lines == [record["text"] for record in read("kept")]
    tinyllm(f"{FILTER} in.txt --out kept.jsonl {limits}")
    assert [{"id": 0} | r for r in read("kept.jsonl")] == [r | {"id": 0} for r in read("kept")]
    tinyllm(f"{FILTER} in.txt --out none.gz --max-ppl 0")
    assert gzip.decompress(Path("none.gz").read_bytes()) == b"" != Path("none.gz").read_bytes()


def test_buckets_are_thirds_over_all_inputs(model, documents, tinyllm, chunking, monkeypatch):
    scored, scores = [], TextLM.scored
    ppl = sorted(model.perplexities(documents).tolist() * 2)
    monkeypatch.setattr(TextLM, "scored", lambda *a: scored.extend(a[1]) or scores(*a))
    result = tinyllm(f"{FILTER} in.jsonl in.txt --out all --buckets --max-oov 1")
    assert (result["cutoffs"], len(scored)) == ([ppl[7], ppl[15]], 24)
    assert result["buckets"] == {"head": 8, "middle": 8, "tail": 8}
    assert [record["text"] for record in read("all")] == documents * 2
    ranked = sorted(read("all"), key=lambda record: record["ppl"])
    assert [record["bucket"] for record in ranked] == ["head"] * 8 + ["middle"] * 8 + ["tail"] * 8
    tinyllm(f"{FILTER} in.txt --out again --cutoffs {ppl[7]!r} {ppl[15]!r} --max-oov 1")
    assert read("again") == read("all")[12:]
    assert tinyllm(f"{FILTER} - --out none --buckets")["buckets"]["tail"] == 0


def test_values_keep_their_spelling(model, tinyllm, write):
    line = ' {"big": 1e999, "price": 0.10, "é": "\\u00e9\u2028", "text": "the boats", "ppl": 1 }  '
    write("in.jsonl", ['{"text": "the"}', line])
    error = tinyllm.fails(f"{FILTER} in.jsonl --out out --buckets")
    assert "in.jsonl: line 2 already has the field 'ppl'; rename ours with --prefix" in error
    tinyllm(f'{FILTER} in.jsonl --out out --buckets --prefix a"')
    assert Path("out").read_bytes().split(b"\n")[1].startswith(line.strip()[:-1].encode())
    assert list(read("out")[1])[-4:] == ["ppl", 'a"ppl', 'a"oov', 'a"bucket']


def test_empty_unknown_and_malformed_documents(model, tinyllm, write, chunking):
    texts = ["the zz\nboats zz", "the zz zz", "", " \n", "zz"]
    broken = ['{"text": "the"} oops', '["text"]', '{"text": null}']
    write("in.jsonl", [json.dumps({"text": text}) for text in texts] + broken)
    assert "in.jsonl: line 6 is not" in tinyllm.fails(f"{FILTER} in.jsonl --out out --min-ppl 0")
    assert sorted(os.listdir()) == ["in.jsonl", "m"]
    counts = tinyllm(f"{FILTER} in.jsonl --out out --rejected rest --min-ppl 0")
    assert (counts["documents"], counts["kept"], counts["rejected"]) == (8, 1, 7)
    assert counts["reasons"] == {"out_of_range": 0, "unknown": 2, "empty": 2, "malformed": 3}
    rest = Path("rest").read_text().splitlines()
    assert (rest[1], rest[4:]) == ('{"text": "", "ppl": null, "oov": 0}', broken)


def test_a_record_with_bad_bytes_is_rejected_as_it_is(model, tinyllm, write):
    write("in.jsonl", b'{"text": "the"}\n{"text": "caf\xe9"}\n')
    assert tinyllm(f"{FILTER} in.jsonl --out out --rejected rest --min-ppl 0")["kept"] == 1
    assert Path("rest").read_bytes() == b'{"text": "caf\xe9"}\n'
    tinyllm(f"{FILTER} {write('a', 'the')} --out out --rejected rest.jsonl --max-ppl 0")
    assert read("rest.jsonl")[0]["text"] == "the"


@pytest.mark.parametrize("tokenizer", ["bytes", "bytes --lines", "verbatim", "chars"])
def test_every_tokenizer_rejects_blank_lines(tokenizer, tinyllm, write):
    tinyllm.train(f"{write('a', ['né', '', ' ', 'né'])} --tokenizer {tokenizer}")
    assert tinyllm(f"{FILTER} a --out out --min-ppl 0")["reasons"]["empty"] == 2
    assert Path("out").read_bytes() == "né\nné\n".encode()
    tinyllm(f"{FILTER} a --out out --buckets --min-ppl 0")
    assert [record["text"] for record in read("out")] == ["né", "né"]


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--out ./in.txt", "also an input"),
        ("in.jsonl --out .", "also an input"),
        ("--out x --rejected in.txt", "also an input"),
        ("--out m/model.safetensors", "part of a model"),
        ("--out x --rejected ./x", "cannot hold both"),
        ("--out x.zip", "cannot be written"),
        ("--out x.parquet.gz", "compressed already"),
        ("--out - --rejected /dev/stdout", "cannot hold both"),
        ("in.txt --out d/", "a name of its own"),
        ("--out x --min-ppl 9 --max-ppl 8", "no perplexity is from 9.0 to 8.0"),
        ("--out x --cutoffs 9 8", "two ascending numbers"),
        ("--out no/x", "no/x: No such file"),
    ],
)
def test_refusals(flags, reason, model, documents, tinyllm):
    assert reason in tinyllm.fails(f"{FILTER} in.txt {flags} --buckets")
    assert sorted(os.listdir()) == ["in.jsonl", "in.txt", "m"]


def test_mistakes_in_the_call(model, documents, tinyllm):
    assert "such as 10%" in tinyllm.fails(f"{FILTER} in.txt --out x --keep 10", status=2)
    with pytest.raises(ValueError, match="expected Corpus"):
        filter_corpus(model, documents, "x", Rules())
    with pytest.raises(ValueError, match="share from 0 to 1"):
        Rules(max_oov=50)


def test_an_executor_gives_the_same_files_and_opens_the_model_once(
    model, documents, tinyllm, monkeypatch
):
    corpus, rules = Corpus("in.jsonl", "in.txt"), Rules(buckets=True, max_oov=0.2)
    expected = filter_corpus(model, corpus, "here/", rules, rejected="here.rest")
    opened, load = [], TextLM.load
    monkeypatch.setattr(TextLM, "load", lambda path, **_: opened.append(path) or load(path))
    with ThreadPoolExecutor(2) as pool:
        result = filter_corpus("m", corpus, "there/", rules, rejected="rest/", executor=pool)
        with pytest.raises(ValueError, match="pass its path"):
            filter_corpus(model, corpus, "x", rules, executor=pool)
    assert (result, len(opened)) == (expected, 1)
    assert tinyllm.files("there") == tinyllm.files("here")
    assert sorted(os.listdir("there")) == ["in.jsonl", "in.txt.jsonl"]
    assert read("rest/in.jsonl") + read("rest/in.txt.jsonl") == read("here.rest") != []
