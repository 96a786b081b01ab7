"""Take a model of text to ARPA and back. A comment in the file says how text is prepared."""

from __future__ import annotations

import zlib
from typing import IO, Any

from tinyllm.arrays.tables import Tables
from tinyllm.files.errors import StrPath
from tinyllm.formats.arpa.names import escaped, unescaped
from tinyllm.formats.arpa.reader import ArpaFile
from tinyllm.formats.arpa.writer import write_arpa
from tinyllm.formats.directory import SUBWORDS_FILE
from tinyllm.lm.ngram import MAX_VOCAB_SIZE, checked_int
from tinyllm.text import vocabulary
from tinyllm.text.choosing import described_kind, restored_tokenizer
from tinyllm.text.tokenizer import Tokenizer


def export_arpa(path: StrPath, tables: Tables, tokenizer: Tokenizer, ids: bool) -> None:
    if not ids and not tokenizer.has_names:
        raise ValueError(
            f"ARPA is for words, but this is a model of {tokenizer.name}: train with "
            f'`tokenizer="verbatim"`, or pass `ids=True` to name the tokens by number'
        )
    description, files = tokenizer.stored()
    names = None if ids else _arpa_names(tokenizer)
    note = {
        "tokenizer": description,
        "vocab_size": tokenizer.vocab_size,
        "ids": bool(ids),
        "crc32": {name: zlib.crc32(data) for name, data in files.items()},
    }
    as_read_anyway = vocabulary.Verbatim().stored().description
    needless = description == as_read_anyway and names == tokenizer.names()
    write_arpa(path, tables, names, None if needless else note)


def import_arpa(stream: IO[bytes], given: Tokenizer | None) -> tuple[Tables, Tokenizer]:
    """A `given` tokenizer supplies what the comment cannot hold, or takes the comment's place."""
    arpa = ArpaFile(stream)
    note = arpa.note
    if given is not None and given.vocab_size == given.reserved:  # it has no words of its own
        tables, words = arpa.with_own_words()
        return tables, vocabulary.BY_NAME[given.name](given.options, words)
    if note is None:
        if given is not None:
            return _with_ids(arpa, given, numbered=not given.has_names), given
        tables, words = arpa.with_own_words()
        return tables, vocabulary.Verbatim(words=words)
    kind, options, _ = described_kind(note.get("tokenizer"))
    if kind.name in vocabulary.BY_NAME and not note.get("ids"):
        tables, words = arpa.with_own_words()
        words = [unescaped(word, are_words=bool(kind.separator)) for word in words]
        return tables, vocabulary.BY_NAME[kind.name](options, words)
    size = checked_int("its vocab_size", note.get("vocab_size"), 1, MAX_VOCAB_SIZE)
    tokenizer = restored_tokenizer(note["tokenizer"], size, lambda name: _supply(name, note, given))
    return _with_ids(arpa, tokenizer, numbered=bool(note.get("ids"))), tokenizer


def _arpa_names(tokenizer: Tokenizer) -> list[str]:
    are_words = bool(tokenizer.separator)
    return escaped(tokenizer.names(), tokenizer.eos, tokenizer.unk, are_words=are_words)


def _with_ids(arpa: ArpaFile, tokenizer: Tokenizer, numbered: bool) -> Tables:
    size = tokenizer.vocab_size

    def number(word: bytes) -> int | None:
        return int(word) if word.isdigit() and len(word) < 10 and int(word) < size else None

    if numbered:
        return arpa.with_ids(number, size)
    id_of = {name.encode(): token for token, name in enumerate(_arpa_names(tokenizer))}
    return arpa.with_ids(id_of.get, size)


def _supply(name: str, note: dict[str, Any], given: Tokenizer | None) -> bytes:
    """The tokenizer's file, which only the caller can have."""
    needed = "the directory of the model that it was exported from"
    if name == SUBWORDS_FILE:
        needed = f"its tokenizer.json, or {needed}"
    data = given.stored().files.get(name) if given else None
    if data is None:
        raise ValueError(
            f"ARPA cannot hold this model's tokenizer: give `tokenizer=` {needed}. "
            f'To score text that is already split into its tokens, pass `tokenizer="verbatim"`'
        )
    if note.get("crc32") != {name: zlib.crc32(data)}:
        raise ValueError(f"it was made with another tokenizer: give `tokenizer=` {needed}")
    return data
