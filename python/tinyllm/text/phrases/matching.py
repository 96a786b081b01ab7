"""For every position of a long text at once, how much of what follows it an index has."""

from functools import cached_property, partial

import numpy as np

from tinyllm.common.array_types import Ints
from tinyllm.parallel import pmap, spans
from tinyllm.text.phrases.search import Arrays, IndexPart, Search, largest
from tinyllm.text.phrases.suffix_sort import END

IN_BULK = 32  # matches up to this long are found for many positions at once


class Matcher:
    """Finds short matches in bulk, and then follows each of the few long ones to its end."""

    def __init__(self, search: Search) -> None:
        self._search = search

    def lengths(self, text: Ints, least: int = 1) -> Ints:
        """For each position of a text that closes with END, the length of a match from there.

        It is the longest, unless the match that begins at an earlier position reaches as far. A
        match that is shorter than `least` may be missed, which saves most of the work.
        """
        ends = (text == END).nonzero()[0].astype(np.int32)
        room = ends.repeat(np.diff(ends, prepend=-1)) - np.arange(len(text), dtype=np.int32)
        asked = (room >= least).nonzero()[0]
        if least > 1:
            asked = self._hopeful(text, asked, min(least, IN_BULK))
        lengths = np.zeros(len(text), np.int32)
        lengths[asked] = self._in_bulk(text, asked, np.minimum(room[asked], IN_BULK))
        longer = ((lengths == IN_BULK) & (room > IN_BULK)).nonzero()[0]
        self._follow(text, room, longer, lengths)
        return lengths

    def _hopeful(self, text: Ints, starts: Ints, least: int) -> Ints:
        """Those of the `starts` from which `least` codes may match.

        Such a match holds a match of half its length that begins at a multiple of that half. So
        only those multiples need be searched to rule out nearly all the starts.
        """
        half = (least + 1) // 2
        probe_of = (starts + half - 1) // half
        probes = probe_of[np.diff(probe_of, prepend=-1) > 0]
        is_found = np.zeros(len(text) // half + 1, bool)
        is_found[probes] = self._in_bulk(text, probes * half, np.full(len(probes), half)) == half
        return starts.compress(is_found[probe_of])

    def _in_bulk(self, text: Ints, starts: Ints, limits: Ints) -> Ints:
        """The length of the longest match from each of the `starts`, up to its limit."""
        parts = [*self._search.parts, *self._around_seams]

        def of_block(span: slice) -> Ints:
            found: Ints = np.max(
                [x.match_lengths(text, starts[span], limits[span]) for x in parts], 0
            )
            return found

        blocks = pmap(of_block, spans(0, len(starts), 1 << 15))
        return np.concatenate([np.empty(0, np.int32), *blocks])

    @cached_property
    def _around_seams(self) -> list[IndexPart]:
        """A small part made of the text around each seam, for the matches that cross one."""
        search = self._search
        seams = [search.starts[i] for i in search.seams]
        windows = (np.append(search.read(at - IN_BULK, at + IN_BULK), END) for at in seams)
        return [IndexPart(Arrays.of(np.concatenate([[END], *windows])))] if seams else []

    def _follow(self, text: Ints, room: Ints, starts: Ints, lengths: Ints) -> None:
        """Put in `lengths` that of each match from one of `starts` that lies inside no other."""

        def occurs_from(start: int, length: int) -> bool:
            return self._search.occurs(text[start : start + length])

        def occurs_before(stop: int, length: int) -> bool:
            return occurs_from(stop - length, length)

        i, last_seen_at = 0, dict[int, int]()
        while i < len(starts):
            start = int(starts[i])
            length = lengths[start] = largest(
                partial(occurs_from, start), IN_BULK, int(room[start])
            )
            # If the same match began within its own length, the text repeats itself here. Then its
            # matches do too, and each of them would cost another search of that whole length.
            key = hash(text[start : start + length + 1].tobytes())
            period = start - last_seen_at.get(key, -length - 1)
            if period <= length:
                periods = (_repeating(text, start, period, int(room[start])) - length - 1) // period
                copied = max(periods, 0) * period
                lengths[start : start + copied] = np.resize(lengths[start - period : start], copied)
                start += copied
                lengths[start] = length
            last_seen_at[key] = start
            stop = start + length + 1  # the next match must take in one more token
            kept = largest(partial(occurs_before, stop), 0, length) if length < room[start] else 0
            i = int(starts.searchsorted(stop - kept))


def _repeating(text: Ints, start: int, period: int, most: int) -> int:
    """How many codes from `start` on, up to `most`, equal the code that is `period` before."""

    def repeats(size: int) -> bool:
        return np.array_equal(text[start : start + size], text[start - period :][:size])

    return largest(repeats, 0, most)
