"""On three small files that KenLM built. `peers/` builds larger ones, and asks KenLM too."""

import gzip
import math
import os
import pickle
import shutil
import struct
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

from tinyllm import kenlm
from tinyllm.arrays import packed_trie, probing_table
from tinyllm.formats.kenlm import trie
from tinyllm.text import TextLM

SENTENCES = [" ".join(words) for n in range(5) for words in product("abéz", repeat=n)]


@pytest.fixture(autouse=True)
def files(course, in_a_scratch_folder):
    shutil.copytree(course / "fixtures/kenlm", ".", dirs_exist_ok=True)


@pytest.mark.parametrize("path", ["probing.bin", "trie.bin"])
def test_scores_by_hand(path):
    # <s> a, <s> a b, then z backs off twice, <unk> a, a é, and b and </s> back off once each.
    terms = [-0.25, -0.125, -0.25 + 0.125 - 2, -1.5, -0.875, -0.5 - 0.625, 0.125 - 0.75]
    found = TextLM.load(path).scores(["a b z a é b"], per_token=True).token_nll[0]
    assert found / -math.log(10) == approx(terms, rel=1e-14, abs=0)


@pytest.mark.parametrize("path", ["probing.bin", "trie.bin"])
def test_every_query_equals_the_arpa_files(path, storage):
    model, source = pickle.loads(pickle.dumps(TextLM.load(path))), TextLM.load("source.arpa")
    assert model.perplexities(SENTENCES) == approx(source.perplexities(SENTENCES), rel=1e-14, abs=0)
    for sentence in SENTENCES[:85]:
        state, total = model.start(), 0.0
        for word in *sentence.split(), "</s>":
            logp, state = model.advance(state, word)
            total += logp
        expected = approx(source.logprob(sentence), rel=1e-14, abs=0)
        assert total == expected and model.logprob(sentence) == expected
        assert dict(model.predict(sentence)) == approx(
            dict(source.predict(sentence)), rel=1e-14, abs=0
        )
        expected = source.prob(sentence, "a", bos=False)
        assert model.prob(sentence, "a", bos=False) == approx(expected, rel=1e-14, abs=0)
    assert model.advance(model.start(), "é")[1] == model.start(bos=False)  # nothing follows é


def test_a_rounded_trie_has_the_same_grams(listed):
    assert listed(TextLM.load("small-trie.bin")) == listed(TextLM.load("source.arpa")) | {
        ("b", "</s>")
    }


def test_a_trie_is_an_ordinary_model(tinyllm, write):
    write("t.txt", SENTENCES)
    tinyllm("lm compile --model trie.bin --lowercase --out c")
    assert TextLM.load("c").perplexity("A B") == TextLM.load("trie.bin").perplexity("a b")
    tinyllm("lm export --model small-trie.bin --max-grams 9 --out small.arpa")
    tinyllm("lm mix trie.bin small.arpa --tune t.txt --out mixed")


@pytest.mark.parametrize(
    "command",
    [
        "export --model probing.bin",
        "compile --model probing.bin",
        "compile --model probing.bin --quantize 8",
        "export --model probing.bin --max-grams 99",
        "mix trie.bin probing.bin --weights 1 1",
    ],
)
def test_what_needs_a_list_of_grams_is_refused(command, tinyllm):
    assert "holds only hashes of its grams" in tinyllm.fails(f"lm {command} --out never")
    assert not os.path.exists("never")


def test_a_probing_file_is_described_and_pickles_as_its_path(tinyllm):
    assert [order["grams"] for order in tinyllm("lm info --model probing.bin")["orders"]] == [
        5,
        5,
        3,
    ]
    pickled = pickle.dumps(TextLM.load("probing.bin"))
    os.utime("probing.bin", (0, 0))
    with pytest.raises(ValueError, match="no longer the file"):
        pickle.loads(pickled)


@pytest.mark.parametrize("path", ["probing.bin", "trie.bin", "small-trie.bin"])
def test_refusals_by_name(path, write):
    with open(path, "rb") as file:
        data = file.read()

    def changed(at, new):
        return data[:at] + new + data[at + len(new) :]

    for content, reason in [
        (changed(96, b"\1"), "rest costs"),
        (changed(100, b"\0"), "without its words"),
        (changed(49, b"4"), "version 4, not 5"),
        (changed(34, b"incomplete\n"), "did not finish"),
        (changed(60, struct.pack(">f", 1)), "big-endian"),
        (changed(88, b"\1"), "order 1"),
        (changed(116, b"\x09"), "damaged or cut short"),
        (data.replace(b"</s>\0", b"<unk>\0"), "does not end with its 6 words"),
        (data + b"more\0", "does not end with its 6 words"),
        (gzip.compress(data), "decompressed first"),
        *((data[:size], "damaged or cut short") for size in range(40, len(data), 7)),
    ]:
        with pytest.raises(ValueError, match=f"^bad: .*{reason}"):
            TextLM.load(write("bad", content))


def test_a_table_with_no_empty_bucket_is_searched_only_once(write):
    with open("probing.bin", "rb") as file:
        data = bytearray(file.read())
    end = data.index(b"<unk>\0")
    data[end - 9 * 12 : end] = bytes([1]) * 9 * 12
    model = TextLM.load(write("full", bytes(data)))
    expected = 10 ** (-0.125 - 0.375)
    assert model.prob("a", "b") == approx(expected, rel=1e-14, abs=0)
    assert np.exp(-model.lm.nll(model.ids("a b"))[1]) == approx(expected, rel=1e-14, abs=0)


@pytest.mark.parametrize("few", [0, 10**6], ids=["bucket by bucket", "skipping ahead"])
@pytest.mark.parametrize("sentences", [SENTENCES, SENTENCES[7:8]], ids=["many", "one"])
def test_searches_go_on_past_other_keys(few, sentences, monkeypatch):
    monkeypatch.setattr("tinyllm.arrays.probing_table.FEW", few)
    monkeypatch.setattr("tinyllm.arrays.probing_table.WINDOW", 1)
    model, source = TextLM.load("probing.bin"), TextLM.load("source.arpa")
    assert model.perplexities(sentences) == approx(source.perplexities(sentences), rel=1e-14, abs=0)


def with_words(path, write, *changes):
    """A copy of the file, with some of its words replaced."""
    data, unk, words = Path(path).read_bytes().rpartition(b"<unk>")
    for old, new in changes:
        words = words.replace(b"\0%s\0" % old, b"\0%s\0" % new)
    return write("changed.bin", data + unk + words)


def log10_terms(model, sentence):
    return model.scores([sentence], per_token=True).token_nll[0] / -math.log(10)


@pytest.mark.parametrize("path", ["probing.bin", "trie.bin"])
def test_missing_markers_are_unknown_words(path, write):
    model = TextLM.load(with_words(path, write, (b"<s>", b"x"), (b"</s>", b"y")))
    # <unk> a, a b, and then <unk> backs off twice.
    terms = [-1.5, -0.375, -0.25 + 0.125 - 2]
    assert log10_terms(model, "a b") == approx(terms, rel=1e-14, abs=0)


@pytest.mark.parametrize("path", ["probing.bin", "trie.bin", "source.arpa"])
@pytest.mark.parametrize(
    ("word", "shown"), [(b"caf\xe9", r"caf\xe9"), (b"\xff", r"\xff"), (b"\xffa", r"\xffa")]
)
def test_a_word_that_is_not_utf8_keeps_its_bytes(path, word, shown, write, tinyllm, chunking):
    if path == "source.arpa":
        paths = [write("m.arpa", Path(path).read_bytes().replace("é".encode(), word))]
    else:
        paths = [with_words(path, write, ("é".encode(), word))]
    if path != "probing.bin":
        tinyllm(f"lm export --model {paths[0]} --out again.arpa")
        assert b"\ta %s\t" % word in Path("again.arpa").read_bytes()
        tinyllm(f"lm compile --model {paths[0]} --out compiled")
        paths += ["again.arpa", "compiled"]
    for opened in paths:
        model, expected = TextLM.load(opened), -0.125 - 0.875  # <s> a backs off to a é
        assert math.log10(dict(model.predict("a"))[shown]) == approx(expected, abs=1e-7)
        assert log10_terms(model, "a b") == approx([-0.25, -0.125, -0.375], abs=1e-7)
        found = kenlm.Model(opened).score(b"a " + word, eos=False)
        assert found == approx(-0.25 + expected, abs=1e-7)
        tinyllm(f"lm predict --model {opened} --prompt a")


def test_a_repeated_gram_is_shown_even_if_it_is_not_utf8(write):
    data = Path("source.arpa").read_bytes().replace(b"\tb a", "\ta é".encode())
    with pytest.raises(ValueError, match=r"the gram 'a \\xe9' is repeated"):
        TextLM.load(write("m.arpa", data.replace("é".encode(), b"\xe9")))


@pytest.mark.parametrize(
    "command",
    [
        "counts --model {} --n 1",
        "merge {0} {0} --out never",
        "export --model {} --prune 0 1 --out never",
        "compile --model {} --tune t.txt --out never",
    ],
)
def test_what_needs_counts_advises_only_what_the_file_allows(command, tinyllm, write):
    write("t.txt", SENTENCES)
    reason = tinyllm.fails("lm " + command.format("probing.bin"))
    assert "needs counts" in reason and "can only be scored" in reason and "exported" not in reason
    assert "can still be compiled, exported" in tinyllm.fails("lm " + command.format("trie.bin"))
    data = Path("trie.bin").read_bytes()
    write("no-words.scorer", data[:100] + b"\0" + data[101:])
    reason = tinyllm.fails("lm " + command.format("no-words.scorer"))
    assert "without its words" in reason and "KenLM itself" in reason


def test_a_loaded_probing_file_gives_the_same_advice():
    model = TextLM.load("probing.bin")
    for ask in (
        model.most_common,
        lambda: model.count("a"),
        lambda: model.save("never"),
        lambda: model.pruned([0, 1]),
        lambda: model.tuned(SENTENCES),
        lambda: model.lm.discounts(1),
    ):
        with pytest.raises(ValueError, match="can only be scored"):
            ask()


@pytest.fixture
def narrow_integers(monkeypatch):
    """As on a 32-bit machine, where an array of integers has 32 bits unless it asks for more."""

    def narrow(make):
        def made(*arguments, **options):
            array = make(*arguments, **options)
            named = "dtype" in options or any(isinstance(x, type) for x in arguments)
            return array if named or array.dtype != np.int64 else array.astype(np.int32)

        return made

    makers = {name: narrow(getattr(np, name)) for name in ("arange", "array", "full")}
    for module in probing_table, trie, packed_trie:
        monkeypatch.setattr(module, "np", SimpleNamespace(**vars(np) | makers))


@pytest.mark.parametrize("path", ["probing.bin", "trie.bin"])
def test_scores_where_the_default_integer_has_32_bits(path, narrow_integers):
    model = TextLM.load(path)
    for count in 1, 2000:
        found = model.scores(["a b"] * count).logprob / math.log(10)
        assert found == approx([-0.25 - 0.125 - 0.375] * count, rel=1e-14, abs=0)


def test_rows_and_bits_may_pass_2_to_the_31(narrow_integers):
    table, symbols = TextLM.load("probing.bin").lm.tables.trie, np.array([-1, -1, 2, 3], np.int64)
    assert {rows.dtype for rows in [*table.match(symbols), table.match_short(symbols)[0]]} == {
        np.dtype(np.int64)
    }
    field, reading_places = trie._Field(3, 8), SimpleNamespace(read=lambda places, mask: places)
    records = trie._PackedGrams(reading_places, 100, 6, field, field, field, field, None)
    assert records.numbers(field, slice(2**30, 2**30 + 1)).tolist() == [100 * 2**30 + 3]


def test_packed_bits_may_pass_2_to_the_31(narrow_integers):
    layout = packed_trie.BandLayout.of([0, 2**29, 2**29], n_parents=2**28)
    assert layout.widths.tolist()[1:] == [5, 6]
    assert int(layout.origins[2] + layout.firsts[2] * layout.widths[2]) == 5 * 2**29
    assert packed_trie.BandLayout.of([0, 2**29, 2**29], 2**28).origins.dtype == np.int64
