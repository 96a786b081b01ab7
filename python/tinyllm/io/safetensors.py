"""Module L0.6: safetensors files, written so that equal tensors always give equal bytes."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import IO, TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np

from tinyllm.io.files import StrPath, blame, json_object, replacing

if TYPE_CHECKING:
    from numpy.typing import NDArray

DTYPES = {"F32": "<f4", "I32": "<i4", "F16": "<f2", "I8": "|i1", "U8": "|u1"}  # in file order
MAX_HEADER_BYTES = 100_000_000
COPY_BYTES = 1 << 18


class Entry(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    offset: int  # from the start of the file

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(DTYPES[self.dtype]).itemsize


def save_safetensors(
    path: StrPath, tensors: Mapping[str, NDArray[Any]], meta: Mapping[str, str] | None
) -> None:
    arrays = {name: _little_endian(name, tensor) for name, tensor in tensors.items()}
    layout = {name: (dtype, array.shape) for name, (dtype, array) in arrays.items()}
    with replacing(path) as file:
        for name in _write_header(file, layout, meta or {}):
            file.write(arrays[name][1].ravel().data)


def save_rows(
    path: StrPath, blocks: Iterable[tuple[str, NDArray[Any]]], meta: Mapping[str, str]
) -> None:
    """Like `save_safetensors`, for tensors that arrive as blocks of rows and may not fit in memory.

    The header needs the shapes, so each tensor waits in a nameless file beside the target.
    """
    import shutil
    import tempfile

    layout: dict[str, tuple[str, tuple[int, ...]]] = {}
    waiting: dict[str, IO[bytes]] = {}
    folder = os.path.dirname(os.path.abspath(path))
    with replacing(path) as file, ExitStack() as stack:
        for name, block in blocks:
            dtype, block = _little_endian(name, block)
            if name not in waiting:
                spool = tempfile.SpooledTemporaryFile(COPY_BYTES, dir=folder)  # noqa: SIM115
                waiting[name], layout[name] = stack.enter_context(spool), (dtype, (0,))
            layout[name] = dtype, (layout[name][1][0] + len(block), *block.shape[1:])
            waiting[name].write(block.ravel().data)
        for name in _write_header(file, layout, meta):
            with waiting[name] as rows:
                rows.seek(0)
                shutil.copyfileobj(rows, file, COPY_BYTES)


def _little_endian(name: str, tensor: NDArray[Any]) -> tuple[str, NDArray[Any]]:
    tensor = np.asarray(tensor)
    for dtype, code in DTYPES.items():
        if tensor.dtype.str[1:] == code[1:]:
            return dtype, np.asarray(tensor, code)
    raise ValueError(f"tensor {name!r} is {tensor.dtype}; convert it to one of {', '.join(DTYPES)}")


def _write_header(
    file: BinaryIO, layout: Mapping[str, tuple[str, tuple[int, ...]]], meta: Mapping[str, str]
) -> list[str]:
    """Write the canonical header, and return the names in the order that the data must follow."""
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
    file.write(len(text).to_bytes(8, "little") + text)
    return names


def load_safetensors(path: StrPath) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    with open(path, "rb") as file, blame(path):
        entries, meta = read_entries(file)
        return {name: np.array(map_tensor(file, entry)) for name, entry in entries.items()}, meta


def read_header(path: StrPath) -> tuple[dict[str, tuple[str, tuple[int, ...]]], dict[str, str]]:
    with open(path, "rb") as file, blame(path):
        entries, meta = read_entries(file)
    return {name: (entry.dtype, entry.shape) for name, entry in entries.items()}, meta


def map_tensor(file: BinaryIO, entry: Entry) -> NDArray[Any]:
    """A read-only view of a tensor, which costs memory only while it is in use."""
    if not entry.nbytes:
        return np.empty(entry.shape, DTYPES[entry.dtype])
    flat = np.memmap(file, DTYPES[entry.dtype], "r", entry.offset, (math.prod(entry.shape),))
    return np.asarray(flat).reshape(entry.shape)


def read_entries(file: BinaryIO) -> tuple[dict[str, Entry], dict[str, str]]:
    """The header, checked against the file's size before anything is allocated."""
    size = os.fstat(file.fileno()).st_size
    length = int.from_bytes(file.read(8), "little")
    if length > min(size - 8, MAX_HEADER_BYTES):
        raise ValueError(
            f"not a safetensors file, or cut short: it has {size} bytes and claims a header of "
            f"{length} (the limit is {MAX_HEADER_BYTES})"
        )
    header = json_object(file.read(length).decode())
    meta = header.pop("__metadata__", {})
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
