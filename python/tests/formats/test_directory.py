import json
import pickle
from pathlib import Path

import pytest

from tinyllm.lm.ngram import NGramLM
from tinyllm.text import TextLM


def test_training_replaces_only_the_models_own_files(tinyllm, write):
    tinyllm.train(write("a", "a b") + " --tokenizer words")
    write("m/notes.txt", "mine")
    assert tinyllm.train("a") == tinyllm.train("a", "deep/new") | {"notes.txt": b"mine"}


@pytest.mark.parametrize(
    ("name", "content"),
    [("config.json", '{"tl_arch": "gpt"}'), ("config.json", "// ours"), ("model.safetensors", "W")],
)
def test_another_programs_files_are_not_replaced(name, content, tinyllm, write):
    write(name, content)
    assert f"{name} is not an n-gram" in tinyllm.fails(
        f"lm train ngram --n 1 --train {write('a', 'a')} --out ."
    )
    assert Path(name).read_text() == content


@pytest.mark.parametrize(("kind", "size", "name"), [("bytes", 256, "bytes"), ("file", 256, "ids")])
def test_a_directory_with_only_the_courses_keys(kind, size, name, write):
    lm = NGramLM(2, vocab_size=size)
    lm.fit([b"abc"])
    lm.save("model.safetensors")
    config = {"tl_arch": "ngram", "tl_format": 1, "vocab_size": size, "tl_tokenizer": kind}
    write("config.json", json.dumps(config))
    assert TextLM.load(".").tokenizer.name == name


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"tl_arch": "gpt"}, "config.json: .*tl_arch is 'gpt'"),
        ({"tl_format": 2}, "tl_format is 2"),
        ({"vocab_size": 5}, "vocab_size is 5, but <words> has 4"),
        ({"vocab_size": None}, "vocab_size must be"),
        ({"n": 3}, "not the model that config.json describes"),
        ({"tokenizer": {"name": "words", "stem": True}}, "tokenizer is unknown"),
        ({"tokenizer": "words"}, "tokenizer is unknown"),
        ({"crc32": None}, "crc32 must give checksums"),
        ({"crc32": {"../m": 0}}, "files beside it"),
    ],
)
def test_a_wrong_config_is_refused(change, fault, write):
    TextLM.train(["a b"], 2).save("m")
    write("m/config.json", json.dumps(json.loads(Path("m/config.json").read_text()) | change))
    with pytest.raises(ValueError, match=fault):
        TextLM.load("m")


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "model.words.txt"])
def test_a_missing_or_foreign_file_is_named(name, write):
    TextLM.train(["a b"], 2).save("m")
    TextLM.train(["b a c"], 2).save("other")
    write(f"m/{name}", Path("other", name).read_bytes())
    with pytest.raises(ValueError, match=name):
        TextLM.load("m")
    Path("m", name).unlink()
    with pytest.raises(ValueError, match=name):
        TextLM.load("m")


@pytest.fixture
def course_directory(fitted, write, write_tokens):
    """Ids 0, 1, 0 under D = 1/2, in a directory that does not say what its tokenizer is."""
    Path("m").mkdir()
    fitted([[0, 1, 0]], 1, 0.5, 2).save("m/model.safetensors")
    write("m/config.json", json.dumps({"tl_arch": "ngram", "vocab_size": 2}))
    write_tokens("t.bin", [0, 0], 2)
    return pytest.approx(1 / ((2 - 0.5) / 3 + 0.5 * 2 / 3 / 2), rel=1e-12, abs=0)  # t.bin's ppl


def test_the_courses_tokenizer_is_a_file_by_default(course_directory, tinyllm, write):
    assert tinyllm("eval --model m --data t.bin")["ppl"] == course_directory
    write("m/config.json", json.dumps({"tl_arch": "ngram", "vocab_size": 2, "tl_tokenizer": "bpe"}))
    assert "tl_tokenizer is 'bpe', not" in tinyllm.fails("eval --model m --data t.bin")


def test_the_courses_character_tokenizer_is_named(course_directory, tinyllm, write):
    write("m/tinyllm_char.json", "{}")
    assert tinyllm("eval --model m --data t.bin")["ppl"] == course_directory
    for command in f"eval --data {write('t.txt', 'ab')}", "generate --prompt ab":
        assert "tokenizer is tinyllm_char.json" in tinyllm.fails(f"{command} --model m")
    with pytest.raises(ValueError, match=r"tinyllm_char\.json"):
        pickle.loads(pickle.dumps(TextLM.load("m"))).perplexity("ab")
