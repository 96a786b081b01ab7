"""Seeded random corpora, through both kinds of storage and every query, against exact fractions."""

import json
import math
import os
import random
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tinyllm.io.safetensors import load_safetensors
from tinyllm.io.tokens import open_tokens
from tinyllm.lm.ngram import Estimate, NGramLM
from tinyllm.parallel import max_threads


def random_case(seed):
    rng = random.Random(seed)
    size = rng.choice([1, 2, 5, 40, 256, 70_000])
    alphabet = rng.sample(range(size), min(size, rng.randint(2, 25)))
    weights = [1 / rank for rank in range(1, len(alphabet) + 1)]
    lengths = [rng.choice([0, 1, 2, 9, 45]) for _ in range(rng.randint(1, 9))]
    sequences = [rng.choices(alphabet, weights, k=length) for length in [*lengths, 7]]
    settings = rng.choice([1, 2, 3, 4, 5, 7, 20]), rng.choice(["modified", "modified", 0.3]), size
    held_out = [*sequences[-1], *rng.choices(alphabet, k=9), rng.randrange(size), *sequences[-1]]
    return sequences, settings, held_out


@pytest.mark.parametrize("seed", range(24))
def test_every_query_is_exact(seed, storage, exact, fitted):
    sequences, settings, ids = random_case(seed)
    lm, oracle = fitted(sequences, *settings), exact(sequences, *settings)
    for k, discounts in oracle.discounts.items():
        assert_allclose(lm.discounts(k), [float(d) for d in discounts], rtol=1e-14)
    expected = [float(oracle.prob(ids[:t], token)) for t, token in enumerate(ids)]
    probs = [lm.prob(ids[:t], token) for t, token in enumerate(ids)]
    assert_allclose(probs, expected, rtol=1e-13)
    # The dicts and the arrays multiply in the same order, so they agree to the bit.
    assert_array_equal(lm.nll(ids), -np.log(probs))
    assert_array_equal([lm.logprobs(ids[:t])[w] for t, w in enumerate(ids)], np.log(probs))
    assert np.exp(lm.logprobs(ids)).sum() == pytest.approx(1, abs=1e-12)
    assert lm.perplexity(ids) == pytest.approx(oracle.perplexity(ids), rel=1e-12, abs=0)


@pytest.mark.parametrize("seed", range(100, 124))
def test_dicts_and_arrays_are_one_model(
    seed, as_if_large, exact, fitted, saved, monkeypatch, tmp_path
):
    monkeypatch.setattr("tinyllm.arrays.accelerator.MAX_DICT_SYMBOLS", 10**9)
    sequences, settings, ids = random_case(seed)
    lm = fitted(sequences, *settings)
    from_dicts = saved(lm)
    queries = [lm.prob(ids[:t], w) for t, w in enumerate(ids)], lm.logprobs(ids).tolist()
    assert isinstance(lm._model, Estimate)
    as_if_large()
    large = fitted(sequences, *settings)
    assert not isinstance(large._model, Estimate)
    assert queries == (
        [large.prob(ids[:t], w) for t, w in enumerate(ids)],
        large.logprobs(ids).tolist(),
    )
    with max_threads(1 + seed % 2):
        assert saved(fitted(sequences, *settings)) == from_dicts
        assert_array_equal(NGramLM.load(tmp_path / "saved.safetensors").nll(ids), lm.nll(ids))
    tensors, _ = load_safetensors(tmp_path / "saved.safetensors")
    raw = exact(sequences, *settings).raw
    for k in range(1, settings[0] + 1):
        rows = map(tuple, tensors[f"order{k}.grams"].tolist())
        expected = sorted(item for item in raw.items() if len(item[0]) == k)
        assert list(zip(rows, tensors[f"order{k}.counts"].tolist())) == expected
        assert tensors[f"order{k}.grams"].shape == (len(expected), k)


@pytest.mark.parametrize("seed", range(200, 206))
def test_nll_batch_is_nll_of_each(seed, storage, fitted):
    sequences, settings, ids = random_case(seed)
    lm, batch = fitted(sequences, *settings), [[], ids, *sequences, []]
    for scores, sequence in zip(lm.nll_batch(iter(batch)), batch, strict=True):
        assert_array_equal(scores, lm.nll(sequence))
    assert lm.nll_batch([]) == []


@pytest.mark.parametrize("storage_size", [0, 10**9], ids=["arrays", "dicts"])
def test_a_history_with_many_successors_loses_no_precision(storage_size, monkeypatch, fitted):
    """Each token occurs once, so p = (1 - D) / V + D / V, if gamma is not a long rounded sum."""
    monkeypatch.setattr("tinyllm.arrays.accelerator.MAX_DICT_SYMBOLS", storage_size)
    lm = fitted([np.arange(200_000)], 1, 0.7)
    assert lm.prob([], 5) == pytest.approx(1 / 200_000, rel=1e-15, abs=0)


@pytest.mark.parametrize("storage_size", [0, 10**9], ids=["arrays", "dicts"])
@pytest.mark.skipif("TINYLLM_FIXTURES" not in os.environ, reason="TINYLLM_FIXTURES is not set")
def test_the_courses_own_figures(storage_size, monkeypatch, fitted):
    monkeypatch.setattr("tinyllm.arrays.accelerator.MAX_DICT_SYMBOLS", storage_size)
    folder = Path(os.environ["TINYLLM_FIXTURES"])
    expected = json.loads((folder / "L2.1/expected.json").read_text())
    lines = [line for line in (folder / "MS-P1/corpus.txt").read_bytes().split(b"\n") if line]
    for n, perplexities in expected["MS-P1"]["perplexity_by_n"].items():
        lm = fitted(lines[:-5], int(n), "modified", 256)
        assert_allclose([lm.perplexity(line) for line in lines[-5:]], perplexities, rtol=1e-12)
    for k, discounts in expected["MS-P1"]["discounts_n4"].items():
        assert_allclose(lm.discounts(int(k)), [float(Fraction(d)) for d in discounts], rtol=1e-14)

    train, val = (open_tokens(folder / "MS-L2" / name) for name in ("train.bin", "val.bin"))
    milestone = expected["MS-L2"]
    assert (len(train), len(val)) == (milestone["train_tokens"], milestone["val_tokens"])
    ppl = fitted([train], 4, "modified", 256).perplexity(val)
    assert math.isclose(ppl, milestone["perplexity"], rel_tol=1e-12)
