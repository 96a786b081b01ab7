"""Find a record's fields by name, and join their texts.

`meta.text` reaches inside `meta`, unless it is itself a key. `messages.content` reaches through a
list: it is the `content` of each of the `messages`.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any


def routes(field: str) -> list[list[str]]:
    """The two ways to read a name: as one key, or as keys one inside another."""
    return [[field], field.split(".")]


def reach(record: Any, field: str) -> Any:
    """The field's value. Raises KeyError if the record has none."""
    for route in routes(field) if isinstance(record, dict) else []:
        with suppress(KeyError):
            return follow(record, route)
    raise KeyError(field)


def follow(value: Any, route: Sequence[str]) -> Any:
    """What these keys lead to. Of a list, it is a list with the value of each item that has one."""
    if not route or value is None:
        return value
    if isinstance(value, dict):
        return follow(value[route[0]], route[1:])
    if not isinstance(value, list):
        raise KeyError(route[0])
    found = []
    for item in value:
        with suppress(KeyError):
            found.append(follow(item, route))
    if value and not found:
        raise KeyError(route[0])
    return found


def joined_text(values: Sequence[Any]) -> str | None:
    """The strings in these values of a record's fields, with a newline between each two.

    A null among them is skipped. The result is None if all are null, or if any is not text.
    """
    leaves = [leaf for leaf in _leaves(list(values)) if leaf is not None]
    if all(value is None for value in values) or not set(map(type, leaves)) <= {str, bytes}:
        return None
    # Older writers of Parquet do not mark their text as such.
    return "\n".join([leaf if isinstance(leaf, str) else leaf.decode() for leaf in leaves])


def _leaves(values: list[Any]) -> Iterator[Any]:
    for value in values:
        yield from _leaves(value) if isinstance(value, list) else [value]
