"""A field's name may reach into a record, as `meta.text` does, if no key has that very name."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, reduce
from operator import getitem
from typing import Any

MAX_DOTS = 8  # each doubles the ways to read a name


@lru_cache
def routes(field: str) -> list[list[str]]:
    """The ways to read a name as keys, one inside another. Longer keys come first."""
    if field.count(".") > MAX_DOTS:
        return [[field], field.split(".")]
    return list(_routes(field))


def _routes(field: str) -> Iterator[list[str]]:
    yield [field]
    for dot in reversed(range(len(field))):
        if field[dot] == ".":
            yield from ([field[:dot], *rest] for rest in _routes(field[dot + 1 :]))


def reach(record: Any, field: str) -> Any:
    """The field's value. Raises KeyError if the record has none."""
    for route in routes(field):
        with suppress(KeyError, TypeError):
            return reduce(getitem, route, record)
    raise KeyError(field)
