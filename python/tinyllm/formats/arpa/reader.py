"""Parse an ARPA file, as the toolkits really write it.

`ArpaLines` cuts the stream into blocks of lines, `_entries` parses a block, and `ArpaFile` hands
each order to an `Assembly`. Where a file is odd, the result is the model that KenLM would load.
"""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import repeat
from typing import IO, Any

import numpy as np

from tinyllm.arrays.lexicon import Fields, Lexicon
from tinyllm.arrays.probing_table import MAX_LOG10_BACKOFF
from tinyllm.arrays.symbols import START
from tinyllm.arrays.tables import Tables
from tinyllm.common.arguments import MAX_ORDER, MAX_VOCAB_SIZE
from tinyllm.common.array_types import Ints, Mask
from tinyllm.common.memory import require_memory
from tinyllm.formats.arpa.names import NOTE, parsed_note
from tinyllm.formats.arpa.numbers import parse_floats
from tinyllm.formats.foreign import Assembly, Block, Entries, ForeignFile, concatenated, shown
from tinyllm.parallel import pmap

MAX_LOG10_PROB = 1e-3  # IRSTLM rounds some probabilities to just above 1
UNLISTED_UNK = 1e-100  # the probability of <unk> in a file that lacks it, as in KenLM
BLOCK_BYTES = 1 << 20
MAX_PROSE_BYTES = 1 << 20
_NO_WORD = -3  # the id of a word that is not among the unigrams

_HEADING = re.compile(rb"^[ \t]*\\", re.MULTILINE)
_COUNT = re.compile(rb"ngram\s+(\d{1,9})\s*=\s*(\d{1,18})")


class ArpaFile(ForeignFile):
    """An ARPA file. Opening it reads only the header."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._lines = ArpaLines(stream)
        self.note = self._lines.skip_prose()
        self.sizes, self._heading = _header(self._lines)  # the heading is read, but not yet used

    def _words(self) -> dict[bytes, None]:
        require_memory("import", self.sizes, f"line {self._lines.number}: the header's")
        self._unigrams = list(self._section(1))
        self._listed = _listed_words(self._unigrams)
        return self._listed

    def _section(self, k: int) -> Iterable[tuple[int, bytes]]:
        """The blocks of lines of order k, each with the number of its first line."""
        heading = b"\\%d-grams:" % k
        if self._heading != heading and not self.sizes[k - 1]:
            return []  # an empty section may be left out
        _expect(self._lines, self._heading, heading)
        self._heading = b""
        return self._lines.section()

    def _end_section(self, k: int, size: int) -> None:
        """Read the next heading, and check that order k had as many grams as was promised."""
        self._heading = self._heading or self._lines.next_nonblank()
        if size != self.sizes[k - 1]:
            raise ValueError(
                f"line {self._lines.number}: the header promises {self.sizes[k - 1]} {k}-grams, "
                f"but the section has {size}"
            )

    def _tables(self, id_of: dict[bytes, int], vocab_size: int) -> Tables:
        def repeated(gram: Ints, lines: Ints) -> ValueError:
            word_of = {token: word for word, token in reversed(id_of.items())}
            words = b" ".join(word_of[token] for token in gram.tolist())
            spelled = words.decode(errors="backslashreplace")
            return ValueError(
                f"line {max(lines)}: the gram '{spelled}' is repeated from line {min(lines)}"
            )

        def parsed(k: int, numbered: tuple[int, bytes]) -> tuple[int, Block, list[Entries]]:
            """A block's size, its grams, and those with <unk> that may repeat another block's."""
            entries = _entries(k, assembly, id_of, lexicon, numbered)
            size, entries = entries.size, entries.reachable()
            if not spells_unk_twice:
                return size, assembly.block(entries), []
            has_unk = (entries.columns == unk).any(0)
            return size, assembly.block(entries.at(~has_unk)), [entries.at(has_unk)]

        unk = id_of[b"<unk>"]
        spells_unk_twice = {b"<unk>", b"<UNK>"} <= self._listed.keys() and id_of[b"<UNK>"] == unk
        assembly = Assembly(vocab_size, self.sizes, repeated)
        lexicon = Lexicon(id_of, spare_bits=4)
        entries = concatenated(
            1, pmap(partial(_entries, 1, assembly, id_of, lexicon), self._unigrams)
        )
        self._end_section(1, entries.size)
        if id_of[b"</s>"] not in entries.columns:
            raise ValueError(f"line {self._lines.number}: the unigrams lack </s>")
        if spells_unk_twice:
            entries = _without_earlier_unk(entries, unk)
        entries = _completed(_with_one_end(entries, id_of[b"</s>"]), [START, unk])
        assembly.add([assembly.block(entries.reachable())])
        for k in range(2, len(self.sizes) + 1):
            size, blocks, with_unk = 0, [], []
            for n_entries, block, waiting in pmap(partial(parsed, k), self._section(k)):
                size += n_entries
                blocks.append(block)
                with_unk += waiting
            self._end_section(k, size)
            if with_unk:
                blocks.append(assembly.block(_first_copies(concatenated(k, with_unk))))
            assembly.add(blocks)
        _expect(self._lines, self._heading, b"\\end\\")
        self._lines.finish()
        return assembly.tables()


def _header(lines: ArpaLines) -> tuple[list[int], bytes]:
    """The number of grams of each order, and the line after them."""
    sizes: list[int] = []
    while match := _COUNT.fullmatch(line := lines.next_nonblank()):
        if int(match[1]) != len(sizes) + 1:
            _expect(lines, line, b"ngram %d=" % (len(sizes) + 1))
        sizes.append(int(match[2]))
        if len(sizes) > MAX_ORDER or sizes[0] > MAX_VOCAB_SIZE:
            raise ValueError(
                f"line {lines.number}: the limits are order {MAX_ORDER} and {MAX_VOCAB_SIZE} words"
            )
    if not sizes:
        _expect(lines, line, b"ngram 1=")
        raise ValueError(f"line {lines.number}: the number of 1-grams is missing")
    return sizes, line


def _expect(lines: ArpaLines, line: bytes, wanted: bytes) -> None:
    if line != wanted:
        raise ValueError(f"line {lines.number}: expected {wanted.decode()}, found {shown(line)}")


class _Block:
    """The fields of a block's nonblank lines. A line has `widths` of them, from `firsts` on."""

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
        """Raise an error that quotes the first line that is `wrong`, if any is."""
        if wrong.any():
            at = wrong.argmax()
            line = b" ".join(self.fields.at(self.firsts[at] + np.arange(self.widths[at])).words())
            raise ValueError(f"line {self.numbers[at]}: {shown(line)} {fault}")


def _listed_words(blocks: list[tuple[int, bytes]]) -> dict[bytes, None]:
    """The distinct words of the unigrams, in the file's order."""
    listed: dict[bytes, None] = {}
    for number, data in blocks:
        block = _Block(1, number, data)
        listed.update(dict.fromkeys(block.fields.at(block.firsts + 1).words()))
    return listed


def _entries(
    k: int,
    assembly: Assembly,
    id_of: dict[bytes, int],
    lexicon: Lexicon,
    numbered: tuple[int, bytes],
) -> Entries:
    """Parse a block of lines of order k. `numbered` is its first line's number, and its bytes."""
    block = _Block(k, *numbered)
    split = lexicon.split(block.fields.at((block.firsts + np.arange(1, k + 1)[:, None]).ravel()))
    columns = split.ids(map(id_of.get, split.words, repeat(_NO_WORD))).reshape(k, -1)
    block.refuse((columns == _NO_WORD).any(0), "has a word that is not among the unigrams")
    probs = parse_floats(block.fields.at(block.firsts))
    backoffs = np.zeros(len(block.firsts))
    block.refuse(~(probs <= MAX_LOG10_PROB), "does not begin with a log10 probability")
    backed = (block.widths == k + 2).nonzero()[0]
    backoffs[backed] = parse_floats(block.fields.at(block.firsts[backed] + k + 1))
    block.refuse(~(backoffs <= MAX_LOG10_BACKOFF), "does not end with a log10 backoff")
    return Entries(
        columns, assembly.from_log10(probs), assembly.from_log10(backoffs), block.numbers
    )


def _with_one_end(unigrams: Entries, eos: int) -> Entries:
    """Drop the second of two </s> if one is a copy of <s>, as the wav2vec2 recipe makes it.

    KenLM finds whichever of the two comes first.
    """
    tokens = unigrams.columns[0]
    starts, ends = (tokens == START).nonzero()[0], (tokens == eos).nonzero()[0]
    if len(starts) == 1 and len(ends) == 2:
        as_start = (unigrams.probs == unigrams.probs[starts]) & (
            unigrams.gammas == unigrams.gammas[starts]
        )
        if as_start[ends].any():
            return unigrams.at(np.arange(unigrams.size) != ends[1])
    return unigrams


def _without_earlier_unk(unigrams: Entries, unk: int) -> Entries:
    """Drop the earlier of the unigrams <unk> and <UNK>, since KenLM keeps the later."""
    earlier = (unigrams.columns[0] == unk).argmax()
    return unigrams.at(np.arange(unigrams.size) != earlier)


def _first_copies(entries: Entries) -> Entries:
    """Keep the first of any grams that differ only in <unk> and <UNK>, as KenLM finds that one."""
    _, firsts = np.unique(entries.columns, axis=1, return_index=True)
    return entries.at(firsts)


def _completed(unigrams: Entries, needed: list[int]) -> Entries:
    """The unigrams, with a negligible probability for each `needed` symbol that they lack."""
    missing = [token for token in needed if token not in unigrams.columns]
    return concatenated(1, [unigrams, Entries.added(np.array([missing], np.int32), UNLISTED_UNK)])


class ArpaLines:
    """A stream of lines, read one by one or a section at a time, and numbered for errors."""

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

    def skip_prose(self) -> dict[str, Any] | None:
        """Read past the line that opens the data. Returns this library's note, if there was one."""
        left, note = MAX_PROSE_BYTES, None
        while line := self._stream.readline(left):
            left, self.number = left - len(line), self.number + 1
            line = line.removeprefix(b"\xef\xbb\xbf").strip()
            if line == b"\\data\\":
                return note
            if line.startswith(NOTE):
                note = parsed_note(line)
            if line.split()[:1] in ([b"iARPA"], [b"qARPA"]):
                raise ValueError(
                    f"this is IRSTLM's {line[:5].decode()}, whose numbers are not ARPA's: "
                    f"convert it with IRSTLM's compile-lm --text=yes"
                )
        raise ValueError(
            "not a model: neither safetensors, nor ARPA with a line \\data\\ near its top "
            "(in UTF-8, with LF or CRLF line ends)"
        )

    def section(self) -> Iterator[tuple[int, bytes]]:
        """Blocks of lines up to the next heading, each with the number of its first line."""
        while block := self._ahead or self._stream.read(BLOCK_BYTES) + self._stream.readline():
            # The pattern is slow, and few lines begin with anything that it could match.
            codes = np.frombuffer(b"\n" + block + b"\n", np.uint8)
            newlines = (codes[:-1] == ord("\n")).nonzero()[0]
            openings = codes.take(newlines + 1).tobytes()
            heading = _HEADING.search(block) if any(c in openings for c in b"\\ \t") else None
            cut = heading.start() if heading else len(block)
            block, self._ahead = block[:cut], block[cut:]
            yield self.number + 1, block
            self.number += int(newlines.searchsorted(cut, "right")) - 1
            if heading:
                return

    def finish(self) -> None:
        """Read to the end, where a decompressor checks its checksum."""
        while self._stream.read(BLOCK_BYTES):
            pass
