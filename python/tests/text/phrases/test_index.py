"""Every answer equals a plain search, however the index is cut into parts."""

import json
import os
import pickle
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tinyllm.text import Corpus, PhraseIndex, TextLM
from tinyllm.text.phrases import suffix_sort
from tinyllm.text.phrases.suffix_sort import sorted_suffixes


@pytest.fixture(params=[10**6, 41, 5])
def parts(request, monkeypatch):
    monkeypatch.setattr("tinyllm.text.phrases.building.MAX_CODES", request.param)
    monkeypatch.setattr("tinyllm.text.phrases.matching.IN_BULK", 3 if request.param == 41 else 7)
    monkeypatch.setattr("tinyllm.parallel.BLOCK", 16)
    monkeypatch.setattr("tinyllm.text.phrases.suffix_sort.BLOCK_BITS", 3)


def repetitive(rng, tokens, length):
    """Random runs, and copies of what came before."""
    ids = []
    while len(ids) < length:
        start = rng.randint(0, len(ids))
        ids += rng.choice(
            [
                ids[start : start + 20],
                rng.choices(tokens, k=3),
                rng.choices(tokens, k=rng.randint(1, 3)) * rng.randint(2, 19),
            ]
        )
    return ids[:length]


def places(documents, phrase):
    return [
        (number, i)
        for number, ids in enumerate(documents, 1)
        for i in range(len(ids) - len(phrase) + 1)
        if ids[i : i + len(phrase)] == phrase
    ]


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("bits", [1, 3, 16])
def test_suffixes_ascend(seed, bits, monkeypatch):
    monkeypatch.setattr("tinyllm.text.phrases.suffix_sort.BLOCK_BITS", bits)
    monkeypatch.setattr("tinyllm.parallel.BLOCK", 2**bits)
    rng = random.Random(seed)
    tokens = rng.choice([[1], [1, 2], [0, 1, 1, 1, 2, 2], [0, *[5, 2**26] * 9]])
    codes = [*repetitive(rng, tokens, rng.choice([0, 1, 300])), 0]
    expected = sorted(
        (i for i, code in enumerate(codes) if code), key=lambda i: codes[i : codes.index(0, i)]
    )
    assert sorted_suffixes(np.array(codes, np.int32)).tolist() == expected


@pytest.mark.parametrize("seed", range(6))
def test_answers_equal_a_plain_search(seed, parts):
    rng = random.Random(seed)
    tokens = [[0], [0, 1], [0, 1, 2, 255, 256], [3, 65_534, 65_535, 999_999]][seed % 4]
    documents = [repetitive(rng, tokens, rng.choice([0, 1, 9, 70])) for _ in range(6)] + [tokens]
    index = PhraseIndex.build(iter(documents), "i", "ids")
    everything = [x for ids in documents for x in ids]
    assert index.tokens == len(everything)
    for _ in range(60):
        start = rng.randrange(len(everything))
        phrase = everything[start : start + rng.choice([1, 2, 3, 6, 30])]
        phrase[0] = rng.choice([phrase[0], *tokens, 7])
        found = places(documents, phrase)
        assert index.count(phrase) == index.count(np.array(phrase)) == len(found)
        assert index.find(phrase, 3, around=2) == [
            (None, number, *(" ".join(map(str, ids)) for ids in (before, phrase, after)))
            for number, i in found[:3]
            for before, after in [
                (
                    documents[number - 1][max(i - 2, 0) : i],
                    documents[number - 1][i + len(phrase) :][:2],
                )
            ]
        ]
        ending = next((phrase[i:] for i in range(len(phrase)) if places(documents, phrase[i:])), [])
        after = Counter(
            [*documents[n - 1], None][i + len(ending)] for n, i in places(documents, ending)
        )
        if not ending:
            del after[None]
        ranked = sorted(after, key=lambda token: (-after[token], -1 if token is None else token))
        assert index.predict(phrase, 3) == [
            (token, after[token] / after.total()) for token in ranked[:3]
        ]

    queries = [everything, [], *(repetitive(rng, [*tokens, 7], 25) + ids[3:] for ids in documents)]
    reaches = [[0] for _ in queries]  # for each start, where its longest match ends
    for query, reach in zip(queries, reaches):
        for i in range(len(query)):
            reach.append(max(i, reach[-1]))
            while reach[-1] < len(query) and places(documents, query[i : reach[-1] + 1]):
                reach[-1] += 1
    for length in 1, 4, 12:
        found = index.overlap(queries, length)
        for reach, *own in zip(reaches, found.tokens, found.longest, found.covered, strict=True):
            matches = [range(i, stop) for i, stop in enumerate(reach[1:])]
            covered = {t for match in matches if len(match) >= length for t in match}
            assert own == [len(matches), max(map(len, matches), default=0), len(covered)]


@pytest.mark.parametrize("period", [1, 3])
def test_a_long_repeat_takes_few_rounds(period, monkeypatch):
    rounds, real = [], suffix_sort._regrouped
    monkeypatch.setattr(suffix_sort, "_regrouped", lambda found: rounds.append(0) or real(found))
    codes = np.append(np.arange(300_000) % period + 1, 0)
    expected = np.concatenate([np.arange(first, 300_000, period)[::-1] for first in range(period)])
    assert sorted_suffixes(codes).tolist() == expected.tolist()
    assert len(rounds) <= 3  # doubling alone would take 16


def test_text_by_hand(parts):
    index = PhraseIndex.build(["A b\nc a b", "", "c <unk> a b d"], "i", lowercase=True)
    index = pickle.loads(pickle.dumps(index))
    asked = "a B", "b c", "b\nc", "a b c a b", "b c a b c", "c <unk>", "c z", "z"
    assert list(map(index.count, asked)) == [3, 1, 1, 1, 0, 1, 0, 0]
    assert index.find("a b", around=1)[1:] == [
        (None, 1, "c", "a b", ""),
        (None, 3, "<unk>", "a b", "d"),
    ]
    assert index.following("a b") == [("</s>", 1), ("c", 1), ("d", 1)]
    assert index.predict("d a") == [("b", 1.0)]
    assert index.predict("c a b") == [("</s>", 1.0)]
    assert index.predict("a z", 1) == index.predict("", 1) == [("a", 3 / 10)]
    found = index.overlap(["z b c\na z a b", "c z a", "a b", "d c b"], length=3)
    assert (found.longest.tolist(), found.covered.tolist()) == ([3, 1, 2, 1], [3, 0, 0, 0])
    assert found.share[0] == 3 / 7 and np.isnan(found.share[2])
    assert found.totals() == {"documents": 4, "matched": 1, "clean": 2, "too_short": 1}
    assert index.overlap([]).totals()["documents"] == 0


@pytest.mark.parametrize("name", ["words", "verbatim", "chars", "bytes"])
def test_files_lines_and_records(name, parts, chunking, write):
    write("a.txt", "one two\r\n\r\nthree two\nfour"), write("empty", "")
    write("b.jsonl", ['{"text": "five"}', "", '{"text": "two\\nfour"}'])
    corpus, gap = Corpus("a.txt", "empty", "b.jsonl"), "\n" if name == "bytes" else " "
    for whole_files in False, True:
        index = PhraseIndex.build(corpus, "i", name, whole_files=whole_files)
        assert [x[:2] for x in index.find("two")] == [("a.txt", 1), ("a.txt", 3), ("b.jsonl", 3)]
        expected = [("a.txt", 3), ("b.jsonl", 3)] if whole_files else [("b.jsonl", 3)]
        assert [x[:2] for x in index.find(f"two{gap}four")] == expected
        assert index.count(f"four{gap}five") == index.count("fourfive") == 0


def test_the_commands(tinyllm, write, write_tokens):
    write("t.txt", ["a b c d", "b c e"])
    assert (
        tinyllm("lm index --train t.txt --lines --out i").items()
        >= {"tokens": 7, "tokenizer": "letters"}.items()
    )
    found = tinyllm(["lm", "find", "--index", "i", "--phrase", "b c", "--limit", "1"])
    assert tinyllm.lines[0] == "t.txt:1: a [b c] d"
    assert (found["count"], found["next"]) == (2, [{"token": x, "count": 1} for x in "de"])
    assert found["occurrences"] == [
        {"file": "t.txt", "line": 1, "before": "a", "phrase": "b c", "after": "d"}
    ]
    assert tinyllm("lm find --index i --phrase z")["count"] == 0
    write(
        "q.jsonl",
        [json.dumps({"n": n, "text": t}) for n, t in enumerate(["z a b c", "a b", "a b e"])],
    )
    assert tinyllm.rows("lm overlap --index i --data q.jsonl --length 3 --id-field n") == [
        {"line": 1, "id": 0, "tokens": 4, "longest": 3, "share": 0.75, "verdict": "matched"}
        | {"match_text": "a b c", "match_file": "t.txt", "match_line": 1},
        {"line": 2, "id": 1, "tokens": 2, "longest": 2, "share": None, "verdict": "too_short"},
        {"line": 3, "id": 2, "tokens": 3, "longest": 2, "share": 0.0, "verdict": "clean"},
    ]
    assert (
        tinyllm.last.items() >= {"documents": 3, "matched": 1, "clean": 1, "too_short": 1}.items()
    )
    for size in 0, 400:
        tinyllm(f"lm index --train {write_tokens('t.bin', [5, 300, 5], size)} --out i")
        assert tinyllm("lm find --index i --phrase 5")["count"] == 2
        assert tinyllm.rows("lm overlap --index i --data t.bin --length 2")[0]["longest"] == 3


def test_a_typed_unk_is_a_word_but_an_unknown_word_is_not(parts):
    index = PhraseIndex.build(["a <unk> b <unk> c", "d e"], "i")
    asked = "a <unk> b", "a z b", "<unk> b z", "<unk>", "z"
    assert list(map(index.count, asked)) == [1, 0, 0, 2, 0]
    found = index.overlap(["", "a <unk> b <unk> c", "a <unk> b z c", "a z b"], 5)
    assert found.longest.tolist() == [0, 5, 3, 1]
    assert found.verdicts() == ["too_short", "matched", "clean", "too_short"]


@pytest.mark.parametrize("name", ["words", "verbatim", "chars", "bytes"])
def test_a_wrapped_file_matches_itself(name, chunking, tinyllm, write):
    write("w.txt", "a b\r\nc d\r\n"), write("empty", "")
    size = {"words": 4, "verbatim": 4, "chars": 8, "bytes": 8}[name]
    tinyllm(f"lm index --train w.txt --tokenizer {name} --whole-files --out i")
    rows = tinyllm.rows("lm overlap --index i --data w.txt empty --whole-files --length 4")
    assert [(row["tokens"], row["longest"]) for row in rows] == [(size, size), (0, 0)]
    assert PhraseIndex.open("i").overlap(Corpus("w.txt"), 4, whole_files=True).matched.all()
    assert PhraseIndex.open("i").overlap(Corpus("w.txt"), 4).too_short.tolist() == [True, True]
    assert "no document" in tinyllm.fails("lm overlap --index i --data empty")


def test_token_files_must_fit_the_index(tinyllm, write, write_tokens):
    write_tokens("v20.bin", [1, 2, 3], 20), write_tokens("v900.bin", [2, 500, 600], 900)
    write_tokens("bare.bin", [1, 2, 500, 600], 0), write("t.txt", "a b")
    for name in "v20.bin", "bare.bin", "t.txt":
        tinyllm(f"lm index --train {name} --out {name}.index")
    for command, reason in [
        ("lm index --train v20.bin bare.bin --out i", "bare.bin: token id 600 is outside 0..19"),
        ("lm index --train bare.bin --tokenizer bytes --out i", "outside 0..255"),
        ("lm index --train bare.bin --tokenizer chars --out i", "a token file has no words"),
        ("lm index --train t.txt --tokenizer ids --out i", "not for text"),
        ("lm overlap --index t.txt.index --data v20.bin", "not a token file"),
        ("lm overlap --index v20.bin.index --data v900.bin", "states a vocabulary of 900"),
    ]:
        assert reason in tinyllm.fails(command)
    assert tinyllm.rows("lm overlap --index bare.bin.index --data v900.bin")[0]["longest"] == 3
    assert tinyllm("lm find --index bare.bin.index --phrase 9999")["count"] == 0
    tinyllm("lm find --index bare.bin.index --phrase 2 --around 1")
    assert tinyllm.lines[0] == "bare.bin:1: 1 [2] 500"


def test_an_index_and_a_model_never_replace_each_other(tinyllm, write):
    tinyllm.train(write("t.txt", ["a b"]) + " --tokenizer words")
    tinyllm("lm compile --model m --out c")
    tinyllm("lm index --train t.txt --out i")
    before = [tinyllm.files(name) for name in "mci"]
    for command, reason in [
        ("lm index --train t.txt --out m", "is not a phrase index's"),
        ("lm index --train t.txt --out c", "is not a phrase index's"),
        ("lm train ngram --n 2 --train t.txt --out i", "is not an n-gram model's"),
        ("lm compile --model m --out i", "is not an n-gram model's"),
        ("lm export --model m --out i/index.phrases", "would be lost"),
        ("lm export --model m --out i/model.words.txt", "would be lost"),
        ("lm info --model i", "not an n-gram model"),
        ("lm find --index m --phrase a", "not a phrase index"),
        ("lm index --train i/index.phrases --out j", "not text"),
        (f"lm index --train {write('blank', [''])} --out i", "no token"),
    ]:
        assert reason in tinyllm.fails(command)
    assert [tinyllm.files(name) for name in "mci"] == before and not os.path.exists("j")
    data = Path("i/index.phrases").read_bytes()
    write("i/index.phrases", data[:43] + b"\7" + data[44:])
    assert "fails its checksum" in tinyllm.fails("lm find --index i --phrase a")


def test_bad_arguments():
    index = PhraseIndex.build(["a b"], "i")
    for call, reason in [
        (lambda: index.count(" "), "has no token"),
        (lambda: index.count([-1]), "outside"),
        (lambda: index.count(["a"]), "one string, or a list of ids"),
        (lambda: index.find("a", -1), "limit"),
        (lambda: index.predict("a", 0), "top"),
        (lambda: index.overlap("a b"), "a list of strings"),
        (lambda: index.overlap(["a"], 0), "length"),
        (lambda: PhraseIndex.build("a b", "j"), "a list of strings"),
        (lambda: PhraseIndex.build([[1]], "j"), "a list of strings"),
        (lambda: PhraseIndex.open("missing"), "not a phrase index"),
        (lambda: TextLM.load("i/index.phrases"), "not an n-gram model"),
    ]:
        with pytest.raises(ValueError, match=reason):
            call()


def test_a_saved_index_keeps_its_answers(course):
    """Of "Ä b ä" and "b", lower-cased, in parts of three codes. Never regenerate it."""
    index = PhraseIndex.open(course / "fixtures/models/phrases")
    assert (index.n_parts, index.tokens) == (3, 4)
    assert [index.count(phrase) for phrase in ("ä", "Ä b ä", "ä b", "ä b ä b")] == [2, 1, 1, 0]
    assert index.find("b") == [(None, 1, "ä", "b", "ä"), (None, 2, "", "b", "")]


@pytest.mark.parametrize("texts", [[{"text": "a b"}], [[2, 3], {"text": "a"}], [2, 3], [None]])
def test_overlap_says_what_it_takes(texts):
    with pytest.raises(ValueError, match="takes strings, lists of ids or a Corpus"):
        PhraseIndex.build(["a b"], "i").overlap(texts)


@pytest.mark.parametrize("name", ["words", "chars", "bytes"])
def test_a_clean_function_is_refused_before_any_text_is_read(name):
    TextLM.train(["a b"], 2, tokenizer=name).save("m")
    texts = iter(["A b"])
    with pytest.raises(ValueError, match="no file can hold a `clean=` function, so an index"):
        PhraseIndex.build(texts, "i", TextLM.load("m", clean=str.lower).tokenizer)
    assert not os.path.exists("i")
    assert PhraseIndex.build(texts, "i", TextLM.load("m").tokenizer).count("A b") == 1
