"""`index.phrases`: the parts of a phrase index, one after another, to be mapped.

MAGIC, and for each part: its sizes (HEADER), then its arrays, each starting at a multiple of 8.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterable
from typing import BinaryIO, NamedTuple

import numpy as np

from tinyllm.arrays.levels import Array
from tinyllm.files.errors import StrPath, blame
from tinyllm.files.mapped import MappedArrays
from tinyllm.files.outputs import writing
from tinyllm.phrases.part import Arrays, Part

MAGIC = b"tinyllm phrases\0"
MAX_CODES = 1 << 30  # in a part
HEADER = struct.Struct("<4I3B5x")  # codes, suffixes, firsts, lines; two item sizes, and the shift


class Lines(NamedTuple):
    """Of one part: where each line or record begins, and its number. The first begins at 0."""

    starts: Array
    numbers: Array


def write_parts(path: StrPath, parts: Iterable[tuple[Arrays, Lines]]) -> int:
    """Write the file, and return its CRC-32."""
    checksum = zlib.crc32(MAGIC)
    with writing(path) as file:
        file.write(MAGIC)
        for (codes, low, high, firsts, shift), (starts, numbers) in parts:
            sizes = len(codes), len(low), len(firsts), len(starts), codes.itemsize, high.itemsize
            header = np.frombuffer(HEADER.pack(*sizes, shift), np.uint8)
            lines = starts.astype("<u4"), numbers.astype("<u4")
            for array in header, codes, low, high, firsts, *lines:
                for data in array.view(np.uint8).data, bytes(-array.nbytes % 8):
                    file.write(data)
                    checksum = zlib.crc32(data, checksum)
            del codes, low, high, array, data  # the next part needs their room
    return checksum


def open_parts(file: BinaryIO) -> list[tuple[Part, Lines]]:
    """Sizes and the small tables are checked. The rest is read only as queries need it."""
    with blame(file.name):
        if file.read(len(MAGIC)) != MAGIC:
            raise ValueError("not a phrase index")
        arrays, parts = MappedArrays(file, len(MAGIC), 8), list[tuple[Part, Lines]]()
        while arrays.next_start < len(arrays.memory) or not parts:
            parts.append(_next_part(arrays, len(parts) + 1))
        arrays.check_size(arrays.next_start)
    return parts


def _next_part(arrays: MappedArrays, number: int) -> tuple[Part, Lines]:
    header = HEADER.unpack(arrays.next("u1", HEADER.size).data)
    n_codes, n_suffixes, n_firsts, n_lines, width, high_width, shift = header
    is_sound = n_suffixes < n_codes <= MAX_CODES + 1 and n_firsts > 1 and n_lines > 0
    if not (is_sound and width in (2, 4) and high_width in (1, 2) and shift < 32):
        raise ValueError(f"damaged: part {number} claims the sizes {header}")
    offset = arrays.next_start
    codes = arrays.next(f">u{width}", n_codes)
    low = arrays.next("<u2", n_suffixes)
    high = arrays.next(f"<u{high_width}", n_suffixes)
    firsts = arrays.next("<i4", n_firsts)
    if firsts[0] or firsts[-1] != n_suffixes or (firsts[1:] < firsts[:-1]).any():
        raise ValueError(f"damaged: the suffixes of part {number} are out of place")
    lines = Lines(arrays.next("<u4", n_lines), arrays.next("<u4", n_lines))
    return Part(Arrays(codes, low, high, firsts, shift), arrays.memory, offset), lines
