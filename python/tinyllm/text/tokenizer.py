"""What a tokenizer is, and the two that need no vocabulary: ids and bytes."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tinyllm.symbols import BREAK, START, Ints, Mask, symbol_stream
from tinyllm.text.corpus import Corpus, File, Records, Text, batches

NEWLINE = ord("\n")
OPENING = np.array([START], np.int8)


@dataclass(frozen=True)
class Options:
    """What is stored with a model, so that it always prepares text as it did in training."""

    lowercase: bool = False
    strip_punctuation: bool = False
    lines: bool = False  # bytes only: each line is a sequence, as it always is for the others
    whole_files: bool = False  # bytes only: <s> was seen at the top of a file, not of a document

    def described(self, name: str) -> str:
        return ", ".join([name, *(option for option, chosen in vars(self).items() if chosen)])


class Batch(NamedTuple):
    """Documents as one stream."""

    symbols: Ints
    firsts: Ints  # where each document begins
    predicted: Mask  # False for markers, and for tokens that are only context


class _Unpunctuated(dict[int, int | None]):
    """A table for `str.translate` that deletes Unicode's punctuation."""

    def __missing__(self, code: int) -> int | None:
        self[code] = None if unicodedata.category(chr(code)).startswith("P") else code
        return self[code]


WITHOUT_PUNCTUATION = _Unpunctuated()


class Tokenizer:
    """The base of all tokenizers. By itself, it stands for ids that were made elsewhere."""

    name = "ids"
    eos: int | None = None
    unk: int | None = None
    separator = ""  # what stands between two tokens in text

    def __init__(self, vocab_size: int, options: Options | None = None) -> None:
        self.vocab_size, self.options = vocab_size, options or Options()

    @property
    def nbytes(self) -> int:
        """The memory that a learned vocabulary takes."""
        return 0

    def stream(self, texts: Corpus | Iterable[Text], *, learn: bool = False) -> Iterator[Ints]:
        """The symbols of a whole corpus. With `learn`, new words join the vocabulary."""
        if not isinstance(texts, Corpus):
            yield from self._stream_documents(batches(texts), learn)
            return
        for file in texts.files:
            yield from self.stream_file(file, learn=learn)

    def stream_file(self, file: File, *, learn: bool = False) -> Iterator[Ints]:
        if file.header:
            yield OPENING
            yield from file.ids(self.vocab_size)
        elif file.field is not None:
            yield from self._stream_documents(self.documents(file), learn)
        else:
            yield from self._stream_plain(file, learn)

    def records(self, file: File, *, lenient: bool = False) -> Iterator[Records]:
        """The file's lines or records, read as this tokenizer needs them."""
        return file.records(lenient=lenient, **self._reading(file))

    def documents(self, file: File) -> Iterator[list[Text]]:
        """The texts of `records`, in batches."""
        return (records.texts for records in self.records(file))

    def clean(self, text: str) -> str:
        text = self._unmarked(text.lower() if self.options.lowercase else text)
        return text.translate(WITHOUT_PUNCTUATION) if self.options.strip_punctuation else text

    def encode(self, texts: list[Text]) -> Batch:
        raise self._no_text()

    def context(self, text: Text) -> list[int]:
        """The ids of a text that is to be continued. Here, they are written as numbers."""
        if not all(word.isascii() and word.isdigit() for word in text.split()):
            raise ValueError(f"{self._no_text()}; a prompt is ids, such as '3 1 4'")
        return list(map(int, text.split()))

    def decode(self, ids: list[int]) -> str:
        return " ".join(map(str, ids))

    def names(self) -> list[str]:
        """A name for each id."""
        return [str(token) for token in range(self.vocab_size)]

    def labels(self, ids: list[int]) -> list[str]:
        """Tokens as a reader would know them."""
        names = self.names()
        return [names[token] for token in ids]

    def spellings(self, text: Text, ids: list[int]) -> list[str]:
        """`labels` for the tokens of this text."""
        return self.labels(ids)

    def bytes_spelled(self, texts: list[Text]) -> int | None:
        """The size of the documents in bytes, or None if their tokens leave any byte out."""
        return None

    def files(self) -> dict[str, bytes]:
        """What a model directory must hold besides the options."""
        return {}

    def _unmarked(self, text: str) -> str:
        """Without any <s> and </s> of its own around its lines."""
        return text

    def _reading(self, file: File) -> dict[str, bool]:
        return {}

    def _stream_documents(self, documents: Iterable[list[Text]], learn: bool) -> Iterator[Ints]:
        raise self._no_text()

    def _stream_plain(self, file: File, learn: bool) -> Iterator[Ints]:
        raise ValueError(f"{file.path}: {self._no_text()}")

    def _no_text(self) -> ValueError:
        return ValueError(
            f"the model has {self.vocab_size} ids and no tokenizer, so it takes token files, "
            f"not text or raw bytes"
        )

    def __repr__(self) -> str:
        return f"<{self.options.described(self.name)}>"


class Bytes(Tokenizer):
    """A file or a document is one sequence. With `lines`, each line and its newline is."""

    name = "bytes"

    def __init__(self, options: Options | None = None) -> None:
        super().__init__(256, options)
        self.eos = NEWLINE if self.options.lines else None
        self.cleans = self.options.lowercase or self.options.strip_punctuation

    def encode(self, texts: list[Text]) -> Batch:
        documents = [self._document(text) for text in texts]
        if self.options.lines:
            symbols = np.concatenate(list(_lines([b"".join(documents)])))
            line_counts = np.array([document.count(b"\n") for document in documents])
            firsts = (symbols == START).nonzero()[0][line_counts.cumsum() - line_counts]
            return Batch(symbols, firsts, symbols >= 0)
        # Trained on whole files, <s> predicts their opening words. A newline is a fairer start.
        opening = [BREAK, NEWLINE] if self.options.whole_files else [START]
        room = bytes(len(opening))
        symbols = _as_symbols(room + room.join(documents))
        sizes = np.array([len(room) + len(document) for document in documents])
        firsts, predicted = sizes.cumsum() - sizes, np.ones(len(symbols), bool)
        for offset, symbol in enumerate(opening):
            symbols[firsts + offset], predicted[firsts + offset] = symbol, False
        return Batch(symbols, firsts, predicted)

    def context(self, text: Text) -> list[int]:
        data = self._bytes(text)
        return list(data.rpartition(b"\n")[2] if self.options.lines else data)

    def decode(self, ids: list[int]) -> str:
        return bytes(ids).decode(errors="replace")

    def names(self) -> list[str]:
        return [bytes([byte]).decode(errors="backslashreplace") for byte in range(256)]

    def _bytes(self, text: Text) -> bytes:
        if self.cleans:
            text = self.clean(text if isinstance(text, str) else text.decode())
        return utf8(text) if isinstance(text, str) else bytes(text)

    def _document(self, text: Text) -> bytes:
        data = self._bytes(text)
        return data + b"\n" if self.options.lines and not data.endswith(b"\n") else data

    def _reading(self, file: File) -> dict[str, bool]:
        return {"raw": not (file.encoding or self.cleans), "cr_ends_line": False}

    def _stream_documents(self, documents: Iterable[list[Text]], learn: bool) -> Iterator[Ints]:
        sequences = (self._document(text) for texts in documents for text in texts)
        if self.options.lines:
            sequences = (line + b"\n" for data in sequences for line in data.split(b"\n")[:-1])
        return symbol_stream(sequences, 256)

    def _stream_plain(self, file: File, learn: bool) -> Iterator[Ints]:
        chunks = map(self._bytes, file.chunks(**self._reading(file)))
        if self.options.lines:
            yield from _lines(chunks)
        else:
            yield OPENING
            yield from map(_as_symbols, chunks)


def utf8(text: str) -> bytes:
    return text.encode(errors="replace")  # JSON can hold half of a surrogate pair


def _as_symbols(data: bytes) -> Ints:
    return np.frombuffer(data, np.uint8).astype(np.int16)


def _lines(chunks: Iterable[bytes]) -> Iterator[Ints]:
    """Each line with its newline as a sequence. The last gets one, if it has none."""
    last = b"\n"
    for chunk in filter(None, chunks):
        # Double each newline, then turn the second into START: three times as fast as np.insert.
        symbols = _as_symbols((last + chunk[:-1]).replace(b"\n", b"\n\n") + chunk[-1:])
        symbols[(symbols == NEWLINE).nonzero()[0][1::2]] = START
        yield symbols[1:]
        last = chunk[-1:]
    if last != b"\n":
        yield _as_symbols(b"\n")
