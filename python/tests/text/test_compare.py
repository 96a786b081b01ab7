import json
import math

import pytest
from pytest import approx

from tinyllm.text import TextLM, training
from tinyllm.text.compare import compare

PETS = ["the cat sat", "the cat ran", "the dog sat"]


def test_compare(tinyllm, write, monkeypatch):
    calls, count_in_arrays = [], training.count_in_arrays
    monkeypatch.setattr(
        training, "count_in_arrays", lambda *a: calls.append(1) or count_in_arrays(*a)
    )
    command = f"lm compare --tokenizer words --train {write('a', PETS)} --data - --n 3 2 1"
    rows = {(r["n"], r["estimator"]): r for r in tinyllm(command, b"the dog ran")["results"]}
    assert (len(calls), len(rows)) == (1, 12)
    assert rows[1, "mle"]["ppl"] == approx(
        (3 / 12 * 1 / 12 * 1 / 12 * 3 / 12) ** -0.25, rel=1e-12, abs=0
    )
    assert (rows[2, "mle"]["ppl"], rows[2, "mle"]["zero_prob"]) == (None, 1)
    assert rows[3, "mle"]["zero_prob"] == 2  # "dog ran" is an unseen history
    assert rows[3, "add_delta"]["ppl"] == approx(
        (4 / 10 * 2 / 10 * 1 / 8 * 1 / 7) ** -0.25, rel=1e-12, abs=0
    )
    assert "inf (2 unseen)" in tinyllm.lines[3]
    for n in 1, 2, 3:
        for name, discount in ("kn", 0.75), ("modified_kn", "modified"):
            expected = TextLM.train(PETS, n, discount=discount).perplexity("the dog ran")
            assert rows[n, name]["ppl"] == approx(expected, rel=1e-14, abs=0)

    model = TextLM.train(PETS, 3)
    ours = compare(model.lm.counts, model.tokenizer, ["the cat", "sat"], delta=0.5, discount=0.1)
    stdin = b'{"t": "the cat"}\n{"t": "sat"}'
    write("a", [json.dumps({"t": line}) for line in PETS])
    theirs = tinyllm(f"{command} --field t --delta 0.5 --discount 0.1", stdin)["results"]
    assert [row["ppl"] for row in ours] == approx(
        [row["ppl"] or math.inf for row in theirs], rel=1e-15, abs=0
    )
    assert ours[1]["ppl"] == approx((3.5**3 * 2.5**2 / 15.5**5) ** -0.2, rel=1e-12, abs=0)
    assert "no held-out token" in tinyllm.fails(f"{command} --field t")
    with pytest.raises(ValueError, match="from 1 to 3, but it is 4"):
        compare(model.lm.counts, model.tokenizer, ["a"], [4])
