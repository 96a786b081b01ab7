"""Split text into words without making a Python object of each.

Most words of a text are repeats. Finding them with numpy leaves only the distinct words, about a
tenth, for the dict that gives ids.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tinyllm.lm.index import Hashes, scramble
from tinyllm.symbols import Ints

MIN_BYTES, MAX_BYTES = 1 << 13, 1 << 24  # outside these, `bytes.split` is faster or leaner
MAX_COMPARED = 32  # longer words are rare, and go to the dict each time
_LOW_BYTES = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)


class Split(NamedTuple):
    """A text's tokens are `distinct[i] for i in where`. `distinct` may still hold some repeats."""

    distinct: list[bytes]
    where: Ints | slice


class Fields:
    """The words of `bytes.split`, as positions."""

    def __init__(self, data: bytes) -> None:
        padded = b" " + data + b" " * 16
        self.bytes = np.frombuffer(padded, np.uint8)
        self._eights = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
        space = (self.bytes == ord(" ")) | (self.bytes - ord("\t") <= ord("\r") - ord("\t"))
        edges = (space[1:] != space[:-1]).nonzero()[0]
        self.starts, self.lengths = edges[::2] + 1, edges[1::2] - edges[::2]

    def eight_bytes(self, starts: Ints, lengths: Ints) -> Hashes:
        """Up to eight bytes from each start, as one integer."""
        eights: Hashes = self._eights[starts] & _LOW_BYTES.take(lengths, mode="clip")
        return eights

    def words(self, starts: Ints, lengths: Ints) -> list[bytes]:
        sizes = lengths + 1  # with the space after each
        places = np.repeat(starts - (sizes.cumsum() - sizes), sizes)
        places += np.arange(len(places))
        return self.bytes.take(places).tobytes().split()

    def split(self, starts: Ints, lengths: Ints) -> Split:
        """The distinct ones among some of the words, in order of first appearance."""
        first = self._first_occurrences(starts, lengths)
        new = (first == np.arange(len(first))).nonzero()[0]
        rank = np.empty(len(first), np.int64)
        rank[new] = np.arange(len(new))
        return Split(self.words(starts.take(new), lengths.take(new)), rank.take(first))

    def _first_occurrences(self, starts: Ints, lengths: Ints) -> Ints:
        """For each word, the first word with its hash if their bytes are equal, else itself."""
        heads = self.eight_bytes(starts, lengths)
        hashes, tails = heads ^ (lengths.view(np.uint64) << 56), []
        long = (lengths > 8).nonzero()[0]
        for offset in range(8, MAX_COMPARED, 8):
            tail = self.eight_bytes(starts[long] + offset, lengths[long] - offset)
            hashes[long] = scramble(hashes[long]) ^ tail
            tails.append((offset, long, tail))
            long = long[lengths[long] > offset + 8]

        bits = len(starts).bit_length()
        slots = (scramble(hashes) >> (64 - bits)).view(np.int64)
        owners = np.full(1 << bits, len(starts), np.int32)
        np.minimum.at(owners, slots, np.arange(len(starts), dtype=np.int32))
        first = owners.take(slots).astype(np.int64)

        differs = (heads.take(first) != heads) | (lengths.take(first) != lengths)
        differs[long] = True
        for offset, long, tail in tails:
            other = self.eight_bytes(starts[first[long]] + offset, lengths[long] - offset)
            differs[long] |= other != tail
        alone = differs.nonzero()[0]
        first[alone] = alone
        return first


def split_words(data: bytes) -> Split:
    """`data.split()`, which splits on ASCII whitespace."""
    if not MIN_BYTES <= len(data) <= MAX_BYTES:
        return Split(data.split(), slice(None))
    fields = Fields(data)
    return fields.split(fields.starts, fields.lengths)


def split_characters(text: str, newline: bytes) -> Split:
    codes: Any = np.frombuffer(text.encode("utf-32-le", "replace"), "<u4").astype(np.int64)
    rank = np.full(codes.max(initial=0) + 1, len(codes))
    np.minimum.at(rank, codes, np.arange(len(codes)))
    firsts = np.sort(rank[rank < len(codes)])
    rank[codes[firsts]] = np.arange(len(firsts))
    distinct = [newline if c == ord("\n") else chr(c).encode() for c in codes[firsts].tolist()]
    return Split(distinct, rank.take(codes))
