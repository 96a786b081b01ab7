"""Cut a text file at the beginnings of lines, so that workers can each read a part."""

from __future__ import annotations

import io
import os
from codecs import BOM_UTF8
from typing import Any

LONG_LINE = 1 << 16


def line_cuts(path: str, size: int) -> list[int]:
    """About every `size` bytes, and at both ends. No later part opens with a byte-order mark."""
    cuts, end = [0], os.path.getsize(path)
    with open(path, "rb") as file:
        while file.seek(cuts[-1] + size) < end:
            while line := file.readline(LONG_LINE):
                if line.endswith(b"\n") and file.peek(1)[:1] != BOM_UTF8[:1]:
                    break
            cuts.append(file.tell())
    return sorted({*cuts, end}) if end else [0, 0]


class Stretch(io.RawIOBase):
    """Some of a file, as if that were all."""

    def __init__(self, path: str, start: int, stop: int) -> None:
        self._file, self._left = open(path, "rb", buffering=0), stop - start  # noqa: SIM115
        self._file.seek(start)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._file.readinto(memoryview(buffer)[: self._left]) or 0
        self._left -= size
        return size

    def close(self) -> None:
        self._file.close()
        super().close()
