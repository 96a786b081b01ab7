"""Probabilities or backoff weights, each rounded to a code of a few bits."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from tinyllm.arrays.bits import PADDING, Bits, eight_bytes_at, packed_stream
from tinyllm.arrays.grams import changes
from tinyllm.common.array_types import Array, Floats, Ints
from tinyllm.parallel import pmap, spans

MIN_BITS, MAX_BITS = 2, 16
EXACT_ORDERS = 2  # orders 0 and 1, which are small, and which every backing off ends in
FINEST = 1e-5  # the narrowest step, on the scale of `_spread`


class Rounded:
    """Rounded values, read by row like a `ByOrder`.

    Orders 0 and 1 are in `exact`. Each later row has a code of `bits` bits, which stands for
    `levels[k - EXACT_ORDERS, code]`. `errors` has each order's worst rounding, in log10.
    """

    def __init__(
        self,
        starts: list[int],
        exact: Floats,
        codes: Bits,
        bits: int,
        levels: Floats,
        errors: list[float],
    ) -> None:
        self.starts = starts
        self.exact = exact
        self.codes = codes
        self.levels = levels
        self.errors, self.bits = errors, bits
        self._stops = np.array(starts[EXACT_ORDERS + 1 :], np.int64)  # of each order with levels

    def take(self, rows: Ints) -> Floats:
        if not self.levels.size:
            return self.exact.take(rows, mode="clip")
        is_exact = rows < len(self.exact)
        coded = np.maximum(np.subtract(rows, len(self.exact), dtype=np.int64), 0)
        positions = self.codes.read(coded * self.bits, (1 << self.bits) - 1)
        positions += self._stops.searchsorted(rows, "right") * self.levels.shape[1]
        values: Floats = self.levels.take(positions, mode="clip")
        np.copyto(values, self.exact.take(rows, mode="clip"), where=is_exact)
        return values

    def at(self, rows: slice | Ints) -> Floats:
        if isinstance(rows, slice) and rows.stop <= len(self.exact):
            return self.exact[rows]
        return self.take(np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows)

    def scalars(self) -> Any:
        return _Scalars(self)


class _Scalars:
    """A `Rounded` that gives one row at a time, from memoryviews, which are faster than numpy."""

    def __init__(self, values: Rounded) -> None:
        self._exact, self._codes = values.exact.data, values.codes.data.data
        self._n_exact, self._bits, self._mask = len(values.exact), values.bits, 2**values.bits - 1
        self._stops = values.starts[EXACT_ORDERS + 1 :]
        self._levels = [levels.data for levels in values.levels]

    def __getitem__(self, row: int) -> Any:
        if row < self._n_exact:
            return self._exact[row]
        bit = (row - self._n_exact) * self._bits
        code = eight_bytes_at(self._codes, bit >> 3)[0] >> (bit & 7) & self._mask
        return self._levels[bisect_right(self._stops, row)][code]


def rounded(orders: Iterable[Floats], starts: list[int], bits: int) -> Rounded:
    """Round the values of orders 0, 1, 2 and so on, whose first rows are `starts`."""
    exact, roundings, codes = [], [], list[Ints]()
    for k, values in enumerate(orders):
        if k < EXACT_ORDERS:
            exact.append(values)
        else:
            blocks = [values[span] for span in spans(0, len(values))]
            roundings.append(Rounding.fitted(partial(iter, blocks), bits))
            codes += pmap(roundings[-1].codes, blocks)
    data = Bits(np.concatenate([*packed_stream(codes, bits), PADDING]))
    errors = [0.0] * len(exact) + [rounding.error for rounding in roundings]
    return Rounded(starts, np.concatenate(exact), data, bits, table_of(roundings), errors)


def table_of(roundings: list[Rounding]) -> Floats:
    """The levels of these roundings as one table, with a line for each, padded with zeros."""
    table = np.zeros((len(roundings), max((len(x.levels) for x in roundings), default=1)))
    for row, rounding in zip(table, roundings):
        row[: len(rounding.levels)] = rounding.levels
    return table


class Rounding(NamedTuple):
    """How the values of one order are rounded: the levels, and which values get which code.

    Codes 0 and 1 are exactly 0 and 1. The others cut log10 into nearly equal steps, so that no
    value is far from its level, however rare it is. Empty steps take no code, so outliers cost
    little. A level is the mean of its step, so that errors cancel even where many values are equal.
    """

    levels: Floats
    error: float = 0.0  # the worst, in log10
    lowest: float = 0.0  # on the scale of `_spread`
    step: int = 1  # in units of FINEST
    code_of: Array = np.zeros(1, np.uint16)  # the code of each step

    @classmethod
    def fitted(cls, blocks: Callable[[], Iterable[Floats]], bits: int) -> Rounding:
        """Choose up to 2^bits levels for the values that each call of `blocks` gives anew."""

        def inexact() -> Iterator[Floats]:
            return filter(len, (values[(values != 0) & (values != 1)] for values in blocks()))

        exact = np.array([0.0, 1.0])
        extremes = [end for values in inexact() for end in (values.min(), values.max())]
        if not extremes:
            return cls(exact)
        lowest, highest = _spread(np.log10([min(extremes), max(extremes)])).tolist()
        is_occupied = np.zeros(int((highest - lowest) / FINEST) + 2, bool)
        for fine in pmap(lambda values: _fine(np.log10(values), lowest), inexact()):
            is_occupied[fine] = True
        occupied = is_occupied.nonzero()[0]
        step = _narrowest_step(occupied, 2**bits - len(exact))
        code_of = np.zeros(occupied[-1] // step + 1, np.uint16)
        code_of[occupied // step] = changes(occupied // step).cumsum() - 1 + len(exact)

        def coded(values: Floats) -> tuple[Floats, Ints]:
            logs = np.log10(values)
            return logs, code_of.take(_fine(logs, lowest) // step).astype(np.int64) - len(exact)

        totals, sizes = np.zeros((2, int(code_of[-1]) + 1 - len(exact)))
        least, most = np.full(len(totals), np.inf), np.full(len(totals), -np.inf)
        for logs, steps in pmap(coded, inexact()):
            np.add.at(totals, steps, logs)  # one by one, so that no sum depends on the blocks
            np.minimum.at(least, steps, logs)
            np.maximum.at(most, steps, logs)
            sizes += np.bincount(steps, minlength=len(sizes))
        means = totals / sizes
        error = float(np.maximum(most - means, means - least).max())
        return cls(np.append(exact, 10**means), error, lowest, step, code_of)

    def codes(self, values: Floats) -> Ints:
        codes = (values == 1).astype(np.uint16)
        others = ((values != 0) & (values != 1)).nonzero()[0]
        codes[others] = self.code_of.take(_fine(np.log10(values[others]), self.lowest) // self.step)
        return cast(Ints, codes)


def _spread(logs: Floats) -> Floats:
    """Stretch log10 near 0, to give finer steps to values near 1, which texts use the most."""
    spread: Floats = logs + np.copysign(np.sqrt(np.abs(logs)), logs) / 2
    return spread


def _fine(logs: Floats, lowest: float) -> Ints:
    """How many steps of FINEST each logarithm lies above `lowest`."""
    steps: Ints = ((_spread(logs) - lowest) / FINEST).astype(np.int64)
    return steps


def _narrowest_step(occupied: Ints, n_codes: int) -> int:
    """The narrowest step that puts the `occupied` fine steps in at most `n_codes` steps."""
    # Bisection works because wider steps leave fewer occupied, or very nearly so.
    too_narrow, enough = 0, int(occupied[-1]) + 1
    while enough - too_narrow > 1:
        step = (too_narrow + enough) // 2
        if np.count_nonzero(changes(occupied // step)) <= n_codes:
            enough = step
        else:
            too_narrow = step
    return enough
