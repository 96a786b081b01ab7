"""Find a record's field by name. `meta.text` reaches inside `meta`, unless it is itself a key."""

from contextlib import suppress
from functools import reduce
from operator import getitem
from typing import Any


def routes(field: str) -> list[list[str]]:
    """The two ways to read a name: as one key, or as keys one inside another."""
    return [[field], field.split(".")]


def reach(record: Any, field: str) -> Any:
    """The field's value. Raises KeyError if the record has none."""
    for route in routes(field):
        with suppress(KeyError, TypeError):
            return reduce(getitem, route, record)
    raise KeyError(field)
