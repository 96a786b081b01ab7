"""`model.safetensors` for the toolkit: streamed out, and mapped in. `lm/ngram.py` defines it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tinyllm.arrays.grams import Grams, joined, no_grams
from tinyllm.files.errors import blame
from tinyllm.files.safetensors import map_tensors, save_rows
from tinyllm.lm import ngram
from tinyllm.lm.kneser_ney import Ints
from tinyllm.lm.ngram import Discount, NGramLM
from tinyllm.parallel import spans


class Settings(NamedTuple):
    n: int
    discount: Discount
    vocab_size: int


def write_model(path: Path, settings: Settings, blocks: Iterable[Grams]) -> int:
    """Write blocks of grams, and return the CRC-32. Orders may be mixed, but each must ascend."""

    def tensors() -> Iterator[tuple[str, Ints]]:
        for grams in chain(map(no_grams, range(1, settings.n + 1)), blocks):
            yield from ngram.as_tensors(grams.rows(), grams.counts).items()

    return save_rows(path, tensors(), ngram.as_metadata(*settings))


class ModelFile:
    """A file of counts whose header is checked. It is read again only if it is still the same."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._identity = file, _identity(file)
        with blame(file.name):
            tensors, meta = map_tensors(file)
            self.settings = Settings(*ngram.stored_settings(tensors, meta))
        self.sizes = [len(tensors[f"order{k}.counts"]) for k in range(1, self.settings.n + 1)]

    def load(self) -> NGramLM:
        """While the file is still open."""
        with blame(self._file.name):
            return NGramLM.from_tensors(*map_tensors(self._file))

    def blocks(self, k: int, rows: int) -> Iterator[Grams]:
        """The grams of order k. It opens the file anew, so a merge of many has few of them open."""
        with open(self._file.name, "rb") as file, blame(file.name):
            if _identity(file) != self._identity:
                raise ValueError("it was replaced while it was being read")
            for span in spans(0, self.sizes[k - 1], rows):
                # Mapped for each block and copied, so that its pages do not stay in memory.
                tensors, _ = map_tensors(file)
                grams, counts = tensors[f"order{k}.grams"][span], tensors[f"order{k}.counts"][span]
                ngram.checked_grams(grams, counts, self.settings.vocab_size)
                block = joined([Grams(grams.T, counts)])
                del tensors, grams, counts
                yield block


def _identity(file: BinaryIO) -> tuple[int, ...]:
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns
