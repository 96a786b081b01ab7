"""Budgets, merging and executors: every way of counting writes the same bytes."""

import errno
import json
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tinyllm.common import machine, memory
from tinyllm.common.memory import MB, Budget
from tinyllm.files import inputs
from tinyllm.io.safetensors import load_safetensors, save_safetensors
from tinyllm.text import Corpus, TextLM, vocabulary
from tinyllm.text.merging import merge
from tinyllm.text.tokenizer.base import Options
from tinyllm.text.training import new_tokenizer, train_to_directory

TOKENIZERS = ["bytes", "bytes --lines", "words --lowercase", "verbatim", "chars"]


@pytest.fixture
def parts(prose, write):
    write("a", prose[:4])
    write("b", [*prose[2:7], "<unk> ż", ""])
    write("c.jsonl", ['{"text": "a new word"}'])


@pytest.fixture
def model(babble, write):
    write("dev.txt", babble(1, 10))
    return TextLM.train(Corpus(write("train.txt", babble(0, 40))), 2)


@pytest.mark.parametrize("tokenizer", TOKENIZERS)
def test_spilling_and_merging_change_no_byte(tokenizer, parts, tinyllm, spilling, monkeypatch):
    expected = tinyllm.train(f"c.jsonl a b --tokenizer {tokenizer}")
    summary, folders, real = tinyllm.last, [], tempfile.TemporaryFile
    for name in "c.jsonl", "a", "b":
        tinyllm.train(f"{name} --tokenizer {tokenizer}", f"{name}.m")
    assert tinyllm("lm merge c.jsonl.m a.m b.m --out m") == summary
    assert tinyllm.files("m") == expected

    spilling()
    os.mkdir("scratch")
    monkeypatch.setattr(
        tempfile, "TemporaryFile", lambda **k: folders.append(k["dir"]) or real(**k)
    )
    budget = "--memory 200M --temp-dir scratch"
    assert tinyllm.train(f"c.jsonl a b --tokenizer {tokenizer} {budget}") == expected
    assert set(folders) == {os.path.abspath("scratch")}
    tinyllm(f"lm merge c.jsonl.m a.m/model.safetensors b.m --out a.m {budget}")
    assert tinyllm.files("a.m") == expected
    assert os.listdir("scratch") == []


def test_merging_models_of_ids(tinyllm, write_tokens):
    expected = tinyllm.train(
        f"{write_tokens('a.bin', [0, 4], 9)} {write_tokens('b.bin', [4], 9)}", n=5
    )
    for name in "ab":
        tinyllm.train(f"{name}.bin", name, n=5)
    os.remove("a/config.json")
    assert merge([Path("a/model.safetensors"), "b"], "sum").grams == [2, 3, 1, 0, 0]
    assert tinyllm.files("sum") == expected
    tinyllm.train(write_tokens("c.bin", [4], 8), "c", n=5)
    assert "vocabulary size is 9 in b, but 8 in c" in tinyllm.fails("lm merge b c --out x")
    for models in "b", []:
        with pytest.raises(ValueError, match="a list of models"):
            merge(models, "x")


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("", "the order is 3 in m, but 2 in other"),
        ("--discount 0.5", "the discount is modified in m, but 0.5 in"),
        ("--tokenizer words", "the tokenizer is bytes in m, but words in"),
        ("--lines", "the tokenizer is bytes in m, but bytes, lines in"),
    ],
)
def test_different_models_are_not_merged(flags, reason, parts, tinyllm):
    tinyllm.train("a")
    tinyllm.train(f"b {flags}", "other", n=3 if flags else 2)
    assert reason in tinyllm.fails("lm merge m other --out x")
    assert not os.path.exists("x")


def test_merging_needs_sound_counts(parts, tinyllm):
    tinyllm.train("a --tokenizer words")
    for command, out in ("compile", "c"), ("export", "m.arpa"):
        tinyllm(f"lm {command} --model m --out {out}")
        assert f"{out}" in tinyllm.fails(f"lm merge m {out} --out x")
        assert "needs counts" in tinyllm.err
    tensors, meta = load_safetensors("m/model.safetensors")
    tensors["order2.counts"][0] = 2**31 - 1
    save_safetensors("changed", tensors, meta)
    os.replace("changed", "m/model.safetensors")
    assert "occurs 4294967294 times" in tinyllm.fails("lm merge m m --out x --no-verify")
    tensors["order2.grams"][0] = 999
    save_safetensors("changed", tensors, meta)
    os.replace("changed", "m/model.safetensors")
    assert "model.safetensors: a gram holds the id 999" in tinyllm.fails(
        "lm merge m m --out x --no-verify"
    )


@pytest.mark.parametrize("name", ["words", "bytes"])
def test_an_executor_counts_the_same(name, parts, tinyllm, write):
    names = ["a", write("empty", ""), "c.jsonl", write("late", "\n" * 99 + "word"), "b"]
    expected = tinyllm.train(f"{' '.join(names)} --tokenizer {name}")
    with ThreadPoolExecutor(2) as pool:

        def train(*paths):
            files = Corpus(*paths)
            train_to_directory(files, "x", 3, new_tokenizer(name, Options(), files), executor=pool)

        train(*names)
        for paths, reason in (["empty"], "no token"), ([os.devnull], "cannot read a pipe"):
            with pytest.raises(ValueError, match=reason):
                train(*paths)
    assert tinyllm.files("x") == expected


def test_a_budget_too_small_for_the_vocabulary_is_refused(tinyllm, write, monkeypatch):
    monkeypatch.setattr(vocabulary, "bytes_for", lambda words: 20_000 * len(words))
    monkeypatch.setattr(inputs, "CHUNK", 5000)
    flags = write("a", [f"w{i} the" for i in range(20_000)]) + " --tokenizer words --memory"
    assert "raise --memory" in tinyllm.train_fails(f"{flags} 200M")
    with pytest.raises(ValueError, match="raise `memory=`"):
        TextLM.train(Corpus("a"), 1, memory="200M")
    tinyllm.train(f"{flags} 1G", n=1)
    assert "raise --memory" in tinyllm.fails("lm merge m m --out x --memory 200M")
    assert "at least 200M" in tinyllm.train_fails(f"{flags} 199M")
    assert "not a directory" in tinyllm.train_fails("a --temp-dir nowhere")
    assert "such as 500M" in tinyllm.fails("lm merge m --out x --memory 500", status=2)


@pytest.mark.parametrize("cores", [1, 2, 64])
@pytest.mark.parametrize("total", [200 * MB, 2048 * MB, 2**37])
def test_a_budget_is_shared_out_whole(total, cores, monkeypatch):
    monkeypatch.setattr(memory, "thread_count", lambda: cores)
    budget = Budget.of(total, ".")
    assert 1 <= budget.threads <= cores
    assert memory.INTERPRETER + 2 * budget.spool + budget.sorting + budget.vocabulary == total
    assert budget.vocabulary > total // 3
    for order in 1, 64:
        assert (
            budget.sorting / 20 < budget.sortable(order) * budget.threads * 16 * order < total / 3
        )


def test_a_full_disk_names_the_place_and_keeps_the_model(parts, tinyllm, spilling, monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = tinyllm.train("a")
    spilling()
    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    for flag, place in ("", "m"), ("--temp-dir .", "."):
        error = tinyllm.fails(f"lm train ngram --n 3 --train b --out m {flag}")
        assert error == f"tinyllm: {os.path.abspath(place)}: No space left on device\n"
    assert tinyllm.files("m") == before


def test_a_model_too_large_for_the_machine_is_refused_up_front(parts, tinyllm, monkeypatch):
    monkeypatch.setattr("tinyllm.arrays.accelerator.MAX_DICT_SYMBOLS", 0)
    tinyllm.train("a --tokenizer words")
    report, grams = tinyllm.last, sum(tinyllm.last["grams"])
    tinyllm("lm export --model m --out m.arpa")
    monkeypatch.setattr(machine, "memory", lambda: report["memory_bytes"]["load"])
    model = TextLM.load("m")
    error = tinyllm.fails("lm compile --model m --out c --prune 1")
    assert f"{grams} grams take about 46M to prune ({report['bytes_per_gram']['prune']} by" in error
    assert "to import" in tinyllm.fails("lm compile --model m.arpa --out c")
    with pytest.raises(ValueError, match="to prune"):
        model.pruned([1])
    with pytest.raises(ValueError, match="to quantize"):
        model.compile("c", quantize=8)
    monkeypatch.setattr(machine, "memory", lambda: report["memory_bytes"]["load"] - 1)
    assert "model.safetensors: its" in tinyllm.fails("eval --model m --data a")
    assert Budget.of(None, ".").total == 200 * MB


def test_training_in_python_keeps_to_a_budget(parts, tinyllm, spilling, monkeypatch):
    expected, folders, real = tinyllm.train("a b --tokenizer words"), [], tempfile.TemporaryFile
    spilling()
    os.mkdir("scratch")
    monkeypatch.setattr(
        tempfile, "TemporaryFile", lambda **k: folders.append(k["dir"]) or real(**k)
    )
    TextLM.train(Corpus("a", "b"), 3, memory=200 * MB, temp_dir="scratch").save("python")
    assert tinyllm.files("python") == expected
    assert set(folders) == {os.path.abspath("scratch")}


def test_merging_checks_its_models_unless_told_not_to(model):
    model.save("m")
    config = json.loads(Path("m/config.json").read_text())
    config["crc32"]["model.safetensors"] ^= 1
    Path("m/config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="checksum"):
        merge(["m", "m"], "twice")
    assert merge(["m", "m"], "twice", verify=False).grams == model.lm.tables.sizes
