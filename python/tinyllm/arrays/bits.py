"""Unsigned integers of up to 57 bits, packed end to end."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tinyllm.common.array_types import Ints
from tinyllm.parallel import pmap, spans

Bytes = np.ndarray[Any, np.dtype[np.uint8]]

PADDING = np.zeros(8, np.uint8)  # ends the data, so that eight bytes can be read from anywhere
_STEP = 1 << 15  # a multiple of 8, so that each step fills whole bytes

eight_bytes_at = struct.Struct("<Q").unpack_from  # gives a tuple of one integer


def packed(values: Ints, width: int) -> Bytes:
    """The low `width` bits of each value, lowest bit first, filled up to a whole byte."""

    def pack(span: slice) -> Bytes:
        octets = values[span].astype("<i8").view(np.uint8).reshape(-1, 8)
        bits = np.unpackbits(octets, axis=1, count=width, bitorder="little")
        return np.packbits(bits, bitorder="little")

    return np.concatenate([np.empty(0, np.uint8), *pmap(pack, spans(0, len(values), _STEP))])


def packed_stream(blocks: Iterable[Ints], width: int) -> Iterator[Bytes]:
    """Pack values that come in blocks, into the same bytes as `packed` would give for them all."""
    held = np.empty(0, np.int64)  # the values left over, too few to be sure of whole bytes
    for block in blocks:
        values = np.concatenate([held, block])
        whole = len(values) // 8 * 8
        yield packed(values[:whole], width)
        held = values[whole:]
    yield packed(held, width)


def bytes_for(count: int, width: int) -> int:
    return (count * width + 7) // 8


class Bits:
    """A reader of packed integers. Its `data` must end with PADDING."""

    def __init__(self, data: Bytes) -> None:
        self.data, self._view = data, data.data
        self._eights = np.ndarray(len(data) - 7, "V8", data, strides=(1,))  # one at each byte

    def __reduce__(self) -> tuple[Any, ...]:
        return Bits, (self.data,)

    def read(self, positions: Ints, masks: Ints | int) -> Ints:
        """The integer that begins at each of these bit positions. A mask is 2^width - 1."""
        values: Ints = self._eights[positions >> 3].view("<i8")
        values >>= positions & 7
        values &= masks
        return values

    def read_one(self, position: int, mask: int) -> int:
        value: int = eight_bytes_at(self._view, position >> 3)[0] >> (position & 7) & mask
        return value
