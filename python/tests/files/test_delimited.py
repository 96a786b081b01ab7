"""CSV and TSV give the cells that were saved, or an error."""

import csv
import gzip
import io
import json
import random
from pathlib import Path

import pytest

from tinyllm.text import Corpus, PhraseIndex, TextLM
from tinyllm.text.tokenizer.base import Tokenizer


def read(name, field="text", **how):
    (file,) = Corpus(name, field=field, **how).files
    return [pair for x in file.records(Tokenizer.reading) for pair in zip(x.numbers, x.texts)]


@pytest.mark.parametrize(("name", "delimiter"), [("t.csv", ","), ("t.CSV", ";"), ("t.tsv", "\t")])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_what_a_spreadsheet_saves(name, delimiter, line_end, encoding, chunking, write):
    rng = random.Random(0)
    texts = ["é" + "".join(rng.choices('ab ,;"\n', k=rng.randint(0, 9))) for _ in range(30)]
    saved = io.StringIO()
    rows = [["text", "id", "", ""], *([x, i, "", ""] for i, x in enumerate(texts)), [""] * 4, []]
    csv.writer(saved, delimiter=delimiter, lineterminator=line_end).writerows(rows)
    write(name, saved.getvalue().encode(encoding))
    if not encoding.startswith("utf-8"):
        with pytest.raises(ValueError, match="`encoding=`"):
            read(name)
    given = None if encoding.startswith("utf-8") else encoding
    assert read(name, encoding=given) == list(enumerate(texts, 2))


@pytest.mark.parametrize("texts", [['"Hi," she said', "b"], ['5" long'], ["a", '"b']])
def test_a_tsv_file_that_quotes_nothing(texts, write):
    write("t.tsv", ["text\tlabel", *(f"{text}\t1" for text in texts)])
    assert read("t.tsv") == list(enumerate(texts, 2))


@pytest.mark.parametrize("rows", ['1\t"def f():\n\treturn 1"', '1\t"Hello\n\n2\tthere"'])
def test_a_tsv_file_that_reads_in_two_ways_is_refused(rows, write):
    with pytest.raises(ValueError, match="1 rows if quotation marks enclose cells, but 2"):
        read(write("t.tsv", ["id\ttext", rows]))
    assert len(read(write("t.tsv", ["id\ttext", rows, '3\t"a\nb"']))) == 2


def test_a_long_cell_and_several_fields(write):
    write("t.csv.gz", gzip.compress(f"q,a\n{'x' * 200_000},y\n".encode()))
    assert read("t.csv.gz", ["a", "q"]) == [(2, "y\n" + "x" * 200_000)]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("id,Text\n1,a\n", "no column 'text'; its first row has 'id', 'Text'"),
        ("sep=;\nid;text\n", "its first row has 'sep=;'"),
        ("text,text\na,b\n", "more than one column 'text'"),
        ("text\nHello, world\n", "row 2 has 2 cells, but the first has 1"),
        ("text,\na,b\n", "a column that has no name"),
        ("id,text\n1,a\nb\n", "row 3 has 1 cells"),
        ('id,text\n1,a\n2,"b\n3,c\n', "quotation marks of row 3 do not pair"),
        ('id,text\n1,"a" b\n', "quotation marks of row 2 do not pair"),
    ],
)
def test_a_file_that_would_be_misread_is_refused(content, reason, write):
    with pytest.raises(ValueError, match=f"t.csv: .*{reason}"):
        read(write("t.csv", content))


def test_a_table_needs_a_field_or_plain(tinyllm, write):
    write("d.csv", ["id,text,label", "1,a b,x"])
    reason = tinyllm.train_fails("d.csv --tokenizer words")
    assert all(x in reason for x in ("'id', 'text', 'label'", "--field", "--plain"))
    assert tinyllm.train("d.csv --tokenizer words --field text")["model.words.txt"] == b"a\nb\n"
    assert b"id,text,label\n" in tinyllm.train("d.csv --tokenizer words --plain")["model.words.txt"]
    tinyllm.train("d.csv")
    assert tinyllm.last["tokens"] == 22
    assert TextLM.train(["a b"], 1, vocab=write("v.tsv", ["a\t9"])).words[2:] == ("a",)


def test_the_filter_writes_a_table_or_records(tinyllm, write):
    TextLM.train(["a"], 1, discount=0.5).save("m")
    command = f"lm filter --model m --data {write('d.csv', ['id,text', '01,a'])} --field text"
    tinyllm(f"{command} --buckets --out k.csv")
    tinyllm(f"{command} --out k.jsonl")
    ppl = pytest.approx(12 / 5, rel=1e-15, abs=0)  # a and </s> each have 1/4 + 1/2 * 1/3
    assert json.loads(Path("k.jsonl").read_text()) == {
        "id": "01",
        "text": "a",
        "ppl": ppl,
        "oov": 0,
    }
    header, row = csv.reader(Path("k.csv").read_text().splitlines())
    assert header == ["id", "text", "ppl", "oov", "bucket"]
    assert [*row[:2], float(row[2]), *row[3:]] == ["01", "a", ppl, "0", "head"]
    write("twice.csv", ["text,x,x", "a,1,2"])
    assert "named 'x'" in tinyllm.fails("lm filter --model m --data twice.csv --field text --out k")


def test_a_bare_quotation_mark_shows_that_a_tsv_file_quotes_nothing(write):
    write("t.tsv", ["id\ttext", '1\t"the cat"', '2\tthe 5" dog'])
    assert read("t.tsv") == [(2, '"the cat"'), (3, 'the 5" dog')]


def test_one_column_is_written_with_commas_so_that_it_reads_again(write):
    corpus = Corpus(write("t.csv", ["text;", "yes, and no;"]), field="text")
    PhraseIndex.build(["other words"], "index").decontaminate(corpus, "clean.csv")
    assert read("clean.csv") == [(2, "yes, and no")]
