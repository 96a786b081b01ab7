"""Ordinary input: other systems' line ends, odd records, and other programs' files."""

import codecs
import os
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tinyllm.text import Corpus, TextLM

COPIES = {
    "crlf": lambda data: data.replace(b"\n", b"\r\n"),
    "bom": lambda data: codecs.BOM_UTF8 + data,
    "both": lambda data: codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n"),
}
WITHOUT_LZMA = """
import runpy, sys
sys.modules["lzma"] = sys.modules["_lzma"] = None
runpy.run_module("tinyllm", run_name="__main__")
"""
in_a_subprocess = pytest.mark.skipif(
    "MUTANT_UNDER_TEST" in os.environ, reason="a subprocess sees no mutant"
)


@pytest.fixture
def clean(prose, write):
    return Path(write("clean.txt", prose)).read_bytes()


@pytest.mark.parametrize("copy", COPIES)
@pytest.mark.parametrize("flags", ["", "--lines", "--lowercase"])
def test_a_byte_model_scores_lines_without_their_ends(flags, copy, clean, tinyllm, write):
    write("copy.txt", COPIES[copy](clean))
    tinyllm.train(f"clean.txt {flags}")
    rows = tinyllm.rows("lm score --model m --data clean.txt")
    assert tinyllm.rows("lm score --model m --data copy.txt") == rows
    ppl = [row["ppl"] for row in rows]
    assert TextLM.load("m").perplexities(Corpus("copy.txt")).tolist() == ppl
    for name in "clean", "copy":
        tinyllm(f"lm filter --model m --data {name}.txt --max-ppl {sorted(ppl)[12]} --out {name}")
    assert Path("copy").read_bytes() == Path("clean").read_bytes()


@pytest.mark.parametrize("copy", COPIES)
def test_a_model_of_lines_ignores_their_ends(copy, clean, tinyllm, write):
    write("copy.txt", COPIES[copy](clean))
    assert tinyllm.train("copy.txt --lines") == tinyllm.train("clean.txt --lines")
    assert tinyllm("eval --model m --data copy.txt") == tinyllm("eval --model m --data clean.txt")


def test_whole_files_stay_raw(clean, tinyllm, write):
    for data in COPIES["both"](clean), clean.decode().encode("utf-16"):
        tinyllm.train(write("copy.txt", data))
        assert tinyllm.last["tokens"] == len(data)
        assert tinyllm("eval --model m --data copy.txt")["tokens"] == len(data)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "command",
    [
        "lm score --model m --data",
        "lm filter --model m --buckets --out kept --data",
        "lm train ngram --n 2 --lines --out new --train",
    ],
)
def test_lines_of_utf16_need_their_encoding_named(command, encoding, clean, tinyllm, write):
    tinyllm.train("clean.txt")
    write("wide.txt", COPIES["crlf"](clean).decode().encode(encoding))
    assert "--encoding" in tinyllm.fails(f"{command} wide.txt")
    assert tinyllm(f"{command} wide.txt --encoding {encoding}") == tinyllm(f"{command} clean.txt")


@pytest.mark.parametrize(
    ("tokenizer", "encoding"), [("bytes", "utf-16"), ("words", "utf-16"), ("words", "latin-1")]
)
def test_python_callers_are_told_of_the_argument_not_the_flag(tokenizer, encoding, prose, write):
    model = TextLM.train(prose, 2, tokenizer=tokenizer)
    write("other.txt", "café au lait\n".encode(encoding))
    with pytest.raises(ValueError, match="encoding=") as error:
        model.scores(Corpus("other.txt"))
    assert "--encoding" not in str(error.value)


def test_a_record_may_hold_a_number_of_any_length(tinyllm, write):
    opening = '{"text": "the ferry", "id": ' + "7" * 5000
    write("long.jsonl", [opening + "}"])
    write("short.jsonl", ['{"text": "the ferry"}'])
    assert tinyllm.train("long.jsonl") == tinyllm.train("short.jsonl")
    assert tinyllm("lm filter --model m --data long.jsonl --buckets --out kept")["kept"] == 1
    assert Path("kept").read_text().startswith(opening + ", ")
    assert "--field" in tinyllm.train_fails(write("long.txt", [opening + "}"]))


@pytest.mark.parametrize(
    ("header", "dtype", "guess"),
    [(struct.pack("<256i", 20240801, 7, 600, *[0] * 253), "<u4", "Llama"), (b"", "<u2", "nanoGPT")],
    ids=["llama", "nanogpt"],
)
def test_another_programs_token_file_is_named(header, dtype, guess, tinyllm, write):
    reason = tinyllm.train_fails(write("train.bin", header + np.arange(600, dtype=dtype).tobytes()))
    assert guess in reason
    assert "\\x" not in reason


@in_a_subprocess
def test_only_xz_needs_lzma(clean, tinyllm, write):
    def train(name):
        command = f"lm train ngram --n 3 --train {name} --out bare".split()
        return subprocess.run([sys.executable, "-c", WITHOUT_LZMA, *command], capture_output=True)

    assert train("clean.txt").stderr == b""
    assert tinyllm.files("bare") == tinyllm.train("clean.txt")
    done = train(write("a.xz", b"\xfd7zXZ\0"))
    assert (done.returncode, b"lzma" in done.stderr) == (1, True)
    assert b"Traceback" not in done.stderr


@in_a_subprocess
@pytest.mark.skipif(os.name != "posix", reason="closes a descriptor in the child")
@pytest.mark.parametrize(
    "command", ["lm train ngram --n 2 --out new --train -", "eval --model m --data -"]
)
def test_a_closed_stdin_is_named(command, clean, tinyllm):
    tinyllm.train("clean.txt")
    arguments = [sys.executable, "-m", "tinyllm", *command.split()]
    done = subprocess.run(arguments, capture_output=True, text=True, preexec_fn=lambda: os.close(0))
    assert "Traceback" not in done.stderr
    assert (done.returncode, "standard input" in done.stderr) == (1, True)
