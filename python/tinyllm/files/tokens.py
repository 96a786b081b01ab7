"""Token files (`.bin`): a header of 256 int32, followed by the ids."""

import struct
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

Ids = np.ndarray[Any, np.dtype[Any]]

MAGIC = 20240520
LLAMA_MAGIC = 20240801
HEADER_BYTES = 1024
ID_DTYPES: dict[int, np.dtype[Any]] = {1: np.dtype("<u2"), 2: np.dtype("<u4")}  # by version
READ_IDS = 1 << 18


def has_magic(head: bytes) -> bool:
    return int.from_bytes(head[:4], "little") in (MAGIC, LLAMA_MAGIC)


def parse_header(stream: IO[bytes]) -> dict[str, int]:
    """Read and check the header. A `vocab_size` of 0 means that the file states none."""
    data = stream.read(HEADER_BYTES)
    magic = int.from_bytes(data[:4], "little")
    if magic == LLAMA_MAGIC:
        raise ValueError(
            f"this looks like llm.c's tokens for Llama 3 (magic {magic}). Its ids are uint32, as "
            f"ours may be: set the first two int32 of its header to {MAGIC} and 2"
        )
    if magic != MAGIC:
        raise ValueError(
            f"not a token file: it lacks the magic number {MAGIC}. If it is bare ids with no "
            f'header, as nanoGPT writes, pass numpy.memmap(path, "uint16", "r") to NGramLM, or put '
            f"256 int32 in front: {MAGIC}, 1, the number of ids, V, then zeros. If it is text or "
            f"raw bytes, give it a name that does not end in .bin"
        )
    if len(data) < HEADER_BYTES:
        raise ValueError(f"cut short: {len(data)} bytes of a {HEADER_BYTES}-byte header")
    version, n_tokens, vocab_size = struct.unpack_from("<3i", data, 4)
    if version not in ID_DTYPES:
        raise ValueError(f"token file version {version} is not one of {list(ID_DTYPES)}")
    if min(n_tokens, vocab_size) < 0:
        raise ValueError(f"its header states {n_tokens} tokens and a vocabulary of {vocab_size}")
    return {"version": version, "n_tokens": n_tokens, "vocab_size": vocab_size}


def stream_ids(stream: IO[bytes], header: dict[str, int]) -> Iterator[Ids]:
    """The ids after the header, block by block, so that a pipe will do and memory stays small."""
    dtype, size = ID_DTYPES[header["version"]], 0
    while data := stream.read(READ_IDS * dtype.itemsize):
        size += len(data)
        ids = np.frombuffer(data, dtype, len(data) // dtype.itemsize)
        check_ids(header, ids)
        yield ids
    check_size(header, size)


def check_size(header: dict[str, int], size: int) -> None:
    expected = header["n_tokens"] * ID_DTYPES[header["version"]].itemsize
    if size != expected:
        raise ValueError(
            f"cut short or damaged: {header['n_tokens']} tokens take {expected} bytes, "
            f"but {size} follow the header"
        )


def check_ids(header: dict[str, int], ids: Ids) -> None:
    if header["vocab_size"] and (largest := int(ids.max(initial=0))) >= header["vocab_size"]:
        raise ValueError(
            f"it holds id {largest}, but states a vocabulary of {header['vocab_size']}"
        )
