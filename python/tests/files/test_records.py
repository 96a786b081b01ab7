import json

import pytest

from tinyllm.files.inputs import Reading
from tinyllm.text import Corpus, TextLM


@pytest.fixture
def model(babble):
    model = TextLM.train(babble(1, 60), 2)
    model.save("m")
    return model


def test_a_field_reaches_into_a_record_after_a_key_of_that_name(model, tinyllm, write):
    records = [
        {"a": {"b": {"c": "b"}}},
        {"a.b.c": "b e", "a": {"b": {"c": "x"}}},
    ]
    write("t", list(map(json.dumps, records)))
    rows = tinyllm.rows("lm score --model m --data t --field a.b.c")
    assert [(row["tokens"], row["oov"]) for row in rows] == [(2, 0), (3, 0)]
    assert "line 1 is not" in tinyllm.fails("lm score --model m --data t --field a.b.c.d")


def test_score_copies_ids(model, tinyllm, write):
    ids = ['q"\n', 2**70 + 1, 1.5, None, [1, "a"]]
    write("t.jsonl", [json.dumps({"text": "b", "meta": {"key": x}}) for x in ids])
    rows = tinyllm.rows("lm score --model m --data t.jsonl --id-field meta.key")
    assert [row["id"] for row in rows] == ids
    assert "t.jsonl: line 1 has no field 'id'" in tinyllm.fails(
        "lm score --model m --data t.jsonl --id-field id"
    )
    assert "plain lines" in tinyllm.fails(
        f"lm score --model m --data {write('t', ['b'])} --id-field id"
    )


@pytest.mark.parametrize(
    ("record", "fields", "text"),
    [
        ({"q": "a", "a": "b"}, ["a", "q"], "b\na"),
        ({"q": "a", "choices": ["b", "c"], "hint": None}, ["q", "hint", "choices"], "a\nb\nc"),
        ({"m": [{"c": "a"}, {"c": None}, {"tool": 1}, {"c": ["b"]}]}, "m.c", "a\nb"),
        ({"d": {"m": [{"c": [{"t": "a"}, {"t": "b"}]}]}}, "d.m.c.t", "a\nb"),
        ({"q": "a", "m": None}, ["q", "m.c"], "a"),
        ({"m": []}, "m.c", ""),
        ({"m": [{"c": "a"}]}, "m.x", None),
        ({"m": [{"c": "a"}]}, "m", None),
        ({"m": ["a", 1]}, "m", None),
        ({"q": "a"}, ["q", "a"], None),
        ({"q": None}, "q", None),
        ([{"q": "a"}], "q", None),
    ],
)
def test_several_fields_and_lists_are_joined_by_newlines(record, fields, text, write):
    (file,) = Corpus(write("t.jsonl", [json.dumps(record)]), field=fields).files
    (found,) = file.records(Reading(), lenient=True)
    assert (None if found.malformed else found.texts[0]) == text


def test_the_flag_may_be_repeated(tinyllm, write):
    write("t.jsonl", ['{"q": "a", "a": "b"}'])
    assert (
        tinyllm.train("t.jsonl --tokenizer words --field a --field q")["model.words.txt"]
        == b"b\na\n"
    )
