"""Documents as a file holds them: plain lines, the records of JSON Lines, or rows of Parquet."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tinyllm.files import parquet
from tinyllm.files.fields import reach

Text = Any  # a str; a model of bytes also takes bytes

# On short lines, twice as fast as `json.loads`. `int` would refuse a number of many digits.
_raw_decode = json.JSONDecoder(parse_int=float).raw_decode


class Records(NamedTuple):
    """Consecutive lines or rows of a file, each of them one document."""

    numbers: Iterable[int]  # of the lines, from 1
    lines: list[Text]
    texts: list[Text]
    objects: list[Any]  # of JSON Lines; None for a malformed record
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


def parse_records(numbers: Iterable[int], lines: list[str], field: str, lenient: bool) -> Records:
    """Parse JSON Lines. A malformed record is an error, or if `lenient` has an empty text."""
    kept = list[int]()
    malformed = []
    records = Records([], [], [], [])
    is_nested = "." in field
    for number, line in zip(numbers, lines):
        line = line.strip(" \t\r\ufeff")
        if not line:
            continue
        try:
            record, end = _raw_decode(line)
            text = reach(record, field) if is_nested else record[field]
            text = text if end == len(line) else None
            if not line.isascii():
                line.encode()  # which fails if the file had bytes that are not text
        except ValueError, LookupError, TypeError, RecursionError:
            record = text = None
        if not isinstance(text, str):
            if not lenient:
                raise ValueError(f"line {number} {_fault(line, field)}")
            record, text = None, ""
            malformed.append(len(kept))
        kept.append(number)
        records.lines.append(line)
        records.texts.append(text)
        records.objects.append(record)
    return records._replace(numbers=kept, malformed=malformed)


def from_rows(first: int, rows: parquet.Rows, field: str, lenient: bool) -> Records:
    """Rows of Parquet as records, numbered from `first`. A row without text is malformed."""
    texts = parquet.values(rows, field)
    if bytes in map(type, texts):  # older writers do not mark their text as such
        texts = [text.decode() if isinstance(text, bytes) else text for text in texts]
    malformed = [i for i, text in enumerate(texts) if type(text) is not str]
    for i in malformed:
        if not lenient:
            raise ValueError(
                f"row {first + i} has {texts[i]!r:.40} in {field!r}, and not a string. "
                f"`field=` names the column of the text"
            )
        texts[i] = ""
    return Records(range(first, first + len(texts)), texts, texts, [], malformed, rows)


def _fault(line: str, field: str) -> str:
    """What is wrong with a malformed line, for its error."""
    if re.search("[\udc80-\udcff]", line):
        return "has bytes that are not text; name the file's encoding with `encoding=`"
    return (
        f"is not a JSON object with a string in {field!r}: {line!r:.60}. "
        f"JSON Lines has one object on each line, and `field=` names its text"
    )
