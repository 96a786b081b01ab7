"""What an output may replace. Counts give way only to counts, and a source never to its product."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tinyllm.files import file_kinds, parquet
from tinyllm.files.checksums import CONFIG_FILE
from tinyllm.files.compression import compressor, suffixes
from tinyllm.files.errors import StrPath
from tinyllm.files.folder_swap import settled, swap
from tinyllm.files.outputs import (
    created_folder,
    descriptor,
    links,
    refuse_overwriting,
    scratch_folder,
)
from tinyllm.formats.directory import COUNTS_FILE, COURSE_TOKENIZER_FILE, KINDS, MODEL, OWN_FILES


@contextmanager
def replacing_model(
    out: StrPath,
    *,
    with_counts: bool,
    sources: Sequence[StrPath] = (),
    arch: str = MODEL,
    shared: bool = False,
) -> Iterator[Path]:
    """A folder in which to write a model. It replaces the one in `out` if the block succeeds.

    `shared` says that workers write in it.
    """
    if descriptor(out) is not None:
        raise ValueError(
            f"{KINDS[arch]} is a directory, so it cannot be written to {os.fspath(out)}"
        )
    with settled(Path(out), OWN_FILES):
        _check_folder(Path(out), with_counts, sources, arch)
    folder = Path(os.path.abspath(out))
    with created_folder(folder), scratch_folder(folder, folder, shared=shared) as staging:
        yield staging
        with settled(folder, OWN_FILES):
            # Again, since another process may have saved meanwhile.
            _check_folder(folder, with_counts, sources, arch)
            swap(staging, folder, OWN_FILES)


def _check_folder(folder: Path, with_counts: bool, sources: Sequence[StrPath], arch: str) -> None:
    _refuse_foreign(folder, arch)
    if not with_counts and (folder / COUNTS_FILE).exists():
        raise ValueError(
            f"{folder} holds a trained model, whose counts would be lost: "
            f"choose another directory, or remove it first"
        )
    refuse_overwriting([folder / name for name in OWN_FILES], sources)


def check_outputs(
    outputs: Iterable[StrPath], sources: Iterable[StrPath], *, documents: bool = False
) -> None:
    """For outputs that are no model directory: ARPA, documents or JSON."""
    names = [os.fspath(output) for output in outputs]
    for output in names:
        file_kinds.refuse_packing(output)
        if parquet.is_named(output):
            if not documents or suffixes(output)[1]:
                raise ValueError(f"{output}: Parquet is for documents, and is compressed already")
            parquet.arrow()
        compressor(output)  # so that a missing package shows before the work
        if output.endswith(("/", os.sep)):
            raise ValueError(f"{output} names a directory, but this output is one file")
        if output != "-" and os.path.isfile(output) and _is_part_of_model(output):
            raise ValueError(
                f"{output} is part of a model, whose counts or tables would be lost: "
                f"choose another output"
            )
    refuse_overwriting(names, sources)


def _is_part_of_model(path: StrPath) -> bool:
    for place in links(path):
        config = place.parent / CONFIG_FILE
        if place.name in (*OWN_FILES, COURSE_TOKENIZER_FILE) and config.is_file():
            return any(_says(config, arch) for arch in KINDS) or _holds_a_model(path)
    return _holds_a_model(path)


def _holds_a_model(path: StrPath) -> bool:
    return file_kinds.model_kind(_head(path)) in (
        file_kinds.SAFETENSORS,
        file_kinds.TABLES,
        file_kinds.INDEX,
    )


def _refuse_foreign(folder: Path, arch: str) -> None:
    """Other programs also call their files config.json and model.safetensors."""
    telling = next(filter(Path.is_file, [folder / name for name in OWN_FILES]), None)
    if telling and not _says(telling, arch):
        raise ValueError(
            f"{telling} is not {KINDS[arch]}'s: choose another directory, or remove it"
        )


def _says(path: Path, arch: str) -> bool:
    return bool(re.search(rb'"tl_arch"\s*:\s*"%s"' % arch.encode(), _head(path)))


def _head(path: StrPath) -> bytes:
    with open(path, "rb") as file:
        return file.read(1 << 16)
