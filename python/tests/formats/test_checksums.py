"""Opening a model: checksums, links, the course's own directories, and pickles."""

import json
import os
import pickle
import zlib
from pathlib import Path

import pytest
from pytest import approx

from tinyllm.io.safetensors import load_safetensors, save_safetensors
from tinyllm.lm.ngram import NGramLM
from tinyllm.text import Corpus, TextLM
from tinyllm.text.merging import merge

STORED = ["m/model.safetensors", "m/model.words.txt", "c/model.tables", "c/model.words.txt"]
COMMANDS = [
    "eval --data a.txt",
    "generate",
    "lm score --data a.txt",
    "lm predict",
    "lm info",
    "lm compile --out out",
    "lm export --out out",
    "lm filter --data a.txt --buckets --out out",
]


@pytest.fixture
def model(prose, write):
    """Saved in `m`, and compiled in `c`."""
    model = TextLM.train(Corpus(write("a.txt", prose)), 3, lowercase=True)
    model.save("m")
    model.compile("c")
    return model


def damage(name):
    """Change one byte, so that the file stays well formed. Returns its directory."""
    path = Path(name)
    data = bytearray(path.read_bytes())
    if path.suffix == ".safetensors":
        tensors, meta = load_safetensors(path)
        tensors["order3.counts"][0] += 1
        save_safetensors("changed", tensors, meta)
        os.replace("changed", path)
        return path.parent
    if path.suffix == ".tables":
        data[-8] ^= 1  # the lowest bit of the last gamma
    else:
        data[data.index(b"ferry")] = ord("j")
    path.write_bytes(data)
    return path.parent


def test_the_config_has_a_checksum_of_every_file(model, tinyllm):
    tinyllm.train("a.txt", "bytes")
    merge(["m", "m"], "merged")
    for folder in "m", "c", "bytes", "merged":
        files = tinyllm.files(folder)
        stated = json.loads(files.pop("config.json"))["crc32"]
        assert stated == {name: zlib.crc32(data) for name, data in files.items()}


@pytest.mark.parametrize("name", STORED)
def test_a_changed_byte_is_refused_unless_verify_is_off(name, model):
    folder = damage(name)
    with pytest.raises(ValueError, match="checksum") as error:
        TextLM.load(folder)
    assert Path(name).name in str(error.value)
    assert "verify=False" in str(error.value)
    assert TextLM.load(folder, verify=False).lm.vocab_size == model.lm.vocab_size


@pytest.mark.parametrize("name", ["m/model.safetensors", "c/model.tables"])
@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_checks_unless_told_not_to(command, name, model, tinyllm):
    folder = damage(name)
    reason = tinyllm.fails(f"{command} --model {folder}")
    assert ("checksum" in reason, "--no-verify" in reason) == (True, True)
    assert not Path("out").exists()
    tinyllm(f"{command} --model {folder} --no-verify")


def test_damaged_counts_get_no_fresh_checksum(model, tinyllm):
    model.save("sound")
    damage("m/model.safetensors")
    assert "checksum" in tinyllm.fails("lm merge sound m --out out")
    assert "checksum" in tinyllm.fails("lm compile --model m --prune 0 1 --out out")
    assert "checksum" in tinyllm.fails("lm info --model m/model.safetensors")
    with pytest.raises(ValueError, match="checksum"):
        merge(["m", "sound"], "out")
    assert not Path("out").exists()


def test_verified_means_that_every_file_was_checked(model, course, tinyllm):
    def verified(*arguments):
        return tinyllm(["lm", "info", "--model", *map(str, arguments)])["verified"]

    model.export("m.arpa")
    model.lm.save("bare.safetensors")
    saved = course / "fixtures/models"
    assert [verified(path) for path in ("m", "c", saved / "compiled-words")] == [True] * 3
    assert not any(map(verified, ["m.arpa", "bare.safetensors", saved / "words", saved / "bytes"]))
    assert not any(verified(path, "--no-verify") for path in ("m", "c"))


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links")
@pytest.mark.parametrize("target", ["m/model.safetensors", "c/model.tables", "m/config.json"])
@pytest.mark.parametrize("link", ["latest", "model.safetensors"])
def test_a_link_to_a_models_file_opens_as_its_directory(link, target, model, prose):
    os.symlink(target, link)
    assert TextLM.load(link).info() == TextLM.load(Path(target).parent).info()
    assert TextLM.load(link).evaluate(prose) == model.evaluate(prose)


def course_directory(lm, **config):
    os.mkdir("theirs")
    lm.save("theirs/model.safetensors")
    config |= {"tl_arch": "ngram", "vocab_size": lm.vocab_size}
    Path("theirs/config.json").write_text(json.dumps(config))


def test_a_course_directory_needs_no_format_number(tinyllm, write):
    lm = NGramLM(2, vocab_size=256)
    lm.fit([b"abcab"])
    course_directory(lm, tl_tokenizer="bytes")
    result = tinyllm(f"eval --model theirs --data {write('a.txt', 'cab')}")
    assert result["ppl"] == approx(lm.perplexity(b"cab"), rel=1e-12, abs=0)


def test_a_course_directorys_tokenizer_reads_a_file_as_one_sequence(course, tinyllm, write):
    pytest.importorskip("tokenizers")
    lm = NGramLM(2, vocab_size=3)
    lm.fit([[1, 2, 2, 1, 0]])
    course_directory(lm, tl_tokenizer="file", tl_format=1)
    definition = course / "fixtures/models/subwords/model.tokenizer.json"  # ? a b are 0 1 2
    write("theirs/tokenizer.json", definition.read_bytes())
    write("a.txt", ["a b", "b z a"])
    TextLM.load("theirs").compile("compiled")
    for folder in "theirs", "compiled":
        result = tinyllm(f"eval --model {folder} --data a.txt")
        assert (result["tokens"], result["vocab_size"]) == (5, 3)
        assert result["ppl"] == approx(lm.perplexity([1, 2, 2, 0, 1]), rel=1e-12, abs=0)


def test_a_compiled_model_is_pickled_as_its_path(model, prose):
    data = pickle.dumps(TextLM.load("c"))
    assert len(data) < Path("c/model.tables").stat().st_size / 10
    os.chdir("m")
    assert pickle.loads(data).evaluate(prose) == model.evaluate(prose)


def test_queries_do_not_change_a_pickle(model, prose):
    compiled = TextLM.load("c")
    before = pickle.dumps(compiled)
    compiled.prob("the", "ferry")
    compiled.predict("the")
    compiled.perplexities(prose * 9)
    assert pickle.dumps(compiled) == before == pickle.dumps(TextLM.load("c"))


def test_a_pickle_refuses_another_model_at_its_path(model, prose):
    data = pickle.dumps(TextLM.load("c"))
    TextLM.train(prose * 2, 3, lowercase=True).compile("c")
    with pytest.raises(ValueError, match="checksum"):
        pickle.loads(data)


def test_large_tables_are_checked_too_while_the_vocabulary_is_built(model, monkeypatch):
    monkeypatch.setattr("tinyllm.formats.directory.LARGE_BYTES", 0)
    assert TextLM.load("c").info()["verified"]
    with pytest.raises(ValueError, match=r"model\.tables fails its checksum"):
        TextLM.load(damage("c/model.tables"))
