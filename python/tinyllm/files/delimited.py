"""CSV and TSV, as spreadsheets save them. The first row names the columns."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from tinyllm.files.compression import suffixes

DELIMITERS = {".csv": ",", ".tsv": "\t"}
BOM = "\ufeff"
MAX_CELL = 2**31 - 1  # characters. The csv module's own limit is below the size of many a document.


class Header(NamedTuple):
    """A table's first row, and how its file is written."""

    columns: list[str]  # without any unnamed ones at the end, which spreadsheets leave there
    delimiter: str
    width: int  # the number of cells in a row
    has_bom: bool  # by which Excel knows UTF-8
    is_quoted: bool = True  # if not, a quotation mark is a character like any other


def is_named(path: str) -> bool:
    """Whether the path's suffix says CSV or TSV."""
    return suffixes(path)[0] in DELIMITERS


def header_of(path: str, head: str, fields: Sequence[str]) -> Header:
    """The header of a file that begins with `head`. It must have each of the `fields` once."""
    # Where the decimal sign is a comma, spreadsheets write CSV with semicolons.
    delimiters = ",;" if suffixes(path)[0] == ".csv" else "\t"
    headers = []
    for delimiter in delimiters:
        found = csv.reader(io.StringIO(head.removeprefix(BOM), newline=""), delimiter=delimiter)
        cells = next(filter(any, found), [])
        named = max((i for i, cell in enumerate(cells, 1) if cell), default=0)
        headers.append(Header(cells[:named], delimiter, len(cells), head.startswith(BOM)))
    header = max(headers, key=lambda x: (set(fields) <= set(x.columns), len(x.columns)))
    for field in fields:
        if (times := header.columns.count(field)) != 1:
            raise ValueError(
                f"it has {'more than one' if times else 'no'} column {field!r}; its first row has "
                f"{', '.join(map(repr, header.columns)):.200}. `field=` names that of the text"
            )
    return header


def rows(lines: Iterable[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row below the header, with the row's number as a spreadsheet shows it."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    quoting: Any = csv.QUOTE_MINIMAL if header.is_quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=header.delimiter, quoting=quoting, strict=True)
    width, number, below_header = header.width, 0, False
    try:
        for number, cells in enumerate(reader, 1):
            if not any(cells):
                continue
            if len(cells) != width:
                raise ValueError(f"row {number} has {len(cells)} cells, but the first has {width}")
            if any(cells[len(header.columns) :]):
                raise ValueError(f"row {number} has a cell in a column that has no name")
            if below_header:
                yield number, cells
            below_header = True
    except csv.Error as error:
        raise ValueError(f"the quotation marks of row {number + 1} do not pair: {error}") from None


class _Table(NamedTuple):
    n_rows: int
    digest: int  # a hash of the cells
    has_bare_mark: bool  # whether a cell holds a quotation mark, but does not begin with one


def with_quoting(
    header: Header, lines: Callable[[], AbstractContextManager[Iterable[str]]]
) -> Header:
    """Read a TSV file both ways. Excel and pandas quote its cells, but many programs never do."""

    def read(way: Header) -> _Table | None:
        """What the file holds if it is read in this way, or None if that makes no table."""
        n_rows, digest, has_bare_mark = 0, 0, False
        try:
            with lines() as opened:
                for _, cells in rows(opened, way):
                    n_rows, digest = n_rows + 1, hash((digest, *cells))
                    has_bare_mark = has_bare_mark or any(cell.find('"') > 0 for cell in cells)
        except ValueError:
            return None
        return _Table(n_rows, digest, has_bare_mark)

    bare = header._replace(is_quoted=False)
    as_quoted, as_bare = read(header), read(bare)
    if not as_bare:
        return header
    if as_quoted and as_quoted.n_rows != as_bare.n_rows:
        raise ValueError(
            f"it has {as_quoted.n_rows:,} rows if quotation marks enclose cells, but "
            f"{as_bare.n_rows:,} if they are only text, and nothing says which: save it as CSV or "
            f"JSON Lines"
        )
    return bare if as_bare.has_bare_mark or as_quoted in (None, as_bare) else header


def as_bytes(table: Iterable[Iterable[object]], like: Header) -> bytes:
    """The rows as lines of UTF-8, with the delimiter and the quoting of another table."""
    text = io.StringIO()
    if like.is_quoted:
        csv.writer(text, delimiter=like.delimiter, lineterminator="\n").writerows(table)
    else:
        for row in table:
            cells = ("" if cell is None else re.sub(r"[\t\r\n]", " ", str(cell)) for cell in row)
            text.write("\t".join(cells) + "\n")
    return text.getvalue().encode(errors="replace")
