"""An output's name chooses its format, by one rule."""

import gzip
import os
import shlex
from pathlib import Path

import pytest
from pytest import approx

from tinyllm.text import TextLM

TRAIN = "lm train ngram --n 3 --tokenizer words --lowercase --train t.txt"


@pytest.fixture
def trained(tinyllm, write, babble):
    write("t.txt", [line.title() for line in babble(0, 200)])
    tinyllm(f"{TRAIN} --out m")
    return TextLM.load("m")


def kind(name):
    if os.path.isdir(name):
        return "directory"
    data = Path(name).read_bytes()
    data = gzip.decompress(data) if name.endswith(".gz") else data
    return "probing" if data.startswith(b"mmap lm") else b"\\data\\" in data and "ARPA"


@pytest.mark.parametrize(
    ("command", "otherwise"),
    [
        (TRAIN, "directory"),
        ("lm mix m m --weights 1 2", "directory"),
        ("lm export --model m", "ARPA"),
    ],
)
def test_one_rule(command, otherwise, trained, tinyllm):
    expected = dict.fromkeys(["a.binary", "a.BIN", "a.klm"], "probing")
    expected |= {"a.arpa": "ARPA", "a.bin.gz": "ARPA", "a.lm": otherwise}
    for name in expected:
        assert ("open_with" in tinyllm(f"{command} --out {name}")) == (expected[name] == "probing")
    assert {name: kind(name) for name in expected} == expected
    os.mkdir("old.arpa")
    assert "names a directory" in tinyllm.fails(f"{command} --out old.arpa")


def test_what_writes_only_directories_refuses_those_names(trained, tinyllm):
    for name in "a.bin", "a.arpa", "a.gz":
        for call in trained.save, trained.compile:
            with pytest.raises(ValueError, match="this writes a directory"):
                call(name)
        assert "export" in tinyllm.fails(f"lm compile --model m --out {name}")
        assert not os.path.exists(name)
    trained.lm.save("a.bin")


@pytest.mark.parametrize("name", ["a.arpa", "a.bin"])
@pytest.mark.parametrize("prune", ["", "--prune 0 1", "--prune 40"])
@pytest.mark.parametrize("fits", [True, False])
def test_one_command_gives_the_bytes_of_two(
    name, prune, fits, trained, tinyllm, on_disk, monkeypatch
):
    expected = tinyllm(f"lm export --model m {prune} --out two.{name}")
    if fits:
        monkeypatch.delattr("tinyllm.text.training.write_counts")
    else:
        on_disk(60)
        monkeypatch.setattr("tinyllm.text.training.needed", lambda _, sizes: sum(sizes) * 10**10)
    found = tinyllm(f"{TRAIN} {prune} --out {name}")
    assert Path(name).read_bytes() == Path(f"two.{name}").read_bytes()
    assert found.items() >= (expected | {"out": name}).items()
    assert found["tokens"] == len(Path("t.txt").read_text().split()) + 200
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize(
    ("training", "exporting", "flags"),
    [
        ("--tokenizer words --lowercase", "", "--tokenizer words --lowercase"),
        ("--tokenizer chars --strip-punctuation", "", "--tokenizer chars --strip-punctuation"),
        ("--tokenizer letters", "", "--tokenizer letters"),
        ("--lines", "--ids", "--tokenizer m"),
        ("--tokenizer words", "--ids", None),
    ],
)
def test_the_report_says_which_flags_open_it(training, exporting, flags, tinyllm, write, prose):
    tinyllm.train(f"{write('t.txt', prose[:20])} {training}")
    assert tinyllm(f"lm export --model m --out m.bin {exporting}")["open_with"] == flags
    if flags:
        expected = tinyllm(f"eval --model m --data {write('new.txt', prose[20:])}")["ppl"]
        found = tinyllm(f"eval --model m.bin --data new.txt {flags}")["ppl"]
        assert found == approx(expected, rel=1e-6, abs=0)


def test_a_directory_that_is_named_like_a_tokenizer(tinyllm, write):
    tinyllm.train(write("t.txt", ["a b"]) + " --lines", out="bytes")
    flags = tinyllm("lm export --model bytes --ids --out m.bin")["open_with"]
    assert shlex.split(flags) == ["--tokenizer", os.path.join(".", "bytes")]


def test_what_training_to_a_file_refuses(trained, tinyllm):
    assert "a directory keeps every count" in tinyllm.fails(f"{TRAIN} --prune 1 --out d", status=2)
    assert "--prune-entropy 1e-7" in tinyllm.fails(f"{TRAIN} --prune 1e-7 --out a.arpa", status=2)
    assert "never decrease" in tinyllm.fails(f"{TRAIN} --prune 1 0 --out a.arpa")
    assert "--tokenizer words" in tinyllm.fails("lm train ngram --n 2 --train t.txt --out a.arpa")
    os.rename("t.txt", "t.arpa")
    assert "also an input" in tinyllm.fails(f"{TRAIN.replace('.txt', '.arpa')} --out t.arpa")
    assert sorted(os.listdir()) == ["m", "t.arpa"]
