"""The safetensors format, streamed and mapped. Equal tensors always give equal bytes."""

import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from tinyllm.files.checksums import write_checksummed
from tinyllm.files.errors import json_object

if TYPE_CHECKING:
    from numpy.typing import NDArray

DTYPES = {"F32": "<f4", "I32": "<i4", "F16": "<f2", "I8": "|i1", "U8": "|u1"}  # in file order
MAX_HEADER_BYTES = 100_000_000
COPY_BYTES = 1 << 18

Layout = dict[str, tuple[str, tuple[int, ...]]]  # each tensor's dtype and shape


class Entry(NamedTuple):
    """One tensor, as the header describes it."""

    dtype: str
    shape: tuple[int, ...]
    offset: int  # from the start of the file

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(DTYPES[self.dtype]).itemsize


def save_rows(
    path: Path, blocks: Iterable[tuple[str, NDArray[Any]]], meta: Mapping[str, str]
) -> int:
    """Write tensors that arrive as blocks of rows and may not fit in memory. Returns the CRC-32.

    The header needs the shapes, so each tensor waits in a nameless file beside the target.
    """
    import tempfile  # slow to import, and small jobs never need it

    folder = str(path.parent)
    layout: Layout = {}
    waiting: dict[str, IO[bytes]] = {}
    with ExitStack() as stack:
        for name, block in blocks:
            dtype, block = little_endian(name, block)
            if name not in waiting:
                spool = tempfile.SpooledTemporaryFile(COPY_BYTES, dir=folder)  # noqa: SIM115
                waiting[name], layout[name] = stack.enter_context(spool), (dtype, (0,))
            layout[name] = dtype, (layout[name][1][0] + len(block), *block.shape[1:])
            waiting[name].write(block.ravel().data)
        return save_streams(
            path, layout, {name: contents(file) for name, file in waiting.items()}, meta
        )


def contents(file: IO[bytes]) -> Iterator[bytes]:
    """The file's bytes from its start, in blocks. The file is closed at the end."""
    with file:
        file.seek(0)
        while data := file.read(COPY_BYTES):
            yield data


def save_streams(
    path: Path, layout: Layout, streams: Mapping[str, Iterable[Any]], meta: Mapping[str, str]
) -> int:
    """Write tensors of known shapes, each from a stream of its bytes. Returns the CRC-32."""
    header, names = canonical_header(layout, meta)
    return write_checksummed(path, chain([header], *(streams[name] for name in names)))


def little_endian(name: str, tensor: NDArray[Any]) -> tuple[str, NDArray[Any]]:
    """The format's name for the tensor's dtype, and the tensor in little-endian bytes."""
    tensor = np.asarray(tensor)
    for dtype, code in DTYPES.items():
        if tensor.dtype.str[1:] == code[1:]:
            return dtype, np.asarray(tensor, code)
    raise ValueError(f"tensor {name!r} is {tensor.dtype}; convert it to one of {', '.join(DTYPES)}")


def canonical_header(layout: Layout, meta: Mapping[str, str]) -> tuple[bytes, list[str]]:
    """The header, and the names in the order that the data must follow."""
    _check_meta(meta)
    header: dict[str, object] = {"__metadata__": dict(sorted(meta.items()))} if meta else {}
    for name in layout:
        if not isinstance(name, str) or name == "__metadata__":
            raise ValueError(f"{name!r} cannot be the name of a tensor")
    names = sorted(layout, key=lambda name: (list(DTYPES).index(layout[name][0]), name.encode()))
    start = 0
    for name in names:
        dtype, shape = layout[name]
        stop = start + Entry(dtype, shape, start).nbytes
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, stop]}
        start = stop
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text, names


def map_tensors(file: BinaryIO) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    """Read-only views of the tensors, which take no memory until used, and the metadata."""

    def mapped(entry: Entry) -> NDArray[Any]:
        if not entry.nbytes:
            return np.empty(entry.shape, DTYPES[entry.dtype])
        flat = np.memmap(file, DTYPES[entry.dtype], "r", entry.offset, (math.prod(entry.shape),))
        return np.asarray(flat).reshape(entry.shape)

    entries, meta = read_entries(file)
    return {name: mapped(entry) for name, entry in entries.items()}, meta


def read_entries(file: BinaryIO) -> tuple[dict[str, Entry], dict[str, str]]:
    """The header's entries and metadata, checked against the file's size before any allocation."""
    size = os.fstat(file.fileno()).st_size
    file.seek(0)
    length = int.from_bytes(file.read(8), "little")
    if length > min(size - 8, MAX_HEADER_BYTES):
        raise ValueError(
            f"not a safetensors file, or cut short: it has {size} bytes and claims a header of "
            f"{length} (the limit is {MAX_HEADER_BYTES})"
        )
    header = json_object(file.read(length).decode())
    meta = header.pop("__metadata__", None)
    meta = {} if meta is None else meta
    _check_meta(meta)
    end = 8 + length
    entries = {name: _entry(name, fields, end) for name, fields in header.items()}
    for name, entry in sorted(entries.items(), key=lambda item: (item[1].offset, item[1].nbytes)):
        if entry.offset != end:
            raise ValueError(f"tensor {name!r} leaves a gap or overlaps another")
        end += entry.nbytes
    if end != size:
        raise ValueError(f"cut short or damaged: it has {size} bytes, but its tensors end at {end}")
    return entries, meta


def _entry(name: str, fields: Any, data_start: int) -> Entry:
    match fields:
        case {"dtype": str(dtype), "shape": list(shape), "data_offsets": [start, stop]} if (
            len(shape) <= 64 and all(type(x) is int and 0 <= x < 2**63 for x in fields["shape"])
        ) and type(start) is type(stop) is int:
            if dtype not in DTYPES:
                raise ValueError(f"tensor {name!r} is {dtype}, not one of {', '.join(DTYPES)}")
            entry = Entry(dtype, tuple(shape), data_start + start)
            if stop - start != entry.nbytes:
                raise ValueError(f"tensor {name!r} has shape {shape} but {stop - start} bytes")
            return entry
    raise ValueError(f"tensor {name!r} lacks a valid dtype, shape or data_offsets")


def _check_meta(meta: object) -> None:
    if not isinstance(meta, Mapping) or not all(
        isinstance(text, str) for pair in meta.items() for text in pair
    ):
        raise ValueError(f"the metadata must map strings to strings, but it is {meta!r:.80}")
