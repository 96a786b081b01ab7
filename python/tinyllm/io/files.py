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


def is_stream(path: StrPath) -> bool:
    """A pipe or a device, which is written to but never replaced."""
    return os.path.exists(path) and not os.path.isfile(path)


@contextmanager
def replacement(path: StrPath) -> Iterator[str]:
    """A new file's name. It takes the place of `path` if the block ends without an error."""
    if is_stream(path):
        yield os.fspath(path)
        return
    target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".tinyllm-{os.urandom(6).hex()}.tmp")
    try:
        open(temporary, "xb").close()
        yield temporary
        with suppress(FileNotFoundError):
            os.chmod(temporary, os.stat(target).st_mode)
        os.replace(temporary, target)
    except BaseException as error:
        with suppress(OSError):
            os.remove(temporary)
        if isinstance(error, OSError) and error.errno and error.filename in (None, temporary):
            error.filename = os.fspath(path)
        raise


@contextmanager
def replacing(path: StrPath, *, durable: bool = True) -> Iterator[BinaryIO]:
    """`replacement`, opened. A `durable` file is on the disk before it is renamed."""
    with replacement(path) as name, open(name, "wb") as file:
        yield file
        if durable and not is_stream(name):
            file.flush()
            os.fsync(file.fileno())


def refuse_overwriting(outputs: Iterable[StrPath], inputs: Iterable[StrPath]) -> None:
    def identity(path: StrPath) -> tuple[int, int]:
        return os.stat(path).st_dev, os.stat(path).st_ino

    sources = set(map(identity, filter(os.path.isfile, inputs)))
    for output in filter(os.path.isfile, outputs):
        if identity(output) in sources:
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
