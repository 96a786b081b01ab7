"""A model in dicts is estimated once, so a mistake in the lesson shows alike in every answer."""

import math
import os
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from tinyllm.io.tokens import open_tokens
from tinyllm.lm import ngram
from tinyllm.lm.ngram import NGramLM


def without_continuation_counts(monkeypatch):
    """Lower orders count each gram once. Only the lesson's `estimate` calls this function."""
    monkeypatch.setattr(ngram, "continuation_counts", lambda grams, _: np.ones(len(grams), int))


def without_modified_discounts(monkeypatch):
    monkeypatch.setattr(ngram, "choose_discounts", lambda *_: (0.25, 0.25, 0.25))


@pytest.fixture(params=["prose", "the course's"])
def milestone(request, prose, write_tokens):
    """The token files to train on and to evaluate."""
    if request.param == "prose":
        train, val = ("\n".join(lines).encode() for lines in (prose[:20] * 9, prose[20:]))
        return write_tokens("train.bin", train, 256), write_tokens("val.bin", val, 256)
    if "TINYLLM_FIXTURES" not in os.environ:
        pytest.skip("TINYLLM_FIXTURES does not name the course's fixtures")
    return [Path(os.environ["TINYLLM_FIXTURES"], "MS-L2", x) for x in ("train.bin", "val.bin")]


@pytest.mark.parametrize("plant", [without_continuation_counts, without_modified_discounts])
def test_a_pitfall_shows_in_prob_explain_nll_and_eval(plant, milestone, tinyllm, monkeypatch):
    train, val = milestone
    tinyllm.train(str(train), n=4)
    right = tinyllm(f"eval --model m --data {val}")["ppl"]
    plant(monkeypatch)

    ids, fitted = open_tokens(val).tolist(), NGramLM(4, vocab_size=256)
    fitted.fit([open_tokens(train)])
    p = [fitted.prob(ids[max(t - 4, 0) : t], token) for t, token in enumerate(ids)]
    wrong = math.exp(-np.log(p).mean())
    assert wrong != approx(right, rel=1e-5, abs=0)

    for lm in fitted, NGramLM.load("m/model.safetensors"):
        assert [lm.explain(ids[:t], ids[t]).steps[-1].p for t in range(9)] == p[:9]
        for length in 5, 50, 51, len(ids):
            assert lm.nll(ids[:length]).tolist() == (-np.log(p[:length])).tolist()
    assert tinyllm(f"eval --model m --data {val}")["ppl"] == approx(wrong, rel=1e-12, abs=0)
