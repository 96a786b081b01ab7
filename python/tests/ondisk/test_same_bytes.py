"""Whatever the budget and whoever does the work, the bytes are those of one process in memory."""

import json
import os
import pickle
import random
from concurrent.futures import Executor, Future
from itertools import chain
from pathlib import Path

import numpy as np
import pytest

from tinyllm.common import machine
from tinyllm.common.memory import BYTES_PER_GRAM, MB
from tinyllm.io.safetensors import load_safetensors, save_safetensors
from tinyllm.text import Corpus, TextLM
from tinyllm.text.converting import compile_model, export_model
from tinyllm.text.merging import merge
from tinyllm.text.tokenizer.base import Options
from tinyllm.text.tokenizer.fixed_vocabulary import Limits
from tinyllm.text.training import new_tokenizer, train_to_directory

LETTERS = [f"w{i}" for i in range(40)]


class Twice(Executor):
    """As a cluster may: it sends each task as a pickle, from another folder, and runs it again."""

    def submit(self, task, *arguments):
        future, sent, here = Future(), pickle.dumps((task, arguments)), os.getcwd()
        os.chdir("/")
        try:
            for _ in range(2):
                task, arguments = pickle.loads(sent)
                result = task(*arguments)
            future.set_result(pickle.loads(pickle.dumps(result)))
        except (ValueError, OSError) as error:
            future.set_exception(pickle.loads(pickle.dumps(error)))
        os.chdir(here)
        return future


def leftovers():
    return list(Path().rglob(".tinyllm-*"))


def assert_same_bytes(tinyllm, prune=None, ids=False, **how):
    model = TextLM.load("m").pruned(prune) if prune else TextLM.load("m")
    model.export("whole.arpa.gz", ids=ids)
    done = export_model("m", "pieces.arpa.gz", prune=prune, ids=ids, **how)
    assert done[:4] == (
        model.lm.tables.sizes,
        model.lm.n,
        model.lm.vocab_size,
        model.tokenizer.name,
    )
    assert Path("pieces.arpa.gz").read_bytes() == Path("whole.arpa.gz").read_bytes()
    model.export("whole.bin", ids=ids)
    export_model("m", "pieces.bin", prune=prune, ids=ids, **how)
    assert Path("pieces.bin").read_bytes() == Path("whole.bin").read_bytes()
    for bits in None, 3:
        model.compile("whole", quantize=bits)
        assert compile_model("m", "pieces", prune=prune, quantize=bits, **how) == done
        assert tinyllm.files("pieces") == tinyllm.files("whole")
    assert not leftovers()


@pytest.mark.parametrize("prune", [None, [0, 1], [3], [999]])
@pytest.mark.parametrize(("n", "rows"), [(1, 9), (2, 20), (4, 50), (6, 10_000)])
def test_words_on_disk(n, rows, prune, babble, tinyllm, on_disk, monkeypatch):
    monkeypatch.setattr("tinyllm.formats.arpa.writer.BLOCK_LINES", 30)
    monkeypatch.setattr("tinyllm.parallel.BLOCK", 37)
    TextLM.train(babble(n, 90, LETTERS), n, vocab=[*LETTERS[3:], "never"]).save("m")
    on_disk(rows)
    assert_same_bytes(tinyllm, prune and prune[:n])


@pytest.mark.parametrize("seed", range(8))
def test_random_bytes_on_a_cluster(seed, tinyllm, on_disk, monkeypatch):
    """Short sequences leave the top orders empty, and many histories without a successor."""
    rng = random.Random(seed)
    texts = [bytes(rng.choices(b"ab\0c", k=rng.randint(1, 2 + seed * 2))) for _ in range(30)]
    TextLM.train(texts, 5, tokenizer="bytes", discount=rng.choice([0.7, "modified"])).save("m")
    monkeypatch.setattr("tinyllm.ondisk.write_arpa.PORTIONS_FOR_A_TASK", 3)
    on_disk(rng.randint(8, 40))
    os.mkdir("temp")
    assert_same_bytes(
        tinyllm, rng.choice([None, [1, 2]]), ids=True, executor=Twice(), temp_dir="temp"
    )


def test_a_crowded_index_and_shared_keys_are_retried_alike(babble, tinyllm, on_disk, monkeypatch):
    from tinyllm.arrays import perfect_hash, trie

    TextLM.train(babble(1, 200, LETTERS), 3).save("m")
    monkeypatch.setattr("tinyllm.arrays.accelerator.MAX_DICT_SYMBOLS", 0)
    monkeypatch.setattr(
        perfect_hash, "moduli", lambda n_slots, real=perfect_hash.moduli: [1, *real(n_slots)]
    )
    for module in "arrays.trie", "ondisk.write_exact":  # under 1, "a b" and "b a" have one key
        monkeypatch.setattr(f"tinyllm.{module}.MULTIPLIERS", [1, *trie.MULTIPLIERS[1:]])
    monkeypatch.setattr(trie, "_INVERSES", [np.uint64(1), *trie._INVERSES[1:]])
    on_disk(50)
    assert_same_bytes(tinyllm)
    compile_model("m", "c")
    assert b'"seed": 1' in tinyllm.files("c")["model.tables"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda t: t["order1.grams"].__setitem__(1, 0), "repeated or out of order"),
        (lambda t: t["order3.grams"].__setitem__(9, t["order3.grams"][8]), "repeated or out"),
        (lambda t: t["order3.grams"].__setitem__(20, t["order3.grams"][0]), "repeated or out"),
        (lambda t: t["order3.grams"].__setitem__(-1, [41, 41, 0]), "lacks its prefix"),
        (lambda t: t["order3.grams"].__setitem__((-1, -1), 41), "lacks its suffix"),
        (lambda t: t.update({x: t[x][:9] for x in t if "3" in x}), "nor ends a longer gram"),
        (lambda t: t["order2.counts"].__setitem__(5, 0), "count below 1"),
    ],
)
def test_unsound_counts_are_refused(change, reason, babble, on_disk):
    TextLM.train(babble(1, 60, LETTERS), 3, vocab=LETTERS).lm.save("m.safetensors")
    tensors, meta = load_safetensors("m.safetensors")
    change(tensors)
    save_safetensors("m.safetensors", tensors, meta)
    on_disk(9)
    with pytest.raises(ValueError, match=f"^m.safetensors: .*{reason}"):
        compile_model("m.safetensors", "never")
    assert os.listdir() == ["m.safetensors"]


def test_the_default_budget_applies_and_the_rest_is_refused_first(
    babble, tinyllm, write, monkeypatch
):
    monkeypatch.setattr("tinyllm.arrays.accelerator.MAX_DICT_SYMBOLS", 0)
    tinyllm.train(write("t", babble(1, 60)) + " --tokenizer words")
    write("dev", babble(2, 60))
    tinyllm("lm export --model m --out m.arpa")
    tinyllm("lm compile --model m --out c")
    for job in BYTES_PER_GRAM:
        monkeypatch.setitem(BYTES_PER_GRAM, job, 4 * MB)
    monkeypatch.setattr(machine, "memory", lambda: 400 * MB)
    tinyllm("lm compile --model m --out again")
    assert tinyllm.files("again") == tinyllm.files("c")
    for arguments in "m --tune dev", "m --max-grams 50", "m.arpa", "c --quantize 8":
        start = f"lm compile --out never --model {arguments}"
        assert "this machine has 400M: use a larger one" in tinyllm.fails(start)
        assert "--memory is 300M: raise that" in tinyllm.fails(f"{start} --memory 300M")
    tinyllm("lm export --model c --out mapped.arpa --memory 200M")
    with pytest.raises(ValueError, match="workers can only estimate from counts"):
        export_model("m.arpa", "never", executor=Twice())
    monkeypatch.setattr("tinyllm.common.memory.BYTES_PER_WORD", 20 * MB)
    assert "vocabulary must stay in memory" in tinyllm.fails("lm export --model m --out never")
    assert not Path("never").exists()


@pytest.fixture
def small_parts(monkeypatch, spilling):
    spilling()
    monkeypatch.setattr("tinyllm.text.cluster_training.MAX_RANGE_BYTES", 90)
    monkeypatch.setattr("tinyllm.text.merging.SHARE_ROWS", 70)
    monkeypatch.setattr("tinyllm.ondisk.cluster_counting.STRETCH_TOKENS", 200)


@pytest.mark.parametrize("n", [1, 4])
@pytest.mark.parametrize(
    ("name", "options", "limits"),
    [
        ("words", Options(lowercase=True), Limits(max_vocab=30)),
        ("verbatim", Options(), Limits()),
        ("chars", Options(), Limits()),
        ("bytes", Options(), Limits()),
        ("bytes", Options(lines=True), Limits()),
        ("bytes", Options(lowercase=True), Limits()),
    ],
)
def test_one_file_is_split_among_workers(
    n, name, options, limits, prose, write, tinyllm, small_parts
):
    rng = random.Random(n)
    text = "".join(
        rng.choice(["", "\ufeff"]) + line + rng.choice(["\n", "\r\n", "\n\n", "\r"])
        for line in prose
    )
    records = [json.dumps({"text": line}) for line in prose[:9]]
    corpus = Corpus(
        write("a", text + "é"), write("b", ""), write("c", "x"), write("d.jsonl", records)
    )
    tokenizer = new_tokenizer(name, options, corpus)
    assert len(corpus.files[0].ranges(90)) > 4
    expected = train_to_directory(corpus, "alone", n, tokenizer, limits=limits)
    assert (
        train_to_directory(corpus, "shared", n, tokenizer, limits=limits, executor=Twice())
        == expected
    )
    assert tinyllm.files("shared") == tinyllm.files("alone") and not leftovers()


@pytest.mark.parametrize("n", [1, 2, 12])
def test_workers_merge(n, babble, tinyllm, small_parts):
    texts = [babble(1, 30), ["z"], babble(2, 30, LETTERS)]
    for i, lines in enumerate([*texts, chain(*texts)]):
        TextLM.train(lines, n).save(str(i))
    merge(["0", "1", "2"], "0", executor=Twice())
    assert tinyllm.files("0") == tinyllm.files("3") and not leftovers()


def test_a_fault_in_a_part_says_where_and_leaves_nothing(write, small_parts):
    corpus = Corpus(write("a.jsonl", ['{"text": "a b c d e"}'] * 7 + ["{"]))
    with pytest.raises(ValueError, match=r"a.jsonl, from byte 110: line 3 is not"):
        train_to_directory(corpus, "m", 2, new_tokenizer("words", Options()), executor=Twice())
    assert os.listdir() == ["a.jsonl"]


def test_too_many_histories_are_refused(on_disk, monkeypatch):
    TextLM.train(["a b c"], 2).save("m")  # with 4 unigrams
    on_disk(9)
    monkeypatch.setattr("tinyllm.ondisk.linking.MAX_PARENTS", 5)
    export_model("m", "m.arpa")
    monkeypatch.setattr("tinyllm.ondisk.linking.MAX_PARENTS", 4)
    with pytest.raises(ValueError, match="at most 3 grams of one order"):
        export_model("m", "m.arpa")


def test_limits_of_32_bits_are_refused_early(tinyllm, write, monkeypatch):
    tinyllm.train(write("t", ["a a b"] * 4) + " --tokenizer words")
    monkeypatch.setattr("tinyllm.arrays.trie.MAX_ROWS", 12)
    with pytest.raises(ValueError, match="holds under 12 grams"):
        compile_model("m", "never", executor=Executor())  # which could run no task
    export_model("m", "m.arpa", executor=Twice())
    for module in "formats.counts_file", "text.training":
        monkeypatch.setattr(f"tinyllm.{module}.MAX_COUNT", 7)
    assert "occurs over 7 times" in tinyllm.train_fails("t --tokenizer words")
    assert "occurs over 7 times" in tinyllm.fails("lm merge m --out never")
    with pytest.raises(ValueError, match="occurs over 7 times"):
        train_to_directory(
            Corpus("t"), "never", 2, new_tokenizer("words", Options()), executor=Twice()
        )
