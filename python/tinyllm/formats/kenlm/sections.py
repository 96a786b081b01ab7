"""Walk a mapped file, one section after another. Nothing is read until it is used."""

import mmap
import os

import numpy as np

from tinyllm.common.array_types import Array

DAMAGED = "this KenLM binary is damaged or cut short"


class Sections:
    """A mapped file and a position in it, which `take` and `array` move forward."""

    def __init__(self, path: str) -> None:
        if not os.path.isfile(path):
            raise ValueError("a KenLM binary is mapped, so it must be a file, not a pipe")
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            self._memory = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        self.identity, self.position = (status.st_size, status.st_mtime_ns), 0

    def peek(self, size: int) -> bytes:
        return bytes(self._memory[self.position : self.position + size])

    def take(self, size: int) -> memoryview:
        start, self.position = self.position, self.position + size
        if self.position > len(self._memory):
            raise ValueError(
                f"{DAMAGED}: it has {len(self._memory)} bytes, not {self.position} or more"
            )
        return self._memory[start : self.position]

    def array(self, dtype: str | np.dtype[np.void], length: int) -> Array:
        return np.frombuffer(self.take(length * np.dtype(dtype).itemsize), dtype)

    def rest(self) -> bytes:
        return bytes(self._memory[self.position :])

    def cells(self) -> Array:
        """All that has been walked, as float32."""
        return np.frombuffer(self._memory, "<f4", self.position // 4)
