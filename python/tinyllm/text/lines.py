"""Tokenizers for which every line is a sequence that ends in </s>.

Text reaches them in pieces. A piece begins with a newline if it begins a line, and ends with one
if it ends a line. A subclass turns a piece into ids, with START for each newline.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

import numpy as np

from tinyllm.parallel import pmap, spans
from tinyllm.symbols import START, Ints
from tinyllm.text import corpus
from tinyllm.text.corpus import File, Text
from tinyllm.text.tokenizer import Batch, Tokenizer, utf8

Parts = TypeVar("Parts")

_FIRST = np.zeros(1, np.int64)


class LineTokenizer(Tokenizer, Generic[Parts]):
    eos: int
    skips_blank_lines = False
    cr_ends_line = True
    # Matches up to the last place at which a long line can be cut without changing a token.
    before_cut: re.Pattern[str] | None = re.compile(r".*\S(?=[ \t]+\S)")

    def _split(self, piece: str) -> Parts:
        """The part of the work that may run on any thread, in any order."""
        raise NotImplementedError

    def _ids(self, parts: Parts, learn: bool) -> Ints:
        raise NotImplementedError

    def encode(self, texts: list[Text]) -> Batch:
        text, line_counts = self._joined(texts)
        if len(text) < 2 * corpus.CHUNK:
            symbols = self._closed(self._ids(self._split("\n" + text), False), "\n\n")
        else:
            symbols = np.concatenate(list(self.stream_pieces(self._pieces([text]))))
        firsts = _FIRST if len(texts) == 1 else (symbols == START).nonzero()[0]
        if line_counts and len(texts) > 1:
            firsts = firsts[np.cumsum(line_counts) - line_counts]
        return Batch(symbols, firsts, symbols >= 0)

    def context(self, text: Text) -> list[int]:
        line = self._plain_newlines(text).rpartition("\n")[2]
        return [*self._ids(self._split(f"\n{line}\n"), False)[1:-1].tolist()]

    def bytes_spelled(self, texts: list[Text]) -> int | None:
        return self.piece_bytes("\n" + self._joined(texts)[0])

    def piece_bytes(self, piece: str) -> int | None:
        return len(utf8(piece.removeprefix("\n"))) if self._spells(piece) else None

    def pieces(self, file: File) -> Iterator[str]:
        return self._pieces(file.chunks(**self._reading(file)))

    def stream_pieces(self, pieces: Iterable[str], learn: bool = False) -> Iterator[Ints]:
        split = pmap(lambda piece: (self._split(piece), piece[0] + piece[-1]), pieces)
        return (self._closed(self._ids(parts, learn), edges) for parts, edges in split)

    def _spells(self, piece: str) -> bool:
        """Whether the piece's tokens, if they are all known, give it back exactly."""
        return False

    def _reading(self, file: File) -> dict[str, bool]:
        return {"cr_ends_line": self.cr_ends_line}

    def _stream_documents(self, documents: Iterable[list[Text]], learn: bool) -> Iterator[Ints]:
        chunks = (self._joined(texts)[0] for texts in documents)
        return self.stream_pieces(self._pieces(chunks), learn)

    def _stream_plain(self, file: File, learn: bool) -> Iterator[Ints]:
        return self.stream_pieces(self.pieces(file), learn)

    def _plain_newlines(self, text: Text) -> str:
        if not isinstance(text, str):
            raise ValueError(f"the {self.name} tokenizer takes a str, but found {text!r:.60}")
        return re.sub("\r\n?", "\n", text) if self.cr_ends_line else str(text)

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
        for chunk in (c[span] for c in chunks for span in spans(0, len(c), corpus.CHUNK)):
            if cut := chunk.rfind("\n") + 1:
                yield "".join([*held, chunk[:cut]])
                held = ["\n", chunk[cut:]]
            elif self.before_cut and (before := self.before_cut.match(chunk)):
                yield "".join([*held, before[0]])
                held = [chunk[before.end() :]]
            else:
                held.append(chunk)
        if (rest := "".join(held)) != "\n":
            yield rest + "\n"

    def _closed(self, ids: Ints, edges: str) -> Ints:
        """End each line with </s>. `edges` are the first and last characters of the piece."""
        ends = (ids == START).nonzero()[0][edges[0] == "\n" :]
        if len(ends) == 1 and ends[0] > 1 and edges[1] == "\n":  # one sentence: no need to copy
            ids[-1] = self.eos
            return ids
        if self.skips_blank_lines:
            ends = ends[(ids[ends - 1] != START) | (ends == 0)]
        symbols = np.insert(ids, ends, self.eos)
        return symbols[:-1] if edges[1] == "\n" else symbols  # the next piece opens the next line
