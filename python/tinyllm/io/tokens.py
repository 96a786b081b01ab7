"""Module L0.6: token files (`.bin`), a header of 256 int32 followed by the ids."""

from __future__ import annotations

import os
import struct
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from tinyllm.io.files import StrPath, blame

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAGIC = struct.pack("<i", 20240520)
HEADER_BYTES = 1024
ID_DTYPES: dict[int, np.dtype[Any]] = {1: np.dtype("<u2"), 2: np.dtype("<u4")}  # by version
READ_IDS = 1 << 18


def read_tokens_header(path: StrPath) -> dict[str, int]:
    """`version`, `n_tokens` and `vocab_size`, which is 0 when the file does not state it."""
    with open(path, "rb") as file, blame(path):
        header = parse_header(file)
        _check_size(header, os.fstat(file.fileno()).st_size - HEADER_BYTES)
    return header


def open_tokens(path: StrPath) -> NDArray[Any]:
    """The ids, as a read-only memory map."""
    header = read_tokens_header(path)
    dtype = ID_DTYPES[header["version"]]
    # Mapped from byte 0, because a map of a file without tokens may not be empty.
    ids = np.memmap(path, dtype, "r")[HEADER_BYTES // dtype.itemsize :]
    with blame(path):
        _check_ids(header, ids)
    return ids


def parse_header(stream: IO[bytes]) -> dict[str, int]:
    data = stream.read(HEADER_BYTES)
    if not data.startswith(MAGIC):
        raise ValueError(f"not a token file: its magic number is {data[:4]!r}, not {MAGIC!r}")
    if len(data) < HEADER_BYTES:
        raise ValueError(f"cut short: {len(data)} bytes of a {HEADER_BYTES}-byte header")
    version, n_tokens, vocab_size = struct.unpack_from("<3i", data, len(MAGIC))
    if version not in ID_DTYPES:
        raise ValueError(f"token file version {version} is not one of {list(ID_DTYPES)}")
    if min(n_tokens, vocab_size) < 0:
        raise ValueError(f"its header states {n_tokens} tokens and a vocabulary of {vocab_size}")
    return {"version": version, "n_tokens": n_tokens, "vocab_size": vocab_size}


def stream_ids(stream: IO[bytes], header: dict[str, int]) -> Iterator[NDArray[Any]]:
    """The ids after the header, block by block, so that a pipe will do and memory stays small."""
    dtype, size = ID_DTYPES[header["version"]], 0
    while data := stream.read(READ_IDS * dtype.itemsize):
        size += len(data)
        ids = np.frombuffer(data, dtype, len(data) // dtype.itemsize)
        _check_ids(header, ids)
        yield ids
    _check_size(header, size)


def _check_size(header: dict[str, int], size: int) -> None:
    expected = header["n_tokens"] * ID_DTYPES[header["version"]].itemsize
    if size != expected:
        raise ValueError(
            f"cut short or damaged: {header['n_tokens']} tokens take {expected} bytes, "
            f"but {size} follow the header"
        )


def _check_ids(header: dict[str, int], ids: NDArray[Any]) -> None:
    if header["vocab_size"] and (largest := int(ids.max(initial=0))) >= header["vocab_size"]:
        raise ValueError(
            f"it holds id {largest}, but states a vocabulary of {header['vocab_size']}"
        )
