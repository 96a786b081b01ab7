"""Open whatever `--model` names: a model directory, a bare safetensors file, or ARPA."""

from __future__ import annotations

import os
import zlib
from pathlib import Path
from typing import Any

from tinyllm.io.files import StrPath
from tinyllm.lm.compiled import open_tables
from tinyllm.lm.model_file import Settings, open_model
from tinyllm.lm.ngram import NO_COUNTS, NGramLM
from tinyllm.text import directory, sniff
from tinyllm.text.tokenizer import Tokenizer
from tinyllm.text.vocabulary import Verbatim
from tinyllm.text.words import joined


def load_model(path: StrPath) -> tuple[NGramLM, Tokenizer]:
    if folder := directory.model_directory(path):
        return _load_directory(folder)
    path = os.fspath(path)
    with sniff.reading(path), sniff.open_bytes(path) as stream:
        kind = sniff.model_kind(stream.peek())
        if kind == sniff.SAFETENSORS or (not kind and path.endswith(".safetensors")):
            lm = NGramLM.load(path)
            return lm, directory.default_tokenizer(lm.vocab_size)
        if kind not in (None, sniff.ARPA):
            raise ValueError(f"this is {kind}; give a model directory or an ARPA file instead")
        sniff.refuse_packed(path, stream.peek())
        from tinyllm.arpa.reader import read_arpa

        tables, words = read_arpa(stream)
        return NGramLM.from_tables(tables), Verbatim(stored=joined(words, b"\n"))


def _load_directory(folder: Path) -> tuple[NGramLM, Tokenizer]:
    config, tokenizer = directory.read_config(folder)
    path = _model_file(folder, config)
    lm = NGramLM.from_tables(*open_tables(path)) if is_compiled(config) else NGramLM.load(str(path))
    _check_described(path, lm, config)
    return lm, tokenizer


def open_counts(model: StrPath) -> tuple[Path, Settings, Tokenizer]:
    """A trained model's file of counts, with its settings and tokenizer, but nothing loaded."""
    folder = directory.model_directory(model)
    config, tokenizer = directory.read_config(folder) if folder else ({}, None)
    path = _model_file(folder, config) if folder else Path(model)
    with sniff.reading(str(path)), sniff.open_bytes(str(path)) as stream:
        if sniff.model_kind(stream.peek()) not in (None, sniff.SAFETENSORS):
            raise ValueError(NO_COUNTS)
    with open_model(path) as file:
        if folder:
            _check_described(path, file.settings, config)
        return (
            path,
            file.settings,
            tokenizer or directory.default_tokenizer(file.settings.vocab_size),
        )


def _model_file(folder: Path, config: dict[str, Any]) -> Path:
    path = folder / (directory.TABLES_FILE if is_compiled(config) else directory.COUNTS_FILE)
    if not path.is_file():
        raise ValueError(f"{folder}: {path.name} is missing")
    return path


def _check_described(path: Path, model: NGramLM | Settings, config: dict[str, Any]) -> None:
    if (model.n, model.vocab_size) != (config.get("n", model.n), config["vocab_size"]):
        raise ValueError(f"{path}: {model} is not the model that {directory.CONFIG_FILE} describes")


def is_compiled(config: dict[str, Any]) -> bool:
    return config.get("compiled") is True


def verify_tables(path: StrPath) -> None:
    """Check a compiled model's tables against their checksum. Loading checks all other files."""
    folder = directory.model_directory(path)
    if folder and is_compiled(config := directory.read_config(folder)[0]):
        checksum = 0
        with open(folder / directory.TABLES_FILE, "rb") as file:
            while data := file.read(1 << 20):
                checksum = zlib.crc32(data, checksum)
        directory.check_sum(config, folder / directory.TABLES_FILE, checksum)
