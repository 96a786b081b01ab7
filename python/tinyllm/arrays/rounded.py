"""Probabilities or backoff weights, each rounded to a code of a few bits."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from typing import Any

import numpy as np

from tinyllm.arrays.bits import PADDING, Bits, packed
from tinyllm.arrays.grams import changes
from tinyllm.lm.kneser_ney import Floats, Ints

MIN_BITS, MAX_BITS = 2, 16
EXACT_ORDERS = 2  # orders 0 and 1, which are small, and which every backing off ends in
FINEST = 1e-5  # in log10


class Rounded:
    """Read by row, like `Levels`. Each order has up to 2^bits levels, in a row of `levels`."""

    def __init__(
        self,
        starts: list[int],
        exact: Floats,
        codes: Bits,
        bits: int,
        levels: Floats,
        errors: list[float],
    ) -> None:
        """`errors` has each order's worst rounding, in log10."""
        self.starts, self.exact, self.codes, self.levels = starts, exact, codes, levels
        self.errors, self.bits = errors, bits

    def take(self, rows: Ints) -> Floats:
        coded = np.maximum(rows - np.int64(len(self.exact)), 0)
        places = self.codes.read(coded * self.bits, (1 << self.bits) - 1)
        for start in self.starts[EXACT_ORDERS + 1 : -1]:
            places += (rows >= start) * self.levels.shape[1]
        values = self.levels.take(places, mode="clip") if self.levels.size else np.empty(rows.shape)
        return np.where(rows < len(self.exact), self.exact.take(rows, mode="clip"), values)

    def at(self, rows: slice | Ints) -> Floats:
        return self.take(np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows)

    def scalars(self) -> Any:
        return self

    def __getitem__(self, row: int) -> float:
        if row < len(self.exact):
            return self.exact.item(row)
        code = self.codes.read_one((row - len(self.exact)) * self.bits, (1 << self.bits) - 1)
        return self.levels.item(bisect_right(self.starts, row) - 1 - EXACT_ORDERS, code)


def rounded(orders: Iterable[Floats], starts: list[int], bits: int) -> Rounded:
    """From the values of orders 0, 1, 2 and so on."""
    exact, all_codes, all_levels, errors = [], [np.empty(0, np.uint16)], [], []
    for k, values in enumerate(orders):
        if k < EXACT_ORDERS:
            exact.append(values)
            errors.append(0.0)
        else:
            codes, levels, error = _coded(values, bits)
            all_codes.append(codes.astype(np.uint16))
            all_levels.append(levels)
            errors.append(error)
    data = np.append(packed(np.concatenate(all_codes), bits), PADDING)
    table = np.zeros((len(all_levels), max(map(len, all_levels), default=1)))
    for row, levels in zip(table, all_levels):
        row[: len(levels)] = levels
    return Rounded(starts, np.concatenate(exact), Bits(data), bits, table, errors)


def _coded(values: Floats, bits: int) -> tuple[Ints, Floats, float]:
    """Each value's code, each code's level, and the worst error.

    Codes 0 and 1 are exactly 0 and 1. The others cut log10 into nearly equal steps, so that no
    value is far from its level, however rare it is. Empty steps take no code, so outliers cost
    little. A level is the mean of its step, so that errors cancel even where many values are equal.
    """
    codes, levels = (values == 1).astype(np.int64), np.array([0.0, 1.0])
    others = ((values != 0) & (values != 1)).nonzero()[0]
    if not len(others):
        return codes, levels, 0.0
    logs = np.log10(values[others])
    # Values near 1 belong to the grams that texts use the most, so steps are finer there.
    spread = logs + np.copysign(np.sqrt(np.abs(logs)), logs) / 2
    fine = ((spread - spread.min()) / FINEST).astype(np.int64)
    occupied = np.flatnonzero(np.bincount(fine))
    step = _narrowest_step(occupied, 2**bits - len(levels))
    code_of = np.zeros(occupied[-1] // step + 1, np.int64)
    code_of[occupied // step] = changes(occupied // step).cumsum() - 1
    steps = code_of.take(fine // step)
    means = np.bincount(steps, logs) / np.bincount(steps)
    codes[others] = len(levels) + steps
    return codes, np.append(levels, 10**means), float(np.abs(logs - means.take(steps)).max())


def _narrowest_step(occupied: Ints, n_codes: int) -> int:
    """By bisection. Fewer steps are occupied the wider they are, or very nearly so."""
    too_narrow, enough = 0, int(occupied[-1]) + 1
    while enough - too_narrow > 1:
        step = (too_narrow + enough) // 2
        if np.count_nonzero(changes(occupied // step)) <= n_codes:
            enough = step
        else:
            too_narrow = step
    return enough
