"""A compiled model's tables: one file that opens by memory map, with nothing left to compute.

    MAGIC, u32 version, u32 length of the header, u32 CRC-32 of the header, the header (JSON),
    then the arrays, little-endian, each starting at a multiple of 64.

`layouts` says which arrays those are. A change to them, or to how grams are hashed or packed, needs
a new VERSION.
"""

from __future__ import annotations

import json
import struct
import zlib
from typing import Any, BinaryIO

import numpy as np

from tinyllm.arrays.levels import Array
from tinyllm.arrays.tables import Tables
from tinyllm.files.checksums import write_checksummed
from tinyllm.files.errors import StrPath, blame, json_object
from tinyllm.files.mapped import MappedArrays, aligned_bytes
from tinyllm.formats import layouts
from tinyllm.lm.kneser_ney import Discounts
from tinyllm.lm.ngram import MAX_ORDER, MAX_VOCAB_SIZE, checked_int

MAGIC = b"tinyllm tables\0\0"
VERSION = 2
ALIGNMENT = 64
MAX_HEADER_BYTES = 1 << 16
_PREFIX = struct.Struct("<16s3I")


def write_tables(path: StrPath, tables: Tables) -> int:
    return write_arrays(path, layouts.laid_out(tables), tables.vocab_size, tables.estimated)


def write_arrays(
    path: StrPath, contents: layouts.Contents, vocab_size: int, estimated: list[Discounts | None]
) -> int:
    """Write the file, and return its CRC-32."""
    header = json.dumps(
        contents.fields | {"vocab_size": vocab_size, "discounts": estimated}
    ).encode()
    opening = _PREFIX.pack(MAGIC, VERSION, len(header), zlib.crc32(header)) + header
    arrays = (map(_little_endian, blocks) for blocks in contents.arrays)
    return write_checksummed(path, aligned_bytes(opening, arrays, ALIGNMENT))


def _little_endian(block: Array) -> Array:
    return np.asarray(block, block.dtype.newbyteorder("<"))


def open_tables(file: BinaryIO) -> Tables:
    """Check the version, the header and the size. The arrays are read only as queries need them."""
    with blame(file.name):
        version, text = _checked_header(file.read(MAX_HEADER_BYTES))
        arrays = MappedArrays(file, _PREFIX.size + len(text), ALIGNMENT)
        header = json_object(text)
        size = checked_int("vocab_size", header.get("vocab_size"), 1, MAX_VOCAB_SIZE)
        levels, discounts = header.get("levels"), header.get("discounts")
        if not (
            isinstance(levels, list)
            and isinstance(discounts, list)
            and 1 <= len(levels) <= MAX_ORDER
            and len(discounts) in (0, len(levels))
            and all(map(_are_discounts, discounts))
        ):
            raise ValueError(layouts.UNDESCRIBED)
        trie, probs, gammas = layouts.read(version, size, header, arrays.next)
        arrays.check_size(arrays.end)
    return Tables(trie, probs, gammas, [d and tuple(d) for d in discounts])


def _checked_header(head: bytes) -> tuple[int, bytes]:
    if len(head) < _PREFIX.size or not head.startswith(MAGIC):
        raise ValueError(f"not the tables of a compiled model: it begins with {head[:16]!r}")
    _, version, length, checksum = _PREFIX.unpack_from(head)
    if not 1 <= version <= VERSION:
        raise ValueError(f"its format is version {version}, but this release reads 1 to {VERSION}")
    text = head[_PREFIX.size :][:length]
    if zlib.crc32(text) != checksum:
        raise ValueError(f"its header of {length} bytes fails its checksum")
    return version, text


def _are_discounts(value: Any) -> bool:
    return value is None or (isinstance(value, list) and list(map(type, value)) == [float] * 3)
