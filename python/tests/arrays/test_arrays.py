"""The array machinery, each part against the plain Python that it replaces."""

import itertools
import os
import threading
import time
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tinyllm import parallel
from tinyllm.arrays import counting, perfect_hash, trie
from tinyllm.arrays.by_order import Levels
from tinyllm.arrays.grams import Grams, ascending, joined, no_grams, sorted_values, tally
from tinyllm.arrays.symbols import narrowed
from tinyllm.lm.ngram import checked_ids
from tinyllm.parallel import max_threads, pmap, spans, thread_count
from tinyllm.text import TextLM


def items(grams):
    return list(zip(map(tuple, grams.columns.T.tolist()), grams.counts.tolist()))


@pytest.mark.parametrize("order", [1, 2, 3, 4, 5, 8, 9])
@pytest.mark.parametrize("top", [0, 254, 255, 2046, 2**13 - 2, 2**26 - 1])
def test_tally_is_a_sorted_counter(order, top):
    columns = np.random.default_rng(order).choice([-1, 0, top // 2, top], (order, 300))
    expected = sorted(Counter(map(tuple, columns.T.tolist())).items())
    assert items(tally(columns)) == expected
    assert items(tally(columns, np.full(300, 2**33))) == [(g, c * 2**33) for g, c in expected]
    assert_array_equal(ascending(columns), np.lexsort(columns[::-1]))


def test_runs_merge_in_small_pieces_and_repeats_do_not_pile_up(as_if_large, monkeypatch):
    as_if_large()
    rng, stored, add = np.random.default_rng(1), [], counting.Runs.add
    monkeypatch.setattr(
        counting.Runs, "add", lambda self, b: (add(self, b), stored.append(self.rows))
    )
    tallies = [tally(rng.integers(0, 6, (2, 16))) for _ in range(40)]
    blocks = list(counting.merge_runs(tallies, 2))
    assert items(joined(blocks)) == items(tally(*joined(tallies)))
    assert max(block.size for block in blocks) <= 2 * 5
    assert max(stored) <= 3 * 36 + 16
    assert len(stored) < 50


def test_disjoint_runs_merge(as_if_large):
    as_if_large()
    parts = [Grams(np.arange(a, a + 20)[None], np.ones(20, int)) for a in (40, 0, 20)]
    blocks = list(counting.merge_runs([*parts, no_grams(1)], 1))
    assert items(joined(blocks)) == [((i,), 1) for i in range(60)]
    assert len(blocks) <= 60 // 3
    assert list(counting.merge_runs([no_grams(1)], 1)) == []


def indexed(keys):
    pilots, slots = (
        np.zeros(perfect_hash.slots_for(len(keys)), dtype) for dtype in (np.uint8, np.int32)
    )
    modulus = perfect_hash.build_index(keys, 7, pilots, slots)
    rows = modulus and perfect_hash.look_up(keys, keys % np.uint64(modulus), pilots, slots)
    return rows, modulus, len(slots)


@pytest.mark.parametrize("stride", [1, 3, 46_368])
@pytest.mark.parametrize("size", [0, 1, 159, 1400, 20_000])
def test_an_index_finds_the_row_of_each_key(size, stride, monkeypatch):
    monkeypatch.setattr(perfect_hash, "FILL_SLOTS", 4 * perfect_hash.SHARD)
    rows, _, n_slots = indexed(
        np.arange(size, dtype=np.uint64) * np.uint64(stride * trie.MULTIPLIERS[0] % 2**64)
    )
    assert_array_equal(rows, 7 + np.arange(size))
    assert 1.6 * size <= n_slots <= 1.6 * size + perfect_hash.SHARD


def test_keys_that_crowd_one_bucket_get_another_modulus(monkeypatch):
    """There are 256 slots, so the first modulus is 255."""
    keys = np.random.default_rng(0).integers(1, 2**50, 150).astype(np.uint64) * np.uint64(255)
    rows, modulus, _ = indexed(keys)
    assert (modulus, rows.tolist()) == (253, list(range(7, 157)))
    monkeypatch.setattr(perfect_hash, "MODULI", 1)
    assert indexed(keys)[1] is None


def test_two_grams_with_one_key_make_the_model_take_another_multiplier(exact, monkeypatch):
    """Lattice reduction found this pair. The oracle knows nothing of keys."""
    pair = [b"eameabbeacaagaac", b"acaaaaaaeacdafia"]
    keys = [sum(x * trie.MULTIPLIERS[0] ** (16 - i) for i, x in enumerate(ids)) for ids in pair]
    assert keys[0] % 2**64 == keys[1] % 2**64
    model = TextLM.train(pair, 16, tokenizer="bytes")
    model.compile("c"), model.export("m.arpa", ids=True)
    oracle = exact(list(map(list, pair)), 16, "modified", 256)
    for path, rtol in ("c", 1e-12), ("m.arpa", 1e-6):
        opened = TextLM.load(path)
        assert opened.lm.tables.trie.seed == 1
        for text in pair:
            expected = oracle.perplexity(list(text))
            assert_allclose(
                [opened.perplexity(text), *opened.perplexities([text] * 9)], expected, rtol
            )
    monkeypatch.setattr(trie, "MULTIPLIERS", trie.MULTIPLIERS[:1])
    with pytest.raises(ValueError, match="order 16 share keys under every hash"):
        TextLM.train(pair, 16, tokenizer="bytes")


def test_the_trie_of_the_hand_example(fitted):
    hand = fitted([[0, 1, 2], [0, 1, 0, 1], [2, 0, 1, 2]], 2).tables.trie
    assert (hand.starts, hand.ends.used.tolist()) == ([0, 2, 7, 14], [1, 5, 1, 3, 4, 6, 7])
    bigrams = hand.columns(2, slice(1, 7))
    assert bigrams.tolist() == [[-1, -1, 0, 1, 1, 2], [0, 2, 1, 0, 2, 0]]
    assert hand.find(bigrams).tolist() == [1, 2, 3, 4, 5, 6]
    assert hand.find(np.array([[1], [1]])).tolist() == [0]
    key = ((trie.ROOT_KEY + 1) * hand.multiplier + 2) * hand.multiplier % 2**64
    assert int(hand.keys[2][5]) == key


def test_too_many_rows_are_refused_at_once():
    with pytest.raises(ValueError, match="under 2,147,483,647 grams, not 2,147,483,648"):
        trie.Trie.rooted(9, [2**30, 2**30])


def test_direct_tables_share_one_allowance(monkeypatch, fitted):
    """Orders 2 and 3 would take 34 * 32 and (34 + 902) * 32 slots."""
    ids = np.random.default_rng(0).integers(0, 30, 9000)
    for allowance, orders in (31_040, 2), (31_039, 1), (1087, 0):
        monkeypatch.setattr(trie, "DIRECT_SLOTS", allowance)
        assert len(trie.HashFinder(fitted([ids], 3).tables.trie)._direct_tables) == orders


def test_levels_grow_past_their_room():
    levels = Levels(np.zeros(3))
    levels.append(2)[:] = 1
    levels.append(2)[:] = 2
    assert levels.pop().tolist() == [2, 2]
    assert (levels.append(1).tolist(), levels.used.tolist(), levels.sizes) == (
        [0],
        [1, 1, 0],
        [2, 1],
    )


def test_spans():
    assert spans(1, 6, 2) == [slice(1, 3), slice(3, 5), slice(5, 6)]
    assert spans(0, parallel.BLOCK + 1)[1] == slice(parallel.BLOCK, parallel.BLOCK + 1)


def test_pmap_keeps_order_reads_little_ahead_and_nests(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1, 2}, raising=False)
    numbers = itertools.count()
    nested = pmap(lambda x: (sum(pmap(abs, [x, -x])), thread_count()), numbers)
    assert list(itertools.islice(nested, 9)) == [(2 * x, 1) for x in range(9)]
    assert next(numbers) == 9 + 3
    with pytest.raises(ZeroDivisionError):
        list(pmap(lambda x: 1 / x, [1, 0, 1]))


def test_no_task_outlives_an_error(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1}, raising=False)
    second_began, begun, ended = threading.Event(), [], []

    def task(i):
        if i == 0:
            second_began.wait(5)
            raise ValueError("the first")
        begun.append(i)
        second_began.set()
        time.sleep(0.05)
        ended.append(i)

    with pytest.raises(ValueError, match="the first"):
        list(pmap(task, range(9)))
    assert sorted(ended) == sorted(begun) != []


def test_the_cap_on_threads(monkeypatch):
    def threads_used(count):
        return set(pmap(lambda _: threading.current_thread(), range(count)))

    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    for cap, expected in (None, 4), (9, 4), (3, 3):
        with max_threads(cap):
            assert thread_count() == expected
    assert threading.current_thread() not in threads_used(2)
    with max_threads(1):
        assert threads_used(5) == {threading.current_thread()}
    assert threads_used(1) == {threading.current_thread()}
    with pytest.raises(ValueError, match="at least 1"), max_threads(0):
        pass


@pytest.mark.parametrize("top", [1, 200, 2**40])
@pytest.mark.parametrize("size", [0, 1, 500])
def test_sorted_values(top, size):
    values = np.random.default_rng(size).integers(0, top, size)
    ranking, result = sorted_values(values)
    assert result.tolist() == values[ranking].tolist() == sorted(values.tolist())
    assert sorted(ranking.tolist()) == list(range(size))


@pytest.mark.parametrize(("largest", "width"), [(0, 2), (2**15 - 1, 2), (2**15, 4)])
def test_ids_are_narrowed_only_if_they_fit(largest, width):
    ids = narrowed(np.array([-1, largest]))
    assert (ids.tolist(), ids.itemsize) == ([-1, largest], width)


@pytest.mark.parametrize("cores", [1, 2])
def test_work_is_started_early_only_if_a_core_is_free(cores, monkeypatch):
    monkeypatch.setattr("tinyllm.common.machine.cores", lambda: cores)
    thread = parallel.started(threading.current_thread)()
    assert (thread is threading.current_thread()) == (cores == 1)


def test_the_order_that_matches_after_a_state():
    model = TextLM.train(["a b c"], 3)
    _, (_, state) = model.advance(model.start(), "a")
    orders = [model.lm.tables.matched_order(state, token) for token in model.ids("b c z")]
    assert orders == [3, 1, 0]


def test_a_list_of_ids_becomes_a_tuple_but_an_array_is_not_copied():
    array = np.array([0, 2], np.uint16)
    assert checked_ids(array, 3, "ids") is array
    assert checked_ids(iter([np.int8(0), 2]), 3, "ids") == (0, 2)
    assert checked_ids(np.zeros(1, int), 1, "ids").tolist() == [0]
