"""Search one part of an index (`IndexPart`), and all the parts as one text (`Search`).

A part is some codes, and the positions of their suffixes in sorted order. A **slot** is a number in
that order, and a phrase's occurrences are one range of slots. For "a b a" and "b", with a = 1 and b
= 2:

    codes      1  2  1  END  2  END
    suffixes   2 (a)    0 (a b a)    4 (b)    1 (b a)

A part may end inside a long document. An occurrence that reaches such a **seam** is found by
searching the text around it, so no answer depends on where the parts were cut.
"""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain, takewhile
from typing import Any, NamedTuple

import numpy as np

from tinyllm.common.array_types import Array, Ints
from tinyllm.parallel import spans
from tinyllm.text.phrases.suffix_sort import END, sorted_suffixes

Codes = Sequence[int] | Ints  # codes, none of which is END


class Anchors(NamedTuple):
    """Whether a phrase must open its document, and whether it must close it."""

    opens: bool = False
    closes: bool = False


ANYWHERE = Anchors()


class Arrays(NamedTuple):
    """The codes and the sorted suffixes of one part, as the file stores them."""

    codes: Array  # big-endian, so that their bytes compare as they do. The last is END.
    low: Array  # the low 16 bits of each sorted position
    high: Array  # the other bits, in one byte if that will do
    firsts: Array  # firsts[code >> shift] is the first slot at which a suffix may begin with code
    shift: int

    @classmethod
    def of(cls, text: Ints) -> Arrays:
        """Sort the suffixes of these codes, to which one END is added as padding."""
        codes = np.append(text, np.zeros(1, text.dtype))
        positions, top = sorted_suffixes(codes), int(codes.max())
        shift = (top // max(len(codes) // 16, 256)).bit_length()  # so the table stays small
        sizes = np.zeros((top >> shift) + 2, np.int64)
        for span in spans(0, len(codes), 1 << 20):
            sizes[1:] += np.bincount(codes[span] >> shift, minlength=len(sizes) - 1)
        sizes[1] -= len(codes) - len(positions)  # END begins no suffix
        high = (positions >> 16).astype("u1" if len(codes) <= 1 << 24 else "<u2")
        narrow = codes.astype(">u2" if top < 1 << 16 else ">u4")
        return cls(narrow, positions.astype("<u2"), high, sizes.cumsum().astype("<i4"), shift)


class IndexPart:
    """Binary searches of one part's suffixes."""

    def __init__(self, arrays: Arrays, data: Any = None, offset: int = 0) -> None:
        """`data` has the bytes of the codes from `offset` on, and gives bytes when it is sliced."""
        self.codes, self._low, self._high, self._firsts, self._shift = self.arrays = arrays
        self.size = len(self.codes) - 1  # without the last END, which is only padding
        self._data = self.codes.tobytes() if data is None else data
        self._offset = offset
        self._views = self._low.data, self._high.data, self._firsts.data
        self._width, self._letter = self.codes.itemsize, "H" if self.codes.itemsize == 2 else "I"

    def positions(self, slots: slice | Ints) -> Ints:
        """The position in the part's text of the suffix in each slot."""
        found: Ints = self._high[slots].astype(np.int64) << 16 | self._low[slots]
        return found

    def search(self, phrase: Codes, *, whole: bool = True) -> tuple[int, int]:
        """The range of slots that begin with the phrase. Unless `whole`, only one of them."""
        low, high, firsts = self._views
        try:
            if isinstance(phrase, np.ndarray) and phrase.max() >> 8 * self._width == 0:
                wanted = phrase.astype(self.codes.dtype).tobytes()  # faster, for a long one
            else:
                wanted = struct.pack(f">{len(phrase)}{self._letter}", *phrase)
            group = phrase[0] >> self._shift
            first, stop = firsts[group], firsts[group + 1]
        except struct.error, IndexError:  # it has a larger code than this part
            return 0, 0
        if len(phrase) == 1 and not self._shift and first < stop:  # the table has the answer
            return first, stop if whole else first + 1
        data = self._data
        offset = self._offset
        width = self._width
        size = len(wanted)

        def opening(slot: int) -> bytes:
            start = offset + (low[slot] | high[slot] << 16) * width
            return data[start : start + size]

        while first < stop:  # both ends of the range lie one way, until a slot within it is met
            middle = (first + stop) >> 1
            start = offset + (low[middle] | high[middle] << 16) * width
            found = data[start : start + size]
            if found < wanted:
                first = middle + 1
            elif found > wanted:
                stop = middle
            elif not whole:
                return middle, middle + 1
            else:
                slots = range(stop)
                first = bisect_left(slots, wanted, first, middle, key=opening)
                return first, bisect_right(slots, wanted, middle + 1, stop, key=opening)
        return 0, 0

    def blocks_of_positions(self, first: int, stop: int) -> Iterator[Ints]:
        return map(self.positions, spans(first, stop))

    def match_lengths(self, text: Ints, starts: Ints, limits: Ints) -> Ints:
        """For each of the `starts` in `text`, how much of what follows occurs here, up to a limit.

        All the binary searches go in step, comparing one code at a time. Each skips the codes that
        both ends of its range are known to match.
        """
        found = np.zeros(len(limits), np.int32)
        groups = text.take(starts) >> self._shift
        first, stop = (self._firsts.take(groups + end, mode="clip") for end in (0, 1))
        asking = (first < stop).nonzero()[0].astype(np.int32)
        first = first.take(asking)
        stop = stop.take(asking)
        starts = starts.take(asking).astype(np.int32)
        limits = limits.take(asking).astype(np.int32)
        # How many codes match the suffix below the range, the one above it, and the middle one.
        below, above, matched = np.zeros((3, len(asking)), np.int32)
        while len(asking):
            middle = (first + stop) >> 1
            theirs = self.codes.take(self.positions(middle) + matched, mode="clip").astype(np.int32)
            ours = text.take(starts + matched)
            is_before, is_after = theirs < ours, theirs > ours
            # Multiplying by a mask updates only the searches where it holds, without indexing.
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
                state = asking, starts, first, stop, limits, below, above, matched
                asking, starts, first, stop, limits, below, above, matched = (
                    x.take(left) for x in state
                )
        return found

    @property
    def code_limit(self) -> int:
        """A number that every code of this part is below."""
        return (len(self._firsts) - 1) << self._shift

    @property
    def is_cut(self) -> bool:
        """Whether its last document goes on in the next part."""
        return bool(self.size and self.codes[self.size - 1] != END)


class Search:
    """Queries on all the parts of an index. A position counts from the start of the first."""

    def __init__(self, parts: list[IndexPart], vocab_size: int) -> None:
        self.parts = parts
        self._n_codes = min(vocab_size + 1, max(part.code_limit for part in parts))
        self.starts = list(accumulate((part.size for part in parts), initial=0))
        # The numbers of the parts that begin at a seam.
        self.seams = [i + 1 for i, part in enumerate(parts[:-1]) if part.is_cut]

    def read(self, start: int, stop: int) -> Ints:
        """The codes between two positions of the whole text."""
        start, found = max(start, 0), [np.empty(0, np.int32)]
        for i in range(bisect_right(self.starts, start) - 1, len(self.parts)):
            if (origin := self.starts[i]) >= stop:
                break
            found.append(
                self.parts[i].codes[max(start - origin, 0) : min(stop - origin, self.parts[i].size)]
            )
        return self._known(np.concatenate(found))

    def _known(self, codes: Ints) -> Ints:
        """Clip the codes to the vocabulary, so that even a damaged file gives valid tokens."""
        return np.minimum(codes.astype(np.int64), self._n_codes - 1)

    def _at(self, positions: Ints) -> Ints:
        """The code at each position of the whole text. Outside the text, it is END."""
        codes = np.full(len(positions), END, np.int64)
        for part, origin in zip(self.parts, self.starts):
            inside = (origin <= positions) & (positions < origin + part.size)
            codes[inside] = part.codes.take(positions[inside] - origin)
        return self._known(codes)

    def _occurrences(
        self, phrase: Codes, anchors: Anchors, is_late: Callable[[int], bool] = lambda _: False
    ) -> Iterator[Ints]:
        """The positions at which the phrase occurs, in blocks and in no order.

        A caller that needs none from some position on can say so through `is_late`.
        """
        in_parts = (
            positions + origin
            for origin, part in takewhile(lambda x: not is_late(x[0]), zip(self.starts, self.parts))
            for positions in part.blocks_of_positions(*part.search(phrase))
        )
        crossing = self._crossing(phrase)
        for positions in chain([np.array(crossing)] if crossing else [], in_parts):
            if anchors.opens:
                positions = positions[self._at(positions - 1) == END]
            if anchors.closes:
                positions = positions[self._at(positions + len(phrase)) == END]
            yield positions

    def count(self, phrase: Codes, anchors: Anchors = ANYWHERE) -> int:
        if anchors.opens or anchors.closes:
            return sum(map(len, self._occurrences(phrase, anchors)))
        total = len(self._crossing(phrase)) if self.seams else 0
        for part in self.parts:
            first, stop = part.search(phrase)
            total += stop - first
        return total

    def occurs(self, phrase: Codes) -> bool:
        in_a_part = any(part.search(phrase, whole=False)[1] for part in self.parts)
        return in_a_part or bool(self.seams and self._crossing(phrase))

    def earliest(self, phrase: Codes, limit: int, anchors: Anchors = ANYWHERE) -> list[int]:
        """The positions of the phrase's first `limit` occurrences."""
        found = np.empty(0, np.int64)

        def is_late(position: int) -> bool:
            return bool(np.count_nonzero(found < position) >= limit)

        for positions in self._occurrences(phrase, anchors, is_late):
            found = np.append(found, positions)
            if len(found) > 2 * limit:
                found = np.partition(found, limit)[:limit]
        return sorted(found.tolist())[:limit]

    def following(self, phrase: list[int], anchors: Anchors = ANYWHERE) -> tuple[Ints, Ints]:
        """The codes that follow the phrase, ascending, and how often each does."""
        if not phrase and not anchors.opens:
            return self._unigrams
        starts = self._occurrences(phrase, anchors) if phrase else [self._documents[0]]
        after = (self._at(positions + len(phrase)) for positions in starts)
        return _added([np.unique(codes, return_counts=True) for codes in after])

    @cached_property
    def _documents(self) -> tuple[Ints, Ints]:
        """Where each document that has a token begins, and how many tokens it has."""
        blocks = spans(0, self.starts[-1], 1 << 20)
        found = ((self.read(x.start, x.stop) == END).nonzero()[0] + x.start for x in blocks)
        ends = np.concatenate([[-1], *found, [self.starts[-1]]])
        sizes = np.diff(ends) - 1
        return ends[:-1][sizes > 0] + 1, sizes[sizes > 0]

    def document_sizes(self) -> Ints:
        return self._documents[1]

    @cached_property
    def _unigrams(self) -> tuple[Ints, Ints]:
        counts = np.zeros(self._n_codes, np.int64)
        for span in spans(0, self.starts[-1], 1 << 20):
            np.add.at(counts, self.read(span.start, span.stop), 1)
        counts[END] = 0
        return counts.nonzero()[0], counts[counts > 0]

    def longest_ending(self, text: Codes) -> int:
        """The length of the text's longest ending that occurs in the index."""
        return largest(lambda length: self.occurs(text[len(text) - length :]), 0, len(text))

    def _crossing(self, phrase: Codes) -> list[int]:
        """The positions at which the phrase occurs across a seam."""
        wanted, found = np.array(phrase, np.int64).tobytes(), []
        for i in self.seams:
            start = max(self.starts[i] - len(phrase) + 1, self.starts[i - 1])
            window = self.read(start, self.starts[i] + len(phrase) - 1).tobytes()
            at = -1
            while (at := window.find(wanted, at + 1)) >= 0:
                if at % 8 == 0:  # otherwise the bytes match in the middle of a code
                    found.append(start + at // 8)
        return found


def largest(holds: Callable[[int], bool], least: int, most: int) -> int:
    """The largest n from `least` to `most` with `holds(n)`, which is true only up to some n."""
    step = 1
    while least + step <= most and holds(least + step):
        least, step = least + step, 2 * step
    beyond = range(least + 1, min(least + step, most + 1))
    return least + bisect_right(beyond, False, key=lambda number: not holds(number))


def _added(tallies: list[tuple[Ints, Ints]]) -> tuple[Ints, Ints]:
    """Add up several pairs of (ascending codes, their counts) into one such pair."""
    if len(tallies) == 1:
        return tallies[0]
    codes, counts = (
        np.concatenate([np.empty(0, np.int64), *(x[i] for x in tallies)]) for i in (0, 1)
    )
    distinct, which = np.unique(codes, return_inverse=True)
    return distinct, np.bincount(which, counts).astype(np.int64)
