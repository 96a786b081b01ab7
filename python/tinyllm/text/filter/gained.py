"""Add fields to a batch of documents, and leave all that they already have as it is."""

import json
from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from tinyllm.common.array_types import Mask
from tinyllm.common.printing import json_numbers
from tinyllm.files import parquet
from tinyllm.files.records import Records, Text


class Gained(NamedTuple):
    """The fields that the records of an output gain."""

    types: dict[str, str]  # each field's name, and its type in Parquet
    way_out: str = ""  # what to do if a record already has one of them


def documents_with(
    records: Records, wanted: Mask, as_json: bool, gained: Gained, values: Sequence[Any]
) -> bytes | parquet.Rows:
    """The `wanted` documents, as lines or as rows. Plain lines stay plain, unless `as_json`.

    `values` has an array or a list for each of the first fields of `gained`, with an entry for each
    wanted document.
    """
    columns = dict(zip(gained.types, values))
    if records.rows is not None:
        rows = parquet.only(records.rows, wanted)
        for name, column in columns.items():
            missing = ~np.isfinite(column) if isinstance(column, np.ndarray) else None
            rows = rows.append_column(
                name, parquet.arrow().array(column, gained.types[name], mask=missing)
            )
        return rows
    is_wanted = wanted.tolist()
    lines = list(compress(records.lines, is_wanted))
    if records.objects:
        objects = list(compress(records.objects, is_wanted))
        _refuse_clash(list(compress(records.numbers, is_wanted)), objects, gained)
        extended = _extended(lines, columns)
        lines = [old if x is None else new for old, new, x in zip(lines, extended, objects)]
    elif as_json:
        lines = _extended(list(map(_as_object, lines)), columns)
    if lines and isinstance(lines[0], str):
        return "\n".join([*lines, ""]).encode(errors="surrogateescape")
    return b"\n".join([*lines, b""])


def _extended(lines: list[str], columns: dict[str, Any]) -> list[str]:
    """Objects of JSON with more fields. Appending them as text keeps the others exactly."""
    if not columns:
        return lines
    keys = (json.dumps(name).replace("%", "%%") for name in columns)
    template = "%s" + "".join(f", {key}: %s" for key in keys) + "}"
    opened = [line[:-1] for line in lines]
    return list(map(template.__mod__, zip(opened, *map(_as_json, columns.values()))))


def _as_json(column: Any) -> list[str]:
    if isinstance(column, np.ndarray):
        return json_numbers(column)
    return [json.dumps(value, ensure_ascii=False) for value in column]


def _as_object(line: Text) -> str:
    text = line if isinstance(line, str) else line.decode()
    return f'{{"text": {json.encoder.encode_basestring(text)}}}'


def _refuse_clash(numbers: list[int], objects: list[Any], gained: Gained) -> None:
    """Refuse a record that already has one of the fields that it would gain."""
    names = set(gained.types)
    if not names or names.isdisjoint(set().union(*filter(None, objects))):
        return
    for number, record in zip(numbers, objects):
        if clashes := names.intersection(record or ()):
            raise ValueError(
                f"line {number} already has the field {min(clashes)!r}; {gained.way_out}"
            )
