"""Documents as a file holds them: plain lines, the records of JSON Lines, or rows of a table."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tinyllm.files import parquet
from tinyllm.files.fields import joined_text, reach

Text = Any  # a str; a model of bytes also takes bytes

# On short lines, twice as fast as `json.loads`. `int` would refuse a number of many digits.
_raw_decode = json.JSONDecoder(parse_int=float).raw_decode
_encode = json.JSONEncoder(ensure_ascii=False).encode


class Records(NamedTuple):
    """Consecutive lines or rows of a file, each of them one document."""

    numbers: Iterable[int]  # of the lines, from 1
    lines: list[Text]
    texts: list[Text]
    objects: list[Any]  # of JSON Lines or CSV; None for a malformed record
    malformed: Sequence[int] = ()  # the positions of the malformed records
    rows: parquet.Rows | None = None

    def values(self, field: str) -> list[Any]:
        """Each record's value of a field other than the text."""
        if self.rows is not None:
            return parquet.values(self.rows, field)
        values = []
        for number, line, record in zip(self.numbers, self.lines, self.objects):
            try:
                value = reach(record, field)
            except KeyError:
                raise ValueError(f"line {number} has no field {field!r}") from None
            # Its integers were read as floats, which would round a long id.
            values.append(value if isinstance(value, str) else reach(json.loads(line), field))
        return values


def parse_records(
    numbers: Iterable[int], lines: list[str], fields: Sequence[str], lenient: bool
) -> Records:
    """Parse JSON Lines. A malformed record is an error, or if `lenient` has an empty text."""
    kept = list[int]()
    malformed = []
    records = Records([], [], [], [])
    only = fields[0] if len(fields) == 1 else None
    for number, line in zip(numbers, lines):
        line = line.strip(" \t\r\ufeff")
        if not line:
            continue
        try:
            record, end = _raw_decode(line)
            text = record.get(only)
            if type(text) is not str:  # anything but the usual case
                text = joined_text([reach(record, field) for field in fields])
            text = text if end == len(line) else None
            if not line.isascii():
                line.encode()  # which fails if the file had bytes that are not text
        except ValueError, LookupError, AttributeError, RecursionError:
            record = text = None
        if not isinstance(text, str):
            if not lenient:
                raise ValueError(f"line {number} {_fault(line, fields)}")
            record, text = None, ""
            malformed.append(len(kept))
        kept.append(number)
        records.lines.append(line)
        records.texts.append(text)
        records.objects.append(record)
    return records._replace(numbers=kept, malformed=malformed)


def from_rows(first: int, rows: parquet.Rows, fields: Sequence[str], lenient: bool) -> Records:
    """Rows of Parquet as records, numbered from `first`. A row without text is malformed."""
    columns = [parquet.values(rows, field) for field in fields]
    texts = columns[0]
    if len(fields) > 1 or set(map(type, texts)) != {str}:
        texts = list(map(joined_text, zip(*columns)))
    malformed = [i for i, text in enumerate(texts) if text is None]
    for i in malformed:
        if not lenient:
            found = (f"{column[i]!r:.40} in {field!r}" for column, field in zip(columns, fields))
            raise ValueError(
                f"row {first + i} has {' and '.join(found)}, and not a string. "
                f"`field=` names the column of the text"
            )
        texts[i] = ""
    return Records(range(first, first + len(texts)), texts, texts, [], malformed, rows)


def from_cells(rows: list[tuple[int, dict[str, str]]], fields: Sequence[str]) -> Records:
    """Numbered rows of CSV as records. Their lines are JSON, in which every value is a string."""
    numbers, objects = [number for number, _ in rows], [record for _, record in rows]
    texts = ["\n".join([record[field] for field in fields]) for record in objects]
    return Records(numbers, list(map(_encode, objects)), texts, objects)


def _fault(line: str, fields: Sequence[str]) -> str:
    """What is wrong with a malformed line, for its error."""
    if re.search("[\udc80-\udcff]", line):
        return "has bytes that are not text; name the file's encoding with `encoding=`"
    named = " and ".join(map(repr, fields))
    return (
        f"is not a JSON object with a string in {named}: {line!r:.60}. "
        f"JSON Lines has one object on each line, and `field=` names its text"
    )
