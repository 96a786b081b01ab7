"""Which copy of a repeated word or gram KenLM finds. Only that copy has any effect on a score.

A trie keeps the copies side by side, and searches by interpolation. Where that search lands depends
on how its guesses are rounded, so they are rounded here as they are in KenLM.
"""

from collections.abc import Callable

import numpy as np

from tinyllm.common.array_types import Array

KeyAt = Callable[[int], int]
# A guess picks which of the positions between the bounds is tried next. It is given the key's
# distance above the lower bound, the distance between the bounds, and the number of positions.
Guess = Callable[[int, int, int], int]


def found_hash(hashes: Array, key: int) -> int | None:
    """The position at which KenLM finds a word's hash among a trie's sorted hashes."""
    return _search(hashes.item, range(len(hashes)), key, 2**64 - 1, _guess_in_float32)


def found_word(word_at: KeyAt, siblings: range, key: int, n_unigrams: int) -> int | None:
    """The row at which KenLM finds a gram among its siblings, which ascend by first word."""
    return _search(word_at, siblings, key, n_unigrams, _guess_in_integers)


def _search(key_at: KeyAt, positions: range, key: int, largest: int, guess: Guess) -> int | None:
    """KenLM's interpolation search, among keys from 0 to `largest`. None if the key is absent."""
    before, after = positions.start - 1, positions.stop
    low, high = 0, largest
    while after - before > 1 and low < high:  # the bounds meet only in a damaged file
        position = before + 1 + guess(key - low, high - low, after - before - 1)
        key_there = key_at(position)
        if key_there == key:
            return position
        if key_there < key:
            before, low = position, key_there
        else:
            after, high = position, key_there
    return None


def _guess_in_float32(offset: int, extent: int, n_positions: int) -> int:
    rounded = np.array([offset, extent, n_positions], np.uint64).astype(np.float32)
    return min(int(rounded[0] / rounded[1] * rounded[2]), n_positions - 1)


def _guess_in_integers(offset: int, extent: int, n_positions: int) -> int:
    return offset * n_positions // (extent + 1)
