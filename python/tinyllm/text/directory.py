"""A model directory: `config.json`, the counts or the compiled tables, and the tokenizer's file."""

from __future__ import annotations

import json
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from tinyllm.count.grams import Grams
from tinyllm.io.files import StrPath, blame, json_object, replacing
from tinyllm.lm.model_file import Settings, checked_settings, write_model
from tinyllm.text import vocabulary
from tinyllm.text.subwords import SUBWORDS_FILE, Subwords
from tinyllm.text.tokenizer import Bytes, Options, Tokenizer

FORMAT = 1
CONFIG_FILE = "config.json"
COUNTS_FILE = "model.safetensors"
TABLES_FILE = "model.tables"
OWN_FILES = CONFIG_FILE, COUNTS_FILE, TABLES_FILE, vocabulary.WORDS_FILE, SUBWORDS_FILE


class Written(NamedTuple):
    tokens: int
    grams: list[int]  # of each order
    settings: Settings
    tokenizer: str


@contextmanager
def replacing_model(out: StrPath) -> Iterator[Path]:
    """A folder in which to write a model. It replaces the one in `out` if the block succeeds."""
    out = Path(os.path.abspath(out))
    _refuse_foreign(out)
    created = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(".tmp", ".tinyllm-", out))
    try:
        yield staging
        _swap(staging, out)
    except OSError as error:
        if error.errno and (error.filename is None or staging.name in str(error.filename)):
            error.filename = str(out)
        raise
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        if created and not any(out.iterdir()):
            out.rmdir()


def _swap(staging: Path, out: Path) -> None:
    """The old config leaves first and the new one arrives last, so a mixture never has one."""
    moves = [(out / name, staging / f"old-{name}") for name in OWN_FILES]
    moves += [(staging / name, out / name) for name in reversed(OWN_FILES)]
    begun = []
    try:
        for source, target in [move for move in moves if move[0].is_file()]:
            begun.append((source, target))
            os.replace(source, target)
    except BaseException:
        for source, target in reversed(begun):
            if not source.exists():
                os.replace(target, source)
        raise


def _refuse_foreign(out: Path) -> None:
    """Other programs also call their files config.json and model.safetensors."""
    for path in filter(Path.is_file, [out / CONFIG_FILE, out / COUNTS_FILE]):
        with open(path, "rb") as file:
            if re.search(rb'"tl_arch"\s*:\s*"ngram"', file.read(1 << 16)):
                return
        raise ValueError(f"{path} is not an n-gram model's: choose another directory, or remove it")


def write_counts(
    staging: Path, tokenizer: Tokenizer, settings: Settings, blocks: Iterable[Grams]
) -> Written:
    tokens, sizes = 0, [0] * settings.n

    def measured() -> Iterator[Grams]:
        nonlocal tokens
        for grams in blocks:
            sizes[grams.order - 1] += grams.size
            tokens += int(grams.counts.sum()) if grams.order == 1 else 0
            yield grams

    write_model(staging / COUNTS_FILE, settings, measured())
    write_config(staging, tokenizer, {"n": settings.n, "discount": settings.discount})
    return Written(tokens, sizes, settings, tokenizer.name)


def write_config(
    staging: Path, tokenizer: Tokenizer, model: dict[str, Any], **checksums: int
) -> None:
    """Write the tokenizer's files and the config, which also holds the entries of `model`."""
    files = tokenizer.files()
    config = {
        "tl_arch": "ngram",
        "tl_format": FORMAT,
        "tl_tokenizer": "bytes" if isinstance(tokenizer, Bytes) else "file",
        "vocab_size": tokenizer.vocab_size,
        **model,
        "tokenizer": {"name": tokenizer.name, **asdict(tokenizer.options)},
        "crc32": {name: zlib.crc32(data) for name, data in files.items()} | checksums,
    }
    files[CONFIG_FILE] = (json.dumps(config, indent=2) + "\n").encode()
    for name, data in files.items():
        with replacing(staging / name) as file:
            file.write(data)


def model_directory(path: StrPath) -> Path | None:
    """The directory that `path` names, itself or by its model file. None for a file on its own."""
    path = Path(path)
    if path.name in (CONFIG_FILE, COUNTS_FILE, TABLES_FILE) and path.is_file():
        return path.parent if (path.parent / CONFIG_FILE).exists() else None
    return path if path.is_dir() else None


def model_files(path: StrPath) -> list[Path]:
    """Whatever belongs to the model at `path`, so that no output overwrites it."""
    folder = model_directory(path)
    return [folder / name for name in OWN_FILES] if folder else [Path(path)]


def read_config(folder: Path) -> tuple[dict[str, Any], Tokenizer]:
    path = folder / CONFIG_FILE
    if not path.exists():
        raise ValueError(f"{folder}: no {CONFIG_FILE}, so not a model, or one whose saving was cut")
    with blame(path):
        config = json_object(path.read_bytes())
        if config.get("tl_arch") != "ngram":
            raise ValueError(f"not an n-gram model: its tl_arch is {config.get('tl_arch')!r}")
        if config.get("tl_format") != FORMAT:
            raise ValueError(f"its tl_format is {config.get('tl_format')!r}; this reads {FORMAT}")
        size = checked_settings(1, "modified", config.get("vocab_size", 0) or 0).vocab_size
        tokenizer = _tokenizer(folder, config, size)
        if tokenizer.vocab_size != size:
            raise ValueError(
                f"its vocab_size is {size}, but {tokenizer} has {tokenizer.vocab_size}"
            )
    return config, tokenizer


def default_tokenizer(vocab_size: int) -> Tokenizer:
    """For a model that names none."""
    return Bytes(Options(whole_files=True)) if vocab_size == 256 else Tokenizer(vocab_size)


def check_sum(config: dict[str, Any], path: Path, checksum: int) -> None:
    sums = config.get("crc32")
    if not isinstance(sums, dict) or sums.get(path.name) != checksum:
        raise ValueError(f"{path} fails its checksum: it was changed, or is another model's")


def _tokenizer(folder: Path, config: dict[str, Any], size: int) -> Tokenizer:
    def checked(name: str) -> bytes:
        if not (folder / name).exists():
            raise ValueError(f"it needs {name}, which is missing")
        data = (folder / name).read_bytes()
        check_sum(config, folder / name, zlib.crc32(data))
        return data

    match config.get("tokenizer"), config.get("tl_tokenizer"):
        case None, "bytes":  # the course's own tools write no more than this
            return default_tokenizer(256)
        case None, "file":
            return Tokenizer(size)
        case {"name": str(name), **flags}, _ if _are_options(flags):
            options = Options(**{str(key): bool(value) for key, value in flags.items()})
            if name in vocabulary.BY_NAME:
                kind, data = vocabulary.BY_NAME[name], checked(vocabulary.WORDS_FILE)
                data.decode()  # now, while a fault can still be blamed on the file
                gaps = [b"\n\n", *(bytes([c]) for c in b" \t\r\v\f" if kind.separator)]
                if data[:1] == b"\n" or any(gap in data for gap in gaps):
                    raise ValueError(f"{vocabulary.WORDS_FILE} must have one word on each line")
                return kind(options, data)
            if name == Subwords.name:
                return Subwords(checked(SUBWORDS_FILE), options)
            if name in (Bytes.name, Tokenizer.name):
                return Bytes(options) if name == Bytes.name else Tokenizer(size)
    raise ValueError(f"its tokenizer is unknown: {config.get('tokenizer')!r:.80}")


def _are_options(flags: dict[Any, Any]) -> bool:
    return flags.keys() == vars(Options()).keys() and set(map(type, flags.values())) == {bool}
