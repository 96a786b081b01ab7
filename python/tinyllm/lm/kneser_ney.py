"""Interpolated Kneser-Ney (the chapter's 2.4 and 2.5), as pure functions of arrays.

    p_k(w | h) = (a(hw) - D(a(hw))) / T(h) + gamma(h) p_{k-1}(w | h')
    gamma(h)   = (D1 N1(h) + D2 N2(h) + D3 N3+(h)) / T(h)

h is a history, and h' the same without its first symbol. a is the adjusted count, T(h) its total
after h, and Nj(h) the number of tokens that follow h with a = j. The recursion ends at p_0 = 1 / V.

An array has one entry for each gram of one order, and the grams ascend. For the chapter's example,
`<s> a b c`, `<s> a b a b` and `<s> c a b c`, with n = 2 and every discount 1/2:

    gram       a     b     c   |  <s> a  <s> c   a b    b a    b c    c a
    raw        4     4     3   |    2      1      4      1      2      1
    adjusted   3     1     2   |    2      1      4      1      2      1     a(hw)
    taken     1/2   1/2   1/2  |   1/2    1/2    1/2    1/2    1/2    1/2    D(a(hw))
    history    0     0     0   |    0      0      1      2      2      3     the number of its h
    p_lower   1/3   1/3   1/3  |   1/2    1/3    1/6    1/2    1/3    1/2    p(w | h')
    p         1/2   1/6   1/3  |   2/3    5/18  43/48   1/3   11/18   3/4

    history     0: empty       |     0: <s>     1: a       2: b       3: c
    total            6         |        3         4          3         1
    removed         3/2        |        1        1/2         1        1/2
    gamma           1/4        |       1/3       1/8        1/3       1/2

So p(c | b) = (2 - 1/2) / 3 + 1/3 * 1/3 = 11/18.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

Ints = np.ndarray[Any, np.dtype[np.signedinteger[Any]]]
Floats = np.ndarray[Any, np.dtype[np.float64]]
Mask = np.ndarray[Any, np.dtype[np.bool_]]
Discounts = tuple[float, float, float]

FALLBACK_DISCOUNTS: Discounts = (0.5, 1.0, 1.5)


def adjusted_counts(raw: Ints, continuation: Ints | None, begins_with_start: Mask) -> Ints:
    """a(g) of each gram g: its continuation count, which is how many distinct symbols precede it.

    Two kinds of gram keep their raw count instead. Those of the top order have no continuation
    counts, and those that begin with <s> can have nothing before them.
    """
    if continuation is None:
        return raw
    return np.where(begins_with_start, raw, continuation)


def counts_of_counts(adjusted: Ints) -> dict[int, int]:
    """n_j, the number of grams with an adjusted count of j, for j from 1 to 4."""
    return {j: int(np.count_nonzero(adjusted == j)) for j in (1, 2, 3, 4)}


def formulas_hold(n: dict[int, int]) -> bool:
    """Whether no n_j is 0, and `modified_discounts` gives each D_j in (0, j].

    D_j > 0 says j n_j > (j + 1) Y n_{j+1}. That is multiplied out into integers, because rounding
    could lift a 0 to just above it.
    """
    positive = [j * n[j] * (n[1] + 2 * n[2]) > (j + 1) * n[1] * n[j + 1] for j in (1, 2, 3)]
    return all(n.values()) and all(positive)


def modified_discounts(n: dict[int, int], y: float) -> Discounts:
    """Chen and Goodman's D1, D2 and D3, from the counts of counts and Y = n1 / (n1 + 2 n2)."""
    d1 = 1 - 2 * y * n[2] / n[1]
    d2 = 2 - 3 * y * n[3] / n[2]
    d3 = 3 - 4 * y * n[4] / n[3]
    return d1, d2, d3


def discount_taken(adjusted: Ints, discounts: Discounts) -> Floats:
    """D(a) of each gram. It never exceeds a, so the chapter's max(a - D, 0) is just a - D."""
    d1, d2, d3 = discounts
    taken: Floats = np.array([0, d1, d2, d3]).take(np.minimum(adjusted, 3))
    return taken


def interpolate(
    adjusted: Ints, taken: Floats, history: Ints, p_lower: Floats
) -> tuple[Floats, Floats]:
    """p_k of each gram hw, and gamma of each history h. `p_lower` is each gram's p_{k-1}(w | h').

    `history` numbers the histories 0, 1, 2, ..., and the grams of one history are neighbours.
    """
    total = np.bincount(history, weights=adjusted)  # T(h)
    sizes = np.bincount(history)
    first_grams = sizes.cumsum() - sizes  # of each history: 0, 2, 3 and 5 in the example
    # D1 N1 + D2 N2 + D3 N3+, which is the sum of `taken` from each first gram up to the next.
    # bincount could add these too, but its long sums drift.
    removed = np.add.reduceat(taken, first_grams)
    gamma = removed / total
    # (a - D) / T + gamma p_lower over one denominator, so that a certain token gets exactly 1.
    p = (adjusted - taken + removed.take(history) * p_lower) / total.take(history)
    return p, gamma


class Successors(NamedTuple):
    """What was seen after one history h."""

    tokens: Ints
    p: Floats  # p(w | h) of each of those tokens
    gamma: float


def distribution(endings: Iterable[Successors], p_below: Floats) -> Floats:
    """p(w | h) for every w, from the endings h, h', h'', ... that were ever seen, longest first.

    As in `Estimate.prob`, a token gets its p after the longest ending that it was seen to follow,
    times the gammas of the longer ones. A token that followed none gets `p_below`, times them all.
    """
    weight, seen = 1.0, []
    for tokens, p, gamma in endings:
        seen.append((tokens, weight * p))
        weight *= gamma
    result = weight * p_below
    for tokens, p in reversed(seen):  # so that longer endings overwrite shorter ones
        result[tokens] = p
    return result
