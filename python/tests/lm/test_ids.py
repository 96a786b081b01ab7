"""Odd corpora, every container of ids, and callers' mistakes."""

import copy
import itertools
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tinyllm.arrays import accelerator, symbols
from tinyllm.arrays.tables import Tables
from tinyllm.common import arguments
from tinyllm.lm import ngram
from tinyllm.lm.ngram import FALLBACK_DISCOUNTS, NGramLM, checked_ids

HAND = [[0, 1, 2], [0, 1, 0, 1], [2, 0, 1, 2]]


def test_the_order_of_sequences_does_not_matter(storage, fitted, saved):
    orders = itertools.permutations([[0, 1, 2], [1, 3, 0], [1, 3, 2]])
    assert len({saved(fitted(sequences, 3)) for sequences in orders}) == 1


def test_no_singleton(storage, fitted):
    lm = fitted(HAND * 2, 3)
    assert lm.discounts(3) == FALLBACK_DISCOUNTS
    assert np.exp(lm.logprobs([0, 1])).sum() == pytest.approx(1, abs=1e-15)


def test_a_discount_of_exactly_zero_falls_back(storage, fitted):
    """Y = 3/33, so D2 = 2 - 3 * 3/33 * 110/15 = 0."""
    counts = [1] * 3 + [2] * 15 + [3] * 110 + [4]
    assert fitted([np.repeat(np.arange(129), counts)], 1).discounts(1) == FALLBACK_DISCOUNTS


def test_equal_counts_give_perplexity_v(fitted):
    assert fitted([list(range(7)) * 3], 1).perplexity([6, 0, 3]) == pytest.approx(
        7, rel=1e-15, abs=0
    )


def test_an_unseen_id_gets_gamma_over_v(fitted):
    assert fitted([[0, 0, 0, 1]], 1, 0.5, 5).prob([], 4) == (2 * 0.5 / 4) / 5


@pytest.mark.parametrize("discount", ["modified", 0.1, 0.3, 0.7, 1])
def test_a_vocabulary_of_one(discount, storage, fitted):
    lm = fitted([[0] * 11, [0] * 3], 3, discount)
    assert (lm.prob([0], 0), lm.perplexity([0] * 5)) == (1, 1)
    assert not np.signbit(lm.nll([0] * 5)).any()


@pytest.mark.parametrize("n", [1, 7, 20, 64])
def test_any_order_saves_and_loads(n, storage, fitted, tmp_path):
    lm = fitted(HAND, n)
    lm.save(tmp_path / "m")
    assert_array_equal(NGramLM.load(tmp_path / "m").nll([0, 1] * 40), lm.nll([0, 1] * 40))


def test_the_largest_vocabulary_costs_nothing_extra(storage, fitted):
    top = 2**26 - 1
    lm = fitted([[top, 0, top]], 3, 0.5)
    assert lm.vocab_size == 2**26
    assert lm.prob([top], 0) == pytest.approx(
        1 / 2 + 1 / 2 * (1 / 2 + (1 / 6 + 2**-26 / 3) / 2), rel=1e-12, abs=0
    )
    assert lm.tables.trie.slots.flat.nbytes < 1e6


@pytest.mark.parametrize("top", [255, 32_767, 32_768, 65_535])
def test_every_container_gives_the_same_model(top, storage, fitted, saved, tmp_path):
    rows = [[top, 0, top, 1, top, top, 0, 1, 1], [top, top, 1, 0, 0, 0, 1, top, 0]]
    narrow = np.array(rows, np.uint8 if top == 255 else np.uint16)
    narrow.tofile(tmp_path / "ids")

    def one_buffer():
        buffer = []
        for buffer[:] in rows:
            yield buffer

    containers = [
        tuple(map(tuple, rows)),
        narrow,
        narrow.astype(np.uint64),
        narrow.astype(">i4"),
        narrow.astype(object),
        [list(row) for row in narrow],
        np.memmap(tmp_path / "ids", narrow.dtype, "r", shape=narrow.shape),
        map(iter, rows),
        one_buffer(),
        *([[bytes(rows[0]), bytearray(rows[1])]] if top == 255 else []),
    ]
    lm = fitted(rows, 3)
    assert lm.vocab_size == top + 1
    assert {saved(fitted(sequences, 3)) for sequences in containers} == {saved(lm)}
    assert_array_equal(lm.nll(narrow[0]), lm.nll(rows[0]))
    assert lm.prob(narrow[0], narrow[0, 0]) == lm.prob(rows[0], top)
    assert lm.prob(narrow[0, :0], 0) == lm.prob([], 0)


@pytest.mark.parametrize(
    ("sequences", "found"),
    [
        ([1, 2, 3], "1"),
        (np.arange(3), repr(np.int64(0))),
        (["some text"], "'some text'"),
        ("text", "'text'"),
        (None, "None"),
        ([["a"]], "'a'"),
        ([[1.0, 2]], "1.0"),
        ([[1, True]], "True"),
        ([np.ones(300)], repr(np.float64(1))),
        ([np.ones(3, bool)], repr(np.True_)),
        ([np.ones((1, 1), int)], "array([[1]])"),
        ([{1}], "{1}"),
        ([{1: 2}], "{1: 2}"),
    ],
)
def test_what_is_not_ids_shows_the_right_call(sequences, found, fitted):
    with pytest.raises(ValueError, match=r"fit\(\[\[1, 2, 3\], \[4\]\]\)") as error:
        fitted(sequences, 2)
    assert str(error.value).startswith(f"found {found}, but")


@pytest.mark.parametrize("bad", [1.0, True, "a", None])
def test_queries_take_only_integers_even_when_cached(bad, storage, fitted):
    lm = fitted(HAND, 2)
    lm.prob([1], 1)
    for context, token in ([bad], 1), ([1], bad):
        with pytest.raises(ValueError, match="integer id"):
            lm.prob(context, token)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NGramLM(65), "^the order n must be an integer from 1 to 64, but it is 65"),
        (lambda: NGramLM(2.0), "it is 2.0"),
        (lambda: NGramLM(True), "it is True"),
        (lambda: NGramLM(2, True), "discount must be"),
        (lambda: NGramLM(2, "0.5"), "discount must be"),
        (lambda: NGramLM(2, 1, 2**26 + 1), "^vocab_size must be an integer from 1 to 67108864"),
        (lambda: NGramLM(2).fit([[0, 2**26]]), r"id 67108864 is outside 0\.\.67108863"),
        (lambda: NGramLM(2).fit([[10**30]]), f"id {10**30} is outside"),
        (lambda: NGramLM(2, 1, 3).fit([[0, 3]]), r"id 3 is outside 0\.\.2, the vocabulary"),
        (lambda: NGramLM(2, 1, 3).fit([[1, -1]]), "id -1 is outside"),
        (lambda: NGramLM(2, 1, 3).fit([np.full(300, 3)]), "id 3 is outside"),
        (lambda: NGramLM(2).fit([[]]), "no token"),
        (lambda: NGramLM(2).nll([]), "call fit first"),
        (lambda: NGramLM(2).save("nowhere"), "call fit first"),
    ],
)
def test_errors_name_the_value_and_the_rule(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_second_fit_infers_v_afresh(storage, fitted):
    lm = fitted([range(40)], 2)
    lm.fit(HAND)
    assert lm.vocab_size == len(lm.logprobs([])) == 3


def test_a_failed_fit_keeps_the_earlier_model(storage, fitted):
    def failing():
        yield from [range(50)] * 3
        raise OSError("the disk went away")

    lm = fitted(HAND, 2, 0.5)
    with pytest.raises(OSError):
        lm.fit(failing())
    assert (lm.vocab_size, lm.prob([1], 2)) == (3, pytest.approx(11 / 18, rel=1e-12, abs=0))


@pytest.mark.parametrize(
    ("n", "sequences", "in_dicts"),
    [
        (1, [range(50_000)], True),
        (1, [range(50_001)], False),
        (2, [range(16_666)], True),  # as many unigrams as bigrams
        (2, [range(16_667)], False),
        (4, [[0, 1] * 100_000], True),  # a token ends grams of 1 + 2 + 3 + 4 symbols
        (4, [[0, 1] * 100_001], False),
        (4, [[0]] * 6000, True),
        (4, [[0]] * 7000, False),
    ],
)
def test_a_model_stays_in_dicts_while_it_is_quick_to_count_and_to_estimate(
    n, sequences, in_dicts, fitted
):
    lm = fitted((np.array(ids) for ids in sequences), n)
    assert isinstance(lm._model, ngram.Estimate) == in_dicts
    assert lm.counts.raw[1].sum() == sum(map(len, sequences))


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda lm: lm.fit("hello"), r'fit\(\[b"hello"\]\)'),
        (lambda lm: lm.fit(b"hello"), r'found b.hello.*fit\(\[b"hello"\]\)'),
        (lambda lm: lm.fit([0, 1, 2]), r"found 0, .* many sequences"),
        (lambda lm: lm.perplexity(b"world"), r"119 is outside 0..111.*vocab_size=256"),
        (lambda lm: lm.perplexity("hello"), r'one sequence .* nll\(b"hello"\)'),
        (lambda lm: lm.prob(1, 2), r"found 1, .* a context that is a list"),
        (lambda lm: lm.prob([1], [2]), r"a token that is one integer id"),
        (lambda lm: lm.load("."), r"is a directory.*model.safetensors"),
    ],
)
def test_a_beginners_mistake_is_answered_with_what_that_call_takes(mistake, advice, fitted):
    with pytest.raises(ValueError, match=advice):
        mistake(fitted([b"hello"], 2))


def test_the_toolkit_has_the_modules_limits_and_start():
    limits = arguments.MAX_ORDER, arguments.MAX_VOCAB_SIZE, symbols.START
    assert limits == (ngram.MAX_ORDER, ngram.MAX_VOCAB_SIZE, ngram.START)


def test_a_small_model_keeps_its_dicts_and_sends_only_long_scoring_to_arrays(fitted, tmp_path):
    fitted(HAND, 2, 0.5).save(tmp_path / "m")
    for lm in fitted(HAND, 2, 0.5), NGramLM.load(tmp_path / "m"):
        assert [lm._model.p[1, 2], lm._model.gamma[1,]] == pytest.approx(
            [11 / 18, 1 / 3], abs=1e-15
        )
        lm.prob([1], 2), lm.logprobs([1]), lm.nll([0] * accelerator.MAX_LOOPED_TOKENS)
        assert "tables" not in vars(lm)
        lm.nll([0] * (accelerator.MAX_LOOPED_TOKENS + 1))
        assert "tables" in vars(lm)
        lm.fit([[2, 2]])
        assert lm.nll([2] * 99)[-1] == lm.nll([2, 2])[-1]


def test_sequences_are_streamed():
    stream = symbols.symbol_stream(itertools.repeat((1, 2, 3)))
    assert next(stream).tolist() == [-1, 1, 2, 3] * (symbols.BLOCK // 4)


def test_copies_score_the_same_and_carry_no_cache(storage, fitted, saved):
    lm = fitted(HAND, 3)
    before, p = pickle.dumps(lm), lm.prob([0, 1], 2)
    lm.logprobs([0]), lm.nll([0, 1] * 99)
    assert pickle.dumps(lm) == before
    for twin in pickle.loads(pickle.dumps(lm)), copy.deepcopy(lm):
        assert twin.prob([0, 1], 2) == p
        assert saved(twin) == saved(lm)


def test_threads_share_a_model_whose_recent_states_stay_bounded(as_if_large, monkeypatch, fitted):
    as_if_large()
    monkeypatch.setattr("tinyllm.arrays.tables.MAX_RECENT", 20)
    ids = np.random.default_rng(0).integers(0, 20, 300).tolist()
    lm = fitted([ids], 3)

    def nll(_):
        return [-math.log(lm.prob(ids[max(t - 2, 0) : t], w)) for t, w in enumerate(ids)]

    with ThreadPoolExecutor(3) as pool:
        for scores in pool.map(nll, range(3)):
            assert_allclose(scores, lm.nll(ids), rtol=1e-15)
    nll(None)
    assert 0 < len(lm.tables._recent._states) <= 22


def test_changing_a_result_changes_nothing(storage, fitted):
    lm = fitted(HAND, 1, 0.5)
    lm.logprobs([])[:] = lm.nll([0])[:] = 0
    assert (
        lm.logprobs([])[0] == -lm.nll([0])[0] == pytest.approx(math.log(4 / 11), rel=1e-12, abs=0)
    )


def test_repr(storage, fitted):
    assert repr(NGramLM(3)) == "NGramLM(n=3, discount='modified', vocab_size=0, not fitted)"
    assert repr(fitted(HAND, 2, 0.5)) == "NGramLM(n=2, discount=0.5, vocab_size=3, grams=[3, 6])"


def test_a_model_of_tables_answers_but_has_no_counts(fitted, tmp_path):
    tables = fitted(HAND, 2, 0.5).tables
    lm = NGramLM.from_tables(Tables(tables.trie, tables.probs, tables.gammas))
    assert lm.prob([1], 2) == pytest.approx(11 / 18, rel=1e-12, abs=0)
    assert repr(lm) == "NGramLM(n=2, no counts, vocab_size=3, grams=[3, 6])"
    for call in lambda: lm.save(tmp_path / "m"), lambda: lm.discounts(1):
        with pytest.raises(ValueError, match="needs counts"):
            call()
    assert lm.tables.matched_orders(np.array([-2, -2, -1, 0, 1, 1])).tolist() == [1, 2, 2, 1]


def test_a_list_of_ids_becomes_a_tuple_but_an_array_is_not_copied():
    array = np.array([0, 2], np.uint16)
    assert checked_ids(array, 3, "ids") is array
    assert checked_ids(iter([np.int8(0), 2]), 3, "ids") == (0, 2)
    assert checked_ids(np.zeros(1, int), 1, "ids").tolist() == [0]
