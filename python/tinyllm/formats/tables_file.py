"""A compiled model's tables: one file that opens by memory map, with nothing left to compute.

    MAGIC, u32 version, u32 length of the header, u32 CRC-32 of the header, the header (JSON),
    then the arrays, little-endian, each starting at a multiple of 64.

`exact_layout` and `quantized_layout` say which arrays those are, and `_exact` and `_quantized` map
them again. A change to them, or to how grams are hashed or packed, needs a new VERSION. The
header's "levels" has an entry for each order.
"""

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
UNDESCRIBED = "its header does not describe a model"

Blocks = Iterable[Array]  # one array of the file, which need not be in memory all at once
NextArray = Callable[[str, int], Array]  # maps the file's next array, given its dtype and length
Stored = tuple[Trie | PackedTrie, Values, Values]  # the trie, the probabilities and the gammas


def write_tables(path: StrPath, tables: Tables) -> int:
    """Write tables that are in memory, and return the file's CRC-32."""
    return write_arrays(path, laid_out(tables), tables.vocab_size, tables.estimated)


def write_arrays(
    path: StrPath, contents: Contents, vocab_size: int, estimated: list[Discounts | None]
) -> int:
    """Write arrays that are already laid out, and return the file's CRC-32."""
    header = json.dumps(
        contents.fields | {"vocab_size": vocab_size, "discounts": estimated}
    ).encode()
    opening = _PREFIX.pack(MAGIC, VERSION, len(header), zlib.crc32(header)) + header
    arrays = (map(_little_endian, blocks) for blocks in contents.arrays)
    return write_checksummed(path, aligned_bytes(opening, arrays, ALIGNMENT))


def _little_endian(block: Array) -> Array:
    return np.asarray(block, block.dtype.newbyteorder("<"))


def open_tables(file: BinaryIO) -> Tables:
    """Map the file, checking its version, header and size. Arrays are read only by queries."""
    with blame(file.name):
        version, text = _checked_header(file.read(MAX_HEADER_BYTES))
        arrays = MappedArrays(file, _PREFIX.size + len(text), ALIGNMENT)
        header = json_object(text)
        size = checked_int("vocab_size", header.get("vocab_size"), 1, MAX_VOCAB_SIZE)
        orders, discounts = header.get("levels"), header.get("discounts")
        if not (
            isinstance(orders, list)
            and isinstance(discounts, list)
            and 1 <= len(orders) <= MAX_ORDER
            and len(discounts) in (0, len(orders))
            and all(map(_are_discounts, discounts))
        ):
            raise ValueError(UNDESCRIBED)
        trie, probs, gammas = _stored(version, size, header, arrays.next)
        arrays.check_size(arrays.end)
    tables = Tables(trie, probs, gammas, [d and tuple(d) for d in discounts])
    tables.is_unverified = True  # until its directory has compared the checksum
    return tables


def _checked_header(head: bytes) -> tuple[int, bytes]:
    """The format's version and the header's JSON, from the first bytes of the file."""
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


# Laying out the arrays, to write them.


class Contents(NamedTuple):
    """The header's fields, and the arrays in the order in which they are read back."""

    fields: dict[str, Any]
    arrays: list[Blocks]


class RoundedArrays(NamedTuple):
    """The probabilities or the gammas of quantized tables, as the fields of `Rounded`."""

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
    """The contents of a file of exact tables."""
    fields = {"levels": sizes, "moduli": moduli, "seed": seed, "suffixes": has_suffixes}
    names = "keys", "ends", "pilots", "slots", "probs", "gammas"
    return Contents(fields, [arrays[name] for name in names])


def quantized_layout(
    orders: Sequence[tuple[list[int], Blocks, Blocks]],
    bits: int,
    has_suffixes: bool,
    *values: RoundedArrays,
) -> Contents:
    """The contents of a quantized file. `orders` has each one's band sizes, table and low bits."""
    arrays = [array for _, table, lows in orders for array in (table, lows)]
    for rounded in values:
        arrays += [rounded.exact, [rounded.levels], rounded.codes]
    rounding = [[rounded.levels.shape[1], rounded.errors] for rounded in values]
    sizes = [band_sizes for band_sizes, _, _ in orders]
    fields = {"levels": sizes, "bits": bits, "rounding": rounding, "suffixes": has_suffixes}
    return Contents(fields, arrays)


def laid_out(tables: Tables) -> Contents:
    """The contents of the file for tables that are in memory, exact or quantized."""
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
            orders = [(order.band_sizes, [order.table], [order.lows]) for order in trie.orders]
            values = (
                RoundedArrays([rounded.exact], rounded.levels, [rounded.codes.data], rounded.errors)
                for rounded in (probs, gammas)
            )
            return quantized_layout(orders, probs.bits, trie.has_suffixes, *values)
    raise ValueError("these tables cannot be compiled")


# Mapping the arrays again, as the header describes them.


def _stored(version: int, vocab_size: int, header: dict[str, Any], next_array: NextArray) -> Stored:
    if version == 1:
        return _version_1(vocab_size, header, next_array)
    if "bits" in header:
        return _quantized(vocab_size, header, next_array)
    return _exact(vocab_size, header, next_array)


def _exact(vocab_size: int, header: dict[str, Any], next_array: NextArray) -> Stored:
    """Map exact tables. "levels" counts the nodes from order 1, but "moduli" begins at order 0."""
    sizes = [2, *_counts(header["levels"], 1)]
    moduli = _counts(header.get("moduli"), 1)
    n_slots = [slots_for(size - 1) for size in sizes]
    if len(moduli) != len(sizes) or any(modulus > most for modulus, most in zip(moduli, n_slots)):
        raise ValueError(UNDESCRIBED)

    seed = checked_int("its seed", header.get("seed"), 0, len(MULTIPLIERS) - 1)

    def by_order(dtype: str, lengths: list[int]) -> ByOrder:
        return ByOrder(next_array(dtype, sum(lengths)), lengths)

    keys, ends = by_order("<u8", sizes), by_order("<i4", sizes[:-1])
    pilots, slots = by_order("u1", n_slots), by_order("<i4", n_slots)
    trie = Trie(vocab_size, keys, ends, pilots, slots, moduli, header.get("suffixes") is True, seed)
    return trie, by_order("<f8", sizes), by_order("<f8", sizes[:-1])


def _quantized(vocab_size: int, header: dict[str, Any], next_array: NextArray) -> Stored:
    """Map quantized tables. "levels" has the sizes of each order's bands.

    For the probabilities and for the gammas, "rounding" has the most codes that an order uses, and
    each order's worst error.
    """
    orders, n_parents = [], 2
    for band_sizes in header["levels"]:
        if len(_counts(band_sizes, 0)) != n_bands(vocab_size):
            raise ValueError(UNDESCRIBED)
        layout = BandLayout.of(band_sizes, n_parents)
        table = next_array("<i4", int(layout.tables[-1]) + 1)
        lows = next_array("u1", layout.n_bytes)
        orders.append(PackedOrder(band_sizes, n_parents, table, lows))
        n_parents = sum(band_sizes) + 1
    trie = PackedTrie(vocab_size, orders, header.get("suffixes") is True)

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


def _version_1(vocab_size: int, header: dict[str, Any], next_array: NextArray) -> Stored:
    """Read version 1, whose keys were `parent * (V + 2) + token`, into a trie in memory."""
    probs, gammas, all_keys = [next_array("<f8", 2)], [], []
    for order in header["levels"]:
        if not isinstance(order, list) or len(order) != 3:
            raise ValueError(UNDESCRIBED)
        nodes, slots = _counts(order[:2], 1)
        gammas.append(next_array("<f8", len(probs[-1])))
        all_keys.append(next_array("<i8", nodes))
        probs.append(next_array("<f8", nodes))
        next_array("<i4", slots)  # Its hash table, in two arrays, is skipped.
        next_array("<i2", 0 if order[2] is None else slots)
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
    """Check that a field of the header lists integers, none below `least`, with a sane sum."""
    if not isinstance(values, list) or not all(type(x) is int and x >= least for x in values):
        raise ValueError(UNDESCRIBED)
    if sum(values) > 2 * MAX_ROWS:
        raise ValueError(UNDESCRIBED)
    return values


def _is_error(value: Any) -> bool:
    return type(value) is float and 0 <= value < math.inf
