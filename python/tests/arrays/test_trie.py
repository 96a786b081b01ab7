import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tinyllm.arrays import perfect_hash, trie
from tinyllm.arrays.by_order import ByOrder
from tinyllm.text import TextLM


def indexed(keys):
    pilots, slots = (
        np.zeros(perfect_hash.slots_for(len(keys)), dtype) for dtype in (np.uint8, np.int32)
    )
    modulus = perfect_hash.build_hash(keys, 7, pilots, slots)
    rows = modulus and perfect_hash.look_up(keys, keys % np.uint64(modulus), pilots, slots)
    return rows, modulus, len(slots)


@pytest.mark.parametrize("stride", [1, 3, 46_368])
@pytest.mark.parametrize("size", [0, 1, 159, 1400, 20_000])
def test_an_index_finds_the_row_of_each_key(size, stride, monkeypatch):
    monkeypatch.setattr(perfect_hash, "FILL_SLOTS", 4 * perfect_hash.PAGE)
    rows, _, n_slots = indexed(
        np.arange(size, dtype=np.uint64) * np.uint64(stride * trie.MULTIPLIERS[0] % 2**64)
    )
    assert_array_equal(rows, 7 + np.arange(size))
    assert 1.6 * size <= n_slots <= 1.6 * size + perfect_hash.PAGE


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
    levels = ByOrder(np.zeros(3))
    levels.append(2)[:] = 1
    levels.append(2)[:] = 2
    assert levels.pop().tolist() == [2, 2]
    assert (levels.append(1).tolist(), levels.used.tolist(), levels.sizes) == (
        [0],
        [1, 1, 0],
        [2, 1],
    )


def test_the_order_that_matches_after_a_state():
    model = TextLM.train(["a b c"], 3)
    _, (_, state) = model.advance(model.start(), "a")
    orders = [model.lm.tables.matched_order(state, token) for token in model.ids("b c z")]
    assert orders == [3, 1, 0]
