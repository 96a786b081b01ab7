"""The file of counts, `model.safetensors`, written as a stream and read whole or in blocks.

`lm/ngram.py` defines the format.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tinyllm.arrays.grams import Grams, joined_grams, no_grams
from tinyllm.arrays.tables import Discount, Tables
from tinyllm.common.array_types import Ints
from tinyllm.files.errors import blame
from tinyllm.files.safetensors import (
    DTYPES,
    Layout,
    map_tensors,
    read_entries,
    save_rows,
    save_streams,
)
from tinyllm.lm import ngram
from tinyllm.lm.ngram import NGramLM
from tinyllm.parallel import spans

MAX_COUNT = 2**31 - 1


class Settings(NamedTuple):
    """What a file of counts states about its model, beside the grams."""

    n: int
    discount: Discount
    vocab_size: int


def write_model(path: Path, settings: Settings, blocks: Iterable[Grams]) -> int:
    """Write blocks of grams, and return the CRC-32. Orders may be mixed, but each must ascend."""

    def tensors() -> Iterator[tuple[str, Ints]]:
        for grams in chain(map(no_grams, range(1, settings.n + 1)), blocks):
            yield from tensors_of(grams).items()

    return save_rows(path, tensors(), ngram.as_metadata(*settings))


def write_tensors(
    path: Path, settings: Settings, sizes: list[int], streams: Mapping[str, Iterable[bytes]]
) -> int:
    """Write a file from the bytes of each tensor of its `layout`, and return the CRC-32."""
    return save_streams(path, layout(sizes), streams, ngram.as_metadata(*settings))


def tensors_of(grams: Grams) -> dict[str, Ints]:
    """A block of grams as rows of the file's two tensors of that order, by name."""
    return ngram.as_tensors(grams.rows(), grams.counts)


def layout(sizes: list[int]) -> Layout:
    """The dtype and shape of each tensor, in a file with this many grams of each order."""
    shapes: Layout = {}
    for k, size in enumerate(sizes, 1):
        shapes[f"order{k}.grams"] = "I32", (size, k)
        shapes[f"order{k}.counts"] = "I32", (size,)
    return shapes


def check_counts_fit(counts: Ints) -> None:
    """Refuse counts too large for the file. No gram outnumbers its tokens, so theirs will do."""
    if counts.max(initial=0) > MAX_COUNT:
        raise ValueError(
            f"a token occurs over {MAX_COUNT:,} times, which a model's file cannot hold: train on "
            f"parts of the text, and mix their models"
        )


class CountsFile:
    """A file of counts with a checked header. Reading fails if the file has since been replaced."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._identity = file, _identity(file)
        self._name, self._path = file.name, os.path.abspath(file.name)
        with self.blamed():
            self._entries, meta = read_entries(file)
            shapes = {  # Only shapes and dtypes are checked, so these arrays take no memory.
                name: np.broadcast_to(np.zeros((), DTYPES[entry.dtype]), entry.shape)
                for name, entry in self._entries.items()
            }
            self.settings = Settings(*ngram.stored_settings(shapes, meta))
        self.sizes = [len(shapes[f"order{k}.counts"]) for k in range(1, self.settings.n + 1)]

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out the open file, so another process can `read` but not `load`."""
        return {name: value for name, value in vars(self).items() if name != "_file"}

    def blamed(self) -> AbstractContextManager[None]:
        """A block in which any ValueError is given this file's name."""
        return blame(self._name)

    def load(self) -> Tables:
        """Estimate the model, as `NGramLM.load` would. The file must still be open."""
        with self.blamed():
            tensors, _ = map_tensors(self._file)
            return NGramLM.from_tensors(tensors, *self.settings).tables

    def read(self, k: int, span: slice) -> Grams:
        """Some grams of order k. It opens the file anew, so a merge of many has few open."""
        size, arrays = span.stop - span.start, []
        with open(self._path, "rb") as file, self.blamed():
            if _identity(file) != self._identity:
                raise ValueError("it was replaced while it was being read")
            for name, width in ("grams", k), ("counts", 1):
                file.seek(self._entries[f"order{k}.{name}"].offset + 4 * width * span.start)
                arrays.append(np.frombuffer(file.read(4 * width * size), "<i4"))
            grams, counts = arrays[0].reshape(size, k), arrays[1]
            ngram.checked_grams(grams, counts, self.settings.vocab_size)
        return joined_grams([Grams(grams.T, counts)])

    def blocks(self, k: int, rows: int) -> Iterator[Grams]:
        return (self.read(k, span) for span in spans(0, self.sizes[k - 1], rows))


def _identity(file: BinaryIO) -> tuple[int, ...]:
    """What changes when a file is replaced or rewritten."""
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns
