"""Which copy of a repeated word or gram KenLM finds. Only that copy has any effect on a score.

A trie keeps the copies side by side, and searches by interpolation. Where that search lands depends
on how its guesses are rounded, so they are rounded here as they are in KenLM.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tinyllm.common.array_types import Array

KeyAt = Callable[[int], int]
# From a key's distance above the lower bound, the distance between the bounds, and the number of
# places between them, to the one of those places that is tried next.
Guess = Callable[[int, int, int], int]


def found_hash(hashes: Array, key: int) -> int | None:
    """The place of a word among a trie's sorted hashes."""
    return _found(hashes.item, range(len(hashes)), key, 2**64 - 1, _guess_in_float32)


def found_word(word_at: KeyAt, siblings: range, key: int, n_unigrams: int) -> int | None:
    """The record of a gram among its siblings, which are sorted by their first words."""
    return _found(word_at, siblings, key, n_unigrams, _guess_in_integers)


def _found(key_at: KeyAt, places: range, key: int, largest: int, guess: Guess) -> int | None:
    before, after = places.start - 1, places.stop
    low, high = 0, largest
    while after - before > 1 and low < high:  # the bounds meet only in a damaged file
        place = before + 1 + guess(key - low, high - low, after - before - 1)
        found = key_at(place)
        if found == key:
            return place
        if found < key:
            before, low = place, found
        else:
            after, high = place, found
    return None


def _guess_in_float32(offset: int, extent: int, places: int) -> int:
    rounded = np.array([offset, extent, places], np.uint64).astype(np.float32)
    return min(int(rounded[0] / rounded[1] * rounded[2]), places - 1)


def _guess_in_integers(offset: int, extent: int, places: int) -> int:
    return offset * places // (extent + 1)
