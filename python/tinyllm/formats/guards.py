"""Refuse outputs that would destroy something.

Only counts may replace counts, no output may replace one of its own inputs, and a model's directory
may not replace another program's files.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from tinyllm.files import file_kinds, parquet
from tinyllm.files.checksums import CONFIG_FILE, COUNTS_FILE
from tinyllm.files.compression import compressor, suffixes
from tinyllm.files.errors import StrPath
from tinyllm.files.folder_swap import settled, swap
from tinyllm.files.outputs import (
    created_folder,
    descriptor,
    is_stream,
    links,
    refuse_overwriting,
    scratch_folder,
)
from tinyllm.formats.directory import COURSE_TOKENIZER_FILE, KINDS, MODEL, OWN_FILES

PROBING_SUFFIXES = ".binary", ".bin", ".klm"


def format_named(out: StrPath) -> Literal["probing", "ARPA"] | None:
    """The kind of single file that a model's output is named as. A stream takes ARPA."""
    form, compression = suffixes(os.fspath(out))
    if form in PROBING_SUFFIXES and not compression:
        return "probing"
    is_arpa = form == ".arpa" or compression or (is_stream(out) and not os.path.isdir(out))
    return "ARPA" if is_arpa else None


@contextmanager
def replacing_model(
    out: StrPath,
    *,
    with_counts: bool,
    sources: Sequence[StrPath] = (),
    arch: str = MODEL,
    shared: bool = False,
) -> Iterator[Path]:
    """Yield a folder in which to write a model. It replaces the one in `out` if the block succeeds.

    `with_counts` says that the new model has counts, `sources` are the files that it is made from,
    and `shared` says that workers write in the folder.
    """
    if descriptor(out) is not None:
        raise ValueError(
            f"{KINDS[arch]} is a directory, so it cannot be written to {os.fspath(out)}"
        )
    if arch == MODEL and (named := format_named(out)):
        raise ValueError(
            f"this writes a directory, but {os.fspath(out)} is the name of a single "
            f"{named} file: export the model to get that, or choose another name"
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
    """Refuse to replace foreign files, counts by a model without any, or one of `sources`."""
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
    """Check outputs that are single files, such as ARPA, documents or JSON, before any work."""
    names = [os.fspath(output) for output in outputs]
    for output in names:
        file_kinds.refuse_packed_output(output)
        if parquet.is_named(output):
            if not documents or suffixes(output)[1]:
                raise ValueError(f"{output}: Parquet is for documents, and is compressed already")
            parquet.arrow()
        compressor(output)  # so that a missing package shows before the work
        if output.endswith(("/", os.sep)) or (output != "-" and os.path.isdir(output)):
            raise ValueError(f"{output} names a directory, but this output is one file")
        if output != "-" and os.path.isfile(output) and _belongs_to_model(output):
            raise ValueError(
                f"{output} is part of a model, whose counts or tables would be lost: "
                f"choose another output"
            )
    refuse_overwriting(names, sources)


def _belongs_to_model(path: StrPath) -> bool:
    """Whether the path leads to a file of a model's directory, or to a model's file elsewhere."""
    for link in links(path):
        config = link.parent / CONFIG_FILE
        if link.name in (*OWN_FILES, COURSE_TOKENIZER_FILE) and config.is_file():
            return any(_says(config, arch) for arch in KINDS) or _holds_a_model(path)
    return _holds_a_model(path)


def _holds_a_model(path: StrPath) -> bool:
    return file_kinds.model_kind(_head(path)) in (
        file_kinds.SAFETENSORS,
        file_kinds.TABLES,
        file_kinds.INDEX,
    )


def _refuse_foreign(folder: Path, arch: str) -> None:
    """Refuse a folder whose config.json or model.safetensors is not that of this kind of model."""
    telling = next(filter(Path.is_file, [folder / name for name in OWN_FILES]), None)
    if telling and not _says(telling, arch):
        raise ValueError(
            f"{telling} is not {KINDS[arch]}'s: choose another directory, or remove it"
        )


def _says(path: Path, arch: str) -> bool:
    """Whether the beginning of the file gives `arch` as its "tl_arch"."""
    return bool(re.search(rb'"tl_arch"\s*:\s*"%s"' % arch.encode(), _head(path)))


def _head(path: StrPath) -> bytes:
    with open(path, "rb") as file:
        return file.read(1 << 16)
