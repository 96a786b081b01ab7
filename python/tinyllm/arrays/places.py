"""A gram's **place** is one number: the position of its parent in the order below, above its token.

Places ascend as grams do, so sorting them sorts the grams.
"""

from __future__ import annotations

import numpy as np

from tinyllm.lm.kneser_ney import START, Ints

TOKEN_BITS = 27  # for a vocabulary of 2^26, and <s>
MAX_PARENTS = 1 << 63 - TOKEN_BITS


def place_of(parents: Ints, tokens: Ints) -> Ints:
    places: Ints = parents.astype(np.int64, copy=False) << TOKEN_BITS | tokens - START
    return places


def parents_of(places: Ints) -> Ints:
    return places >> TOKEN_BITS


def tokens_of(places: Ints) -> Ints:
    tokens = places.astype(np.int32)
    tokens &= (1 << TOKEN_BITS) - 1
    tokens += START
    return tokens


def links_of(places: Ints) -> tuple[Ints, Ints]:
    return parents_of(places), tokens_of(places)
