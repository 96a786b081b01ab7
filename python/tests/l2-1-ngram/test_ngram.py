"""The graded tests. They use the contract alone, so any correct implementation passes them."""

import collections
import itertools
import json
import math
import random
import struct
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tinyllm.lm.ngram import FALLBACK_DISCOUNTS, NGramLM

A, B, C = 0, 1, 2
HAND = [[A, B, C], [A, B, A, B], [C, A, B, C]]
SOME_WORDS = r"\w \w"  # an error must say something, in whatever words


def fixture(name):
    # Searched for upward, because mutation tools run a copy of this file from another depth.
    paths = (folder / "course/fixtures/L2.1" / name for folder in Path(__file__).resolve().parents)
    return next(path for path in paths if path.exists()).read_bytes()


def fitted(sequences, n, discount="modified", vocab_size=None):
    lm = NGramLM(n, discount, vocab_size)
    lm.fit(sequences)
    return lm


def distribution(lm, context):
    return [lm.prob(context, token) for token in range(lm.vocab_size)]


def floats(fractions):
    return [float(Fraction(text)) for text in fractions]


def assert_exact(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-15)


def unigram_with(counts):
    return fitted([[token for token, count in enumerate(counts) for _ in range(count)]], 1)


def skewed_corpus():
    """Enough data for three distinct discounts. Token 11 never occurs."""
    rng = random.Random(7)
    weights = [1 / rank**1.5 for rank in range(1, 12)]
    return [rng.choices(range(11), weights, k=rng.randint(1, 30)) for _ in range(40)]


CONTEXTS = [[], [0], [1, 0], [0, 0, 0], [0, 1, 0, 2, 0], [11], [11, 11, 11], [3, 11, 0]]


def test_hand_example_bigram():
    """Continuation counts a 3, b 1, c 2 give p1 = (1/2, 1/6, 1/3)."""
    lm = fitted(HAND, 2, 0.5, 3)
    assert_exact(distribution(lm, [B]), [1 / 3, 1 / 18, 11 / 18])
    assert_exact(distribution(lm, [C]), [3 / 4, 1 / 12, 1 / 6])


def test_hand_example_sequence_start():
    assert_exact(distribution(fitted(HAND, 2, 0.5, 3), []), [2 / 3, 1 / 18, 5 / 18])


def test_golden_hand_cases():
    for case in json.loads(fixture("kn_golden.json"))["hand"]:
        lm = fitted(case["sequences"], case["n"], case["discount"], 3)
        for row in case["rows"]:
            assert_exact(distribution(lm, row["context"]), floats(row["p"]))


@pytest.mark.parametrize("number", range(8))
def test_golden_byte_corpus(number):
    case = json.loads(fixture("kn_golden.json"))["bytes"][number]
    lines = [list(line) for line in fixture("corpus.txt").splitlines()]
    lm = fitted(lines[:-5], case["n"], case["discount"], 256)
    for order, discounts in enumerate(case["discounts"], 1):
        assert_allclose(lm.discounts(order), floats(discounts), rtol=1e-14)
    assert_allclose([lm.perplexity(ids) for ids in lines[-5:]], case["perplexities"], rtol=1e-12)
    after_the = [lm.prob(list(b"the "), ord(letter)) for letter in case["after_the"]]
    assert_allclose(after_the, floats(case["after_the"].values()), rtol=1e-13)


@pytest.mark.parametrize("discount", ["modified", 0.75, 1.0])
@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_probabilities_sum_to_one(n, discount):
    lm = fitted(skewed_corpus(), n, discount, 12)
    for context in CONTEXTS:
        probs = distribution(lm, context)
        assert min(probs) > 0
        assert math.fsum(probs) == pytest.approx(1, abs=1e-13)


@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_logprobs_agree_with_prob(n):
    lm = fitted(skewed_corpus(), n, "modified", 12)
    for context in CONTEXTS:
        logprobs = lm.logprobs(context)
        assert (logprobs.shape, logprobs.dtype) == ((12,), np.float64)
        assert_allclose(np.exp(logprobs), distribution(lm, context), rtol=1e-13)
        assert np.logaddexp.reduce(logprobs) == pytest.approx(0, abs=1e-13)


def test_unseen_history_backs_off():
    """With a fourth token, p1(a) = (3 - 1/2) / 6 + 1/4 * 1/4 = 23/48, and so on."""
    lm = fitted(HAND, 2, 0.5, 4)
    assert_exact(distribution(lm, [3]), np.array([23, 7, 15, 3]) / 48)
    assert_exact(np.exp(lm.logprobs([3])), np.array([23, 7, 15, 3]) / 48)


def test_context_length_rules():
    lm = fitted(HAND, 3, 0.5, 3)
    assert distribution(lm, [C, C, A, B]) == distribution(lm, [A, B])
    assert_array_equal(lm.logprobs([C, C, A, B]), lm.logprobs([A, B]))
    # "a b" follows <s>, b and c, so p2(b | a) = (3 - 1/2) / 3 + 1/6 * 1/6.
    assert_exact(lm.prob([A, A], B), 31 / 36)
    # A lone a means "<s> a", which b follows twice.
    assert_exact(lm.prob([A], B), (2 - 1 / 2) / 2 + 1 / 4 * 31 / 36)
    # "<s> a" keeps its raw count of 2, although nothing comes before it.
    assert_exact(lm.prob([], A), (2 - 1 / 2) / 3 + 1 / 3 * 1 / 2)


def test_modified_discounts():
    """n1..n4 = 4, 3, 2, 1, so Y = 4 / (4 + 2 * 3). Larger counts play no part."""
    lm = unigram_with([1, 1, 1, 1, 2, 2, 2, 3, 3, 4, 5, 9])
    assert_allclose(lm.discounts(1), [0.4, 1.2, 2.2], rtol=1e-14)
    assert [type(d) for d in lm.discounts(1)] == [float] * 3


def test_fixed_discount_serves_every_count_and_order():
    lm = fitted(HAND, 2, 0.25)
    assert lm.discounts(1) == lm.discounts(2) == (0.25, 0.25, 0.25)


@pytest.mark.parametrize(
    "counts",
    [[2, 3, 4], [1, 3, 4], [1, 2, 4], [1, 2, 3], [1, 1, 2, 3, 4, 4, 4], [1, 1, 2, 3, 3, 3, 4]],
    ids=["n1 is 0", "n2 is 0", "n3 is 0", "n4 is 0", "D3 is -3", "D2 is -2.5"],
)
def test_discount_fallback(counts):
    lm = unigram_with(counts)
    assert lm.discounts(1) == FALLBACK_DISCOUNTS == (0.5, 1.0, 1.5)
    assert math.fsum(distribution(lm, [])) == pytest.approx(1, abs=1e-13)


def test_the_fallback_begins_exactly_where_a_discount_reaches_zero():
    """n = (1, 1, 2, 1) gives D2 = 0 and n = (2, 3, 1, 3) gives D3 = 0, among many others."""
    for n1, n2, n3, n4 in itertools.product(range(1, 4), repeat=4):
        y = Fraction(n1, n1 + 2 * n2)
        exact = 1 - 2 * y * n2 / n1, 2 - 3 * y * n3 / n2, 3 - 4 * y * n4 / n3
        lm = unigram_with([1] * n1 + [2] * n2 + [3] * n3 + [4] * n4)
        if min(exact) > 0:
            assert_allclose(lm.discounts(1), floats(exact), rtol=1e-14)
        else:
            assert lm.discounts(1) == FALLBACK_DISCOUNTS


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int64])
@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_arrays_of_ids_are_as_good_as_lists(n, dtype):
    lm = fitted(skewed_corpus(), n, "modified", 12)
    of_arrays = fitted((np.array(ids, dtype) for ids in skewed_corpus()), n, "modified", 12)
    for context in CONTEXTS:
        array = np.array(context, dtype)
        assert of_arrays.prob(array, dtype(1)) == lm.prob(context, 1)
        assert_array_equal(of_arrays.logprobs(array), lm.logprobs(context))
        assert_array_equal(of_arrays.nll(array), lm.nll(context))
    assert fitted([np.array([0, 4], dtype)], n).vocab_size == 5
    for wrong in np.array([0, 12], dtype), np.array([-1, 0]):
        for query in lm.logprobs, lm.nll:
            with pytest.raises(ValueError):
                query(wrong)


@pytest.mark.parametrize("kind", [tuple, bytes, bytearray, collections.UserList])
def test_any_sequence_of_ids_will_do(kind):
    lm = fitted(map(kind, HAND), 2, 0.5)
    assert_exact(distribution(lm, kind([C, A, B])), [1 / 3, 1 / 18, 11 / 18])
    assert_allclose(lm.nll(kind([A, B])), -np.log([2 / 3, 43 / 48]), rtol=1e-13)
    with pytest.raises(ValueError):
        lm.nll(kind([A, 3]))


def test_a_long_array_keeps_its_end():
    assert_exact(fitted(HAND, 3, 0.5).prob(np.array([C, B, A, A]), B), 31 / 36)


@pytest.mark.parametrize("length", [1, 2, 3, 4, 5, 600])
@pytest.mark.parametrize("n", [1, 2, 4])
def test_nll_is_prob_token_by_token(n, length):
    lm, ids = (
        fitted(skewed_corpus(), n, "modified", 12),
        random.Random(n).choices(range(12), k=length),
    )
    expected = [-math.log(lm.prob(ids[:t], token)) for t, token in enumerate(ids)]
    assert_allclose(lm.nll(ids), expected, rtol=1e-13)


def test_an_order_that_no_sequence_reaches(tmp_path):
    """Only "a" and "<s> a" are seen. Each gives up half of its count: 1/2 + 1/2 (1/2 + 1/2 1/2)."""
    path = str(tmp_path / "model.safetensors")
    fitted([[A]], 4, 0.5, 2).save(path)
    lm = NGramLM.load(path)
    assert_exact(distribution(lm, []), [7 / 8, 1 / 8])
    assert_exact(distribution(lm, [A, A, A]), [3 / 4, 1 / 4])


def test_nll_and_perplexity():
    lm = fitted(HAND, 2, 0.5, 3)
    assert_allclose(lm.nll([A, B]), [-math.log(2 / 3), -math.log(43 / 48)], rtol=1e-13)
    assert lm.perplexity([A, B]) == pytest.approx((2 / 3 * 43 / 48) ** -0.5, rel=1e-12, abs=0)
    assert lm.nll([]).shape == (0,)
    with pytest.raises(ValueError):
        lm.perplexity([])


def test_save_load_roundtrip(tmp_path):
    first, second = tmp_path / "first.safetensors", tmp_path / "second.safetensors"
    lm = fitted(HAND, 2, 0.5)
    lm.save(str(first))

    data = first.read_bytes()
    start = 8 + struct.unpack("<Q", data[:8])[0]
    header = json.loads(data[8:start])
    meta = {"tl_arch": "ngram", "n": "2", "discount": "0.5", "vocab_size": "3"}
    assert header.pop("__metadata__") == meta
    assert {entry["dtype"] for entry in header.values()} == {"I32"}
    tensors = {
        name: np.frombuffer(data[start:][slice(*entry["data_offsets"])], "<i4")
        .reshape(entry["shape"])
        .tolist()
        for name, entry in header.items()
    }
    assert tensors == {
        "order1.grams": [[A], [B], [C]],
        "order1.counts": [4, 4, 3],
        "order2.grams": [[-1, A], [-1, C], [A, B], [B, A], [B, C], [C, A]],
        "order2.counts": [2, 1, 4, 1, 2, 1],
    }

    loaded = NGramLM.load(str(first))
    assert (loaded.n, loaded.vocab_size) == (2, 3)
    for context in [], [A], [B], [C]:
        assert_array_equal(loaded.logprobs(context), lm.logprobs(context))
    loaded.save(str(second))
    assert second.read_bytes() == data


def test_load_keeps_modified_discounts_and_unseen_tokens(tmp_path):
    path = str(tmp_path / "model.safetensors")
    lm = fitted(skewed_corpus(), 3, "modified", 12)
    lm.save(path)
    loaded = NGramLM.load(path)
    assert loaded.discounts(3) == lm.discounts(3) != FALLBACK_DISCOUNTS
    for context in CONTEXTS:
        assert_array_equal(loaded.logprobs(context), lm.logprobs(context))


def test_fit_replaces_previous_counts():
    lm = fitted([[C, C, C, B, B]], 2, 0.5, 3)
    distribution(lm, [B])  # whatever these queries remember must be forgotten too
    lm.nll([B, C] * 300)
    lm.fit(HAND)
    assert_allclose(lm.nll([B, C] * 300)[-1], -math.log(11 / 18), rtol=1e-13)
    assert_exact(distribution(lm, [B]), [1 / 3, 1 / 18, 11 / 18])


def test_empty_sequences_are_skipped():
    lm = fitted([[], *HAND, []], 2, 0.5)
    assert_exact(distribution(lm, []), [2 / 3, 1 / 18, 5 / 18])


def test_input_validation(tmp_path):
    for arguments in (0,), (2, 0.0), (2, 1.5), (2, math.nan), (2, "witten-bell"), (2, 0.5, 0):
        with pytest.raises(ValueError, match=SOME_WORDS):
            NGramLM(*arguments)
    for sequences in [[A, -1]], [[A, 3]], [], [[], []]:
        with pytest.raises(ValueError, match=SOME_WORDS):
            fitted(sequences, 2, 0.5, 3)

    unfitted, lm = NGramLM(2, 0.5, 3), fitted(HAND, 2)
    assert (NGramLM(2).vocab_size, unfitted.vocab_size, lm.vocab_size) == (0, 3, 3)
    assert fitted([[0]], 1, 1.0, 1).vocab_size == 1
    for method, *arguments in [
        (unfitted.prob, [], A),
        (unfitted.logprobs, []),
        (unfitted.nll, [A]),
        (unfitted.perplexity, [A]),
        (unfitted.discounts, 1),
        (unfitted.save, str(tmp_path / "model.safetensors")),
        (lm.discounts, 0),
        (lm.discounts, 3),
        (lm.prob, [A], 3),
        (lm.prob, [A], -1),
        (lm.prob, [-1], A),
        (lm.prob, [3, A, A], A),
        (lm.logprobs, [3, A, A]),
        (lm.nll, [A, 3]),
        (lm.nll, [-1, A]),
        (lm.perplexity, [3]),
    ]:
        with pytest.raises(ValueError, match=SOME_WORDS):
            method(*arguments)
