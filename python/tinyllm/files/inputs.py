"""Read one input file, or standard input, as a stream of ids, chunks of text or documents.

A `File` tells its kind from its name and first bytes. Plain text and JSON Lines can also be cut
into ranges of whole lines, so that workers can each read one.
"""

import io
import os
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import copy
from itertools import pairwise
from typing import IO, Any, NamedTuple

from tinyllm.files import delimited, file_kinds, parquet, tokens
from tinyllm.files.compression import is_compressed, open_bytes, suffixes
from tinyllm.files.delimited import BOM
from tinyllm.files.records import Records, Text, from_cells, from_rows, parse_records

CHUNK = 1 << 20  # characters or bytes
MAX_DOCUMENTS = 1 << 15  # in a batch
LONG_LINE = 1 << 16  # the most bytes that are read at once in looking for a line's end


class Reading(NamedTuple):
    """How a tokenizer wants plain text."""

    raw: bool = False  # as bytes, unless the file has a named encoding
    untouched: bool = False  # with its own line ends, when it is not taken as lines
    cr_ends_line: bool = True  # otherwise a lone CR does so only in a file that has no LF
    drops_later_boms: bool = True  # files that were joined keep theirs, so one may open any line
    takes_any_file: bool = False  # whether untouched text may look like records


class File:
    """A token file (it has a `header`), records (it has the `fields` of their text), or plain text.

    Records are Parquet (it has a `schema`), CSV or TSV (it has a `table`), or else JSON Lines.
    """

    def __init__(
        self, path: str, fields: Sequence[str], encoding: str | None, plain: bool = False
    ) -> None:
        self.path, self.encoding, self.plain = path, encoding, plain
        self.token_header: dict[str, int] | None = None
        self.fields = tuple(fields)
        self.schema: parquet.Schema | None = None
        self.table: delimited.Header | None = None
        self.start = 0  # in bytes, if this is a range of a file
        self._stop: int | None = None
        self._looks_like = ""  # the kind of records that it seems to hold, if no field is named
        self.on_read: Callable[[int], object] | None = None
        self._pipe: tuple[ExitStack, IO[bytes]] | None = None
        with file_kinds.reading(path), ExitStack() as stack:
            stream = stack.enter_context(open_bytes(path))
            self._classify(stream.peek())
            if path == "-" or not os.path.isfile(path):  # it cannot be opened a second time
                self._pipe = stack.pop_all(), stream
            elif self.table and self.table.delimiter == "\t":
                self.table = delimited.with_quoting(self.table, self._lines)

    def _classify(self, head: bytes) -> None:
        """Tell the file's kind from its name and first bytes, and refuse what cannot be read."""
        suffix = suffixes(self.path)[0]
        self._has_lf, self._is_wide = b"\n" in head, file_kinds.is_wide(head)
        text = head.decode(self.encoding or "utf-8", "replace")
        file_kinds.refuse_packed_input(self.path, head)
        if kind := file_kinds.model_kind(head):
            raise ValueError(f"this is {kind}, not text")
        if suffix == ".bin" or tokens.has_magic(head):
            self.token_header = tokens.parse_header(io.BytesIO(head))
            self.fields = ()
        elif suffix == parquet.SUFFIX or head.startswith(parquet.MAGIC):
            if self.path == "-" or not os.path.isfile(self.path) or suffixes(self.path)[1]:
                raise ValueError("Parquet is read from its end, so it must be an uncompressed file")
            self.fields = self.fields or ("text",)
            self.schema = parquet.schema_of(self.path)
            try:
                for field in self.fields:
                    parquet.route_to(field, self.schema)
            except ValueError as error:
                raise ValueError(f"{error}. `field=` names that of the text") from None
        elif delimited.is_named(self.path) and self.fields:
            self._refuse_wide()
            self.table = delimited.header_of(self.path, text, self.fields)
        elif self.fields or self.plain:
            return
        elif suffix in file_kinds.JSON_SUFFIXES:
            self.fields = ("text",)
        elif delimited.is_named(self.path):
            columns = delimited.header_of(self.path, text, ()).columns
            self._looks_like = f"a table, with the columns {', '.join(map(repr, columns)):.200}"
        else:
            if file_kinds.begins_with_record(text):
                raise ValueError(
                    'this looks like JSON Lines; pass `field="text"` to read it as such, '
                    "or `plain=True` to read it as plain text"
                )
            if keys := file_kinds.record_keys(text):
                self._looks_like = f"JSON Lines, with the keys {', '.join(map(repr, keys)):.200}"

    def _refuse_wide(self) -> None:
        if self._is_wide and not self.encoding:
            raise ValueError("it looks like UTF-16, or not like text; name its `encoding=`")

    @property
    def columns(self) -> list[str]:
        """The names of the columns, if it is Parquet, CSV or TSV."""
        if self.schema is not None:
            return list(self.schema.names)
        return self.table.columns if self.table else []

    def ranges(self, size: int) -> list[File]:
        """Cut the file into ranges of whole lines, each a `File` of about `size` bytes.

        Only uncompressed UTF-8 text can be read from the middle. Any other file is one range.
        """
        is_text = not self.token_header and not self.columns and not self._is_wide
        if not is_text or self.encoding not in (None, "utf-8") or is_compressed(self.path):
            return [self]
        ranges = []
        for start, stop in pairwise(line_cuts(self.path, size)):
            ranges.append(copy(self))
            ranges[-1].start, ranges[-1]._stop = start, stop
        return ranges

    @property
    def name(self) -> str:
        """The name for errors. A range gives its start, since it numbers its lines from there."""
        return f"{self.path}, from byte {self.start}" if self.start else self.path

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        with file_kinds.reading(self.name), ExitStack() as stack:
            if self._stop is not None:
                yield stack.enter_context(
                    io.BufferedReader(FileRange(self.path, self.start, self._stop))
                )
                return
            if not self._pipe:
                yield stack.enter_context(open_bytes(self.path))
                return
            closer, stream = self._pipe
            if stream.closed:
                raise ValueError("a pipe can be read only once")
            stack.push(closer)
            yield stream

    def ids(self, vocab_size: int) -> Iterator[tokens.Ids]:
        """The ids of a token file in blocks, checked against the model's vocabulary."""
        with self._open() as stream:
            header = tokens.parse_header(stream)
            if header["vocab_size"] not in (0, vocab_size):
                raise ValueError(
                    f"it states a vocabulary of {header['vocab_size']}, "
                    f"but the model's is {vocab_size}"
                )
            for ids in tokens.stream_ids(stream, header):
                if ids.max(initial=0) >= vocab_size:
                    raise ValueError(f"token id {ids.max()} is outside 0..{vocab_size - 1}")
                self._report(ids.nbytes)
                yield ids

    def chunks(self, reading: Reading) -> Iterator[Text]:
        """The content, cut anywhere. Unless `untouched`, it has LF for line ends, and no BOM."""
        raw = reading.raw and not self.encoding
        with self._open() as binary:
            if self.token_header:
                raise ValueError("a token file has no lines or documents; give the text instead")
            if not (raw and reading.untouched):
                self._refuse_wide()
            if self._looks_like and not (reading.takes_any_file and reading.untouched):
                raise ValueError(
                    f"this looks like {self._looks_like}; name that of the text with "
                    f"`field=`, or pass `plain=True` to read it as plain text"
                )
            stream: IO[Any] = binary
            if not raw:
                # A record's bad bytes pass, so that its parser can tell which record has them.
                errors = "surrogateescape" if self.fields else "strict"
                stream = io.TextIOWrapper(binary, self.encoding or "utf-8", errors, newline="\n")
            if reading.untouched:
                chunks = _as_it_is(stream)
            else:
                cr_ends_line = reading.cr_ends_line or not self._has_lf
                chunks = _with_plain_lines(stream, cr_ends_line, reading.drops_later_boms)
            for chunk in chunks:
                self._report(len(chunk))
                yield chunk

    def records(
        self, reading: Reading, *, lenient: bool = False, others: Sequence[str] | None = ()
    ) -> Iterator[Records]:
        """Each line or record as a document, in batches.

        Of Parquet's columns, it reads the text's and these `others`, or all if that is None.
        """
        if self.schema is not None:
            yield from self._rows(lenient, others)
            return
        if self.table:
            yield from self._cells(self.table)
            return
        if self.fields:
            reading = Reading(cr_ends_line=False)
        first = 1
        for lines in split_lines(self.chunks(reading._replace(untouched=False))):
            numbers = range(first, first + len(lines))
            first += len(lines)
            if not self.fields:
                yield Records(numbers, lines, lines, [])
            else:
                with file_kinds.reading(self.name):
                    records = parse_records(numbers, lines, self.fields, lenient)
                if records.lines:
                    yield records

    def _rows(self, lenient: bool, others: Sequence[str] | None) -> Iterator[Records]:
        first, fields = 1, None if others is None else [*self.fields, *others]
        with file_kinds.reading(self.path):
            for rows in parquet.batches(self.path, fields, CHUNK):
                self._report(rows.nbytes)
                yield from_rows(first, rows, self.fields, lenient)
                first += len(rows)

    def _cells(self, table: delimited.Header) -> Iterator[Records]:
        batch, size = [], 0
        with self._lines() as lines:
            for number, cells in delimited.rows(lines, table):
                batch.append((number, dict(zip(table.columns, cells))))
                size += sum(map(len, cells)) + CHUNK // MAX_DOCUMENTS
                if size >= CHUNK:
                    self._report(size)
                    yield from_cells(batch, self.fields)
                    batch, size = [], 0
        if batch:
            yield from_cells(batch, self.fields)

    @contextmanager
    def _lines(self) -> Iterator[IO[str]]:
        """The file as lines with their own ends, which is how the csv module wants them."""
        encoding = "utf-8-sig" if self.encoding in (None, "utf-8") else self.encoding
        with self._open() as binary:
            yield io.TextIOWrapper(binary, encoding, newline="")

    def _report(self, size: int) -> None:
        """Tell `on_read`, if it is set, that this many more bytes or characters were read."""
        if self.on_read:
            self.on_read(size)


def _as_it_is(stream: IO[Any]) -> Iterator[Text]:
    """The stream in chunks, unchanged except that decoded text loses its opening BOM."""
    chunk = stream.read(CHUNK)
    chunk = chunk.removeprefix(BOM) if isinstance(chunk, str) else chunk
    while chunk:
        yield chunk
        chunk = stream.read(CHUNK)


def _with_plain_lines(stream: IO[Any], cr_ends_line: bool, later_boms: bool) -> Iterator[Text]:
    """The stream in chunks, with LF for line ends and no BOM. `later_boms` drops any line's."""
    marks = "\r", "\n", BOM
    cr, lf, bom = marks if isinstance(stream, io.TextIOBase) else map(str.encode, marks)
    may_open_with_bom = True
    # A chunk runs on to the end of its line, so that only a huge line can have its CRLF cut in two.
    while chunk := stream.read(CHUNK) + stream.readline(CHUNK // 32):
        if chunk.endswith(cr):
            chunk += stream.read(1)
        if cr in chunk:
            chunk = chunk.replace(cr + lf, lf)
            chunk = chunk.replace(cr, lf) if cr_ends_line else chunk
        if bom[:1] in chunk:  # the search for one byte is much the faster
            chunk = chunk.replace(lf + bom, lf) if later_boms else chunk
            chunk = chunk.removeprefix(bom) if may_open_with_bom else chunk
        may_open_with_bom = later_boms and chunk.endswith(lf)
        yield chunk


def split_lines(chunks: Iterable[Text]) -> Iterator[list[Text]]:
    """Lines without their newlines, in batches."""
    held = []
    for chunk in chunks:
        empty, newline = ("", "\n") if isinstance(chunk, str) else (b"", b"\n")
        first, *lines = chunk.split(newline)
        held.append(first)
        if lines:
            lines, held = [empty.join(held), *lines[:-1]], [lines[-1]]
            yield from (lines[i : i + MAX_DOCUMENTS] for i in range(0, len(lines), MAX_DOCUMENTS))
    if any(held):
        yield [empty.join(held)]


# Ranges of a file.


def line_cuts(path: str, size: int) -> list[int]:
    """Byte offsets that cut a file at line starts, about `size` apart, with both its ends.

    No cut is made before a byte-order mark, which a range would take for the one that opens a file.
    """
    cuts, end = [0], os.path.getsize(path)
    with open(path, "rb") as file:
        while file.seek(cuts[-1] + size) < end:
            while line := file.readline(LONG_LINE):
                if line.endswith(b"\n") and file.peek(1)[:1] != BOM_UTF8[:1]:
                    break
            cuts.append(file.tell())
    return sorted({*cuts, end}) if end else [0, 0]


class FileRange(io.RawIOBase):
    """A range of a file's bytes, read as if it were the whole file."""

    def __init__(self, path: str, start: int, stop: int) -> None:
        self._file, self._left = open(path, "rb", buffering=0), stop - start  # noqa: SIM115
        self._file.seek(start)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._file.readinto(memoryview(buffer)[: self._left]) or 0
        self._left -= size
        return size

    def close(self) -> None:
        self._file.close()
        super().close()
