"""Open a user's file, decompressed, and tell from its first bytes what it is."""

from __future__ import annotations

import importlib
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from tinyllm.io.files import blame

HEAD_BYTES = 1 << 16

# suffix: (the module that opens it, how its files begin)
COMPRESSED = {
    ".gz": ("gzip", rb"\x1f\x8b\x08"),
    ".bz2": ("bz2", rb"BZh[1-9]1AY&SY"),
    ".xz": ("lzma", rb"\xfd7zXZ\x00"),
}
# suffix: (how its files begin, the way out)
PACKED = {
    ".zst": (rb"\x28\xb5\x2f\xfd", "pipe it in: zstd -dc FILE | tinyllm ... -"),
    ".zip": (rb"PK\x03\x04", "pipe it in: unzip -p FILE | tinyllm ... -"),
    ".tar": (rb"(?s).{257}ustar[\x00 ]", "pipe it in: tar -xOf FILE | tinyllm ... -"),
    ".parquet": (rb"PAR1\x15", "export its text column as JSON Lines"),
}
SAFETENSORS = "a safetensors model file"
ARPA = "an ARPA model"
MODELS = {
    "a KenLM binary model": rb"\Ammap lm http",
    SAFETENSORS: rb'(?s)\A.{4}\x00{4}\{\s*"',
    "the tables of a compiled model": rb"\Atinyllm tables\x00",
    # Prose may quote ARPA, so the head must also end in entries or in the closing line.
    ARPA: rb"(?s)\\data\\\s+ngram\s+1\s*=.*(\\end\\\s*|(\n *-?\d|-grams:)[^\n]*\n\s*[^\n]*)\Z",
}


def suffixes(path: str) -> tuple[str, str]:
    """The suffix that names the format, and the one that names the compression, if any."""
    stem, last = os.path.splitext(path.lower())
    return (os.path.splitext(stem)[1], last) if last in COMPRESSED else (last, "")


@contextmanager
def open_bytes(path: str) -> Iterator[io.BufferedReader[Any]]:
    """A stream whose `peek` sees HEAD_BYTES ahead, even on a pipe. `-` is standard input."""
    with ExitStack() as stack:
        source: Any = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
        stream = io.BufferedReader(source, HEAD_BYTES)
        for suffix, (module, magic) in COMPRESSED.items():
            if suffix == suffixes(path)[1] or re.match(magic, stream.peek()):
                stream = io.BufferedReader(importlib.import_module(module).open(stream), HEAD_BYTES)
                break
        yield stack.enter_context(stream)


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Turn whatever goes wrong with a file's content into a ValueError that names the file."""
    import lzma

    with blame("standard input" if path == "-" else path):
        try:
            yield
        except UnicodeDecodeError as error:
            near = error.object[max(error.start - 20, 0) : error.end + 20]
            raise ValueError(
                f"not {error.encoding} text near {near!r}; name its encoding with --encoding"
            ) from None
        except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise ValueError(f"damaged or cut short: {error}") from None


def compressor(path: str) -> Callable[[bytes], bytes]:
    """What the path's suffix asks for. Parts compressed one by one make a valid file together."""
    form, suffix = suffixes(path)
    if form in PACKED:
        raise ValueError(f"{path}: {form} cannot be written; use {', '.join(COMPRESSED)} or none")
    if not suffix:
        return bytes
    compress = importlib.import_module(COMPRESSED[suffix][0]).compress
    return partial(compress, compresslevel=4, mtime=0) if suffix == ".gz" else partial(compress)


def model_kind(head: bytes) -> str | None:
    return next((kind for kind, magic in MODELS.items() if re.search(magic, head)), None)


def refuse_packed(path: str, head: bytes) -> None:
    for suffix, (magic, way_out) in PACKED.items():
        if suffixes(path)[0] == suffix or re.match(magic, head):
            raise ValueError(f"{suffix} files cannot be read directly; {way_out}")


def begins_with_record(head: str) -> bool:
    """Whether the first line is a JSON object with a `text` string."""
    line, newline, _ = head.lstrip("\ufeff \t\r\n").partition("\n")
    if not re.match(r'\{.*"text"\s*:\s*"', line):
        return False
    try:
        return isinstance(json.loads(line).get("text"), str)
    except (ValueError, RecursionError):
        return not newline and len(head) >= HEAD_BYTES // 4  # too long to see the end of
