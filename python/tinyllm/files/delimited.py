"""CSV and TSV, as spreadsheets save them. The first row names the columns."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tinyllm.files.compression import suffixes

DELIMITERS = {".csv": ",", ".tsv": "\t"}
MAX_CELL = 2**31 - 1  # characters. The csv module's own limit is below the size of many a document.


class Header(NamedTuple):
    """A table's first row."""

    columns: list[str]
    delimiter: str


def is_named(path: str) -> bool:
    """Whether the path's suffix says CSV or TSV."""
    return suffixes(path)[0] in DELIMITERS


def header_of(path: str, head: str, fields: Sequence[str]) -> Header:
    """The header of a file that begins with `head`. It must have each of the `fields` once."""
    # Where the decimal sign is a comma, spreadsheets write CSV with semicolons.
    delimiters = ",;" if suffixes(path)[0] == ".csv" else "\t"
    headers = []
    for delimiter in delimiters:
        found = csv.reader(io.StringIO(head, newline=""), delimiter=delimiter)
        headers.append(Header(next(filter(any, found), []), delimiter))
    header = max(headers, key=lambda x: (set(fields) <= set(x.columns), len(x.columns)))
    for field in fields:
        if (times := header.columns.count(field)) != 1:
            raise ValueError(
                f"it has {'more than one' if times else 'no'} column {field!r}; its first row has "
                f"{', '.join(map(repr, header.columns)):.200}. `field=` names that of the text"
            )
    return header


def rows(
    lines: Iterable[str], header: Header, *, quoted: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row below the header, with the row's number as a spreadsheet shows it.

    Unless the file is `quoted`, a quotation mark is a character like any other.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    quoting: Any = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=header.delimiter, quoting=quoting, strict=True)
    width, number, below_header = len(header.columns), 0, False
    try:
        for number, cells in enumerate(reader, 1):
            if not any(cells):
                continue
            if len(cells) != width:
                raise ValueError(f"row {number} has {len(cells)} cells, but the first has {width}")
            if header.delimiter == "\t" and any(_holds_rows(cell, width) for cell in cells):
                raise ValueError(f"row {number} opens a quotation that only a later row closes")
            if below_header:
                yield number, cells
            below_header = True
    except csv.Error as error:
        raise ValueError(f"the quotation marks of row {number + 1} do not pair: {error}") from None


def _holds_rows(cell: str, width: int) -> bool:
    """Whether a cell has just the tabs that it would have if its lines were rows of the table."""
    return "\t" in cell and cell.count("\t") == cell.count("\n") * (width - 1)


def as_bytes(table: Iterable[Iterable[object]], delimiter: str) -> bytes:
    """The rows as UTF-8 text, with CRLF after each, as the standard for CSV has it."""
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(table)
    return text.getvalue().encode(errors="replace")
