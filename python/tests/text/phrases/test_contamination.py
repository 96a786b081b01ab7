"""Planted passages are found with the defaults, with evidence, and can be removed."""

import csv
import gzip
import json
import os
import random
import textwrap
import unicodedata
from pathlib import Path

import pytest

from tinyllm.text import Corpus, PhraseIndex
from tinyllm.text.phrases.search import Search

ALPHABETS = {
    "English": "abcdefghilmnoprstué",
    "Russian": "абвгдеёжзийклмнопр",
    "Hindi": ["क", "खा", "गि", "न्द", "मे", "रु", "स", "हो"],
    "Chinese": "的一是不了人我在有他这中大来上国个到说们",
}
DISGUISES = [
    str,
    str.upper,
    str.title,
    lambda text: text.replace(",", "").replace(".", "!"),
    lambda text: text.replace("'", "’").replace(",", "，"),
    lambda text: text.replace("8", "$8$"),
    lambda text: text.replace("8", "８"),
    lambda text: " ".join(f"**{word}**" for word in text.split()),
    lambda text: textwrap.fill(text, 30),
    lambda text: textwrap.indent(textwrap.fill(text, 30), "> "),
    lambda text: text.replace(" ", "\u00a0 "),
    lambda text: unicodedata.normalize("NFD", text),
]


def passages(language, rng, count):
    def word():
        letters = "".join(rng.choices(ALPHABETS[language], k=rng.randint(2, 4)))
        return letters + rng.choice(["", "", "", ",", ".", "'s", " 8"])

    gap = "" if language == "Chinese" else " "
    return [gap.join(word() for _ in range(15)) for _ in range(count)]


def write_records(name, records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def read_records(name):
    return [json.loads(line) for line in Path(name).read_text("utf-8").split("\n")[:-1]]


@pytest.mark.parametrize("language", ALPHABETS)
def test_the_defaults_find_every_disguise_both_ways(language, chunking, tinyllm, write):
    rng = random.Random(0)
    items, other = passages(language, rng, 2 * len(DISGUISES)), passages(language, rng, 99)
    planted = [f"{other.pop()} {how(item)} {other.pop()}" for how, item in zip(DISGUISES, items)]
    write("items.txt", items)

    tinyllm(f"lm index --train {write('corpus.txt', planted)} --out corpus")
    rows = tinyllm.rows("lm overlap --index corpus --data items.txt")
    assert [row["verdict"] for row in rows] == ["matched"] * 12 + ["clean"] * 12

    write_records("web.jsonl", [{"text": x} for pair in zip(planted, other) for x in pair])
    tinyllm("lm index --train items.txt --lines --out items")
    tinyllm("lm overlap --index items --data web.jsonl --out clean.jsonl --rejected dirty.jsonl")
    assert read_records("clean.jsonl") == [{"text": text} for text in other[:12]]
    dirty = [(x["text"], x["match_file"], x["match_line"]) for x in read_records("dirty.jsonl")]
    assert dirty == [(text, "items.txt", line) for line, text in enumerate(planted, 1)]


def test_an_index_crosses_line_ends_and_a_check_does_not_unless_told(tinyllm, write):
    write("t.txt", ["a b", "c d"]), write("q.txt", ["b c", "a", "b"])

    def matched(how=""):
        return [
            x["line"]
            for x in tinyllm.rows(f"lm overlap --index i --data q.txt --length 2 --matched {how}")
        ]

    assert tinyllm("lm index --train t.txt --out i")["ignores"][:2] == ["case", "punctuation"]
    assert matched() == [1] and tinyllm.last["documents"] == 3
    tinyllm("lm index --train t.txt --lines --out i")
    assert (matched(), matched("--whole-files")) == ([], [1])
    assert tinyllm("lm index --train t.txt --tokenizer words --out i")["ignores"] == []
    assert PhraseIndex.open("i").count("B c") == 0


def test_the_evidence_is_the_longest_passage_at_its_first_place(write):
    write("a.txt", ["x a b", "y", "b C", "d."])
    write_records("b.jsonl", [{"text": "z"}, {"text": "b c d e"}])
    index = PhraseIndex.build(Corpus("a.txt", "b.jsonl"), "i")
    assert index.overlap(["a b q B, c d", "c d e", "d q"], 2).matches == [
        ("b c d", "a.txt", 3),
        ("c d e", "b.jsonl", 2),
        None,
    ]
    assert PhraseIndex.build([[4], [5, 6]], "j", "ids").overlap([[5, 6]], 2).matches == [
        ("5 6", None, 2)
    ]


@pytest.mark.parametrize("limit", [10**6, 3, 2])
def test_markers_stand_for_the_ends_of_a_document(limit, monkeypatch):
    monkeypatch.setattr("tinyllm.text.phrases.building.MAX_CODES", limit)
    index = PhraseIndex.build(["the cat", "see the dog", "<s> a </s>\n<s> cat </s>"], "i")
    asked = "<s> the", "the </s>", "cat </s>", "<s> the cat </s>", "<s> the dog", "a cat"
    assert list(map(index.count, asked)) == [1, 0, 2, 1, 0, 1]
    assert [x.line for x in index.find("<s> the")] == [1]
    assert (index.following("<s> the"), index.following("cat </s>")) == ([("cat", 1)], [])
    assert dict(index.following("<s>")) == {"the": 1, "see": 1, "a": 1}
    assert index.predict("<s> the") == [("cat", 1.0)]
    assert index.predict("<s> dog") == [("</s>", 1.0)]
    assert dict(index.predict("cat </s>")) == dict.fromkeys(["the", "see", "a"], 1 / 3)


@pytest.mark.parametrize("unit", ["0 ", "0 1 ", "0 0 1 0 2 "])
def test_a_long_repeat_is_not_searched_again_at_each_position(unit, monkeypatch):
    asked, occurs = [], Search.occurs
    monkeypatch.setattr(Search, "occurs", lambda *x: asked.append(len(x[1])) or occurs(*x))
    work, period = [], len(unit.split())
    for size in 300, 3000:
        asked.clear()
        found = PhraseIndex.build([unit * size], "i").overlap([unit * 2 * size], 40)
        assert (found.longest[0], found.covered[0]) == (size * period, 2 * size * period)
        work.append(sum(asked))
    assert work[1] < 20 * work[0]


@pytest.mark.parametrize("seed", range(10))
def test_cleaning_rejects_just_what_overlap_matches(seed, chunking, write):
    rng = random.Random(seed)

    def texts(count):
        return [" ".join(rng.choices("ab", k=rng.randint(0, 60))) for _ in range(count)]

    items = texts(6)
    index, lines = PhraseIndex.build(items, "i"), [*texts(30), *(f"b {x} z" for x in items)]
    for length in 1, 2, 9, 12, 13, 40:
        found = index.overlap(lines, length)
        counts = index.decontaminate(
            Corpus(write("t.txt", lines)), "k.txt", length, rejected="r.jsonl"
        )
        assert counts.items() >= found.totals().items()
        assert counts["index_too_short"] == sum(0 < len(x.split()) < length for x in items)
        pairs = list(zip(lines, found.matches))
        assert Path("k.txt").read_text().splitlines() == [x for x, match in pairs if not match]
        assert [tuple(x.values()) for x in read_records("r.jsonl")] == [
            (x, *match) for x, match in pairs if match
        ]


@pytest.fixture
def benchmark():
    PhraseIndex.build(["too short", "one two three"], "i")
    return "lm overlap --index i --length 3 --data"


def test_records_keep_every_field_and_their_folders(benchmark, tinyllm, write):
    good, bad = '{"n": 1e999,  "text": "\\u00e9"}', '{"text": "One, two, three!", "n": 2}'
    for language in "de", "en":
        os.makedirs(f"web/{language}")
        write(f"web/{language}/a.jsonl.gz", gzip.compress(f"{good}\n{bad}\n{{oops\n".encode()))
    assert "line 3 is not a JSON object" in tinyllm.fails(f"{benchmark} web --out out/")
    assert not os.path.exists("out")
    assert (
        tinyllm(f"{benchmark} web --out out/ --rejected r.jsonl").items()
        >= {
            **{
                "documents": 6,
                "kept": 2,
                "rejected": 4,
                "matched": 2,
                "too_short": 2,
                "malformed": 2,
            },
            **{"clean": 0, "index_documents": 2, "index_too_short": 1},
        }.items()
    )
    for language in "de", "en":
        assert (
            gzip.decompress(Path(f"out/{language}/a.jsonl.gz").read_bytes()).decode() == good + "\n"
        )
    evidence = ', "match_text": "one two three", "match_file": null, "match_line": 2}'
    assert Path("r.jsonl").read_text() == f"{bad[:-1]}{evidence}\n{{oops\n" * 2


def test_a_table_stays_a_table(benchmark, tinyllm, write):
    write("t.csv", 'id;text\r\n007;"one two\nthree"\r\n8;"a; ""b"", c"\r\n')
    tinyllm(f"{benchmark} t.csv --field text --out out/ --rejected r.tsv")
    assert Path("out/t.csv").read_bytes() == b'id;text\n8;"a; ""b"", c"\n'
    with open("r.tsv", newline="") as file:
        assert list(csv.reader(file, delimiter="\t")) == [
            ["id", "text", "match_text", "match_file", "match_line"],
            ["007", "one two\nthree", "one two three", "", "2"],
        ]


@pytest.mark.parametrize(
    ("name", "saved", "written"),
    [
        ("t.tsv", 'text\tn\nsay "hi"\t1\n', None),
        ("t.csv", "\ufefftext,,\né,,\n", "\ufefftext\né\n"),
    ],
)
def test_a_table_keeps_its_quoting_and_its_mark(name, saved, written, benchmark, tinyllm, write):
    tinyllm(f"{benchmark} {write(name, saved)} --field text --out out/")
    assert tinyllm.files("out") == {name: (written or saved).encode()}


def test_whole_files_go_one_way_or_the_other(benchmark, tinyllm, write):
    write("a.txt", ["one", "two three"]), write("b.txt", ["one two", "", "four"])
    tinyllm(f"{benchmark} a.txt b.txt --whole-files --out out/ --rejected r.jsonl")
    assert tinyllm.files("out") == {"a.txt": b"", "b.txt": b"one two\n\nfour\n"}
    assert [x["text"] for x in read_records("r.jsonl")] == ["one\ntwo three"]


def test_what_cleaning_refuses(benchmark, tinyllm, write, write_tokens):
    write("t.txt", ["a"]), write("empty", ""), write_tokens("t.bin", [1], 9)
    write_records("t.jsonl", [{"text": "one two three", "match_line": 1}])
    for arguments, reason in [
        ("t.txt --out t.txt", "is also an input"),
        ("t.txt --out i/model.words.txt", "would be lost"),
        ("t.txt --out k --rejected k", "cannot hold both"),
        ("t.jsonl --out k --rejected r", "already has the field 'match_line'"),
        ("t.jsonl --out k.csv", "only CSV or TSV is written as such"),
        ("t.jsonl --field body --out k --rejected r", "no record has a string in 'body'"),
        ("t.bin --out k", "a token file has no documents"),
        ("empty --out k", "no document"),
    ]:
        assert reason in tinyllm.fails(f"{benchmark} {arguments}")
    for arguments in "--rejected r", "--out k --matched":
        tinyllm.fails(f"{benchmark} t.txt {arguments}", status=2)
    assert sorted(os.listdir()) == ["empty", "i", "t.bin", "t.jsonl", "t.txt"]
