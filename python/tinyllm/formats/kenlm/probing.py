"""The parts of KenLM's probing file, for writing one. `arrays/probing_table.py` scores it.

The file is a header, a hash table of the words, the unigrams by id, a hash table for each higher
order, and the words' text. Two marks tell KenLM which look-ups to skip, so a missing one would be a
wrong score. The sign of log10 p is cleared if a longer gram ends with this one. A log10 gamma of 0
is written as -0 only if no longer gram begins with this one.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tinyllm.arrays.lexicon import Fields, joined_words
from tinyllm.arrays.perfect_hash import remainder
from tinyllm.arrays.probing_table import prefixed
from tinyllm.arrays.symbols import START
from tinyllm.common.array_types import Array, Floats, Hashes, Ints
from tinyllm.formats.arpa.names import ANY_BYTES
from tinyllm.formats.kenlm.binary import OPENING, PROBING, SETTINGS, n_buckets
from tinyllm.formats.listing import Unigrams, log10_of

MULTIPLIER = 1.5  # buckets for each entry, as `build_binary` has by default
ENTRY = np.dtype([("key", "<u8"), ("p", "<f4"), ("gamma", "<f4")])
TOP_ENTRY = np.dtype([("key", "<u8"), ("p", "<f4")])
_WORD_ENTRY = np.dtype([("key", "<u8"), ("id", "<u4")])
_MURMUR = np.uint64(0xC6A4A7935BD1E995)


def header(sizes: Sequence[int]) -> bytes:
    data = OPENING + SETTINGS.pack(len(sizes), MULTIPLIER, PROBING, True, 0)
    data += struct.pack(f"<{len(sizes)}Q", *sizes)
    return data + bytes(-len(data) % 8)


class Vocabulary:
    """The file's words. <unk> is 0, and the others follow in our order, from <s> on."""

    def __init__(self, unigrams: Unigrams) -> None:
        self._unigrams, self._all = unigrams, slice(START, unigrams.stop)
        words = [name.encode("utf-8", ANY_BYTES) for name in unigrams.names(self._all)]
        unk = words.index(b"<unk>")
        words.insert(0, words.pop(unk))
        self.text, self.size = joined_words(words, b"\0"), len(words)
        if self.text.count(0) > len(words):
            word = next(word for word in words if 0 in word)
            raise ValueError(f"a KenLM binary cannot list the word {word!r:.60}, which holds a NUL")
        self._ids = np.insert(np.arange(1, self.size), unk, 0)
        self.id_of = np.roll(self._ids, START)  # by symbol, so the last is what START indexes

    def table(self) -> Iterator[Array]:
        """The section in which KenLM finds a word's id. <unk> has no entry."""
        ends = (np.frombuffer(self.text, np.uint8) == 0).nonzero()[0]
        entries = np.empty(self.size - 1, _WORD_ENTRY)
        entries["key"] = murmur_hashes(
            Fields(self.text + bytes(8), ends[:-1] + 1, np.diff(ends) - 1)
        )
        entries["id"] = np.arange(1, self.size)
        buckets = n_buckets(self.size, MULTIPLIER)
        entries = entries.take(homes_of(entries, buckets).argsort(kind="stable"))
        wrapping = entries[len(entries) - n_wrapping([reach(entries, buckets)], buckets) :]
        yield np.array([0, self.size], "<u4")  # the section's version, and the number of ids
        yield from hash_table([entries], wrapping, buckets)

    def unigrams(self, suffixes: Iterable[Hashes], histories: Iterable[Hashes]) -> Array:
        """The section of the unigrams, given the ids that end a bigram and that begin one."""
        entries = np.zeros(self.size + 1, ENTRY)  # KenLM leaves room for one more
        entries[self._ids] = entries_of(
            self._ids.astype(np.uint64), *self._unigrams.values(self._all)
        )
        for ids in suffixes:
            mark_suffixes(entries, ids.view(np.int64))
        for ids in histories:
            mark_histories(entries, ids.view(np.int64))
        return np.stack([entries["p"], entries["gamma"]], 1)


def murmur_hashes(words: Fields) -> Hashes:
    """Austin Appleby's MurmurHash64A of each word, with a seed of 0."""
    hashes: Hashes = words.lengths.astype(np.uint64) * _MURMUR
    going = np.arange(len(hashes))
    for offset in range(0, int(words.lengths.max(initial=0)), 8):
        going = going[words.lengths[going] > offset]
        eights = words.at(going).eight_bytes(offset)
        mixed = eights * _MURMUR
        mixed = (mixed ^ mixed >> 47) * _MURMUR
        is_whole = words.lengths[going] >= offset + 8  # a word's last few bytes go in unmixed
        hashes[going] = (hashes[going] ^ np.where(is_whole, mixed, eights)) * _MURMUR
    hashes = (hashes ^ hashes >> 47) * _MURMUR
    hashes ^= hashes >> 47
    return hashes


# Grams.


def keys_of(ids: Ints) -> Hashes:
    """The key of the gram in each column, which has the file's ids as int64."""
    keys: Hashes = ids[-1].view(np.uint64)
    for earlier in ids[-2::-1]:
        keys = prefixed(keys, earlier)
    return keys


def entries_of(keys: Hashes, probs: Floats, gammas: Floats | None) -> Array:
    """The entries of some grams, as yet without marks. The top order has no `gammas`."""
    entries = np.empty(len(keys), TOP_ENTRY if gammas is None else ENTRY)
    entries["key"], entries["p"] = keys, -np.abs(log10_of(probs))
    if gammas is not None:
        logs = log10_of(gammas).astype(np.float32)
        entries["gamma"] = np.where(logs == 0, np.float32(-0.0), logs)
    return entries


def mark_suffixes(entries: Array, positions: Ints) -> None:
    entries["p"][positions] = np.abs(entries["p"][positions])


def mark_histories(entries: Array, positions: Ints) -> None:
    entries["gamma"][positions] += 0.0  # which turns -0 into 0, and changes nothing else


# Hash tables. An entry lies in its home bucket, or else in the next one that is free. So if the
# entries are sorted by home, entry i lies in bucket i + the running maximum of (home - i).


def homes_of(entries: Array, buckets: int) -> Ints:
    return remainder(np.ascontiguousarray(entries["key"]), buckets).view(np.int64)


def reach(entries: Array, buckets: int) -> tuple[int, int]:
    """Of some entries, sorted by home: their number, and the bucket after them if none precede."""
    homes = homes_of(entries, buckets)
    return len(homes), len(homes) + int((homes - np.arange(len(homes))).max(initial=0))


def n_wrapping(reaches: Iterable[tuple[int, int]], buckets: int) -> int:
    """How many entries pass the table's end, from the `reach` of each stretch of them in turn."""
    end = 0
    for size, end_alone in reaches:
        end = max(end + size, end_alone)
    return max(end - buckets, 0)


def hash_table(stretches: Iterable[Array], wrapping: Array, buckets: int) -> Iterator[Array]:
    """A table in blocks, from entries that are sorted by home.

    The last few, which are `wrapping`, go round to the start. Those that they displace move on.
    """
    as_bytes = np.dtype((np.void, wrapping.itemsize))  # which numpy copies the fastest
    yield wrapping
    free = len(wrapping)  # the first bucket that is not yet written
    for entries in stretches:
        ranks = np.arange(len(entries))
        places = np.maximum.accumulate(np.maximum(homes_of(entries, buckets) - free - ranks, 0))
        places += ranks
        places = places[: places.searchsorted(buckets - free)]
        block = np.zeros(places[-1] + 1 if len(places) else 0, as_bytes)
        block[places] = entries[: len(places)].view(as_bytes)
        free += len(block)
        yield block
    yield np.zeros(buckets - free, as_bytes)
