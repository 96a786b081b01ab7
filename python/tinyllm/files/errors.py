"""Errors that name the file at fault."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

StrPath = str | os.PathLike[str]


class FileError(ValueError):
    """A fault in a file. The message starts with the file's name."""


@contextmanager
def blame(path: StrPath) -> Iterator[None]:
    """Put the file's name in front of any ValueError raised inside the block."""
    try:
        yield
    except FileError:
        raise
    except ValueError as error:
        raise FileError(f"{os.fspath(path)}: {error}") from None


def json_object(data: bytes | str) -> dict[str, Any]:
    """Parse JSON that must be an object, and in which no object may repeat a key."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        members: dict[str, Any] = {}
        for key, value in pairs:
            if key in members:
                raise ValueError(f"the key {key!r} is repeated")
            members[key] = value
        return members

    try:
        parsed = json.loads(data, object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its JSON is damaged ({error})") from None
    if not isinstance(parsed, dict):
        raise ValueError(f"its JSON must be an object, not {type(parsed).__name__}")
    return parsed
