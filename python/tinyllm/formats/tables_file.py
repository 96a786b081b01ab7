"""A compiled model's tables: one file that opens by memory map, with nothing left to compute.

    MAGIC, u32 version, u32 length of the header, u32 CRC-32 of the header, the header (JSON),
    then the arrays, little-endian, each starting at a multiple of 64.

`layouts` says which arrays those are. A change to them, or to how grams are hashed or packed, needs
a new VERSION.
"""

from __future__ import annotations

import json
import math
import struct
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tinyllm.arrays.bits import PADDING, Bits, bytes_for
from tinyllm.arrays.by_order import ByOrder
from tinyllm.arrays.packed_trie import BandLayout, PackedOrder, PackedTrie, n_bands
from tinyllm.arrays.perfect_hash import slots_for
from tinyllm.arrays.rounding import EXACT_ORDERS, MAX_BITS, MIN_BITS, Rounded
from tinyllm.arrays.symbols import BREAK, START
from tinyllm.arrays.tables import Discounts, Tables, Values
from tinyllm.arrays.trie import MAX_ROWS, MULTIPLIERS, Trie, first_gram
from tinyllm.common.arguments import MAX_ORDER, MAX_VOCAB_SIZE, checked_int
from tinyllm.common.array_types import Array
from tinyllm.common.memory import require_memory
from tinyllm.files.checksums import write_checksummed
from tinyllm.files.errors import StrPath, blame, json_object
from tinyllm.files.mapped_arrays import MappedArrays, aligned_bytes

MAGIC = b"tinyllm tables\0\0"
VERSION = 2
ALIGNMENT = 64
MAX_HEADER_BYTES = 1 << 16
_PREFIX = struct.Struct("<16s3I")


def write_tables(path: StrPath, tables: Tables) -> int:
    return write_arrays(path, laid_out(tables), tables.vocab_size, tables.estimated)


def write_arrays(
    path: StrPath, contents: Contents, vocab_size: int, estimated: list[Discounts | None]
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
            raise ValueError(UNDESCRIBED)
        trie, probs, gammas = read(version, size, header, arrays.next)
        arrays.check_size(arrays.end)
    tables = Tables(trie, probs, gammas, [d and tuple(d) for d in discounts])
    tables.is_unverified = True  # until its directory has compared the checksum
    return tables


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


# Which arrays a file of tables holds: exact ones, quantized ones, or those of version 1.
#
# Each reader gets the header, and a function that maps the next array given its dtype and length.

Blocks = Iterable[Array]  # one array of the file, which need not be in memory all at once
NextArray = Callable[[str, int], Array]
Parts = tuple[Trie | PackedTrie, Values, Values]  # with the probabilities and the gammas

UNDESCRIBED = "its header does not describe a model"


class Contents(NamedTuple):
    """The header's fields, and the arrays in the order in which they are read back."""

    fields: dict[str, Any]
    arrays: list[Blocks]


class RoundedArrays(NamedTuple):
    exact: Blocks
    levels: Array
    codes: Blocks
    errors: list[float]


def exact_layout(
    *,
    sizes: list[int],
    moduli: list[int],
    seed: int,
    has_suffixes: bool,
    **arrays: Blocks,
) -> Contents:
    fields = {"levels": sizes, "moduli": moduli, "seed": seed, "suffixes": has_suffixes}
    names = "keys", "ends", "pilots", "slots", "probs", "gammas"
    return Contents(fields, [arrays[name] for name in names])


def quantized_layout(
    levels: Sequence[tuple[list[int], Blocks, Blocks]], bits: int, *values: RoundedArrays
) -> Contents:
    """`levels` has each order's band sizes, table and low bits."""
    arrays = [array for _, table, lows in levels for array in (table, lows)]
    for own in values:
        arrays += [own.exact, [own.levels], own.codes]
    rounding = [[own.levels.shape[1], own.errors] for own in values]
    return Contents({"levels": [x[0] for x in levels], "bits": bits, "rounding": rounding}, arrays)


def laid_out(tables: Tables) -> Contents:
    match tables.listed_trie(), tables.probs, tables.gammas:
        case Trie() as trie, ByOrder() as probs, ByOrder() as gammas:
            return exact_layout(
                sizes=trie.keys.sizes[1:],
                moduli=trie.moduli,
                seed=trie.seed,
                has_suffixes=trie.has_suffixes,
                keys=[trie.keys.used],
                ends=[trie.ends.used],
                pilots=[trie.pilots.used],
                slots=[trie.slots.used],
                probs=[probs.used],
                gammas=[gammas.used],
            )
        case PackedTrie() as trie, Rounded() as probs, Rounded() as gammas:
            levels = [(level.band_sizes, [level.table], [level.lows]) for level in trie.orders]
            values = (
                RoundedArrays([x.exact], x.levels, [x.codes.data], x.errors)
                for x in (probs, gammas)
            )
            return quantized_layout(levels, probs.bits, *values)
    raise ValueError("these tables cannot be compiled")


def read(version: int, vocab_size: int, header: dict[str, Any], next_array: NextArray) -> Parts:
    if version == 1:
        return _version_1(vocab_size, header, next_array)
    if "bits" in header:
        return _quantized(vocab_size, header, next_array)
    return _exact(vocab_size, header, next_array)


def _exact(vocab_size: int, header: dict[str, Any], next_array: NextArray) -> Parts:
    """`levels` has the number of nodes of each order from 1, and `moduli` one from order 0."""
    sizes = [2, *_counts(header["levels"], 1)]
    moduli = _counts(header.get("moduli"), 1)
    stretches = [slots_for(size - 1) for size in sizes]
    if len(moduli) != len(sizes) or any(x > most for x, most in zip(moduli, stretches)):
        raise ValueError(UNDESCRIBED)

    seed = checked_int("its seed", header.get("seed"), 0, len(MULTIPLIERS) - 1)

    def levels(dtype: str, lengths: list[int]) -> ByOrder:
        return ByOrder(next_array(dtype, sum(lengths)), lengths)

    keys, ends = levels("<u8", sizes), levels("<i4", sizes[:-1])
    pilots, slots = levels("u1", stretches), levels("<i4", stretches)
    trie = Trie(vocab_size, keys, ends, pilots, slots, moduli, header.get("suffixes") is True, seed)
    return trie, levels("<f8", sizes), levels("<f8", sizes[:-1])


def _quantized(vocab_size: int, header: dict[str, Any], next_array: NextArray) -> Parts:
    """`levels` has the sizes of each order's bands.

    For the probabilities and for the gammas, `rounding` has the most codes that an order uses, and
    each order's worst error.
    """
    levels, n_parents = [], 2
    for band_sizes in header["levels"]:
        if len(_counts(band_sizes, 0)) != n_bands(vocab_size):
            raise ValueError(UNDESCRIBED)
        layout = BandLayout.of(band_sizes, n_parents)
        table = next_array("<i4", int(layout.tables[-1]) + 1)
        lows = next_array("u1", layout.n_bytes)
        levels.append(PackedOrder(band_sizes, n_parents, table, lows))
        n_parents = sum(band_sizes) + 1
    trie = PackedTrie(vocab_size, levels)

    bits = checked_int("its bits", header["bits"], MIN_BITS, MAX_BITS)

    def values(starts: list[int], n_codes: int, errors: list[Any]) -> Rounded:
        if n_codes < 1 or len(errors) != len(starts) - 1 or not all(map(_is_error, errors)):
            raise ValueError(UNDESCRIBED)
        n_coded = max(len(errors) - EXACT_ORDERS, 0)
        exact = next_array("<f8", starts[len(errors) - n_coded])
        table = next_array("<f8", n_coded * n_codes).reshape(n_coded, n_codes)
        codes = next_array("u1", bytes_for(starts[-1] - len(exact), bits) + len(PADDING))
        return Rounded(starts, exact, Bits(codes), bits, table, errors)

    match header.get("rounding"):
        case [[int(p_codes), list(p_errors)], [int(gamma_codes), list(gamma_errors)]]:
            probs = values(trie.starts, p_codes, p_errors)
            return trie, probs, values(trie.starts[:-1], gamma_codes, gamma_errors)
    raise ValueError(UNDESCRIBED)


def _version_1(vocab_size: int, header: dict[str, Any], next_array: NextArray) -> Parts:
    """Its keys were `parent * (V + 2) + token`. They are read into today's trie, in memory."""
    probs, gammas, all_keys = [next_array("<f8", 2)], [], []
    for level in header["levels"]:
        if not isinstance(level, list) or len(level) != 3:
            raise ValueError(UNDESCRIBED)
        nodes, slots = _counts(level[:2], 1)
        gammas.append(next_array("<f8", len(probs[-1])))
        all_keys.append(next_array("<i8", nodes))
        probs.append(next_array("<f8", nodes))
        next_array("<i4", slots)  # its index, in two arrays
        next_array("<i2", 0 if level[2] is None else slots)
    sizes = [len(keys) - first_gram(k) for k, keys in enumerate(all_keys, 1)]
    require_memory("load", sizes)
    trie = Trie.rooted(vocab_size, sizes)
    trie.has_suffixes = bool(header["discounts"])  # then it was made from counts
    for k, keys in enumerate(all_keys, 1):
        parents, shifted = np.divmod(keys[1:] - BREAK, vocab_size - BREAK)
        tokens = shifted + BREAK
        sound = (keys[1:] > keys[:-1]) & (parents > 0) & (parents < trie.size(k - 1))
        if not sound.all() or tokens.min(initial=0) != (START if k == 1 else 0):
            raise ValueError(f"its grams of order {k} are damaged")
        trie.add_order(parents, tokens)
    return trie, ByOrder.of(probs), ByOrder.of(gammas)


def _counts(values: Any, least: int) -> list[int]:
    if not isinstance(values, list) or not all(type(x) is int and x >= least for x in values):
        raise ValueError(UNDESCRIBED)
    if sum(values) > 2 * MAX_ROWS:
        raise ValueError(UNDESCRIBED)
    return values


def _is_error(value: Any) -> bool:
    return type(value) is float and 0 <= value < math.inf
