"""The tokenizer whose 256 tokens are the bytes of the text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tinyllm.arrays.symbols import BREAK, START
from tinyllm.common.array_types import Ints
from tinyllm.files.inputs import Reading
from tinyllm.files.records import Text
from tinyllm.parallel import spans
from tinyllm.text.tokenizer.base import Batch, Encoded, Options, Tokenizer, utf8

NEWLINE = ord("\n")
STEP = 1 << 20  # bytes that become symbols at a time


class Bytes(Tokenizer):
    """A token for each byte. A file or document is one sequence, or with `lines`, each line is."""

    name = "bytes"
    gap = ""

    def __init__(self, options: Options | None = None) -> None:
        super().__init__(256, options)
        lines = self.newline_ends_sequence = self.options.lines
        self.eos = NEWLINE if lines else None
        self._cleans = self.options.lowercase or self.options.strip_punctuation
        self.reading = Reading(
            raw=not self._cleans,
            untouched=not lines,
            cr_ends_line=False,
            takes_any_file=self.options.whole_files,
        )
        if self.options.whole_files:
            # In training, <s> came only at the top of a file, so a document starts after a newline.
            self.opening = BREAK, NEWLINE

    def encode(self, texts: list[Text]) -> Batch:
        documents = [self._document(text) for text in texts]
        if not self.options.lines:
            return _batch_of(documents, self.opening)
        symbols = np.concatenate(list(_lines([b"".join(documents)])))
        line_counts = np.array([document.count(b"\n") for document in documents])
        firsts = (symbols == START).nonzero()[0][line_counts.cumsum() - line_counts]
        return Batch(symbols, firsts, symbols >= 0)

    def stream_documents(self, batches: Iterable[list[Text]], learn: bool) -> Iterator[Encoded]:
        opening = (START,) if learn else self.opening
        for texts in batches:
            documents = [self._document(text) for text in texts]
            data = b"".join(documents)
            if self.options.lines:
                yield from self._of_lines((data[span] for span in spans(0, len(data), STEP)), learn)
            else:
                yield Encoded(_batch_of(documents, opening).symbols, self.bytes_in(len(data)))

    def stream_text(self, chunks: Iterable[Text], learn: bool) -> Iterator[Encoded]:
        if self.options.lines:
            yield from self._of_lines(map(self._bytes, chunks), learn)
            return
        yield Encoded(np.array([START], np.int8), 0)
        for data in map(self._bytes, chunks):
            yield Encoded(_as_symbols(data), self.bytes_in(len(data)))

    def bytes_in(self, n_tokens: int) -> int | None:
        return None if self._cleans else n_tokens

    def context(self, text: Text) -> list[int]:
        return list(self._last_sequence(text))

    def context_end(self, text: Text, length: int) -> list[int]:
        return list(self._last_sequence(text)[-length - 1 :])

    def decode(self, ids: list[int]) -> str:
        return bytes(ids).decode(errors="replace")

    @classmethod
    def restored(
        cls, options: Options, extra: dict[str, Any], size: int, read: Callable[[str], bytes]
    ) -> Bytes:
        return cls(options)

    def identity(self) -> dict[str, object]:
        return {"tokenizer": replace(self.options, whole_files=False).described(self.name)}

    def absorb(self, other: Bytes) -> None:
        if other.options.whole_files:
            self._options, self.opening = other.options, other.opening
            self.reading = other.reading

    def _names(self, ids: Sequence[int]) -> list[str]:
        return [bytes([byte]).decode(errors="backslashreplace") for byte in ids]

    def _of_lines(self, chunks: Iterable[bytes], learn: bool) -> Iterator[Encoded]:
        for symbols in _lines(chunks):
            n_bytes = None if learn else self.bytes_in(int(np.count_nonzero(symbols != START)))
            yield Encoded(symbols, n_bytes)

    def _bytes(self, text: Text) -> bytes:
        if self._cleans:
            text = self.clean(text if isinstance(text, str) else text.decode())
        return utf8(text) if isinstance(text, str) else bytes(text)

    def _last_sequence(self, text: Text) -> bytes:
        """The bytes of the sequence that the text ends in: with `lines`, only its last line."""
        data = self._bytes(text)
        return data.rpartition(b"\n")[2] if self.options.lines else data

    def _document(self, text: Text) -> bytes:
        """The bytes of a document. With `lines`, every line ends in LF, the last one too."""
        data = self._bytes(text)
        if not self.options.lines:
            return data
        return data.replace(b"\r\n", b"\n").removesuffix(b"\n") + b"\n"


def _as_symbols(data: bytes) -> Ints:
    return np.frombuffer(data, np.uint8).astype(np.int16)


def _batch_of(documents: list[bytes], opening: tuple[int, ...]) -> Batch:
    """Join the documents, each led by the `opening` symbols, which are not predicted."""
    padding = bytes(len(opening))
    symbols = _as_symbols(padding + padding.join(documents))
    sizes = np.array([len(padding) + len(document) for document in documents])
    firsts, predicted = sizes.cumsum() - sizes, np.ones(len(symbols), bool)
    for offset, symbol in enumerate(opening):
        symbols[firsts + offset], predicted[firsts + offset] = symbol, False
    return Batch(symbols, firsts, predicted)


def _lines(chunks: Iterable[bytes]) -> Iterator[Ints]:
    """The symbols of a text, with START before each line. A last line without LF gets one."""
    last = b"\n"
    for chunk in filter(None, chunks):
        # Double each newline, then turn the second into START: three times as fast as np.insert.
        symbols = _as_symbols((last + chunk[:-1]).replace(b"\n", b"\n\n") + chunk[-1:])
        symbols[(symbols == NEWLINE).nonzero()[0][1::2]] = START
        yield symbols[1:]
        last = chunk[-1:]
    if last != b"\n":
        yield _as_symbols(b"\n")
