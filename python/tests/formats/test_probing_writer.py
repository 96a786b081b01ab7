"""Probing files that are written here. `peers/` checks that KenLM scores them alike."""

import math
import random
import struct
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from tinyllm.arrays.lexicon import Fields
from tinyllm.formats.kenlm import probing
from tinyllm.text import TextLM


def sections(data):
    """The values in each hash table; and by word, its hash and the bits of its unigram."""
    order, (multiplier,) = data[88], struct.unpack_from("<f", data, 92)
    sizes = struct.unpack_from(f"<{order}Q", data, 108)
    position = 112 + 8 * order + 8
    found = []

    def take(count, layout):
        nonlocal position
        start, position = position, position + count * struct.calcsize(layout)
        return list(struct.iter_unpack(layout, data[start:position]))

    buckets = [max(size + 1, int(multiplier * size)) for size in sizes]
    hashes = {word: key for key, word in take(buckets[0], "<QI") if key}
    unigrams = take(sizes[0] + 1, "<2I")
    for k in range(2, order + 1):
        entries = take(buckets[k - 1], "<Q2I" if k < order else "<QI")
        found.append(sorted(values for key, *values in entries if key))
    words = data[position:].split(b"\0")[:-1]
    by_word = {word: [hashes.get(i), *unigrams[i]] for i, word in enumerate(words)}
    del by_word[b"<s>"][1]  # its probability is never used, and may be written as 0 or as -99
    return [*found, by_word]


def test_the_bits_are_those_of_build_binary(course):
    """The fixture is what `build_binary` made of that ARPA file. The marks are in the values."""
    TextLM.load(course / "fixtures/kenlm/source.arpa").export("m.bin")
    theirs = (course / "fixtures/kenlm/probing.bin").read_bytes()
    assert sections(Path("m.bin").read_bytes()) == sections(theirs)


def test_a_words_hash_does_not_depend_on_its_neighbours():
    words = [b"abcdefghijklmnopqrstuvwxyz"[:size] for size in range(1, 27)]
    together = probing.murmur_hashes(Fields.of(b" ".join(words))).tolist()
    assert together == [probing.murmur_hashes(Fields.of(word)).item() for word in words]
    assert len(set(together)) == len(words)


@pytest.mark.parametrize("seed", range(30))
def test_linear_probing_finds_every_entry_of_a_crowded_table(seed):
    rng = random.Random(seed)
    buckets = rng.randint(2, 30)
    homes = sorted(max(rng.choices(range(buckets), k=3)) for _ in range(rng.randrange(buckets)))
    entries = np.zeros(len(homes), probing.TOP_ENTRY)
    entries["key"] = [home + buckets * i for i, home in enumerate(homes, 1)]
    stretches = np.split(entries, sorted(rng.choices(range(len(homes) + 1), k=3)))
    wrapping = probing.n_wrapping([probing.reach(x, buckets) for x in stretches], buckets)
    blocks = probing.hash_table(stretches, entries[len(homes) - wrapping :], buckets)
    table = np.frombuffer(b"".join(x.tobytes() for x in blocks), entries.dtype)["key"].tolist()
    assert len(table) == buckets and sorted(filter(None, table)) == sorted(entries["key"])
    for key in filter(None, table):
        from_home = table[key % buckets :] + table
        assert 0 not in from_home[: from_home.index(key)]


@pytest.mark.parametrize("n", [1, 2, 3, 7])
@pytest.mark.parametrize("kind", ["trained", "pruned", "quantized", "mixed", "discount of 1"])
def test_it_opens_with_the_models_scores(n, kind, babble):
    lines, asked = [*babble(n, 80), "<UNK> é a <unk>"], [*babble(9, 30), "a zz <UNK> é"]
    model = TextLM.train(lines, n, discount=1.0 if "discount" in kind else "modified")
    if kind == "pruned":
        model = model.pruned(entropy=1e-3)
    if kind == "mixed":
        model = TextLM.mix([model, TextLM.train(["zz a"], 2)], weights=[3, 1])
    if kind == "quantized":
        model.compile("q", quantize=5)
        model = TextLM.load("q")
    model.export("m.klm")
    opened = TextLM.load("m.klm", tokenizer="words")
    assert opened.words == model.words
    for text in asked, asked * 30:
        assert opened.scores(text).nll == approx(model.scores(text).nll, abs=1e-5)


def test_missing_suffixes_are_filled_in(write):
    grams = ["-99 <s> 0", "-1 </s>", "-1 a -0.5", "-2 b -0.25", "-3 c", "-4 <unk>"]
    arpa = ["\\data\\", "ngram 1=6", "ngram 2=1", "ngram 3=1", "\\1-grams:", *grams]
    arpa += ["\\2-grams:", "-0.5 a b -1", "\\3-grams:", "-0.125 a b c", "\\end\\"]
    TextLM.load(write("m.arpa", arpa)).export("m.bin")
    model = TextLM.load("m.bin")
    for history, log10 in ("a b", -0.125), ("c b", -0.25 - 3):
        assert math.log10(model.prob(history, "c")) == approx(log10, abs=1e-12)


def test_a_word_with_a_nul_is_refused():
    with pytest.raises(ValueError, match="holds a NUL"):
        TextLM.train(["a\0b"], 2).export("m.bin")
    assert not list(Path().iterdir())
