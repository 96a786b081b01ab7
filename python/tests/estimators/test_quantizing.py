"""Exact grams and rounded values."""

import math
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

from tinyllm.arrays.bits import PADDING, Bits, packed
from tinyllm.arrays.rounding import rounded
from tinyllm.estimators.quantizing import quantized
from tinyllm.lm.baselines import maximum_likelihood
from tinyllm.lm.ngram import NGramLM
from tinyllm.text import TextLM


def zipf_lines(seed, lines, size=400):
    rng, weights = random.Random(seed), [1 / rank for rank in range(1, size + 1)]
    return [" ".join(map(str, rng.choices(range(size), weights, k=12))) for _ in range(lines)]


def arpa_grams(path):
    rows = (line.split("\t") for line in Path(path).read_text().splitlines() if "\t" in line)
    return {row[1]: [float(x) for x in (row[0], *row[2:])] for row in rows}


@pytest.mark.parametrize("width", [1, 7, 8, 13, 57])
def test_packed_numbers_come_back(width):
    values = np.random.default_rng(width).integers(0, 1 << width, 40_001)
    bits, mask = Bits(np.append(packed(values, width), PADDING)), (1 << width) - 1
    assert len(bits.data) == math.ceil(40_001 * width / 8) + 8
    assert_array_equal(bits.read(np.arange(40_001) * width, mask), values)
    assert [bits.read_one(i * width, mask) for i in (0, 9, 40_000)] == values[
        [0, 9, 40_000]
    ].tolist()


def test_rounding_keeps_zero_one_and_low_orders_and_shrugs_off_outliers():
    rng = np.random.default_rng(0)
    high = np.concatenate([[0, 1, 1e-99, 1e99], 10 ** rng.uniform(-3, 0, 5000)])
    values = rounded([np.array([0.1]), np.array([0.3]), high], [0, 1, 2, 5006], 8)
    back = values.at(slice(0, 5006))
    assert back[:4].tolist() == [0.1, 0.3, 0, 1]
    assert back.tolist() == [values.scalars()[row] for row in range(5006)]
    errors = np.log10(back[4:] / high[2:])
    # The three decades, with the room for finer steps near 1, are 3 + sqrt(3) / 2 wide.
    assert values.errors == [0, 0, approx(abs(errors).max(), rel=1e-9, abs=0)]
    assert abs(errors).max() < (3 + 3**0.5 / 2) / 250
    assert errors.mean() == approx(0, abs=1e-12)


@pytest.mark.parametrize("size", [1, 2, 6, 7, 300, 70_000])
@pytest.mark.parametrize("n", [1, 2, 4])
def test_the_same_grams_are_found_by_every_route(n, size, storage, exact, fitted):
    rng = random.Random(size)
    alphabet = [size - 1, *rng.choices(range(size), k=30)]
    sequences = [rng.choices(alphabet, k=length) for length in (1, 2, 90, 200)]
    tables = quantized(fitted(sequences, n, "modified", size).tables, 16)
    lm, oracle = NGramLM.from_tables(tables), exact(sequences, n, "modified", size)
    ids = [*sequences[2][:20], *rng.choices(alphabet, k=20), rng.randrange(size), *sequences[1]]
    probs = [lm.prob(ids[:t], token) for t, token in enumerate(ids)]
    expected = [float(oracle.prob(ids[:t], token)) for t, token in enumerate(ids)]
    assert abs(np.log10(np.divide(probs, expected))).max() <= tables.worst_rounding + 1e-14 < 1e-3
    assert_array_equal(lm.nll(ids), -np.log(probs))
    assert_array_equal(lm.nll(ids * 40)[: len(ids)], -np.log(probs))
    assert_array_equal([lm.logprobs(ids[:t])[w] for t, w in enumerate(ids)], np.log(probs))
    for k, count in enumerate(tables.sizes, 1):
        grams = set(map(tuple, tables.trie.columns(k, slice(1, count + 1 + (k == 1))).T.tolist()))
        assert grams - {(-1,)} == {gram for gram in oracle.raw if len(gram) == k}


@pytest.mark.parametrize("bits", [2, 5, 8])
@pytest.mark.parametrize("source", ["m", "m.arpa", "c"])
def test_no_token_is_further_off_than_info_says(source, bits, tinyllm):
    model, held_out = TextLM.train(zipf_lines(0, 900), 4), zipf_lines(1, 60)
    model.save("m"), model.export("m.arpa"), model.compile("c")
    tinyllm(f"lm compile --model {source} --out q --quantize {bits}")
    info, exact = tinyllm("lm info --model q"), tinyllm("lm info --model c")
    assert (info["bits"], exact["bits"], exact["worst_rounding"]) == (bits, None, 0)
    size = sum(map(len, tinyllm.files("q").values()))
    assert info["bytes_per_gram"] == size / sum(order["grams"] for order in info["orders"]) < 5
    ours, theirs = (
        np.concatenate(TextLM.load(path).scores(held_out, per_token=True).token_nll)
        for path in ("q", source)
    )
    worst = abs(ours - theirs).max() / math.log(10)
    assert info["worst_rounding"] / 5 < worst <= info["worst_rounding"]
    assert bits < 8 or (worst < 0.05 and abs((ours - theirs).mean()) < 0.001)


def test_all_that_a_compiled_model_does_works(tinyllm, write):
    model, held_out = TextLM.train(zipf_lines(0, 300), 3).pruned([0, 0, 1]), zipf_lines(1, 9)
    model.compile("q", quantize=16)
    small = pickle.loads(pickle.dumps(TextLM.load("q")))
    assert [word for word, _ in small.predict("0 1", 3)] == [w for w, _ in model.predict("0 1", 3)]
    assert small.generate("0", temperature=0) == model.generate("0", temperature=0)
    assert [t.order for t in small.explain(held_out[0]).tokens] == [
        t.order for t in model.explain(held_out[0]).tokens
    ]
    states = [model.start(), small.start()]
    for word in held_out[0].split():
        (exact, states[0]), (rough, states[1]) = (
            model.advance(states[0], word),
            small.advance(states[1], word),
        )
        assert (rough, len(states[1])) == (approx(exact, abs=1e-3), len(states[0]))
    assert (
        tinyllm(f"lm filter --model q --data {write('t', held_out)} --out k --buckets")["kept"] == 9
    )

    model.export("exact.arpa"), small.export("small.arpa")
    exact, rough = arpa_grams("exact.arpa"), arpa_grams("small.arpa")
    assert rough == {gram: approx(values, abs=1e-4) for gram, values in exact.items()}
    assert_allclose(
        TextLM.load("small.arpa").perplexities(held_out), small.perplexities(held_out), 1e-7
    )

    model.compile("exact")
    assert len(tinyllm.files("q")["model.tables"]) < len(tinyllm.files("exact")["model.tables"])
    small.compile("again")
    assert tinyllm.files("again") == tinyllm.files("q")
    small.compile("coarser", quantize=4)
    model.compile("direct", quantize=4)
    twice, once = (TextLM.load(path).info()["worst_rounding"] for path in ("coarser", "direct"))
    assert twice == approx(once + small.info()["worst_rounding"], rel=0.01, abs=0)


def test_the_bytes_do_not_depend_on_the_threads(tinyllm):
    TextLM.train(zipf_lines(0, 4000), 3).save("m")
    for threads in 1, 2:
        tinyllm(f"lm compile --model m --out q{threads} --quantize 7 --threads {threads}")
    assert tinyllm.files("q1") == tinyllm.files("q2")


def test_a_probability_of_zero_stays_zero():
    model = TextLM.train(["a b", "a c"], 2)
    TextLM(maximum_likelihood(model.lm.counts), model.tokenizer).compile("q", quantize=4)
    assert [TextLM.load("q").prob("a", word) for word in "ab"] == [0, approx(0.5, abs=1e-15)]


@pytest.mark.parametrize("bits", [0, 1, 17, True, 8.0])
def test_bits_are_from_2_to_16(bits, tinyllm):
    with pytest.raises(ValueError, match="from 2 to 16"):
        TextLM.train(["a"], 1).compile("q", quantize=bits)
    assert "from 2 to 16" in tinyllm.fails(
        f"lm compile --model m --out q --quantize {bits}", status=2
    )


def test_eval_of_a_quantized_model_reports_its_rounding(prose, tinyllm, write):
    TextLM.train(prose, 3).compile("rough", quantize=3)
    found = tinyllm(f"eval --model rough --data {write('t.txt', prose)}")
    assert found["worst_rounding"] == tinyllm("lm info --model rough")["worst_rounding"] > 0.1


@pytest.mark.parametrize("lacking", [[], [1], [1, 70], [199], [*range(80, 200)]])
def test_tokens_without_a_unigram_may_lie_anywhere(lacking, fitted):
    ids = [token for token in range(200) if token not in lacking]
    exact = fitted([ids], 2, 0.5, 200).tables
    small = quantized(exact, 16)
    assert [small.prob((), w) for w in range(200)] == [exact.prob((), w) for w in range(200)]
