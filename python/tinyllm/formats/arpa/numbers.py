"""Read and write the numbers of an ARPA file in arrays, eight digits to an integer."""

from collections.abc import Iterable

import numpy as np

from tinyllm.arrays.lexicon import Fields, joined_words
from tinyllm.common.array_types import Floats, Hashes, Mask
from tinyllm.formats.listing import log10_of

FILLER = b"\r"  # pads text to whole cells of eight bytes; as it ends a word, no word contains it

_EACH_BYTE = 0x0101010101010101


def cells(texts: Iterable[bytes]) -> Hashes:
    """The texts end to end as cells, which are integers of eight bytes. FILLER pads each text."""
    return np.frombuffer(
        joined_words((text + FILLER * (-len(text) % 8) for text in texts), b""), "<u8"
    )


_WHOLES = 400  # no float64 has a larger log10
_SIGNED = cells(b"\t%s%d." % (sign, i) for sign in (b"", b"-") for i in range(_WHOLES))
_FOUR_DIGITS = np.frombuffer(b"".join(b"%04d" % i for i in range(10_000)), "<u4").astype(np.uint64)


def log10_cells(values: Floats) -> tuple[Hashes, Hashes]:
    """Each value's log10 as two cells: a tab, sign, whole number and point; and eight decimals."""
    logs = log10_of(values)
    digits = np.rint(np.abs(logs) * 1e8).astype(np.int64)
    whole, high = digits // 10**8, digits // 10**4
    decimals = _FOUR_DIGITS.take(high - whole * 10**4)
    decimals |= _FOUR_DIGITS.take(digits - high * 10**4) << 32
    signed = whole + _WHOLES * (logs < 0)  # The second half of _SIGNED has the minus signs.
    return _SIGNED.take(signed, mode="clip"), decimals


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
