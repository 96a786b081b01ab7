import math

import numpy as np
import pytest

from tinyllm.common.sums import exact_sum
from tinyllm.info.ppl import NLLAccumulator, perplexity
from tinyllm.prob.mle import ney_discount


def test_ney_discount():
    assert ney_discount(dict(enumerate([1, 1.0, np.int8(1), 2, 2, 0, 7]))) == 3 / (3 + 2 * 2)
    with pytest.raises(ValueError, match="none of the 1 counts is 1"):
        ney_discount({"a": 2})


@pytest.mark.parametrize("count", [-1, math.inf, math.nan, True, np.True_])
def test_ney_discount_refuses(count):
    with pytest.raises(ValueError, match="finite number"):
        ney_discount({"a": 1, "b": count})


def test_perplexity():
    assert perplexity(3 * math.log(5), 3) == pytest.approx(5, rel=1e-15, abs=0)
    assert (perplexity(0, 1), perplexity(1e6, 1), perplexity(math.inf, 1)) == (1, *[math.inf] * 2)
    for nats, tokens, fault in (1, 0, "one token"), (-0.5, 1, "-0.5"), (math.nan, 1, "nan"):
        with pytest.raises(ValueError, match=fault):
            perplexity(nats, tokens)


@pytest.mark.parametrize("spread", [0, 3, 30, 300])
@pytest.mark.parametrize("size", [0, 7, 513, 70_000])
def test_exact_sum_is_fsum(size, spread):
    rng = np.random.default_rng(size + spread)
    values = rng.random(size) * 10.0 ** rng.uniform(-spread, spread, size)
    for sample in values, values[::2], np.full(size, 0.1), np.append(2.0**53, np.ones(size)):
        assert exact_sum(sample) == math.fsum(sample)


@pytest.mark.parametrize("value", [math.inf, 1e308])
def test_exact_sum_overflows_to_infinity(value):
    assert exact_sum(np.full(600, value)) == math.inf


def test_the_accumulator_pools_tokens():
    total, other = NLLAccumulator(), NLLAccumulator()
    total.add([1, 1], n_bytes=5)
    other.add([[3] * 8, [math.nan, -1] * 4], mask=[[1] * 8, [0] * 8], n_bytes=15)
    other.add([])
    total.merge(other)
    assert total.result() == {
        "nll_sum": 26,
        "n_tokens": 10,
        "n_bytes": 20,
        "nll_mean": 2.6,
        "ppl": math.exp(2.6),
        "bits_per_token": 26 / math.log(2) / 10,
        "bpb": 26 / math.log(2) / 20,
    }
    assert {type(value) for value in total.result().values()} == {float}


def test_the_accumulator_keeps_what_addition_rounds_off():
    total, merged = NLLAccumulator(), NLLAccumulator()
    for nll in [2.0**53, *[1.0] * 10]:
        total.add([nll])
    merged.merge(total)
    assert total.result()["nll_sum"] == merged.result()["nll_sum"] == 2**53 + 10
    assert math.isnan(total.result()["bpb"])
    total.add([math.inf, 0])
    total.add([1])
    assert total.result()["nll_sum"] == math.inf


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        (([1, -0.5],), "one is -0.5"),
        (([math.nan],), "one is nan"),
        (([1, 2], [True]), "mask has shape"),
        (([1], None, -1), "n_bytes"),
    ],
)
def test_the_accumulator_refuses_and_stays_empty(arguments, fault):
    total = NLLAccumulator()
    with pytest.raises(ValueError, match=fault):
        total.add(*arguments)
    with pytest.raises(ValueError, match="one token"):
        total.result()
