"""The formats in which finished tables are written: a compiled directory, ARPA, and probing.

Each has a context manager, which checks the output before any work is done and gives a `Writer`.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tinyllm.arrays.rounding import MAX_BITS, MIN_BITS
from tinyllm.arrays.tables import Tables, reporting_damage
from tinyllm.arrays.trie import check_rows
from tinyllm.common.arguments import checked_int
from tinyllm.common.memory import SHARD_ROWS, require_memory
from tinyllm.estimators.quantizing import quantized
from tinyllm.estimators.union import with_suffixes
from tinyllm.files.errors import StrPath
from tinyllm.files.outputs import scratch_folder, scratch_parent
from tinyllm.formats import directory
from tinyllm.formats.arpa.writer import write_arpa
from tinyllm.formats.guards import check_outputs, format_named, replacing_model
from tinyllm.formats.listing import InMemory
from tinyllm.ondisk.estimation import ShardedModel
from tinyllm.ondisk.job import Job
from tinyllm.ondisk.write_arpa import export
from tinyllm.ondisk.write_exact import write_exact
from tinyllm.ondisk.write_probing import write_probing
from tinyllm.ondisk.write_quantized import write_quantized
from tinyllm.parallel import BLOCK
from tinyllm.text.foreign_models import arpa_naming
from tinyllm.text.loading import tokenizer_paths
from tinyllm.text.tokenizer.base import Tokenizer
from tinyllm.text.vocabulary import BY_NAME

FromDisk = Callable[[ShardedModel, Job], None]


class Writer:
    """Writes one model to one output."""

    job: str  # its name in `BYTES_PER_GRAM`
    scratch_parent: StrPath  # where temporary files go by default

    def write(self, tables: Tables, tokenizer: Tokenizer) -> None:
        """Write a model that is in memory."""
        raise NotImplementedError

    def from_disk(self, tokenizer: Tokenizer, sizes: list[int] | None) -> FromDisk:
        """A function that will write a model once it has been estimated on disk.

        What can be refused is refused now: `sizes` has the grams of each order, if they are known.
        The function does not hold on to the tokenizer, whose room the estimating needs.
        """
        raise NotImplementedError

    def open_with(self, tokenizer: Tokenizer, source: StrPath | None) -> dict[str, Any] | None:
        """If the output cannot say how text is prepared, the arguments that tell `TextLM.load`.

        `source` is the tokenizer's own file or its model's directory, if one is known.
        """
        return None


@contextmanager
def compiled_output(
    out: StrPath, sources: Sequence[StrPath], quantize: int | None = None, *, shared: bool = False
) -> Iterator[Writer]:
    """A directory that opens by memory map. If it is `shared`, workers may write in it."""
    bits = None if quantize is None else checked_int("`quantize=`", quantize, MIN_BITS, MAX_BITS)
    with replacing_model(out, with_counts=False, sources=sources, shared=shared) as staging:
        yield _CompiledWriter(staging, bits)


@contextmanager
def exported_output(
    out: StrPath,
    sources: Sequence[StrPath],
    ids: bool = False,
    *,
    temp_dir: StrPath | None = None,
    shared: bool = False,
) -> Iterator[Writer]:
    """A probing file if `out` is named so, and otherwise ARPA. `ids` names tokens by number."""
    check_outputs([out], sources)
    kind: type[_FileWriter] = _ProbingWriter if format_named(out) == "probing" else _ArpaWriter
    yield kind(os.fspath(out), ids, temp_dir or scratch_parent(os.fspath(out), shared))


class _CompiledWriter(Writer):
    def __init__(self, staging: Path, bits: int | None) -> None:
        self._staging, self._bits = staging, bits
        self.job = "quantize" if bits else "compile"
        self.scratch_parent = staging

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


class _FileWriter(Writer):
    """What the writers of ARPA and of probing files share."""

    job = "export"

    def __init__(self, out: str, ids: bool, scratch_parent: StrPath) -> None:
        self._out, self._ids, self.scratch_parent = out, ids, scratch_parent


class _ArpaWriter(_FileWriter):
    def write(self, tables: Tables, tokenizer: Tokenizer) -> None:
        naming, listing = arpa_naming(tokenizer, self._ids), InMemory(tables)
        with reporting_damage(tables):
            write_arpa(self._out, listing, *naming)

    def from_disk(self, tokenizer: Tokenizer, sizes: list[int] | None) -> FromDisk:
        naming = arpa_naming(tokenizer, self._ids)
        return lambda model, job: export(self._out, model, *naming, job)


class _ProbingWriter(_FileWriter):
    """It has the names that ARPA has, but no room for the note."""

    def write(self, tables: Tables, tokenizer: Tokenizer) -> None:
        names, _ = arpa_naming(tokenizer, self._ids)
        listing = InMemory(with_suffixes(tables))
        # With shards in proportion to the model, writing stays within the memory allowed for it.
        rows = min(max(sum(tables.sizes) // 64, BLOCK), SHARD_ROWS)
        with scratch_folder(self.scratch_parent, self._out) as folder, reporting_damage(tables):
            write_probing(self._out, listing, names, Job(folder, None, rows))

    def from_disk(self, tokenizer: Tokenizer, sizes: list[int] | None) -> FromDisk:
        names, _ = arpa_naming(tokenizer, self._ids)
        return lambda model, job: write_probing(self._out, model, names, job)

    def open_with(self, tokenizer: Tokenizer, source: StrPath | None) -> dict[str, Any] | None:
        # When such a file is read, its words are names, and each line of subwords is a sequence.
        is_numbered = self._ids and tokenizer.has_names
        if is_numbered or (tokenizer.cuts_words and tokenizer.options.whole_files):
            return None
        if tokenizer.name in BY_NAME:
            name = tokenizer.name
        elif source is None:
            return None
        elif os.path.isdir(source) and not tokenizer_paths(source):
            name = os.path.join(os.curdir, source)  # a directory that is named like a tokenizer
        else:
            name = os.fspath(source)
        cleaning = [x for x in ("lowercase", "strip_punctuation") if getattr(tokenizer.options, x)]
        return {"tokenizer": name, **dict.fromkeys(cleaning, True)}
