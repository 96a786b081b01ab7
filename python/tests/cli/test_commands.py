"""`lm train ngram` and `eval` on bytes and token files, as the course uses them."""

import json
import math
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tinyllm import version
from tinyllm.cli import output
from tinyllm.cli.parser import parse
from tinyllm.lm.ngram import NGramLM
from tinyllm.text import TextLM

HAND = {"a.bin": [0, 1, 2], "b.bin": [0, 1, 0, 1], "c.bin": [2, 0, 1, 2]}


@pytest.fixture
def model(prose):
    return TextLM.train(prose[:12], 3)


def test_the_hand_example_from_token_files(tinyllm, write_tokens):
    files = tinyllm.train(
        " ".join(write_tokens(*f, 3) for f in HAND.items()) + " --discount .5", n=2
    )
    summary = {"out": "m", "arch": "ngram", "n": 2, "tokens": 11, "grams": [3, 6], "discount": 0.5}
    assert summary.items() <= tinyllm.last.items()
    config = {"tl_arch": "ngram", "tl_format": 1, "vocab_size": 3, "tl_tokenizer": "file"}
    assert config.items() <= json.loads(files["config.json"]).items()
    result = tinyllm(f"eval --model m --data {write_tokens('ab.bin', [0, 1], 0)} ab.bin")
    assert result["ppl"] == pytest.approx((2 / 3 * 43 / 48) ** -0.5, rel=1e-14, abs=0)
    assert (result["model"], result["tokens"], result["tokenizer"]) == ("ngram", 4, "ids")
    assert result["bpb"] is result["bytes"] is None


def test_raw_bytes_and_token_files_are_the_same_thing(tinyllm, write, write_tokens, chunking):
    data = bytes(range(256)) + b"\r\n\xff\xfe abab" * 9
    files = tinyllm.train(write("raw", data))
    assert tinyllm.train(write_tokens("t.bin", data, 256)) == files
    assert tinyllm.train("- --vocab-size 256", stdin=Path("t.bin").read_bytes()) == files
    assert json.loads(files["config.json"])["tl_tokenizer"] == "bytes"
    lm = NGramLM(3, vocab_size=256)
    lm.fit([data])
    lm.save("bare.safetensors")
    assert Path("bare.safetensors").read_bytes() == files["model.safetensors"]
    for model in "m", "m/model.safetensors", "bare.safetensors":
        for name in "raw", "t.bin":
            result = tinyllm(f"eval --model {model} --data {name}")
            assert result["ppl"] == pytest.approx(lm.perplexity(data), rel=1e-15, abs=0)
            assert result["bpb"] == pytest.approx(
                result["nll_mean"] / math.log(2), rel=1e-15, abs=0
            )
            assert result["tokens"] == result["bytes"] == len(data)


def test_vocabularies_must_agree(tinyllm, write, write_tokens):
    for size in 0, 5, 7:
        write_tokens(f"v{size}.bin", [0, 4], size)
    write("raw", "text")
    tinyllm.train("v0.bin v5.bin")
    assert tinyllm.train("v0.bin v0.bin --vocab-size 5", "given") == tinyllm.files("m")
    assert "v0.bin: it states no vocabulary; pass --vocab-size" in tinyllm.train_fails("v0.bin")
    assert "v5.bin states a vocabulary of 5, but v7.bin of 7" in tinyllm.train_fails(
        "v5.bin v7.bin"
    )
    assert "5, but --vocab-size of 7" in tinyllm.train_fails("v5.bin --vocab-size 7")
    assert "v0.bin: token id 4 is outside" in tinyllm.train_fails("v0.bin --vocab-size 4")
    assert "raw: the model or index was made from ids" in tinyllm.train_fails("v5.bin raw")
    assert "is for token files" in tinyllm.train_fails("raw --vocab-size 300")
    assert "67108864" in tinyllm.train_fails(write_tokens("huge.bin", [0], 2**26 + 1))
    for flag in "--lines", "--tokenizer words":
        assert "v5.bin: a token file has no words" in tinyllm.train_fails(f"v5.bin {flag}")
    assert "of 7, but the model's is 5" in tinyllm.fails("eval --model m --data v7.bin")
    assert "not text or raw bytes" in tinyllm.fails("eval --model m --data raw")
    assert "not text or raw bytes" in tinyllm.fails("lm score --model m --data raw")
    assert "no lines or documents" in tinyllm.fails("lm score --model m --data v5.bin")


def test_a_damaged_token_file_is_never_read_as_bytes(tinyllm, write, write_tokens):
    whole = Path(write_tokens("t.bin", [1, 2, 3], 256)).read_bytes()
    assert "text.bin: not a token file" in tinyllm.train_fails(write("text.bin", "plain text"))
    assert "renamed: cut short" in tinyllm.train_fails(write("renamed", whole[:-1]))


def test_nothing_to_work_on(tinyllm, write):
    assert "no token to train" in tinyllm.train_fails(write("empty", ""))
    assert tinyllm.train_fails("missing") == "tinyllm: missing: No such file or directory\n"
    assert "only once" in tinyllm.train_fails("- -")
    tinyllm.train(write("a", "a"))
    assert "no token to evaluate" in tinyllm.fails("eval --model m --data empty")
    assert "nowhere: No such file" in tinyllm.fails("eval --model nowhere --data a")


@pytest.mark.parametrize(
    "flags", ["--n 0", "--n 65", "--n x", "--n 2 --discount 0", "--n 2 --discount nan", ""]
)
def test_usage_errors_exit_with_2(flags, tinyllm):
    assert "usage:" in tinyllm.fails(f"lm train ngram --train a --out m {flags}", status=2)


@pytest.mark.parametrize(
    "command",
    "merge mix compile export score predict filter info counts compare index find overlap".split(),
)
def test_the_examples_in_the_help_can_be_pasted(command, tinyllm):
    tinyllm.fails(f"lm {command} --help", status=0)
    for example in tinyllm.out.partition("examples:")[2].strip().splitlines():
        assert parse(shlex.split(example)[1:]).run


def test_help_has_examples_and_version_works(tinyllm):
    for command in "", "eval", "lm", "lm train ngram":
        tinyllm.fails(f"{command} --help", status=0)
        assert "examples:\n  tinyllm " in tinyllm.out
    tinyllm.fails("--version", status=0)
    assert tinyllm.out == f"tinyllm-ngram {version.__version__}\n"


def test_progress_is_only_for_terminals(monkeypatch, capsys):
    monkeypatch.setattr(output, "TICK_SECONDS", 0.001)
    for terminal in False, True:
        monkeypatch.setattr(sys.stderr, "isatty", lambda terminal=terminal: terminal)
        shown, deadline = "", time.monotonic() + (5 if terminal else 0.02)
        with output.Progress() as progress:
            progress.stage("counting")
            progress.on_read(3_000_000)
            while "counting, 3 MB read" not in shown and time.monotonic() < deadline:
                shown += capsys.readouterr().err
        assert ("counting, 3 MB read" in shown) == bool(shown) == terminal


@pytest.mark.skipif("MUTANT_UNDER_TEST" in os.environ, reason="a subprocess sees no mutant")
def test_the_script_and_the_module_in_an_ascii_locale(tinyllm, write):
    def run(*command):
        ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
        return subprocess.check_output([sys.executable, *command], env=os.environ | ascii_only)

    expected = tinyllm.train(write("a", "żółw i żaba") + " --tokenizer words")
    train = "lm train ngram --n 3 --tokenizer words --train a --out script"
    run(Path(version.__file__).with_name("__main__.py"), *train.split())
    assert tinyllm.files("script") == expected
    score = "lm score --per-token --model script --data a"
    assert "żółw" in str(json.loads(run("-m", "tinyllm", *score.split()).splitlines()[0]))
    loaded = run("-c", "import sys, tinyllm.lm.ngram; print(*sys.modules)").decode()
    assert "tinyllm.text" not in loaded
    assert "tinyllm.cli" not in loaded


@pytest.mark.parametrize(
    ("command", "flag"),
    [
        ("eval --data a.txt --model other --model m", "--model"),
        ("eval --data a.txt --mod other --model=m", "--model"),
        ("eval --data a.txt --model m --encoding latin-1 --encoding utf-8", "--encoding"),
        ("lm export --model m --out x --out y", "--out"),
        ("lm merge m m --out x --out y", "--out"),
        ("lm train ngram --train a.txt --out x --n 2 --n 3", "--n"),
        ("lm train ngram --train a.txt --out x --n 2 --tokenizer bytes --tokenizer words", "--tok"),
        ("lm filter --model m --data a.txt --out x --max-ppl 5 --max-ppl 50", "--max-ppl"),
        ("generate --model m --seed 0 --seed 1", "--seed"),
        ("generate --model m --temperature 1 --temperature 2", "--temperature"),
    ],
)
def test_a_repeated_flag_is_a_usage_error(command, flag, model, prose, tinyllm, write):
    model.save("m")
    write("a.txt", prose)
    assert flag in tinyllm.fails(command, status=2).splitlines()[-1]
