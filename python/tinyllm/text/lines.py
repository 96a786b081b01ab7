"""Tokenizers for which every line is a sequence that ends in </s>.

Text reaches them in pieces. A piece begins with a newline if it begins a line, and ends with one
if it ends a line. A subclass turns a piece into ids, with START for each newline.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

import numpy as np

from tinyllm.arrays.words import Split
from tinyllm.files import inputs
from tinyllm.files.records import Text
from tinyllm.lm.kneser_ney import START, Ints
from tinyllm.parallel import pmap, spans
from tinyllm.text.tokenizer import Batch, Encoded, Tokenizer, utf8, with_lf

_FIRST = np.zeros(1, np.int64)


class LineTokenizer(Tokenizer):
    eos: int
    newline_ends_sequence = True
    has_names = True
    skips_blank_lines = False
    # Matches up to the last place at which a long line can be cut without changing a token.
    before_cut = re.compile(r".*\S(?=[ \t]+\S)")

    def _split(self, piece: str) -> Split:
        """The part of the work that may run on any thread, in any order."""
        raise NotImplementedError

    def _ids(self, split: Split, learn: bool) -> Ints:
        raise NotImplementedError

    def _spells(self, piece: str) -> bool:
        """Whether the piece's tokens, if they are all known, give it back exactly."""
        return False

    def _check_prepared(self, piece: str) -> None:
        """Refuse to score text that is plainly not of the kind that the model was made from."""

    def encode(self, texts: list[Text]) -> Batch:
        text, line_counts = self._joined(texts)
        if len(text) < 2 * inputs.CHUNK:
            self._check_prepared("\n" + text)
            symbols = self._closed(self._ids(self._split("\n" + text), False), True, True)
        else:
            symbols = np.concatenate([part.symbols for part in self.stream_text([text], False)])
        firsts = _FIRST if len(texts) == 1 else (symbols == START).nonzero()[0]
        if line_counts and len(texts) > 1:
            firsts = firsts[np.cumsum(line_counts) - line_counts]
        return Batch(symbols, firsts, symbols >= 0)

    def stream_documents(self, batches: Iterable[list[Text]], learn: bool) -> Iterator[Encoded]:
        return self.stream_text((self._joined(texts)[0] for texts in batches), learn)

    def stream_text(self, chunks: Iterable[Text], learn: bool) -> Iterator[Encoded]:
        def prepare(piece: str) -> tuple[Split, bool, bool, int | None]:
            if not learn:
                self._check_prepared(piece)
            spelled = not learn and self._spells(piece)
            n_bytes = len(utf8(piece.removeprefix("\n"))) if spelled else None
            return self._split(piece), piece[0] == "\n", piece[-1] == "\n", n_bytes

        for split, opens, closes, n_bytes in pmap(prepare, self._pieces(chunks)):
            yield Encoded(self._closed(self._ids(split, learn), opens, closes), n_bytes)

    def context(self, text: Text) -> list[int]:
        return self._listed_ids(f"\n{self._last_line(text)}\n")[1:-1]

    def context_end(self, text: Text, length: int) -> list[int]:
        line, size = self._last_line(text), 16 * (length + 1)
        while 2 * size < len(line):
            cut = self.before_cut.match(line, len(line) - 2 * size, len(line) - size)
            if cut and len(ids := self._listed_ids(line[cut.end() :])) >= length:
                return ids
            size *= 2
        return self.context(line)

    def sequence(self, text: Text, lead: int) -> Ints | None:
        if type(text) is not str or "\n" in text or "\r" in text:
            return None
        self._check_prepared(piece := "\n" * lead + text + "\n")
        symbols = self._ids(self._split(piece), False)
        symbols[-1] = self.eos
        return symbols if len(symbols) > lead + 1 else None

    def _listed_ids(self, piece: str) -> list[int]:
        return [*self._ids(self._split(piece), False).tolist()]

    def _last_line(self, text: Text) -> str:
        return self._plain_newlines(text).rpartition("\n")[2]

    def _plain_newlines(self, text: Text) -> str:
        text = self._checked_str(text)
        return with_lf(text) if self.reading.cr_ends_line else str(text)

    def _joined(self, texts: list[Text]) -> tuple[str, list[int]]:
        """The documents as whole lines, and the number of lines in each, unless all have one."""
        if set(map(type, texts)) == {str}:
            text = "\n".join(texts) + "\n"
            if "\r" not in text and text.count("\n") == len(texts):
                return text, []
        texts = [self._plain_newlines(text).removesuffix("\n") for text in texts]
        return "\n".join(texts) + "\n", [text.count("\n") + 1 for text in texts]

    def _pieces(self, chunks: Iterable[str]) -> Iterator[str]:
        held = ["\n"]
        for chunk in (c[span] for c in chunks for span in spans(0, len(c), 2 * inputs.CHUNK)):
            if cut := chunk.rfind("\n") + 1:
                yield "".join([*held, chunk[:cut]])
                held = ["\n", chunk[cut:]]
            elif before := self.before_cut.match(chunk):
                yield "".join([*held, before[0]])
                held = [chunk[before.end() :]]
            else:
                held.append(chunk)
        if (rest := "".join(held)) != "\n":
            yield rest + "\n"

    def _closed(self, ids: Ints, opens_line: bool, closes_line: bool) -> Ints:
        """End each line of a piece with </s>."""
        ends = (ids == START).nonzero()[0]
        if opens_line:
            ends = ends[1:]
        if self.skips_blank_lines:
            ends = ends[(ids[ends - 1] != START) | (ends == 0)]
        symbols = np.insert(ids, ends, self.eos)
        return symbols[:-1] if closes_line else symbols  # the next piece opens the next line
