"""The array machinery, each part against the plain Python that it replaces."""

import itertools
import os
import threading
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tinyllm import parallel
from tinyllm.arrays import index, runs, trie
from tinyllm.arrays.grams import Grams, ascending, joined, no_grams, tally
from tinyllm.parallel import max_threads, pmap, spans, thread_count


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
    rng, stored, add = np.random.default_rng(1), [], runs.Runs.add
    monkeypatch.setattr(runs.Runs, "add", lambda self, b: (add(self, b), stored.append(self.rows)))
    tallies = [tally(rng.integers(0, 6, (2, 16))) for _ in range(40)]
    blocks = list(runs.merge_runs(tallies, 2))
    assert items(joined(blocks)) == items(tally(*joined(tallies)))
    assert max(block.size for block in blocks) <= 2 * 5
    assert max(stored) <= 3 * 36 + 16
    assert len(stored) < 50


def test_disjoint_runs_merge(as_if_large):
    as_if_large()
    parts = [Grams(np.arange(a, a + 20)[None], np.ones(20, int)) for a in (40, 0, 20)]
    blocks = list(runs.merge_runs([*parts, no_grams(1)], 1))
    assert items(joined(blocks)) == [((i,), 1) for i in range(60)]
    assert len(blocks) <= 60 // 3
    assert list(runs.merge_runs([no_grams(1)], 1)) == []


@pytest.mark.parametrize("stride", [1, 3, 46_368, 2**32])
@pytest.mark.parametrize("size", [0, 1, 5000])
def test_an_index_finds_its_keys_and_nothing_else(size, stride, monkeypatch):
    monkeypatch.setattr(index, "FILL_SLOTS", index.SHARD)
    keys = np.arange(size + 1) * 2 * stride
    built = index.build_index(keys, keys[-1] + 2, 10**6)
    assert_array_equal(built.find(keys, keys), np.arange(size + 1))
    assert not built.find(keys, np.append(keys + 1, -2)).any()
    assert isinstance(built, index.DenseIndex) == (stride <= 3 or size == 0)
    assert stride <= 3 or len(built.slots) <= 2 * len(keys) + index.SHARD


def test_a_damaged_index_still_answers():
    keys = np.arange(100) * 10**6
    damaged = index.PerfectHash(np.full(4096, 2**30, np.int32), np.full(4096, 32767, np.int16), 0)
    assert not damaged.find(keys, keys + 1).any()
    assert not index.DenseIndex(np.zeros(4, np.int32)).find(keys, keys).any()


def test_keys_that_crowd_one_bucket_get_another_seed(monkeypatch):
    """Multiples of the first multiplier's inverse hash to 1, 2, 3, ..., which is all bucket 0."""
    keys = (np.arange(99, dtype=np.uint64) * pow(int(index.MULTIPLIERS[-1]), -1, 2**64)).view(int)
    built = index.build_index(keys, 2**63, 0)
    assert (built.seed, built.find(keys, keys).tolist()) == (1, list(range(99)))
    monkeypatch.setattr(index, "SEEDS", 1)
    with pytest.raises(ValueError, match="98 grams cannot be indexed"):
        index.build_index(keys, 2**63, 0)
    monkeypatch.setattr(index, "MULTIPLIERS", index.MULTIPLIERS[:1])
    with pytest.raises(ValueError, match="cannot be indexed"):
        index.build_index(np.random.default_rng(0).integers(1, 2**50, 1000), 2**50, 0)


def test_dense_indexes_share_one_allowance(monkeypatch, fitted):
    """Orders 2 and 3 would take 32 * 32 and 902 * 32 slots."""
    ids = np.random.default_rng(0).integers(0, 30, 7000)
    for allowance, kind in (30_000, index.DenseIndex), (29_000, index.PerfectHash):
        monkeypatch.setattr(trie, "DENSE_SLOTS", allowance)
        assert isinstance(fitted([ids], 3).tables.trie.indexes[3], kind)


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
