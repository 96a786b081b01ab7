"""Documents as a file holds them: plain lines, or the records of JSON Lines."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

Text = Any  # a str; a model of bytes also takes bytes

# On short lines, twice as fast as `json.loads`. `int` would refuse a number of many digits.
_raw_decode = json.JSONDecoder(parse_int=float).raw_decode


class Records(NamedTuple):
    """Consecutive lines of a file, each of them one document."""

    numbers: Iterable[int]  # of the lines, from 1
    lines: list[Text]
    texts: list[Text]
    objects: list[Any]  # empty for plain lines; None for a malformed record


def parse_records(numbers: Iterable[int], lines: list[str], field: str, lenient: bool) -> Records:
    """A malformed record is an error, unless `lenient`, which gives it an empty text."""
    kept, records = [], Records([], [], [], [])
    for number, line in zip(numbers, lines):
        line = line.strip(" \t\r\ufeff")
        if not line:
            continue
        try:
            record, end = _raw_decode(line)
            text = record[field] if end == len(line) else None
            if not line.isascii():
                line.encode()  # which fails if the file had bytes that are not text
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
        return "has bytes that are not text; name the file's encoding with `encoding=`"
    return (
        f"is not a JSON object with a string in {field!r}: {line!r:.60}. "
        f"JSON Lines has one object on each line, and `field=` names its text"
    )
