"""Give ids to the words of a text without making a Python object of each.

A dict takes 100 ns and the GIL for every word. A `Lexicon` is a copy of a vocabulary in arrays,
which answers for nearly all the words of a text, and leaves the others to the dict.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from tinyllm.common.array_types import Hashes, Ints

MAX_COMPARED = 32  # longer words are rare, and go to the dict
_LOW_BYTES = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)
_ODD = 0x9E3779B97F4A7C15  # the multiplier of the hash


def joined_words(words: Iterable[bytes], separator: bytes) -> bytes:
    """The words, each followed by `separator`. One `join` would take 80 bytes for each word."""
    remaining, joined = iter(words), []
    while some := list(islice(remaining, 4096)):
        joined.append(separator.join(some) + separator)
    return b"".join(joined)


@dataclass(slots=True)
class Split:
    """A text on its way to ids: `words` still need the dict, and `complete` fills in the rest."""

    words: list[bytes]
    complete: Callable[[Ints], Ints] | None = None  # not needed if they are all the words

    def ids(self, word_ids: Iterator[int]) -> Ints:
        """The ids of the whole text, given those of `words`."""
        ids = np.fromiter(word_ids, np.int64, len(self.words))
        return self.complete(ids.astype(np.int32)) if self.complete else ids


class Fields(NamedTuple):
    """The words of a text, each as where it starts and how many bytes it has."""

    text: bytes
    starts: Ints
    lengths: Ints

    @classmethod
    def of(cls, data: bytes) -> Fields:
        """The words between spaces, tabs, CRs and LFs."""
        text = b"".join((b" ", data, b" " * MAX_COMPARED))
        codes = np.frombuffer(text, np.uint8)
        # Unsigned bytes wrap around, so the last comparison finds both tab (9) and LF (10).
        space = (codes == ord(" ")) | (codes == ord("\r")) | (codes - ord("\t") <= 1)
        edges = (space[1:] != space[:-1]).nonzero()[0]
        return cls(text, edges[::2] + 1, edges[1::2] - edges[::2])

    def at(self, positions: Ints) -> Fields:
        return Fields(self.text, self.starts.take(positions), self.lengths.take(positions))

    def mask(self, offset: int = 0) -> Hashes:
        """For each word, a mask of those of the eight bytes from `offset` on that are in it."""
        masks: Hashes = _LOW_BYTES.take(self.lengths - offset, mode="clip")
        return masks

    def eight_bytes(self, offset: int = 0) -> Hashes:
        """Each word's eight bytes from `offset` on as one integer, with zeros past its end."""
        eights = np.ndarray(len(self.text) - 7, "V8", self.text, strides=(1,))
        found: Hashes = eights[offset:][self.starts].view("<u8")
        return found & self.mask(offset)

    def words(self) -> list[bytes]:
        sizes = self.lengths + 1  # with the space after each
        positions = np.repeat(self.starts - (sizes.cumsum() - sizes), sizes)
        positions += np.arange(len(positions))
        codes = np.frombuffer(self.text, np.uint8).take(positions)
        codes[sizes.cumsum() - 1] = ord(" ")
        return codes.tobytes().split(b" ")[:-1]

    def hashed(self) -> tuple[Hashes, Hashes, list[tuple[int, Ints, Hashes]]]:
        """Each word's hash, its first eight bytes, and its later ones, up to MAX_COMPARED.

        Each of those tails is an offset, the words that go beyond it, and their next eight bytes.
        """
        heads, tails = self.eight_bytes(), []
        hashes = heads * _ODD
        long = (self.lengths > 8).nonzero()[0]
        for offset in range(8, MAX_COMPARED, 8):
            tails.append((offset, long, tail := self.at(long).eight_bytes(offset)))
            hashes[long] = ((hashes[long] >> 20) ^ tail) * _ODD
            long = long[self.lengths[long] > offset + 8]
        return hashes, heads, tails


class Lexicon:
    """A hash table from words to ids. A slot holds one word, and the dict has those left out."""

    def __init__(self, id_of: dict[bytes, int], spare_bits: int = 2) -> None:
        """Copy a vocabulary. Each spare bit doubles the slots, so that fewer words collide."""
        self._words = Fields.of(joined_words(id_of, b" "))
        hashes, heads, _ = self._words.hashed()
        # A word's three values lie side by side, so that one read from memory fetches them all.
        self._entries = np.empty(len(id_of), [("head", "u8"), ("length", "i4"), ("id", "i4")])
        self._entries["head"] = heads
        self._entries["id"] = np.fromiter(id_of.values(), np.int32)
        too_long = self._words.lengths > MAX_COMPARED
        self._entries["length"] = np.where(too_long, 0, self._words.lengths)  # 0 matches nothing
        self._shift = 64 - spare_bits - len(id_of).bit_length()
        # Of two words with one slot, the earlier keeps it: it is likely to be the more frequent.
        self._slots = np.full(1 << (64 - self._shift), len(id_of) - 1, np.int32)
        slots, entries = self._slot(hashes), np.arange(len(id_of), dtype=np.int32)
        np.minimum.at(self._slots, slots, entries)
        self._in_doubt = np.zeros(len(self._slots), bool)  # slots of words left to the dict
        self._in_doubt[slots[(self._slots.take(slots) != entries) | too_long]] = True

    def __len__(self) -> int:
        return len(self._entries)

    def split(self, fields: Fields, unknown: int | None = None) -> Split:
        """Give an id to each word that equals the word in its slot, byte for byte.

        The others are left to the dict. Given an id for `unknown` words, those that the dict surely
        lacks get that id at once.
        """
        hashes, heads, tails = fields.hashed()
        slots = self._slot(hashes)
        entries = self._slots.take(slots).astype(np.int64)
        found = self._entries.take(entries)
        differs = (found["head"] != heads) | (found["length"] != fields.lengths)
        for offset, long, tail in tails:
            differs[long] |= self._words.at(entries[long]).eight_bytes(offset) != tail
        ids, missed = found["id"].copy(), differs.nonzero()[0]
        if unknown is not None:
            ids[missed] = unknown
            missed = missed[self._in_doubt.take(slots.take(missed))]

        def complete(word_ids: Ints) -> Ints:
            ids[missed] = word_ids
            return ids

        return Split(fields.at(missed).words(), complete)

    def _slot(self, hashes: Hashes) -> Ints:
        return (hashes >> self._shift).view(np.int64)


def split_characters(text: str, newline: bytes) -> Split:
    """Split a text into characters. Each goes to the dict once, in order of first appearance."""
    codes = np.frombuffer(text.encode("utf-32-le", "replace"), "<u4").astype(np.int64)
    rank = np.full(codes.max(initial=0) + 1, len(codes))
    np.minimum.at(rank, codes, np.arange(len(codes)))
    distinct = codes[np.sort(rank[rank < len(codes)])]
    rank[distinct] = np.arange(len(distinct))
    where = rank.take(codes)
    words = [newline if code == ord("\n") else chr(code).encode() for code in distinct.tolist()]
    return Split(words, lambda ids: ids.take(where))
