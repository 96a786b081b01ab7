"""Arrays that lie one after another in a file, and are used where they lie."""

import mmap
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import numpy as np

from tinyllm.common.array_types import Array


def aligned_bytes(
    opening: bytes, arrays: Iterable[Iterable[Array]], alignment: int
) -> Iterator[bytes | memoryview]:
    """The bytes of a file for `MappedArrays`: `opening`, then each array's blocks, aligned."""
    yield opening
    size = len(opening)
    for blocks in arrays:
        padding = bytes(-size % alignment)
        yield padding
        size += len(padding)
        for block in blocks:
            yield block.ravel().view(np.uint8).data
            size += block.nbytes


class MappedArrays:
    """Maps a file's arrays in turn, from `start` on. Each begins at a multiple of `alignment`."""

    def __init__(self, file: BinaryIO, start: int, alignment: int) -> None:
        self.memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.end, self._alignment = start, alignment

    @property
    def next_start(self) -> int:
        return self.end + -self.end % self._alignment

    def next(self, dtype: str, length: int) -> Array:
        start = self.next_start
        self.end = start + length * np.dtype(dtype).itemsize
        if self.end > len(self.memory):
            self.check_size(self.end)
        return np.frombuffer(self.memory, dtype, length, start)

    def check_size(self, size: int) -> None:
        if size != len(self.memory):
            raise ValueError(f"cut short or damaged: it has {len(self.memory)} bytes, not {size}")
