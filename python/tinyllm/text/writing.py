"""The formats in which finished tables are written: a compiled directory, and ARPA.

Each has a context manager, which checks the output before any work is done and gives a `Writer`.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from tinyllm.arrays.rounding import MAX_BITS, MIN_BITS
from tinyllm.arrays.tables import Tables, reporting_damage
from tinyllm.arrays.trie import check_rows
from tinyllm.common.arguments import checked_int
from tinyllm.common.memory import require_memory
from tinyllm.estimators.quantizing import quantized
from tinyllm.files.compression import suffixes
from tinyllm.files.errors import StrPath
from tinyllm.files.outputs import is_stream, scratch_parent
from tinyllm.formats import directory
from tinyllm.formats.arpa.writer import InMemory, write_arpa
from tinyllm.formats.guards import check_outputs, replacing_model
from tinyllm.ondisk.estimation import ShardedModel
from tinyllm.ondisk.job import Job
from tinyllm.ondisk.write_arpa import export
from tinyllm.ondisk.write_exact import write_exact
from tinyllm.ondisk.write_quantized import write_quantized
from tinyllm.text.foreign_models import arpa_naming
from tinyllm.text.tokenizer.base import Tokenizer

FromDisk = Callable[[ShardedModel, Job], None]


class Writer(Protocol):
    """Writes one model to one output."""

    job: str  # its name in `BYTES_PER_GRAM`
    scratch_parent: StrPath  # where temporary files go by default

    def write(self, tables: Tables, tokenizer: Tokenizer) -> None:
        """Write a model that is in memory."""

    def from_disk(self, tokenizer: Tokenizer, sizes: list[int] | None) -> FromDisk:
        """A function that will write a model once it has been estimated on disk.

        What can be refused is refused now: `sizes` has the grams of each order, if they are known.
        The function does not hold on to the tokenizer, whose room the estimating needs.
        """


@contextmanager
def compiled_output(
    out: StrPath, sources: Sequence[StrPath], quantize: int | None = None, *, shared: bool = False
) -> Iterator[Writer]:
    """A directory that opens by memory map. If it is `shared`, workers may write in it."""
    bits = None if quantize is None else checked_int("`quantize=`", quantize, MIN_BITS, MAX_BITS)
    with replacing_model(out, with_counts=False, sources=sources, shared=shared) as staging:
        yield _CompiledWriter(staging, bits)


@contextmanager
def arpa_output(
    out: StrPath, sources: Sequence[StrPath], ids: bool = False, *, shared: bool = False
) -> Iterator[Writer]:
    """An ARPA file or stream. With `ids`, tokens are named by their numbers."""
    check_outputs([out], sources)
    yield _ArpaWriter(os.fspath(out), ids, shared)


def stands_for_arpa(out: str) -> bool:
    """Whether an output is named as ARPA, or is a stream, and so cannot be a directory."""
    form, compression = suffixes(out)
    return form == ".arpa" or bool(compression) or (is_stream(out) and not os.path.isdir(out))


class _CompiledWriter:
    def __init__(self, staging: Path, bits: int | None) -> None:
        self._staging, self._bits = staging, bits
        self.job = "quantize" if bits else "compile"
        self.scratch_parent: StrPath = staging

    def write(self, tables: Tables, tokenizer: Tokenizer) -> None:
        stored = tokenizer.stored()
        tables.listed_trie()
        if self._bits:
            require_memory("quantize", tables.sizes, "the model's")
            tables = quantized(tables, self._bits)
        directory.write_compiled(self._staging, stored, tables)

    def from_disk(self, tokenizer: Tokenizer, sizes: list[int] | None) -> FromDisk:
        check_rows(sizes or [])
        stored, path = tokenizer.stored(), self._staging / directory.TABLES_FILE

        def write(model: ShardedModel, job: Job) -> None:
            check_rows(model.sizes)
            if self._bits:
                crc = write_quantized(path, model, self._bits, job)
            else:
                crc = write_exact(path, model, job)
            n = len(model.sizes)
            directory.describe_compiled(self._staging, stored, model.vocab_size, n, crc)

        return write


class _ArpaWriter:
    job = "export"

    def __init__(self, out: str, ids: bool, shared: bool) -> None:
        self._out, self._ids = out, ids
        self.scratch_parent: StrPath = scratch_parent(out, shared)

    def write(self, tables: Tables, tokenizer: Tokenizer) -> None:
        naming, listing = arpa_naming(tokenizer, self._ids), InMemory(tables)
        with reporting_damage(tables):
            write_arpa(self._out, listing, *naming)

    def from_disk(self, tokenizer: Tokenizer, sizes: list[int] | None) -> FromDisk:
        naming = arpa_naming(tokenizer, self._ids)
        return lambda model, job: export(self._out, model, *naming, job)
