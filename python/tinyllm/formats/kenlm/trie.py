"""Read one of KenLM's tries into ordinary tables.

KenLM's trie runs backward: a gram's children are the grams that have one more word in front. Above
order 1, each gram is a row of packed bits: that word, its values, and where its children begin.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tinyllm.arrays.bits import PADDING, Bits, bytes_for
from tinyllm.arrays.grams import parents_of
from tinyllm.arrays.probing_table import MAX_LOG10_BACKOFF
from tinyllm.arrays.symbols import START
from tinyllm.arrays.tables import Tables
from tinyllm.arrays.trie import ABSENT
from tinyllm.common.array_types import Array, Ints
from tinyllm.common.memory import require_memory
from tinyllm.formats.foreign import UNUSED, Assembly, Block, Entries, concatenated
from tinyllm.formats.kenlm.repeats import found_hash, found_word
from tinyllm.formats.kenlm.sections import DAMAGED, Sections
from tinyllm.parallel import pmap, spans

_UNIGRAM = np.dtype([("prob", "<f4"), ("backoff", "<f4"), ("children", "<i8")])
MAX_CODE_BITS = 25  # as in KenLM


class _Field(NamedTuple):
    """Where a value lies among a row's bits. With `levels`, it is the code of one of those."""

    offset: int
    bits: int
    levels: Array | None = None


class _PackedGrams(NamedTuple):
    """The grams of one order, as rows of `width` bits."""

    data: Bits
    width: int
    n_unigrams: int
    word: _Field
    prob: _Field
    backoff: _Field
    children: _Field
    high_bits: Ints | None  # if pointers are compressed, the first row with each value of them

    def numbers(self, field: _Field, rows: slice) -> Ints:
        start, stop = (row * self.width + field.offset for row in (rows.start, rows.stop))
        bit_offsets = np.arange(start, stop, self.width, dtype=np.int64)
        return self.data.read(bit_offsets, (1 << field.bits) - 1)

    def word_at(self, row: int) -> int:
        return self.data.read_one(row * self.width, (1 << self.word.bits) - 1)

    def values(self, field: _Field, rows: slice) -> Array:
        if not field.bits:  # the top order has no backoff
            return np.zeros(rows.stop - rows.start, np.float32)
        numbers = self.numbers(field, rows)
        if field.levels is not None:
            return field.levels.take(numbers)
        values = numbers.astype(np.uint32).view(np.float32)
        return -values if field.bits == 31 else values  # A log10 p is stored without its sign.

    def pointers(self, size: int) -> Ints:
        """Where each gram's children begin, and where the last one's end."""

        def of_span(rows: slice) -> Ints:
            pointers = self.numbers(self.children, rows)
            if self.high_bits is not None:
                pointers |= _owners(self.high_bits, rows) << self.children.bits
            return pointers

        return np.concatenate(list(pmap(of_span, spans(0, size + 1))))


class ReversedTrie:
    """The sections of a trie file, mapped but not yet read."""

    def __init__(
        self, sections: Sections, sizes: list[int], *, quantized: bool, compressed: bool
    ) -> None:
        self._sizes, higher = sizes, range(2, len(sizes) + 1)
        # <unk> has no hash. If the ARPA file also had <UNK>, there are more unigrams than words.
        self.n_words = int(sections.array("<u8", 1)[0]) + 1
        if self.n_words > sizes[0]:
            raise ValueError(f"{DAMAGED}: it claims both {sizes[0]} and {self.n_words} words")
        self._hashes = sections.array("<u8", sizes[0])[: self.n_words - 1]
        values = _coded_values(sections, len(sizes)) if quantized else _plain_values(len(sizes))
        self._unigrams = sections.array(_UNIGRAM, sizes[0] + 2)
        self._orders = [_packed_grams(sections, sizes, k, *values[k], compressed) for k in higher]

    def finds(self, word: int) -> bool:
        """Whether a search for the word with this id ends at it, and not at a copy of it."""
        return word == 0 or found_hash(self._hashes, int(self._hashes[word - 1])) == word - 1

    def tables(self, ids: Ints, vocab_size: int, lacking: list[int]) -> Tables:
        """Read all the grams. `ids[i]` is our id for the file's word i.

        `lacking` has the ids of the markers that the file lacks. To KenLM such a marker is an
        unknown word, so it is given copies of the grams of <unk>.
        """

        def block(read: Callable[[slice], Entries], span: slice) -> Block:
            entries = read(span).reachable()
            for marker in lacking:
                entries = _with_copies_of_unk(entries, int(ids[0]), marker)
            return _without_orphans(assembly, entries)

        require_memory("import", self._sizes)
        assembly = Assembly(vocab_size, self._sizes, _refuse_repeat, has_suffixes=True)
        unigrams = self._unigrams
        columns, pointers = ids[None], unigrams["children"][: len(ids) + 1]
        entries = _entries(
            assembly, columns, unigrams["prob"][: len(ids)], unigrams["backoff"][: len(ids)]
        )
        markers = entries.at(np.zeros(len(lacking), np.int64))  # <unk> is the file's word 0
        markers.columns[0] = lacking
        assembly.add([assembly.block(some.reachable()) for some in (entries, markers)])
        for k, (size, grams) in enumerate(zip(self._sizes[1:], self._orders), 2):
            if pointers[0] != 0 or pointers[-1] != size or (np.diff(pointers) < 0).any():
                raise ValueError(f"{DAMAGED}: its grams of order {k} are out of place")
            longer = np.empty((k, size if k < len(self._sizes) else 0), np.int32)
            read = partial(_read, assembly, grams, ids, pointers, columns, longer)
            assembly.add(list(pmap(partial(block, read), spans(0, size))))
            if k < len(self._sizes):
                columns, pointers = longer, grams.pointers(size)
        return assembly.tables()


def _read(
    assembly: Assembly,
    grams: _PackedGrams,
    ids: Ints,
    pointers: Ints,
    suffixes: Ints,
    kept: Ints,
    span: slice,
) -> Entries:
    """Read a span of one order, whose suffixes are the order below, with their `pointers`.

    The grams are also put in `kept`, as the next order's suffixes, unless that array is empty.
    """
    words = grams.numbers(grams.word, span)
    if words.max() >= len(ids):
        raise ValueError(f"{DAMAGED}: a gram has the word {words.max()}, of {len(ids)}")
    suffix = _owners(pointers, span)
    columns = np.vstack([ids.take(words), suffixes.take(suffix, 1)])
    columns[0, _unfound_copies(grams, pointers, span, words, suffix)] = UNUSED
    if kept.size:
        kept[:, span] = columns
    values = grams.values(grams.prob, span), grams.values(grams.backoff, span)
    return _entries(assembly, columns, *values)


def _owners(firsts: Ints, span: slice) -> Ints:
    """For each row of the span, the last i at which `firsts[i]` is at most that row."""
    low, high = firsts.searchsorted([span.start, span.stop - 1], "right")
    steps = np.bincount(
        firsts[low:high].clip(span.start, span.stop - 1) - span.start,
        minlength=span.stop - span.start,
    )
    owners: Ints = steps.cumsum() + (low - 1)
    return owners


def _unfound_copies(
    grams: _PackedGrams, pointers: Ints, span: slice, words: Ints, suffix: Ints
) -> list[int]:
    """The positions in the span of those copies of repeated grams that KenLM never finds."""
    same = ((words[1:] == words[:-1]) & (suffix[1:] == suffix[:-1])).nonzero()[0]
    edges = 0, len(words) - 1  # their copies may be in the neighbouring spans
    unfound = []
    for position in sorted({*same.tolist(), *(same + 1).tolist(), *edges}):
        first, stop = pointers[suffix[position] :][:2].tolist()
        found = found_word(
            grams.word_at, range(first, stop), int(words[position]), grams.n_unigrams
        )
        if found != span.start + position:
            unfound.append(position)
    return unfound


def _with_copies_of_unk(entries: Entries, unk: int, marker: int) -> Entries:
    """The grams, and again with <s> for an <unk> that opens one, or </s> for one that ends it."""
    position = 0 if marker == START else -1
    copies = entries.at(entries.columns[position] == unk)
    copies.columns[position] = marker
    return concatenated(len(entries.columns), [entries, copies.reachable()])


def _without_orphans(assembly: Assembly, entries: Entries) -> Block:
    """A block of the entries whose parents are present, since KenLM can reach no others.

    A parent is missing if it was dropped with the unfound copy of a repeated word or gram.
    """
    block = assembly.block(entries)
    if not block.orphans.size:
        return block
    return assembly.block(entries.at(parents_of(block.places) != ABSENT))


def _entries(assembly: Assembly, columns: Ints, log_probs: Array, log_backoffs: Array) -> Entries:
    if not ((log_probs <= MAX_LOG10_BACKOFF).all() and (log_backoffs <= MAX_LOG10_BACKOFF).all()):
        raise ValueError(f"{DAMAGED}: a value of order {len(columns)} is no logarithm")
    probs, gammas = (
        assembly.from_log10(logs.astype(np.float64)) for logs in (log_probs, log_backoffs)
    )
    return Entries(columns, probs, gammas, np.zeros(len(probs), np.int64))


def _refuse_repeat(gram: Ints, lines: Ints) -> ValueError:
    return ValueError(f"{DAMAGED}: a gram of order {len(gram)} is repeated")


def _plain_values(order: int) -> dict[int, tuple[_Field, _Field]]:
    """Each order's fields for the probability and the backoff, with offsets from the word's end."""
    values = {k: (_Field(0, 31), _Field(31, 32)) for k in range(2, order)}
    return {**values, order: (_Field(0, 31), _Field(0, 0))}


def _coded_values(sections: Sections, order: int) -> dict[int, tuple[_Field, _Field]]:
    """The same fields as `_plain_values` for a quantized trie, whose levels are read here."""
    version, p_bits, b_bits = sections.take(8)[:3]
    if version != 2 or not (1 <= p_bits <= MAX_CODE_BITS and 1 <= b_bits <= MAX_CODE_BITS):
        raise ValueError(f"{DAMAGED}: it claims codes of {p_bits} and {b_bits} bits")
    values = {}
    for k in range(2, order):  # in a row, the backoff's code comes first
        prob = _Field(b_bits, p_bits, sections.array("<f4", 1 << p_bits))
        values[k] = prob, _Field(0, b_bits, sections.array("<f4", 1 << b_bits))
    return {**values, order: (_Field(0, p_bits, sections.array("<f4", 1 << p_bits)), _Field(0, 0))}


def _packed_grams(
    sections: Sections, sizes: list[int], k: int, prob: _Field, backoff: _Field, compressed: bool
) -> _PackedGrams:
    """Map the rows of order k, which are the file's next section."""
    size, n_children = sizes[k - 1], sizes[k] if k < len(sizes) else 0
    pointer_bits, high_bits = n_children.bit_length(), None
    if pointer_bits > 57:
        raise ValueError(f"{DAMAGED}: it claims {n_children} grams of order {k + 1}")
    if compressed and k < len(sizes):
        pointer_bits, high_bits = _high_bits(sections, size, n_children)
    word = _Field(0, sizes[0].bit_length())
    children = _Field(word.bits + prob.bits + backoff.bits, pointer_bits)
    width = children.offset + children.bits
    data = Bits(sections.array("u1", bytes_for(size + 1, width) + len(PADDING)))
    prob, backoff = (field._replace(offset=word.bits + field.offset) for field in (prob, backoff))
    return _PackedGrams(data, width, sizes[0], word, prob, backoff, children, high_bits)


def _high_bits(sections: Sections, size: int, n_children: int) -> tuple[int, Ints]:
    """How many bits of a pointer stay in its row, and the table that stands for the others."""
    start, bits = sections.position, n_children.bit_length()
    _, limit = sections.take(2)
    # The file does not say how many bits were chopped. KenLM chops as many as save the most room.
    chopped = min(
        range(min(bits, limit) + 1), key=lambda c: 64 * (n_children >> bits - c) - (size + 1) * c
    )
    length = (n_children >> bits - chopped) + 1
    padding = -start % 8
    sections.take(padding + 6)  # with the rest of an eight-byte header
    table = sections.array("<i8", length)
    sections.take(7 - padding)  # it leaves room for the worst alignment
    return bits - chopped, table
