"""Module L0.6: safetensors files, written so that equal tensors always give equal bytes."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tinyllm.files.checksums import checksum, config_that_lists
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
    """Write named arrays, and the strings in `meta`, as a safetensors file.

    A failure leaves an earlier file as it was. A file of a model directory is never replaced.
    """
    if os.path.isfile(path) and (listed := config_that_lists(path)):
        raise ValueError(
            f"{listed[0]} is part of a model directory, whose counts or tables would be lost: "
            f"choose another path, or replace the whole directory with TextLM.save"
        )
    arrays = {name: little_endian(name, tensor) for name, tensor in tensors.items()}
    layout = {name: (dtype, array.shape) for name, (dtype, array) in arrays.items()}
    header, names = canonical_header(layout, meta or {})
    with writing(path) as file:
        file.write(header)
        for name in names:
            file.write(arrays[name][1].ravel().data)


def load_safetensors(path: StrPath) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    """Read a safetensors file. Returns its tensors by name, as writable copies, and its metadata.

    Raises ValueError if the file is malformed, or fails the checksum in its model directory.
    """
    with open(path, "rb") as file, blame(path):
        own, checksums = config_that_lists(path) or (Path(path), {})
        if own.name in checksums and checksums[own.name] != checksum(file):
            raise ValueError(
                "it fails its checksum in config.json: it is damaged, was changed, or is another "
                "model's. To use it anyway, copy it out of its directory"
            )
        mapped, meta = map_tensors(file)
        return {name: np.array(mapped.pop(name)) for name in list(mapped)}, meta


def read_header(path: StrPath) -> tuple[Layout, dict[str, str]]:
    """Each tensor's dtype and shape, by name, and the metadata. The tensors are not read."""
    with open(path, "rb") as file, blame(path):
        entries, meta = read_entries(file)
    return {name: (entry.dtype, entry.shape) for name, entry in entries.items()}, meta
