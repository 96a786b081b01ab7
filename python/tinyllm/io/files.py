"""What every reader and writer of files shares: atomic replacement, and errors that name a file."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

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


@contextmanager
def replacing(path: StrPath) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only when the block has ended without an error."""
    if os.path.exists(path) and not os.path.isfile(path):
        with open(path, "wb") as stream:  # a pipe or a device, which must not be replaced
            yield stream
        return
    target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".tinyllm-{os.urandom(6).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            with suppress(FileNotFoundError):
                os.chmod(temporary, os.stat(target).st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException as error:
        with suppress(OSError):
            os.remove(temporary)
        if isinstance(error, OSError) and error.errno and error.filename in (None, temporary):
            error.filename = os.fspath(path)
        raise


def refuse_overwriting(outputs: Iterable[StrPath], inputs: Iterable[StrPath]) -> None:
    sources = [path for path in inputs if os.path.exists(path)]
    for output in filter(os.path.exists, outputs):
        if any(os.path.samefile(output, source) for source in sources):
            raise ValueError(f"{os.fspath(output)} is also an input; choose another output")


def json_object(data: bytes | str) -> dict[str, Any]:
    """Parse JSON that must be an object, and in which no object may repeat a key."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if key in found:
                raise ValueError(f"the key {key!r} is repeated")
            found[key] = value
        return found

    try:
        parsed = json.loads(data, object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its JSON is damaged ({error})") from None
    if not isinstance(parsed, dict):
        raise ValueError(f"its JSON must be an object, not {type(parsed).__name__}")
    return parsed
