"""Where text comes from: files, standard input, or strings. Nothing is read whole."""

from __future__ import annotations

import codecs
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any, NamedTuple

from tinyllm.io import tokens
from tinyllm.io.files import StrPath
from tinyllm.symbols import Ints, as_ids
from tinyllm.text import sniff

CHUNK = 1 << 20  # characters or bytes
MAX_DOCUMENTS = 1 << 15  # in a batch
RECORD_SUFFIXES = ".jsonl", ".ndjson", ".json"

_raw_decode = json.JSONDecoder().raw_decode  # on short lines, twice as fast as `json.loads`

Text = Any  # a str; a model of bytes also takes bytes


class Records(NamedTuple):
    """Consecutive lines of a file, each of them one document."""

    numbers: Iterable[int]  # of the lines, from 1
    lines: list[Text]
    texts: list[Text]
    objects: list[Any]  # empty for plain lines; None for a malformed record


class File:
    """One input: a token file (it has a `header`), JSON Lines (a `field`), or plain text."""

    def __init__(self, path: str, field: str | None, encoding: str | None) -> None:
        self.path, self.encoding = path, encoding
        self.header: dict[str, int] | None = None
        self.field: str | None = None
        self.on_read: Callable[[int], object] | None = None
        self._pipe: tuple[ExitStack, IO[bytes]] | None = None
        with sniff.reading(path), ExitStack() as stack:
            stream = stack.enter_context(sniff.open_bytes(path))
            self._classify(stream.peek(), field)
            if path == "-" or not os.path.isfile(path):  # it cannot be opened a second time
                self._pipe = stack.pop_all(), stream

    def _classify(self, head: bytes, field: str | None) -> None:
        suffix = sniff.suffixes(self.path)[0]
        sniff.refuse_packed(self.path, head)
        if kind := sniff.model_kind(head):
            raise ValueError(f"this is {kind}, not text; a model is given with --model")
        if suffix == ".bin" or head.startswith(tokens.MAGIC):
            self.header = tokens.parse_header(io.BytesIO(head))
        elif field is not None or suffix in RECORD_SUFFIXES:
            self.field = "text" if field is None else field
        elif sniff.begins_with_record(head.decode(self.encoding or "utf-8", "replace")):
            raise ValueError("this looks like JSON Lines; pass --field text to read it as such")
        self._has_lf, self._has_nul = b"\n" in head, b"\0" in head[:4] or head.count(0) > 64

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        with sniff.reading(self.path), ExitStack() as stack:
            if self._pipe:
                stack.push(self._pipe[0])
            yield self._pipe[1] if self._pipe else stack.enter_context(sniff.open_bytes(self.path))

    def ids(self, vocab_size: int) -> Iterator[Ints]:
        with self._open() as stream:
            header = tokens.parse_header(stream)
            if header["vocab_size"] not in (0, vocab_size):
                raise ValueError(
                    f"it states a vocabulary of {header['vocab_size']}, "
                    f"but the model's is {vocab_size}"
                )
            for ids in tokens.stream_ids(stream, header):
                self._report(ids.nbytes)
                yield as_ids(ids, vocab_size)

    def chunks(self, *, raw: bool = False, cr_ends_line: bool = True) -> Iterator[Text]:
        """The content, cut anywhere: bytes if `raw`, else text with "\\n" for its line ends."""
        with self._open() as binary:
            if self.header:
                raise ValueError("a token file has no lines or documents; give the text instead")
            stream: IO[Any] = binary
            if not raw:
                if self._has_nul and not self.encoding:
                    raise ValueError("it holds NUL bytes, as UTF-16 does; name it with --encoding")
                newline = None if cr_ends_line or not self._has_lf else "\n"
                # A record's bad bytes pass, so that `_parse` can tell which record has them.
                errors = "strict" if self.field is None else "surrogateescape"
                stream = io.TextIOWrapper(binary, self.encoding or "utf-8", errors, newline)
            chunk = stream.read(CHUNK) if raw else stream.read(CHUNK).removeprefix("\ufeff")
            while chunk:
                self._report(len(chunk))
                yield chunk
                chunk = stream.read(CHUNK)

    def records(self, *, lenient: bool = False, **how: bool) -> Iterator[Records]:
        """The documents, in batches. `how` goes to `chunks`.

        A malformed record is an error, unless `lenient`, which gives it an empty text.
        """
        first = 1
        for lines in _lines(
            self.chunks(**(how if self.field is None else {"cr_ends_line": False}))
        ):
            numbers = range(first, first + len(lines))
            first += len(lines)
            if self.field is None:
                yield Records(numbers, lines, lines, [])
            else:
                with sniff.reading(self.path):
                    records = _parse(numbers, lines, self.field, lenient)
                if records.lines:
                    yield records

    def _report(self, size: int) -> None:
        if self.on_read:
            self.on_read(size)


def _lines(chunks: Iterable[Text]) -> Iterator[list[Text]]:
    """Lines without their newlines, in batches."""
    held = []
    for chunk in chunks:
        first, *lines = chunk.split("\n" if isinstance(chunk, str) else b"\n")
        held.append(first)
        if lines:
            lines, held = [chunk[:0].join(held), *lines[:-1]], [lines[-1]]
            yield from (lines[i : i + MAX_DOCUMENTS] for i in range(0, len(lines), MAX_DOCUMENTS))
    if any(held):
        yield [held[0][:0].join(held)]


def _parse(numbers: Iterable[int], lines: list[str], field: str, lenient: bool) -> Records:
    kept, records = [], Records([], [], [], [])
    for number, line in zip(numbers, lines):
        line = line.strip(" \t\r\ufeff")  # joined files keep their byte-order marks
        if not line:
            continue
        try:
            record, end = _raw_decode(line)
            text = record[field] if end == len(line) and (line.isascii() or line.encode()) else None
        except (ValueError, LookupError, TypeError, RecursionError):
            record = text = None
        if not isinstance(text, str):
            if not lenient:
                raise ValueError(f"line {number} {_fault(line, field)}")
            record, text = None, ""
        kept.append(number)
        records.lines.append(line)
        records.texts.append(text)
        records.objects.append(record)
    return records._replace(numbers=kept)


def _fault(line: str, field: str) -> str:
    if re.search("[\udc80-\udcff]", line):
        return "has bytes that are not text; name the file's encoding with --encoding"
    return (
        f"is not a JSON object with a string in {field!r}: {line!r:.60}. "
        f"JSON Lines has one object on each line, and --field names its text"
    )


class Corpus:
    """Files to read in place of `texts`. Each is opened and checked at once, and streamed later.

    `-` is standard input. `field` says that the files are JSON Lines, and where the text is.
    """

    def __init__(
        self, *paths: StrPath, field: str | None = None, encoding: str | None = None
    ) -> None:
        if encoding is not None:
            try:
                b"a".decode(encoding, "replace")
            except LookupError:
                raise ValueError(f"{encoding!r} is not the name of a text encoding") from None
            encoding = codecs.lookup(encoding).name
        if not all(isinstance(path, str | os.PathLike) for path in paths):
            raise ValueError(f"expected paths, as in Corpus(a, b) or Corpus(*paths): {paths!r:.60}")
        if paths.count("-") > 1:
            raise ValueError("standard input can be read only once, but `-` is given twice")
        self.files = [File(os.fspath(path), field, encoding) for path in paths]

    @property
    def paths(self) -> list[str]:
        """What no output may overwrite. Standard input can be a file, too."""
        return ["/dev/stdin" if file.path == "-" else file.path for file in self.files]

    def portable_files(self) -> list[File]:
        """The files, in a form that another process can open."""
        for file in self.files:
            if file.path == "-" or not os.path.isfile(file.path):
                raise ValueError(f"{file.path}: workers cannot read a pipe; give them files")
        return [File(os.path.abspath(file.path), file.field, file.encoding) for file in self.files]


def batches(texts: Iterable[Text]) -> Iterator[list[Text]]:
    """Strings, in lists of about CHUNK characters."""
    if isinstance(texts, str | bytes | os.PathLike) or not isinstance(texts, Iterable):
        raise _not_texts(texts)
    batch, size = [], 0
    for text in texts:
        if not isinstance(text, str | bytes):
            raise _not_texts(text)
        batch.append(text)
        size += len(text) + CHUNK // MAX_DOCUMENTS
        if size >= CHUNK:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _not_texts(found: object) -> ValueError:
    return ValueError(
        f"expected a list of strings, but found {found!r:.60}: pass [text] for one string, "
        f"or Corpus(path) for a file, and join a list of words with spaces"
    )
