"""Files as people save them give the clean file's result, or a message that names the cause."""

import bz2
import gzip
import json
import lzma
import unicodedata
from pathlib import Path

import pytest

from tinyllm.text import Corpus, TextLM

CLEAN = "le café est prêt\nle thé est froid\nle café\n"
WORDS = " --tokenizer words"


def records(texts, field="text"):
    return "".join(json.dumps({"id": 1, field: text}) + "\n" for text in texts).encode()


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("bom", "\ufeff" + CLEAN, ""),
        ("crlf", CLEAN.replace("\n", "\r\n"), ""),
        ("cr", CLEAN.replace("\n", "\r"), ""),
        ("unterminated", CLEAN[:-1], ""),
        ("blank", "\n" + CLEAN.replace("\n", "\n \t\n\n"), ""),
        ("padded", CLEAN.replace("\n", "  \n "), ""),
        ("nbsp", CLEAN.replace(" ", "\xa0"), ""),
        ("nfd", unicodedata.normalize("NFD", CLEAN), ""),
        ("marked", "".join(f" <s> {line} </s> \n" for line in CLEAN.splitlines()), ""),
        ("latin", CLEAN.encode("latin-1"), "--encoding latin-1"),
        ("wide", CLEAN.encode("utf-16"), "--encoding utf-16"),
        ("t.gz", gzip.compress(CLEAN.encode(), mtime=0), ""),
        ("t.bz2", bz2.compress(CLEAN.encode()), ""),
        ("t.xz", lzma.compress(CLEAN.encode()), ""),
        ("misnamed", lzma.compress(CLEAN.encode()), ""),
        ("t.jsonl", records(CLEAN.splitlines()), ""),
        ("t.ndjson", b"\xef\xbb\xbf" + records([CLEAN.replace("\n", "\r\n")]) + b"\r\n", ""),
        ("T.JSON.GZ", gzip.compress(records([CLEAN, ""]), mtime=0), ""),
        ("cr.jsonl", records(CLEAN.splitlines()).replace(b"\n", b"\r"), ""),
        ("gaps.jsonl", records(CLEAN.splitlines()).replace(b"{", b"\xef\xbb\xbf{\r"), ""),
        ("t.txt", records([CLEAN], "body"), "--field body"),
    ],
)
def test_the_same_model_and_scores(name, content, flags, tinyllm, write, chunking, close):
    expected = tinyllm.train(write("clean", CLEAN) + WORDS)
    assert tinyllm.train(f"{write(name, content)} {flags}{WORDS}") == expected
    result = tinyllm("eval --model m --data clean")
    assert tinyllm(f"eval --model m --data {name} {flags}") == close(result, 1e-15)


@pytest.mark.parametrize("tokenizer", ["bytes", "bytes --lines", "words", "verbatim", "chars"])
def test_every_tokenizer_reads_every_input(tokenizer, tinyllm, write, chunking):
    flag, data = f"--tokenizer {tokenizer}", CLEAN.encode()
    expected = tinyllm.train(f"{write('clean', CLEAN)} {flag}")["model.safetensors"]
    write("wide", CLEAN.encode("utf-16"))
    for arguments, stdin in [
        ("-", data),
        ("-", gzip.compress(data)),
        ("- --field text", records([CLEAN])),
        ("wide --encoding utf-16", b""),
    ]:
        assert tinyllm.train(f"{arguments} {flag}", stdin=stdin)["model.safetensors"] == expected


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("latin", CLEAN.encode("latin-1"), "; name its encoding with --encoding"),
        ("wide", CLEAN.encode("utf-16"), "--encoding"),
        ("wide", "plain".encode("utf-16-le"), "--encoding"),
        ("t.zip", b"", "unzip -p"),
        ("t", b"PK\x03\x04", "unzip -p"),
        ("t.tar.gz", gzip.compress(bytes(512), mtime=0), "tar -xOf"),
        ("t.gz", b"not gzip", "damaged"),
        ("t.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut short"),
        ("t.xz", b"not xz, whatever its name", "damaged"),
        ("t.txt", "prose\n\\data\\\nngram 1=0\n\\end\\\n", "an ARPA model, not text"),
        ("t.txt", b"mmap lm http://kheafield.com/code", "a KenLM binary"),
        ("t.txt", b"\n" + records(["a"]), "--field text"),
        ("t.txt", records(["a" * 70_000]), "--field text"),
        ("t.jsonl", records(["a"]) + b"\n{", "line 3 is not a JSON object with a string in 'text'"),
        ("t.jsonl", records(["a"]) + b'{"text": "\xe9"}', "line 2 has bytes that are not text"),
        ("t.jsonl", records([1]), "line 1 "),
        ("t.jsonl", records(["a"], "body"), "--field"),
        ("t.json", '[\n{"text": "a"}\n]', "one object on each line"),
    ],
)
def test_refusals_name_the_file_and_the_way_out(name, content, reason, tinyllm, write):
    error = tinyllm.train_fails(write(name, content) + WORDS)
    assert error.startswith(f"tinyllm: {name}: ")
    assert reason in error
    if name not in ("latin", "wide"):
        assert tinyllm.train_fails(name) == error


def test_more_refusals(tinyllm, write):
    tinyllm.train(write("a", "a"))
    assert "a safetensors model file" in tinyllm.train_fails("m/model.safetensors")
    assert "standard input: this looks like JSON" in tinyllm.train_fails("-", records(["a"]))
    for encoding in "klingon", "hex":
        assert "not the name of a text encoding" in tinyllm.train_fails(f"a --encoding {encoding}")
    with pytest.raises(ValueError, match=r"Corpus\(\*paths\)"):
        Corpus(["a"])
    assert "it is 'word'" in tinyllm.train_fails("a --tokenizer word")


@pytest.mark.parametrize("line", ['{"text": "a" and more', '{"a": {"text": "b"}}', '{"text": 1}'])
def test_text_that_only_resembles_a_record(line, tinyllm, write):
    tinyllm.train(write("a", [line]))
    assert tinyllm.last["tokens"] == len(line) + 1


@pytest.mark.parametrize("texts", ["a b", b"a b", Path("a"), [Path("a")], [["a"]], [None], 3])
def test_one_string_or_a_path_shows_the_right_call(texts):
    model = TextLM.train(["a"], 1)
    for call in lambda t: TextLM.train(t, 2), model.perplexities, model.scores, model.evaluate:
        with pytest.raises(ValueError, match=r"pass \[text\] for one string, or Corpus\(path\)"):
            call(texts)


def test_python_and_the_command_build_the_same_directory(tinyllm, write, prose, chunking):
    expected = tinyllm.train(write("a", prose) + WORDS + " --lowercase --discount 0.5")
    with open("a") as lines:
        for texts in prose, ["\n".join(prose)], iter(prose), lines, Corpus(Path("a")):
            TextLM.train(texts, 3, lowercase=True, discount=0.5).save("python")
            assert tinyllm.files("python") == expected
