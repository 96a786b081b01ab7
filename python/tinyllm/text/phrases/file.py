"""The file `index.phrases`, which holds the parts of a phrase index and is read by memory map.

After MAGIC, each part has a HEADER, its `Arrays` and its `Lines`. Each array starts at a multiple
of ALIGNMENT.
"""

import struct
from collections.abc import Iterable
from itertools import chain, starmap
from typing import BinaryIO, NamedTuple

import numpy as np

from tinyllm.common.array_types import Array
from tinyllm.files.checksums import write_checksummed
from tinyllm.files.errors import StrPath, blame
from tinyllm.files.mapped_arrays import MappedArrays, aligned_bytes
from tinyllm.text.phrases.search import Arrays, IndexPart

MAGIC = b"tinyllm phrases\0"
ALIGNMENT = 8
MAX_CODES = 1 << 30  # in a part
# The numbers of codes, suffixes, firsts and lines; the item sizes of `codes` and `high`; the shift.
HEADER = struct.Struct("<4I3B5x")


class Lines(NamedTuple):
    """Where each line or record of a part begins, and its number. The first begins at 0."""

    starts: Array
    numbers: Array


def write_parts(path: StrPath, parts: Iterable[tuple[Arrays, Lines]]) -> int:
    """Write the file, and return its CRC-32."""
    # No name holds on to a part once it is written, because the next one needs its room.
    arrays = chain.from_iterable(starmap(_arrays, parts))
    ending: list[Array] = []  # an array of nothing, so that the last one is padded too
    return write_checksummed(path, aligned_bytes(MAGIC, chain(arrays, [ending]), ALIGNMENT))


def _arrays(part: Arrays, lines: Lines) -> list[list[Array]]:
    """A part's header and arrays in the file's order, each as a list of one block."""
    codes, low, high, firsts, shift = part
    sizes = len(codes), len(low), len(firsts), len(lines.starts)
    header = np.frombuffer(HEADER.pack(*sizes, codes.itemsize, high.itemsize, shift), np.uint8)
    starts, numbers = lines.starts.astype("<u4"), lines.numbers.astype("<u4")
    return [[array] for array in (header, codes, low, high, firsts, starts, numbers)]


def open_parts(file: BinaryIO) -> list[tuple[IndexPart, Lines]]:
    """Map the file's parts. Only sizes and `firsts` are checked now; queries read the rest."""
    with blame(file.name):
        if file.read(len(MAGIC)) != MAGIC:
            raise ValueError("not a phrase index")
        arrays, parts = MappedArrays(file, len(MAGIC), ALIGNMENT), list[tuple[IndexPart, Lines]]()
        while arrays.next_start < len(arrays.memory) or not parts:
            parts.append(_next_part(arrays, len(parts) + 1))
        arrays.check_size(arrays.next_start)
    return parts


def _next_part(arrays: MappedArrays, number: int) -> tuple[IndexPart, Lines]:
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
    return IndexPart(Arrays(codes, low, high, firsts, shift), arrays.memory, offset), lines
