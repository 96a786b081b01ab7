"""One part of an index: some text, and its suffixes in order. A phrase's occurrences are one range.

For "a b a" and "b", with a = 1 and b = 2:

    codes      1  2  1  END  2  END
    suffixes   2 (a)    0 (a b a)    4 (b)    1 (b a)
"""

from __future__ import annotations

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinyllm.arrays.levels import Array
from tinyllm.lm.kneser_ney import Ints
from tinyllm.parallel import spans
from tinyllm.phrases.sorting import END, sorted_suffixes

NEAR = 4  # most phrases are rare, so their range is first sought among so few suffixes


class Arrays(NamedTuple):
    codes: Array  # big-endian, so that their bytes compare as they do. The last is END.
    low: Array  # the low 16 bits of each sorted position
    high: Array  # the rest, in one byte if that will do
    firsts: Array  # where the suffixes begin whose first code, shifted right, is each number
    shift: int

    @classmethod
    def of(cls, text: Ints) -> Arrays:
        codes = np.append(text, np.zeros(1, text.dtype))
        positions, largest = sorted_suffixes(codes), int(codes.max())
        shift = (largest // max(len(codes) // 16, 256)).bit_length()  # so the table stays small
        sizes = np.zeros((largest >> shift) + 2, np.int64)
        for span in spans(0, len(codes), 1 << 20):
            sizes[1:] += np.bincount(codes[span] >> shift, minlength=len(sizes) - 1)
        sizes[1] -= len(codes) - len(positions)  # END begins no suffix
        high = (positions >> 16).astype("u1" if len(codes) <= 1 << 24 else "<u2")
        narrow = codes.astype(">u2" if largest < 1 << 16 else ">u4")
        return cls(narrow, positions.astype("<u2"), high, sizes.cumsum().astype("<i4"), shift)


class Part:
    def __init__(self, arrays: Arrays, data: Any = None, offset: int = 0) -> None:
        """`data` has the bytes of the codes from `offset` on, and gives bytes when it is sliced."""
        self.codes, self._low, self._high, self._firsts, self._shift = self.arrays = arrays
        self.size = len(self.codes) - 1  # without the last END, which is only padding
        self._data = self.codes.tobytes() if data is None else data
        self._offset = offset
        self._views = self._low.data, self._high.data, self._firsts.data
        self._width, self._letter = self.codes.itemsize, "H" if self.codes.itemsize == 2 else "I"

    def positions(self, places: slice | Ints) -> Ints:
        found: Ints = self._high[places].astype(np.int64) << 16 | self._low[places]
        return found

    def search(self, phrase: Sequence[int], *, whole: bool = True) -> tuple[int, int]:
        """The range of the suffixes that begin with it; or unless `whole`, at most one of them."""
        low, high, firsts = self._views
        try:
            wanted = struct.pack(f">{len(phrase)}{self._letter}", *phrase)
            group = phrase[0] >> self._shift
            first, stop = firsts[group], firsts[group + 1]
        except (struct.error, IndexError):  # it has a larger code than this part
            return 0, 0
        data = self._data
        offset = self._offset
        width = self._width
        size = len(wanted)

        def opening(place: int) -> bytes:
            start = offset + (low[place] | high[place] << 16) * width
            return data[start : start + size]

        places = range(stop)
        first = bisect_left(places, wanted, first, key=opening)
        if first == stop or opening(first) != wanted:
            return 0, 0
        if not whole:
            return first, first + 1
        if first + NEAR < stop and opening(first + NEAR) != wanted:
            stop = first + NEAR
        return first, bisect_right(places, wanted, first + 1, stop, key=opening)

    def blocks_of_positions(self, first: int, stop: int) -> Iterator[Ints]:
        return map(self.positions, spans(first, stop))

    def match_lengths(self, text: Ints, limits: Ints) -> Ints:
        """For each position of `text`, how much of what follows it occurs here, up to its limit.

        All the binary searches go in step, comparing one code at a time. Each skips the codes that
        both ends of its range are known to match.
        """
        found = np.zeros(len(limits), np.int32)
        groups = text[: len(limits)] >> self._shift
        first, stop = (self._firsts.take(groups + end, mode="clip") for end in (0, 1))
        asking = ((first < stop) & (limits > 0)).nonzero()[0].astype(np.int32)
        first = first.take(asking)
        stop = stop.take(asking)
        limits = limits.take(asking)
        below, above, matched = np.zeros((3, len(asking)), np.int32)
        while len(asking):
            middle = (first + stop) >> 1
            theirs = self.codes.take(self.positions(middle) + matched, mode="clip").astype(np.int32)
            ours = text.take(asking + matched)
            is_before, is_after = theirs < ours, theirs > ours
            first += (middle + 1 - first) * is_before
            below += (matched - below) * is_before
            stop += (middle - stop) * is_after
            above += (matched - above) * is_after
            matched = np.where(theirs == ours, matched + 1, np.minimum(below, above))
            is_over = (first >= stop) | (matched >= limits)
            if is_over.any():
                over, left = is_over.nonzero()[0], (~is_over).nonzero()[0]
                found[asking[over]] = np.maximum(
                    np.maximum(below[over], above[over]), matched[over]
                )
                state = asking, first, stop, limits, below, above, matched
                asking, first, stop, limits, below, above, matched = (x.take(left) for x in state)
        return found

    @property
    def code_limit(self) -> int:
        """Every code is below this."""
        return (len(self._firsts) - 1) << self._shift

    @property
    def is_cut(self) -> bool:
        """Whether its last document goes on in the next part."""
        return bool(self.size and self.codes[self.size - 1] != END)
