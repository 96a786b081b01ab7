"""Read and write the numbers of an ARPA file in arrays, eight digits to an integer."""

from functools import cache

import numpy as np

from tinyllm.arrays.lexicon import Fields
from tinyllm.common.array_types import Array, Floats, Hashes, Ints, Mask
from tinyllm.formats.listing import log10_of

CELL = np.dtype("V16")  # room for one number as text, or for most words

_EACH_BYTE = 0x0101010101010101
_WHOLES = 400  # no float64 has a larger log10
_HEADS = [b"\t%s%d." % (sign, i) for sign in (b"", b"-") for i in range(_WHOLES)]
_HEAD_CELLS = np.array(_HEADS, "S8").view("<u8")
_HEAD_WIDTHS = np.array(list(map(len, _HEADS)))


@cache
def _four_digits() -> Hashes:
    return np.frombuffer(b"".join(b"%04d" % i for i in range(10_000)), "<u4").astype(np.uint64)


def log10_cells(values: Floats) -> tuple[Array, Ints]:
    """Each value's log10 as a cell of text, with its width. It has a tab, and eight decimals."""
    logs = log10_of(values)
    digits = np.rint(np.abs(logs) * 1e8).astype(np.int64)
    whole, high = digits // 10**8, digits // 10**4
    decimals = _four_digits().take(high - whole * 10**4)
    decimals |= _four_digits().take(digits - high * 10**4) << 32
    heads = whole + _WHOLES * (logs < 0)  # The second half of _HEADS has the minus signs.
    widths = _HEAD_WIDTHS.take(heads, mode="clip")
    shifts, halves = (8 * widths).view(np.uint64), np.empty((len(values), 2), "<u8")
    halves[:, 0] = _HEAD_CELLS.take(heads, mode="clip") | decimals << shifts
    halves[:, 1] = decimals >> 64 - shifts
    return halves.view(CELL).ravel(), widths + 8


def parse_floats(fields: Fields) -> Floats:
    """`float` of each field, or NaN. Nearly all look like -1.2345678, and never reach `float`."""
    codes = np.frombuffer(fields.text, np.uint8)
    negative = codes.take(fields.starts) == ord("-")
    starts, lengths = fields.starts + negative, fields.lengths - negative
    units = codes.take(starts) - ord("0")
    plain = (units < 10) & ((lengths == 1) | (codes.take(starts + 1) == ord("."))) & (lengths <= 16)
    high, high_valid = _eight_digits(Fields(fields.text, starts + 2, lengths - 2))
    low, low_valid = _eight_digits(Fields(fields.text, starts + 10, lengths - 10))
    # At most 14 decimals, so the integer is exact in a float, and the one division rounds it right.
    values: Floats = (units * 1e14 + high * 1e6 + low / 100) / 1e14
    values *= 1 - 2.0 * negative  # -1 where there was a minus sign, and 1 elsewhere
    others = (~(plain & high_valid & low_valid)).nonzero()[0]
    values[others] = [_float_or_nan(word) for word in fields.at(others).words()]
    return values


def _eight_digits(fields: Fields) -> tuple[Hashes, Mask]:
    """Each field's first eight bytes as a number, zeros appended, and whether all are digits."""
    digits = fields.eight_bytes() ^ (fields.mask() & ord("0") * _EACH_BYTE)
    # Adding 0x80 - 10 sets the top bit of any byte that is 10 or more.
    valid = (digits | (digits + (0x80 - 10) * _EACH_BYTE)) & 0x80 * _EACH_BYTE == 0
    # Join neighbours: digits into pairs, pairs into fours, fours into the whole.
    digits = (digits * 10 + (digits >> 8)) & 0x00FF00FF00FF00FF
    digits = (digits * 100 + (digits >> 16)) & 0x0000FFFF0000FFFF
    return (digits * 10_000 + (digits >> 32)) & 0xFFFFFFFF, valid


def _float_or_nan(word: bytes) -> float:
    try:
        return float(word)
    except ValueError:
        return np.nan
