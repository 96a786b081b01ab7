import json
import pickle
import random
import struct
import zlib
from pathlib import Path

import pytest
from numpy.testing import assert_array_equal

from tinyllm.text import TextLM

TABLES = Path("c/model.tables")


@pytest.fixture
def source(prose):
    model = TextLM.train(prose[:20], 3)
    model.compile("c")
    return model


@pytest.mark.parametrize("tokenizer", ["words --lowercase", "bytes", "chars", "verbatim"])
def test_scores_are_bit_equal(tokenizer, tinyllm, write, prose):
    tinyllm.train(f"{write('a', prose[:20])} --tokenizer {tokenizer}", n=4)
    source = "m"
    if tokenizer == "verbatim":
        source = tinyllm("lm export --model m --out m.arpa")["out"]
    tinyllm(f"lm compile --model {source} --out c")
    tinyllm("lm compile --model c --out again --threads 1")
    assert tinyllm.files("c") == tinyllm.files("again")
    score = f"lm score --per-token --data {write('b', prose)} --model"
    assert tinyllm.rows(f"{score} {source}") == tinyllm.rows(f"{score} c")
    assert tinyllm(f"lm info --model {source}")["orders"] == tinyllm("lm info --model c")["orders"]
    ours, theirs = pickle.loads(pickle.dumps(TextLM.load("c"))), TextLM.load(source)
    assert_array_equal(ours.perplexities(prose), theirs.perplexities(prose))
    assert_array_equal(ours.lm.logprobs([5, 6]), theirs.lm.logprobs([5, 6]))
    assert ours.perplexity(prose[22]) == theirs.perplexity(prose[22])
    assert ours.advance(ours.start(), "a") == theirs.advance(theirs.start(), "a")
    assert ours.prob("and the", "a") == theirs.prob("and the", "a")


def test_compiling_never_replaces_its_source(tinyllm, write):
    files = tinyllm.train(write("a", "a"))
    assert "counts would be lost" in tinyllm.fails("lm compile --model m/model.safetensors --out m")
    assert tinyllm.files("m") == files
    tinyllm("lm compile --model m --out c")
    assert "tables of a compiled model, not text" in tinyllm.train_fails(str(TABLES))
    assert tinyllm.train("a", "c") == files


def with_header(data, change):
    length = struct.unpack_from("<I", data, 20)[0]
    header = json.dumps(json.loads(data[28 : 28 + length]) | change).encode()
    return data[:20] + struct.pack("<2I", len(header), zlib.crc32(header)) + header


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (lambda data: data[:-1], "cut short"),
        (lambda data: data + b"\0", "cut short or damaged"),
        (lambda data: data[:27], "not the tables"),
        (lambda data: b"T" + data[1:], "not the tables"),
        (lambda data: data[:16] + b"\3" + data[17:], "version 3, but this release reads 1 to 2"),
        (lambda data: data[:45] + b"7" + data[46:], "fails its checksum"),
        (lambda data: with_header(data, {"levels": [2**29] * 3}), "cut short"),
        (lambda data: with_header(data, {"vocab_size": 0}), "vocab_size must be"),
        *(
            (lambda data, change=change: with_header(data, change), "does not describe a model")
            for change in [
                {"levels": [], "discounts": []},
                {"levels": [1] * 65, "discounts": []},
                {"discounts": [None]},
                {"discounts": [[1.0, 1.0]] * 3},
                *({"levels": [size] * 3} for size in (0, 1.0, [1], 2**60)),
                *({"moduli": x} for x in (None, [1] * 3, [0] * 4, [10**6] * 4)),
                {"bits": 8},
            ]
        ),
    ],
)
def test_opening_checks_version_shapes_and_size(damage, fault, source):
    TABLES.write_bytes(damage(TABLES.read_bytes()))
    with pytest.raises(ValueError, match=f"model.tables: .*{fault}"):
        TextLM.load("c", verify=False)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("quantize", [None, 8])
@pytest.mark.parametrize("seed", range(12))
def test_damaged_tables_are_refused_and_unchecked_they_never_crash(seed, quantize, prose, tinyllm):
    TextLM.train(prose[:20], 3).compile("c", quantize=quantize)
    rng, data = random.Random(seed), bytearray(TABLES.read_bytes())
    for _ in range(4 ** (seed % 6 + 1)):
        start = rng.randrange(640, len(data) - 8)
        data[start : start + 8] = rng.randbytes(8)
    TABLES.write_bytes(data)
    model = TextLM.load("c", verify=False)
    for query in [
        lambda: model.perplexities(prose),
        lambda: [model.explain(line) for line in prose],
        lambda: [model.predict(line[:9]) for line in prose],
        lambda: [model.prob(line, "the") for line in prose],
        lambda: model.export("m.arpa"),
    ]:
        try:
            query()
        except ValueError as error:
            assert "damaged" in str(error)
    for command in "info", "compile --out never", "export --out never":
        assert "model.tables fails its checksum" in tinyllm.fails(f"lm {command} --model c")


def test_a_fixed_discount_is_still_known_without_the_counts(prose):
    for discount in 0.5, "modified":
        model = TextLM.train(prose, 3, discount=discount)
        model.compile("compiled")
        model.compile("quantized", quantize=8)
        opened = TextLM.load("compiled"), TextLM.load("quantized")
        for made in *opened, model.pruned([0, 1]), model.pruned(max_grams=300):
            assert made.lm.discount == discount
