"""Open a KenLM binary: read its header and words, then map its hash tables or read its trie."""

import os
import re
import struct
from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

from tinyllm.arrays.probing_table import Logarithms, ProbingTable
from tinyllm.arrays.tables import ONLY_SCORES, Tables
from tinyllm.common.arguments import MAX_ORDER, MAX_VOCAB_SIZE
from tinyllm.common.array_types import Floats, Ints
from tinyllm.files.errors import blame
from tinyllm.formats.foreign import UNUSED, ForeignFile
from tinyllm.formats.kenlm.sections import DAMAGED, Sections
from tinyllm.formats.kenlm.trie import ReversedTrie
from tinyllm.lm import kneser_ney as kn

MAGIC = b"mmap lm http://kheafield.com/code "
# After the version come numbers by which KenLM tells that the file suits the machine.
OPENING = (MAGIC + b"format version 5\n").ljust(56, b"\0")
OPENING += struct.pack("<3f3IQ", 0, 1, -0.5, 1, 2**32 - 1, 0, 1)
SETTINGS = struct.Struct("<B3xfi?3xI")
PROBING, REST_COSTS, TRIE, QUANTIZED, COMPRESSED, BOTH = range(6)
REBUILD = "give the ARPA file that it was built from"
NO_WORDS = (
    "it was built without its words (build_binary -v), as a DeepSpeech .scorer is, and such files "
    "are not read. If you have the ARPA file that it was built from, give that. If not, score it "
    "with KenLM itself: its `query`, or its own Python module"
)


class KenlmFile(ForeignFile):
    """A KenLM binary, mapped into memory. Opening it reads only the header and the words."""

    def __init__(self, path: str) -> None:
        self._path, sections = os.path.abspath(path), Sections(path)
        self._identity = sections.identity
        _check_opening(sections.peek(len(OPENING)))
        sections.take(len(OPENING))
        order, multiplier, kind, has_words, version = SETTINGS.unpack(sections.take(SETTINGS.size))
        if kind == REST_COSTS:
            raise ValueError(f"it has rest costs (build_binary -r), which are not read: {REBUILD}")
        if not has_words:
            raise ValueError(NO_WORDS)
        known_version = 0 if kind == PROBING else 1
        if not (PROBING <= kind <= BOTH and version == known_version and 2 <= order <= MAX_ORDER):
            raise ValueError(f"{DAMAGED}: it claims type {kind}, version {version}, order {order}")
        self.sizes = sections.array("<u8", order).tolist()
        sections.take(-sections.position % 8)
        if not 2 <= self.sizes[0] <= MAX_VOCAB_SIZE:
            raise ValueError(f"{DAMAGED}: it claims {self.sizes[0]} words")
        self.is_probing = kind == PROBING
        self._grams: ReversedTrie | list[Any]
        if self.is_probing:
            n_words, self._grams = _hash_tables(sections, self.sizes, multiplier)
        else:
            quantized, compressed = kind in (QUANTIZED, BOTH), kind in (COMPRESSED, BOTH)
            self._grams = ReversedTrie(
                sections, self.sizes, quantized=quantized, compressed=compressed
            )
            n_words = self._grams.n_words
        self._cells = sections.cells()
        self._listed = _listed_words(sections.rest(), n_words)

    def with_own_words(self, *, as_exported: bool) -> tuple[Tables, list[bytes]]:
        """The model and its words. <UNK> stays a word, since `build_binary` never lists it."""
        return super().with_own_words(as_exported=True)

    def _words(self) -> list[bytes]:
        return self._listed

    def _tables(self, id_of: dict[bytes, int], vocab_size: int) -> Tables:
        ids = np.fromiter(map(id_of.__getitem__, self._listed), np.int32, len(self._listed))
        ids[self._unfound_words(ids)] = UNUSED
        if isinstance(self._grams, ReversedTrie):
            lacking = [id_of[word] for word in (b"<s>", b"</s>") if word not in self._listed]
            return self._grams.tables(ids, vocab_size, lacking)
        return self.mapped(ids, vocab_size)

    def _unfound_words(self, ids: Ints) -> list[int]:
        """The file's ids of the copies of repeated words that KenLM's search never finds."""
        copies = np.bincount(ids - UNUSED).take(ids - UNUSED)
        repeated = ((copies > 1) & (ids != UNUSED)).nonzero()[0].tolist()
        if isinstance(self._grams, ReversedTrie):
            return [word for word in repeated if not self._grams.finds(word)]
        first: dict[int, int] = {}  # a search of a hash table meets the copies in their order
        return [word for word in repeated if first.setdefault(ids[word], word) != word]

    def mapped(self, ids: Ints, vocab_size: int) -> Tables:
        """A probing file's tables, used where they lie. `ids[i]` is our id for its word i."""
        assert isinstance(self._grams, list)
        table = ProbingTable(self._cells, self._grams, self.sizes, ids, vocab_size)
        return _MappedProbing(table, (self._path, self._identity, ids, vocab_size))


class _MappedProbing(Tables):
    """A probing file's tables. They pickle as their path, so that processes share the file."""

    is_unverified = True  # KenLM's files have no checksum

    def __init__(self, table: ProbingTable, source: tuple[Any, ...]) -> None:
        probs, gammas = Logarithms(table.cells, gammas=False), Logarithms(table.cells, gammas=True)
        super().__init__(table, probs, gammas)
        self._table, self._source = table, source

    def distribution(self, history: Sequence[int]) -> Floats:
        state = self.state_after(history)
        endings = [
            kn.Successors(tokens, self.probs.take(rows), self.gammas.scalars()[row])
            for row, (rows, tokens) in zip(state, self._table.successors(state))
        ]
        return kn.distribution(reversed(endings), np.zeros(self.vocab_size))

    def known_counts(self) -> NoReturn:
        raise ValueError(ONLY_SCORES)

    def discounts(self, order: int) -> NoReturn:
        raise ValueError(ONLY_SCORES)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopened, self._source


def _reopened(path: str, identity: tuple[int, int], ids: Ints, vocab_size: int) -> Tables:
    with blame(path):
        file = KenlmFile(path)
        if file._identity != identity:
            raise ValueError("it is no longer the file of the model that was pickled")
        return file.mapped(ids, vocab_size)


def _check_opening(opening: bytes) -> None:
    if not opening.startswith(b"mmap lm"):
        raise ValueError("a KenLM binary is mapped, so it must be decompressed first")
    if opening.startswith(MAGIC + b"incomplete"):
        raise ValueError(f"build_binary did not finish it: build it again, or {REBUILD}")
    match = re.match(rb"format version (\d+)\n", opening.removeprefix(MAGIC))
    if match and match[1] != b"5":
        raise ValueError(f"its format is KenLM's version {int(match[1])}, not 5: {REBUILD}")
    if opening != OPENING:
        raise ValueError(f"{DAMAGED}, or from a big-endian or old 32-bit machine: {REBUILD}")


def n_buckets(size: int, multiplier: float) -> int:
    """The length of a hash table for so many entries, rounded as KenLM rounds it."""
    return max(size + 1, int(np.float32(multiplier) * np.float32(size)))


def _hash_tables(sections: Sections, sizes: list[int], multiplier: float) -> tuple[int, list[Any]]:
    """Walk a probing file. Returns its number of words, and each order's first cell and length."""
    if not 1 <= multiplier < 2**32:
        raise ValueError(f"{DAMAGED}: its tables claim {multiplier} buckets for each gram")
    buckets = partial(n_buckets, multiplier=multiplier)
    _, n_words = sections.array("<u4", 2).tolist()
    sections.take(12 * buckets(sizes[0]))  # the hashes of the words, which a dict replaces
    # There is a word more than `sizes` says if the ARPA file lacked <unk>, and one fewer if it
    # had both <unk> and <UNK>.
    if n_words > sizes[0] + 1:
        raise ValueError(f"{DAMAGED}: it claims both {sizes[0]} and {n_words} words")
    stretches = [(sections.position // 4, n_words)]
    sections.take(8 * (sizes[0] + 1))
    for k, size in enumerate(sizes[1:], 2):
        stretches.append((sections.position // 4, buckets(size)))
        sections.take((16 if k < len(sizes) else 12) * buckets(size))
    return n_words, stretches


def _listed_words(data: bytes, count: int) -> list[bytes]:
    """The words that end the file. They also show whether all before them had the right size."""
    *words, rest = data.split(b"\0", count)
    complete = len(words) == count and not rest
    opens_with_unk = words[:1] == [b"<unk>"] and words.count(b"<unk>") == 1
    has_gaps = any(gap in data for gap in (b" ", b"\t", b"\r", b"\n", b"\0\0"))
    if not complete or not opens_with_unk or has_gaps:
        raise ValueError(f"{DAMAGED}: it does not end with its {count} words")
    return words
