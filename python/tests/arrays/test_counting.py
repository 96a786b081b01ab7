from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tinyllm.arrays import counting
from tinyllm.arrays.grams import Grams, ascending, joined_grams, no_grams, sorted_values, tally
from tinyllm.arrays.symbols import narrowed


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
    assert items(joined_grams(blocks)) == items(tally(*joined_grams(tallies)))
    assert max(block.size for block in blocks) <= 2 * 5
    assert max(stored) <= 3 * 36 + 16
    assert len(stored) < 50


def test_disjoint_runs_merge(as_if_large):
    as_if_large()
    parts = [Grams(np.arange(a, a + 20)[None], np.ones(20, int)) for a in (40, 0, 20)]
    blocks = list(counting.merge_runs([*parts, no_grams(1)], 1))
    assert items(joined_grams(blocks)) == [((i,), 1) for i in range(60)]
    assert len(blocks) <= 60 // 3
    assert list(counting.merge_runs([no_grams(1)], 1)) == []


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
