import datetime
import decimal
import json
import random
from compression import zstd
from pathlib import Path

import pandas
import pyarrow as pa
import pytest
from pyarrow import parquet

from tinyllm.files.parquet import batches
from tinyllm.text import PhraseIndex, TextLM

FILTER = "lm filter --model m --data"


@pytest.fixture
def texts(babble, write, monkeypatch):
    monkeypatch.setattr("tinyllm.files.parquet.FIRST_ROWS", 7)
    monkeypatch.setattr("tinyllm.files.parquet.GROUP_BYTES", 2000)
    TextLM.train(babble(1, 60), 2).save("m")
    found = [*babble(2, 48), "", "é x y"]
    write("t.jsonl", [json.dumps({"id": i, "text": text}) for i, text in enumerate(found)])
    return found


@pytest.fixture
def table(texts):
    n = len(texts)
    columns = {
        "id": pa.array(range(n), pa.uint16()),
        "text": pa.array(texts, pa.large_string()),
        "meta": [{"text": text, "tags": [i, None]} for i, text in enumerate(texts)],
        "lang": pa.array(["en", "de"] * (n // 2)).dictionary_encode(),
        "when": pa.array([datetime.datetime(2020, 1, 2)] * n, pa.timestamp("ms", "UTC")),
        "price": pa.array([decimal.Decimal("1.10")] * n, pa.decimal128(5, 2)),
        "score": pa.array([0.5] * n, pa.float32()),
    }
    parquet.write_table(pa.table(columns, metadata={"kept": "yes"}), "t.parquet", row_group_size=20)
    return parquet.read_table("t.parquet")


def read(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


@pytest.mark.parametrize(
    "flags", ["", "--max-ppl 4", "--keep 30% --buckets --minus m", "--max-ppl 1"]
)
def test_filtered_parquet_keeps_every_column_and_its_type(flags, table, tinyllm, chunking):
    expected = tinyllm(f"{FILTER} t.jsonl {flags} --out k.jsonl --rejected r.jsonl")
    result = tinyllm(f"{FILTER} t.parquet {flags} --out k.parquet --rejected rest/")
    assert result == expected | {"out": "k.parquet"}
    for rows, path in (read("k.jsonl"), "k.parquet"), (read("r.jsonl"), "rest/t.parquet"):
        found = parquet.read_table(path)
        assert found.select(table.column_names).schema.equals(table.schema, check_metadata=True)
        assert found.schema.field("ppl").type == pa.float64()
        assert found.to_pylist() == [table.to_pylist()[row["id"]] | row for row in rows]


def test_between_the_formats(table, tinyllm, write):
    tinyllm(f"{FILTER} t.jsonl --out expected.jsonl")
    tinyllm(f"{FILTER} t.parquet --out o.jsonl")
    more = {"lang": "en", "when": "2020-01-02T00:00:00+00:00", "price": "1.10", "score": 0.5}
    assert read("o.jsonl")[0].items() >= (read("expected.jsonl")[0] | more).items()
    write(
        "more.jsonl",
        ['{"text": "b", "id": 0.5, "day": "2020-01-02"}', '{"text": 5}', '{"text": "x"}'],
    )
    tinyllm(f"{FILTER} t.jsonl more.jsonl --max-oov 0.9 --out o.parquet --rejected r.parquet")
    rows = parquet.read_table("o.parquet").to_pylist()
    assert rows[0] == read("expected.jsonl")[0] | {"day": None}
    assert (rows[-1]["id"], rows[-1]["day"]) == (0.5, "2020-01-02")
    assert [row["malformed"] for row in parquet.read_table("r.parquet").to_pylist()] == [
        None,
        None,
        '{"text": 5}',
        None,
    ]
    tinyllm(f"{FILTER} {write('plain', ['b e'])} --max-ppl 1 --out none.parquet")
    assert tinyllm("lm score --model m --data none.parquet")["documents"] == 0


def test_what_other_writers_leave(texts, tinyllm):
    frame = pandas.DataFrame({"text": texts, "id": range(500, 550)}).set_index("id")
    frame.to_parquet("pandas.parquet")
    tinyllm(f"{FILTER} t.jsonl --keep 20% --out k.jsonl")
    tinyllm(f"{FILTER} pandas.parquet --keep 20% --out k.parquet")
    ids = [row["id"] for row in read("k.jsonl")]
    assert pandas.read_parquet("k.parquet").index.tolist() == [500 + i for i in ids]
    assert tinyllm.rows("lm score --model m --data pandas.parquet --id-field id")[-1]["id"] == 549

    late = [datetime.datetime(9999, 1, 1)] * 50
    odd = pa.table(
        {
            "text": pa.array(texts, pa.binary()),
            "view": pa.array(texts, pa.string_view()),
            "late": late,
        }
    )
    parquet.write_table(odd, "odd.parquet", use_deprecated_int96_timestamps=True)
    tinyllm(f"{FILTER} odd.parquet --keep 20% --out k.parquet")
    assert parquet.read_table("k.parquet").select(range(3)).to_pylist() == [
        odd.to_pylist()[i] for i in ids
    ]
    assert "no record has a string in 'txt'" in tinyllm.fails(
        f"{FILTER} t.jsonl --field txt --out k --rejected r"
    )


def test_inputs_that_share_an_output_get_every_column_at_its_widest(texts, tinyllm):
    parquet.write_table(pa.table({"text": ["a"], "n": pa.array([1], "int8")}), "a.parquet")
    parquet.write_table(pa.table({"tag": ["x"], "n": [2**40], "text": ["b"]}), "b.parquet")
    tinyllm(f"{FILTER} a.parquet b.parquet --out both.parquet")
    both = parquet.read_table("both.parquet", columns=["text", "n", "tag"])
    assert both.to_pydict() == {"text": ["a", "b"], "n": [1, 2**40], "tag": [None, "x"]}
    assert both.schema.field("n").type == pa.int64()


def test_only_the_columns_in_use_are_read(texts):
    parquet.write_table(pa.table({"id": range(50), "text": texts, "other": texts}), "t.parquet")
    read = list(batches("t.parquet", ["text", "id"], 1000))
    assert {tuple(rows.schema.names) for rows in read} == {("id", "text")}
    assert (len(read[0]), sum(map(len, read))) == (7, 50)


def test_every_reader_takes_parquet(table, tinyllm):
    Path("unnamed").write_bytes(Path("t.parquet").read_bytes())
    expected = tinyllm.train("t.jsonl --tokenizer words", out="a")
    assert tinyllm.train("unnamed --tokenizer words --field meta.text", out="b") == expected
    score = "lm score --model m --id-field id --data"
    assert tinyllm.rows(f"{score} t.parquet") == tinyllm.rows(f"{score} t.jsonl")


def test_parquet_refusals(table, tinyllm, write):
    data = Path("t.parquet").read_bytes()
    parquet.write_table(pa.table({"text": ["b", None], "id": ["x", "y"]}), "other.parquet")
    parquet.write_table(pa.table({"text": ["b"], "raw": [b"\xff"], "oov": [1]}), "raw.parquet")
    write("mixed.jsonl", ['{"text": "b", "id": 1}', '{"text": "b", "id": "x"}'])
    for arguments, reason in [
        ("t.parquet --field body", "no column 'body'; it has id, text"),
        ("t.parquet --field id", "row 1 has 0 in 'id'"),
        ("other.parquet", "other.parquet: row 2 has None"),
        ("t.parquet other.parquet", "do not fit in one Parquet file"),
        ("raw.parquet", "already has the column 'oov'"),
        ("mixed.jsonl", "a field has one type"),
        (write("cut.parquet", data[:-9]), "cut.parquet: not a usable Parquet"),
        ("-", "must be an uncompressed file"),
    ]:
        assert reason in tinyllm.fails(f"{FILTER} {arguments} --out never.parquet", stdin=data)
    assert "JSON cannot hold" in tinyllm.fails(f"{FILTER} raw.parquet --prefix x --out never.jsonl")
    assert "for documents" in tinyllm.fails("lm export --model m --out never.parquet")
    assert not list(Path().glob("never*"))
    assert (
        tinyllm(f"{FILTER} other.parquet --out k.parquet --rejected r.parquet")["reasons"][
            "malformed"
        ]
        == 1
    )
    assert parquet.read_table("r.parquet")["id"].to_pylist() == ["y"]


def test_damaged_parquet_gives_no_traceback(table, tinyllm, write):
    data, rng, statuses = Path("t.parquet").read_bytes(), random.Random(0), set()
    for _ in range(150):
        at = rng.randrange(len(data))
        write("bad.parquet", data[:at] + rng.randbytes(2) + data[at + 2 :])
        statuses.add(tinyllm._run(f"{FILTER} bad.parquet --out o.parquet", b""))
    assert statuses == {0, 1}


def test_zstd_in_and_out(texts, tinyllm, write, chunking):
    data = Path("t.jsonl").read_bytes()
    long = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    packed = zstd.compress(data[:99]) + long.compress(data[99:]) + long.flush()
    expected = tinyllm(f"{FILTER} t.jsonl --out k.jsonl")
    assert tinyllm(f"{FILTER} {write('t.jsonl.zst', packed)} --out k/") == expected | {"out": "k/"}
    assert zstd.decompress(Path("k/t.jsonl.zst").read_bytes()) == Path("k.jsonl").read_bytes()
    assert tinyllm("eval --model m --data - --field text", packed) == tinyllm(
        "eval --model m --data t.jsonl"
    )
    for damaged in packed[:-3], packed + b"junk after it", b"":
        assert "damaged or cut short" in tinyllm.fails(
            f"eval --model m --data {write('t.jsonl.zst', damaged)}"
        )
    tinyllm("lm export --model m --out m.arpa.zst")
    assert TextLM.load("m.arpa.zst").words == TextLM.load("m").words


@pytest.mark.parametrize(
    "values",
    [
        [2.5, True],
        [True, 2.5],
        [1, 2.5, None, False],
        [[2.5], [True]],
        [{"a": [2.5, True]}],
        [{"a": 2.5}, None, {"a": True}],
        [1, True],
        [1, "x"],
        [2.5, 2**53 + 1],
        [2**64],
        ["\ud800"],
    ],
)
def test_a_field_that_parquet_cannot_hold_is_refused_by_name(
    values, texts, tinyllm, write, chunking
):
    write("odd.jsonl", [json.dumps({"text": "b", "odd": value}) for value in values])
    error = tinyllm.fails(f"{FILTER} odd.jsonl --out never.parquet")
    assert "odd" in error
    assert not Path("never.parquet").exists()


def test_numbers_and_booleans_in_fields_of_their_own_reach_parquet(texts, tinyllm, write):
    records = [{"text": "b", "meta": {"x": [x], "ok": True}, "ok": False} for x in (2.5, 1, None)]
    write("a.jsonl", list(map(json.dumps, records)))
    tinyllm(f"{FILTER} a.jsonl --out o.parquet")
    assert parquet.read_table("o.parquet", columns=["text", "meta", "ok"]).to_pylist() == records


@pytest.mark.parametrize(
    "column",
    [
        pa.array([2**60], pa.timestamp("us")),
        pa.array([10**7], pa.date32()),
        pa.array([1001], pa.time64("ns")),
        pa.array([[2**60]], pa.list_(pa.timestamp("us"))),
        pa.array([float("inf")], pa.float32()),
        pa.array([float("nan")]),
        pa.array([{"a": [-float("inf")]}]),
        pa.array([b"\xff"]),
        pa.StructArray.from_arrays([pa.array([1]), pa.array([2])], ["a", "a"]),
    ],
)
def test_a_column_that_json_cannot_hold_is_refused_by_name(column, texts, tinyllm):
    parquet.write_table(pa.table({"text": ["b"], "odd": column}), "a.parquet")
    error = tinyllm.fails(f"{FILTER} a.parquet --out never.jsonl")
    assert "column 'odd'" in error and "write Parquet" in error
    assert not Path("never.jsonl").exists()
    tinyllm(f"{FILTER} a.parquet --out o.parquet")


def test_an_id_past_the_year_9999_is_refused_by_name(texts, tinyllm):
    late = pa.array([2**60], pa.timestamp("us"))
    parquet.write_table(pa.table({"text": ["b"], "late": late}), "a.parquet")
    assert "column 'late'" in tinyllm.fails("lm score --model m --data a.parquet --id-field late")


@pytest.mark.parametrize("out", ["never.jsonl", "never.parquet"])
def test_two_columns_of_one_name_are_refused(out, texts, tinyllm):
    parquet.write_table(pa.table([["b"], [1], [2]], ["text", "n", "n"]), "a.parquet")
    assert "more than one column named 'n'" in tinyllm.fails(f"{FILTER} a.parquet --out {out}")


def test_conversations_are_cleaned_with_their_types(tinyllm):
    said = [
        [{"content": "one two"}, {"content": None}, {"content": "three"}],
        [{"content": "b"}],
        None,
    ]
    table = pa.table(
        {"n": pa.array([1, 2, 3], pa.int8()), "messages": said, "tags": [["x"], [], None]}
    )
    parquet.write_table(table, "t.parquet")
    PhraseIndex.build(["two three x"], "i")
    command = "lm overlap --index i --length 3 --data t.parquet --field messages.content"
    tinyllm(f"{command} --field tags --out k.parquet --rejected r.parquet")
    assert parquet.read_table("k.parquet") == parquet.read_table("t.parquet").slice(1, 1)
    evidence = [("two three x", None, 1), (None, None, None)]
    assert parquet.read_table("r.parquet").to_pylist() == [
        row | dict(zip(["match_text", "match_file", "match_line"], match))
        for row, match in zip(table.take([0, 2]).to_pylist(), evidence)
    ]
    assert "no column 'messages.role'" in tinyllm.fails(f"{command} --field messages.role")
