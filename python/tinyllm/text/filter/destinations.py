"""Where the filter's outputs go, and what they are called."""

from __future__ import annotations

import os
from collections.abc import Sequence

from tinyllm.files import parquet
from tinyllm.files.compression import suffixes
from tinyllm.files.inputs import RECORD_SUFFIXES, File


def is_folder(out: str) -> bool:
    return out != "-" and (out.endswith(("/", os.sep)) or os.path.isdir(out))


def names_records(path: str) -> bool:
    return suffixes(path)[0] in (*RECORD_SUFFIXES, parquet.SUFFIX)


def destinations(out: str, files: Sequence[File], as_json: bool) -> list[str]:
    """The output of each input."""
    if not is_folder(out):
        return [out] * len(files)
    names = [os.path.basename(file.path) for file in files]
    if as_json:
        names = [_as_json_lines(n, names) if f.field is None else n for n, f in zip(names, files)]
    names = [
        n + parquet.SUFFIX if f.schema and not parquet.is_named(n) else n
        for n, f in zip(names, files)
    ]
    if any(file.path == "-" for file in files) or len(set(names)) < len(names):
        raise ValueError(f"{out} gets a file for each input, so each needs a name of its own")
    return [os.path.join(out, name) for name in names]


def _as_json_lines(name: str, taken: list[str]) -> str:
    """a.txt.gz becomes a.jsonl.gz. A suffix stays if it may be all that tells two files apart."""
    form, compression = suffixes(name)
    stem = name[: len(name) - len(compression)]
    shorter = f"{stem[: -len(form)]}.jsonl{compression}"
    return shorter if form == ".txt" and shorter not in taken else f"{stem}.jsonl{compression}"


def refuse_sharing(kept: list[str], rejected: list[str]) -> None:
    def places(names: list[str]) -> set[str]:
        return {os.path.realpath("/dev/stdout" if name == "-" else name) for name in names}

    if shared := (places(kept) & places(rejected)) - {os.devnull}:
        raise ValueError(f"{min(shared)} cannot hold both the kept and the rejected documents")
