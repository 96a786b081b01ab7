"""Tell from a file's name and first bytes what it is."""

import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from tinyllm.files import delimited, parquet
from tinyllm.files.compression import COMPRESSED, HEAD_BYTES, suffixes
from tinyllm.files.errors import blame

JSON_SUFFIXES = ".jsonl", ".ndjson", ".json"

# Formats that are refused. suffix: (how its files begin, the advice that the error gives)
PACKED = {
    ".lz4": (rb"\x04\x22\x4d\x18", "pipe it in: lz4 -dc FILE | tinyllm ... -"),
    ".lzma": (rb"\x5d\x00\x00.{2}\xff{8}", "pipe it in: xz -dc FILE | tinyllm ... -"),
    ".7z": (rb"7z\xbc\xaf\x27\x1c", "pipe it in: 7z e -so FILE | tinyllm ... -"),
    ".zip": (rb"PK\x03\x04", "pipe it in: unzip -p FILE | tinyllm ... -"),
    ".tar": (rb"(?s).{257}ustar(?:  )?\x00", "pipe it in: tar -xOf FILE | tinyllm ... -"),
}
SAFETENSORS = "a safetensors model file"
TABLES = "the tables of a compiled model"
INDEX = "the file of a phrase index"
KENLM = "a KenLM binary model"
ARPA = "an ARPA model"
MODELS = {
    KENLM: rb"\Ammap lm http",
    SAFETENSORS: rb'(?s)\A.{4}\x00{4}\{\s*"',
    INDEX: rb"\Atinyllm phrases\x00",
    TABLES: rb"\Atinyllm tables\x00",
    # Prose may quote ARPA, so the head must also end in entries or in the closing line.
    ARPA: rb"(?s)\\data\\\s+ngram\s+1\s*=.*(\\end\\\s*|(\n *-?\d|-grams:)[^\n]*\n\s*[^\n]*)\Z",
}


@contextmanager
def reading(path: str) -> Iterator[None]:
    """Turn whatever goes wrong with a file's content into a ValueError that names the file."""
    with blame("standard input" if path == "-" else path):
        try:
            yield
        except UnicodeDecodeError as error:
            near = error.object[max(error.start - 20, 0) : error.end + 20]
            raise ValueError(
                f"not {error.encoding} text near {near!r}; name its encoding with `encoding=`"
            ) from None
        except (EOFError, zlib.error, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise ValueError(f"damaged or cut short: {error}") from None


def names_records(path: str) -> bool:
    """Whether the path's suffix is that of JSON Lines, Parquet, CSV or TSV."""
    return suffixes(path)[0] in JSON_SUFFIXES or parquet.is_named(path) or delimited.is_named(path)


def model_kind(head: bytes) -> str | None:
    """Which of MODELS a file that begins with these bytes is, if any."""
    return next((kind for kind, magic in MODELS.items() if re.search(magic, head)), None)


def refuse_packed_input(path: str, head: bytes) -> None:
    """Refuse an input in one of the PACKED formats, or whose decompressed `head` is compressed."""
    for suffix, (magic, way_out) in PACKED.items():
        if suffixes(path)[0] == suffix or re.match(magic, head):
            raise ValueError(f"{suffix} files cannot be read directly; {way_out}")
    if any(re.match(magic, head) for _, magic in COMPRESSED.values()):
        raise ValueError("it is compressed twice; decompress it once first")


def refuse_packed_output(path: str) -> None:
    """Refuse an output whose name asks for one of the PACKED formats."""
    if (suffix := suffixes(path)[0]) in PACKED:
        raise ValueError(f"{path}: {suffix} cannot be written; use {', '.join(COMPRESSED)} or none")


def is_wide(head: bytes) -> bool:
    """Whether text looks like UTF-16 or UTF-32."""
    return head.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" in head[:4] or head.count(0) > 64


def begins_with_record(head: str) -> bool:
    """Whether the first line is a JSON object with a `text` string."""
    line, newline, _ = head.lstrip("\ufeff \t\r\n").partition("\n")
    if not re.match(r'\{.*"text"\s*:\s*"', line):
        return False
    try:
        return isinstance(json.loads(line, parse_int=float).get("text"), str)
    except ValueError, RecursionError:
        return not newline and len(head) >= HEAD_BYTES // 4  # too long to see the end of


def record_keys(head: str) -> list[str]:
    """The keys of the first record, if the text looks like JSON Lines."""
    line, newline, rest = head.lstrip("\ufeff \t\r\n").partition("\n")
    if not re.match(r'\{\s*"', line) or rest.lstrip("\ufeff \t\r\n")[:1] not in ("", "{"):
        return []
    if not newline and len(head) >= HEAD_BYTES // 4:  # too long to see the end of
        return list(dict.fromkeys(re.findall(r'[{,]\s*"([^"\\]*)"\s*:', line)))
    try:
        return list(json.loads(line, parse_int=float))
    except ValueError, RecursionError:
        return []
