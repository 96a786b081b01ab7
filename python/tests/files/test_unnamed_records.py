"""JSON Lines that nothing names as such is not taken for prose, unless the caller says so."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tinyllm.text import Corpus, TextLM
from tinyllm.text.filter import Rules, filter_corpus

RECORD = json.dumps({"id": 1, "body": "a b"})  # five words: {"id": 1, "body": "a b"}
TWO = f"{RECORD}\n\n{RECORD}\n"


@pytest.mark.parametrize("tokenizer", ["words", "verbatim", "chars", "bytes --lines"])
@pytest.mark.parametrize(
    "content", [RECORD, TWO, "\ufeff\n" + TWO, json.dumps({"id": 1, "body": 'a, "b": ' * 9000})]
)
def test_records_without_text_are_refused_with_their_keys(content, tokenizer, tinyllm, write):
    for name in write("a.txt", content), "-":
        error = tinyllm.train_fails(f"{name} --tokenizer {tokenizer}", content.encode())
        assert "looks like JSON Lines, with the keys 'id', 'body';" in error
        assert "--field" in error and "--plain" in error


@pytest.mark.parametrize(
    "command",
    [
        "eval --model m --data",
        "lm score --model m --data",
        "lm filter --model m --out kept --data",
        "lm index --out index --train",
        "lm index --out index --whole-files --train",
    ],
)
def test_every_reader_refuses_them_and_has_both_ways_out(command, tinyllm, write):
    TextLM.train(["a b"], 2).save("m")
    assert "'id', 'body'" in tinyllm.fails(f"{command} {write('a', TWO)}")
    tinyllm(f"{command} a --plain")
    tinyllm(f"{command} a --field body")


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl"])
@pytest.mark.parametrize("key", ["body", "text"])
def test_plain_reads_records_as_lines_of_text(name, key, tinyllm, write):
    tinyllm.train(write(name, TWO.replace("body", key)) + " --tokenizer words --plain")
    assert tinyllm.last["tokens"] == 2 * (5 + 1)
    assert "--field or --plain" in tinyllm.train_fails(f"{name} --plain --field {key}")


def test_plain_reaches_workers(write):
    TextLM.train(["a b"], 2).save("m")
    with ThreadPoolExecutor(1) as executor:
        corpus = Corpus(write("a.jsonl", [RECORD]), plain=True)
        filter_corpus("m", corpus, "kept.jsonl", Rules(), executor=executor)
    assert json.loads(Path("kept.jsonl").read_text())["text"] == RECORD


@pytest.mark.parametrize("flags", ["", "--lowercase"])
def test_a_byte_model_of_whole_files_takes_them_as_they_are(flags, tinyllm, write):
    tinyllm.train(f"{write('a', TWO)} {flags}")
    assert tinyllm.last["tokens"] == tinyllm("eval --model m --data a")["tokens"] == len(TWO)
    tinyllm.train("a --field body", out="of-records")
    assert "'id', 'body'" in tinyllm.fails("eval --model of-records --data a")


@pytest.mark.parametrize(
    "content", ["{} a\n", "{}\n", "{a: b}\n", '{"a": 1} b\n', '{"title": "a"}\nb c\n', "[1]\n"]
)
def test_prose_that_opens_with_a_brace_is_prose(content, write):
    model = TextLM.train(Corpus(write("a", content)), 1)
    assert set(model.words[2:]) == set(content.split())
