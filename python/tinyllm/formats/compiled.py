"""A compiled model's tables: one file that opens by memory map, with nothing left to compute.

    MAGIC, u32 version, u32 length of the header, u32 CRC-32 of the header, the header (JSON),
    then the arrays in the order of `_layout`, little-endian, each starting at a multiple of 64.

A change to this layout, or to the hash of `index`, needs a new VERSION.
"""

from __future__ import annotations

import json
import mmap
import os
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from tinyllm.arrays.index import SEEDS, SHARD, DenseIndex, PerfectHash
from tinyllm.arrays.tables import Tables
from tinyllm.arrays.trie import Trie
from tinyllm.files.errors import StrPath, blame, json_object
from tinyllm.files.outputs import writing
from tinyllm.lm.kneser_ney import Discounts
from tinyllm.lm.ngram import MAX_ORDER, MAX_VOCAB_SIZE, checked_int

MAGIC = b"tinyllm tables\0\0"
VERSION = 1
ALIGNMENT = 64
MAX_HEADER_BYTES = 1 << 16
_PREFIX = struct.Struct("<16s3I")


def _layout(levels: list[Any]) -> Iterator[tuple[str, int]]:
    """The dtype and length of each array. A level is [nodes, slots, seed], where a dense index has
    no seed and no pilots."""
    yield "<f8", 2  # probs of order 0
    below = 2
    for nodes, slots, seed in levels:
        pilots = 0 if seed is None else slots
        # The gammas of the histories, then keys, probs, slots and pilots.
        yield from zip(("<f8", "<i8", "<f8", "<i4", "<i2"), (below, nodes, nodes, slots, pilots))
        below = nodes


def write_tables(path: StrPath, tables: Tables) -> int:
    """Write the file, and return its CRC-32."""
    arrays: list[Any] = [tables.probs[0]]
    levels = []
    for k in range(1, tables.order + 1):
        keys, index = tables.trie.keys[k], tables.trie.indexes[k]
        pilots, seed = (index.pilots, index.seed) if isinstance(index, PerfectHash) else ((), None)
        arrays += [tables.gammas[k - 1], keys, tables.probs[k], index.slots, pilots]
        levels.append([len(keys), len(index.slots), seed])
    fields = {"vocab_size": tables.trie.vocab_size, "levels": levels, "discounts": tables.estimated}
    header = json.dumps(fields).encode()
    parts: list[Any] = [_PREFIX.pack(MAGIC, VERSION, len(header), zlib.crc32(header)) + header]
    parts += [np.asarray(array, dtype) for array, (dtype, _) in zip(arrays, _layout(levels))]
    checksum = 0
    with writing(path) as file:
        for part in parts:
            for data in bytes(-file.tell() % ALIGNMENT), part:
                file.write(data)
                checksum = zlib.crc32(data, checksum)
    return checksum


def open_tables(file: BinaryIO) -> Tables:
    """Check the version, the header and the size. The arrays are read only as queries need them."""
    with blame(file.name):
        size = os.fstat(file.fileno()).st_size
        header = _checked_header(file.read(MAX_HEADER_BYTES))
        vocab_size, levels, discounts = _parse_header(header)
        end, places = _PREFIX.size + len(header), []
        for dtype, length in _layout(levels):
            start = end + -end % ALIGNMENT
            places.append((dtype, length, start))
            end = start + length * np.dtype(dtype).itemsize
        if end != size:
            raise ValueError(f"cut short or damaged: it has {size} bytes, but should have {end}")
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    arrays: Iterator[Any] = (np.frombuffer(memory, *place) for place in places)
    trie, all_probs, all_gammas = Trie(vocab_size), [next(arrays)], []
    for (*_, seed), gammas, keys, probs, slots, pilots in zip(levels, *[arrays] * 5):
        trie.add_level(
            keys, DenseIndex(slots) if seed is None else PerfectHash(slots, pilots, seed)
        )
        all_probs.append(probs)
        all_gammas.append(gammas)
    return Tables(trie, all_probs, all_gammas, discounts)


def _checked_header(head: bytes) -> bytes:
    if len(head) < _PREFIX.size or not head.startswith(MAGIC):
        raise ValueError(f"not the tables of a compiled model: it begins with {head[:16]!r}")
    _, version, length, checksum = _PREFIX.unpack_from(head)
    if version != VERSION:
        raise ValueError(f"its format is version {version}, but this release reads {VERSION}")
    text = head[_PREFIX.size :][:length]
    if zlib.crc32(text) != checksum:
        raise ValueError(f"its header of {length} bytes fails its checksum")
    return text


def _parse_header(text: bytes) -> tuple[int, list[Any], list[Discounts | None]]:
    match json_object(text):
        case {"vocab_size": size, "levels": list(levels), "discounts": list(discounts)} if (
            1 <= len(levels) <= MAX_ORDER
            and all(map(_is_level, levels))
            and len(discounts) in (0, len(levels))
            and all(map(_are_discounts, discounts))
        ):
            size = checked_int("vocab_size", size, 1, MAX_VOCAB_SIZE)
            return size, levels, [d and tuple(d) for d in discounts]
    raise ValueError(f"its header does not describe a model: {text[:80]!r}")


def _is_level(level: Any) -> bool:
    match level:
        case [int(nodes), int(slots), None]:
            return nodes > 0 and slots > 0
        case [int(nodes), int(slots), int(seed)]:
            return nodes > 0 and slots > 0 and slots % SHARD == 0 and 0 <= seed < SEEDS
    return False


def _are_discounts(value: Any) -> bool:
    return value is None or (isinstance(value, list) and list(map(type, value)) == [float] * 3)
