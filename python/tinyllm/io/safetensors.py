"""Module L0.6: safetensors files, written so that equal tensors always give equal bytes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from tinyllm.files.errors import StrPath, blame
from tinyllm.files.outputs import writing
from tinyllm.files.safetensors import (
    Layout,
    canonical_header,
    little_endian,
    map_tensors,
    read_entries,
)

if TYPE_CHECKING:
    from numpy.typing import NDArray


def save_safetensors(
    path: StrPath, tensors: Mapping[str, NDArray[Any]], meta: Mapping[str, str] | None
) -> None:
    """A failure leaves an earlier file as it was."""
    arrays = {name: little_endian(name, tensor) for name, tensor in tensors.items()}
    layout = {name: (dtype, array.shape) for name, (dtype, array) in arrays.items()}
    header, names = canonical_header(layout, meta or {})
    with writing(path) as file:
        file.write(header)
        for name in names:
            file.write(arrays[name][1].ravel().data)


def load_safetensors(path: StrPath) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    """The tensors, as writable copies, and the metadata."""
    with open(path, "rb") as file, blame(path):
        mapped, meta = map_tensors(file)
        return {name: np.array(mapped.pop(name)) for name in list(mapped)}, meta


def read_header(path: StrPath) -> tuple[Layout, dict[str, str]]:
    with open(path, "rb") as file, blame(path):
        entries, meta = read_entries(file)
    return {name: (entry.dtype, entry.shape) for name, entry in entries.items()}, meta
