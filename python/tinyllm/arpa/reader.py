"""Parse an ARPA file, as the toolkits really write it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import count, repeat
from typing import IO

import numpy as np

from tinyllm.arpa.assembly import Assembly, Entries, concatenated
from tinyllm.arpa.numbers import parse_floats
from tinyllm.lm.tables import Tables
from tinyllm.memory import require_memory
from tinyllm.parallel import pmap
from tinyllm.symbols import MAX_ORDER, MAX_VOCAB_SIZE, START, Mask
from tinyllm.text.vocabulary import EOS, UNK
from tinyllm.text.words import Fields, Lexicon

BLOCK_BYTES = 1 << 20
MAX_PROSE_BYTES = 1 << 20
MAX_LOG10_PROB = 1e-3  # IRSTLM rounds some probabilities to just above 1
MAX_LOG10_BACKOFF = 99.0
UNLISTED_UNK = 1e-100  # as in KenLM
_NO_WORD = -3

_COUNT = re.compile(rb"ngram\s+(\d{1,9})\s*=\s*(\d{1,18})")
_HEADING = re.compile(rb"^[ \t]*\\", re.MULTILINE)


class Lines:
    """A stream of lines, to be read one by one or a section at a time."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream
        self._ahead = b""
        self.number = 0  # of the last line read

    def next_nonblank(self) -> bytes:
        while True:
            self._ahead = self._ahead or self._stream.readline(MAX_PROSE_BYTES)
            if not self._ahead:
                raise ValueError(f"line {self.number}: the file ends before \\end\\: cut short?")
            line, _, self._ahead = self._ahead.partition(b"\n")
            self.number += 1
            if line := line.strip():
                return line

    def skip_prose(self) -> None:
        left = MAX_PROSE_BYTES
        while line := self._stream.readline(left):
            left, self.number = left - len(line), self.number + 1
            if line.removeprefix(b"\xef\xbb\xbf").strip() == b"\\data\\":
                return
        raise ValueError(
            "not a model: neither safetensors, nor ARPA with a line \\data\\ near its top "
            "(in UTF-8, with LF or CRLF line ends)"
        )

    def section(self, last: bool) -> Iterator[tuple[int, bytes]]:
        """Blocks of lines up to the next heading, each with the number of its first line."""
        while block := self._ahead or self._stream.read(BLOCK_BYTES) + self._stream.readline():
            # The plain search is much faster than the pattern, and nearly always says no.
            heading = (b"\\end\\" if last else b"-grams:") in block and _HEADING.search(block)
            cut = heading.start() if heading else len(block)
            block, self._ahead = block[:cut], block[cut:]
            yield self.number + 1, block
            self.number += block.count(b"\n")
            if heading:
                return


def read_arpa(stream: IO[bytes]) -> tuple[Tables, list[bytes]]:
    """The model, and its vocabulary after </s> and <unk>."""
    lines = Lines(stream)
    sizes, heading = _header(lines)
    require_memory("import", sizes, f"line {lines.number}: the header's")
    for k, size in enumerate(sizes, 1):
        _expect(lines, heading, b"\\%d-grams:" % k)
        blocks: Iterable[tuple[int, bytes]] = lines.section(last=k == len(sizes))
        if k == 1:
            blocks = list(blocks)
            words, id_of = _vocabulary(blocks)
            assembly, lexicon = Assembly(len(words) + UNK + 1), Lexicon(id_of)
        parse = partial(_entries, k, id_of, lexicon)
        entries = concatenated(k, pmap(parse, blocks))
        heading = lines.next_nonblank()
        if entries.size != size:
            raise ValueError(
                f"line {lines.number}: the header promises {size} {k}-grams, "
                f"but the section has {entries.size}"
            )
        assembly.add(_with_unk(entries, lines.number) if k == 1 else _reachable(entries))
    _expect(lines, heading, b"\\end\\")
    while stream.read(BLOCK_BYTES):  # a decompressor checks its checksum only at the end
        pass
    return assembly.tables(), words


def _header(lines: Lines) -> tuple[list[int], bytes]:
    """The number of grams of each order, and the line after them."""
    lines.skip_prose()
    sizes: list[int] = []
    while found := _COUNT.fullmatch(line := lines.next_nonblank()):
        if int(found[1]) != len(sizes) + 1:
            _expect(lines, line, b"ngram %d=" % (len(sizes) + 1))
        sizes.append(int(found[2]))
        if len(sizes) > MAX_ORDER or sizes[0] > MAX_VOCAB_SIZE:
            raise ValueError(
                f"line {lines.number}: the limits are order {MAX_ORDER} and {MAX_VOCAB_SIZE} words"
            )
    if not sizes:
        _expect(lines, line, b"ngram 1=")
        raise ValueError(f"line {lines.number}: the number of 1-grams is missing")
    return sizes, line


def _expect(lines: Lines, line: bytes, wanted: bytes) -> None:
    if line != wanted:
        raise ValueError(f"line {lines.number}: expected {wanted.decode()}, found {_shown(line)}")


def _shown(data: bytes) -> str:
    return f"'{data[:60].decode(errors='backslashreplace')}'"


class _Block:
    """The fields of a block's nonblank lines."""

    def __init__(self, k: int, first_number: int, data: bytes) -> None:
        self.fields = fields = Fields.of(data + b"\n")
        newlines = (np.frombuffer(fields.text, np.uint8) == ord("\n")).nonzero()[0]
        stops = fields.starts.searchsorted(newlines)
        widths = np.diff(stops, prepend=0)
        nonblank = widths.nonzero()[0]
        self.numbers = first_number + nonblank
        self.firsts, self.widths = (stops - widths)[nonblank], widths[nonblank]
        wrong = (self.widths < k + 1) | (self.widths > k + 2)
        self.refuse(wrong, f"is not a probability, {k} words and perhaps a backoff (cut short?)")

    def refuse(self, wrong: Mask, fault: str) -> None:
        if wrong.any():
            at = wrong.argmax()
            line = b" ".join(self.fields.at(self.firsts[at] + np.arange(self.widths[at])).words())
            raise ValueError(f"line {self.numbers[at]}: {_shown(line)} {fault}")


def _vocabulary(blocks: list[tuple[int, bytes]]) -> tuple[list[bytes], dict[bytes, int]]:
    listed: dict[bytes, None] = {}
    for number, data in blocks:
        block = _Block(1, number, data)
        words = block.fields.at(block.firsts + 1).words()
        if not data.isascii():
            mangled = np.array([word.decode(errors="ignore").encode() != word for word in words])
            block.refuse(mangled, "is not UTF-8; convert the file, with iconv for example")
        listed.update(dict.fromkeys(words))
    id_of = {b"<s>": START, b"</s>": EOS, b"<unk>": UNK}
    if b"<unk>" not in listed:
        id_of[b"<UNK>"] = UNK
    words = [word for word in listed if word not in id_of]
    id_of.update(zip(words, count(UNK + 1)))
    return words, id_of


def _entries(
    k: int, id_of: dict[bytes, int], lexicon: Lexicon, numbered: tuple[int, bytes]
) -> Entries:
    block = _Block(k, *numbered)
    split = lexicon.split(block.fields.at((block.firsts + np.arange(1, k + 1)[:, None]).ravel()))
    columns = split.ids(map(id_of.get, split.words, repeat(_NO_WORD))).reshape(k, -1)
    block.refuse((columns == _NO_WORD).any(0), "has a word that is not among the unigrams")
    probs, backoffs = parse_floats(block.fields.at(block.firsts)), np.zeros(len(block.firsts))
    block.refuse(~(probs <= MAX_LOG10_PROB), "does not begin with a log10 probability")
    backed = (block.widths == k + 2).nonzero()[0]
    backoffs[backed] = parse_floats(block.fields.at(block.firsts[backed] + k + 1))
    block.refuse(~(backoffs <= MAX_LOG10_BACKOFF), "does not end with a log10 backoff")
    return Entries(columns, 10.0**probs, 10.0**backoffs, block.numbers)


def _with_unk(unigrams: Entries, number: int) -> Entries:
    if EOS not in unigrams.columns:
        raise ValueError(f"line {number}: the unigrams lack </s>")
    missing = [token for token in (START, UNK) if token not in unigrams.columns]
    return concatenated(1, [unigrams, Entries.added(np.array([missing], np.int32), UNLISTED_UNK)])


def _reachable(entries: Entries) -> Entries:
    """Without grams such as `<s> <s>` and `</s> <s>`, which no sentence contains."""
    unreachable = (entries.columns[1:] == START).any(0)
    return entries.at((~unreachable).nonzero()[0]) if unreachable.any() else entries
