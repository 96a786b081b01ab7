"""Take a model of text to ARPA and back. A comment in the file says how text is prepared."""

from __future__ import annotations

import sys
import zlib
from typing import IO

from tinyllm.arrays.tables import Tables
from tinyllm.files.errors import StrPath
from tinyllm.formats.arpa.names import escaped, unescaped
from tinyllm.formats.arpa.reader import ArpaFile
from tinyllm.formats.arpa.writer import write_arpa
from tinyllm.lm.ngram import MAX_VOCAB_SIZE, checked_int
from tinyllm.text import vocabulary
from tinyllm.text.choosing import described_kind, restored_tokenizer
from tinyllm.text.tokenizer import Options, Tokenizer, utf8

AS_WORDS = 'To score text that is already split into its tokens, pass `tokenizer="verbatim"`'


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
        "crc32": _checksum(tokenizer) if files else None,
    }
    as_read_anyway = vocabulary.Verbatim().stored().description
    needless = description == as_read_anyway and names == tokenizer.names()
    write_arpa(path, tables, names, None if needless else note)


def room_for_grams(max_grams: object, tokenizer: Tokenizer, ids: bool = False) -> int:
    """How many may be longer than one token, if the header is to count at most `max_grams`."""
    limit, named = (
        checked_int("`max_grams=`", max_grams, 1, sys.maxsize),
        tokenizer.has_names and not ids,
    )
    lacking = [token for token in (tokenizer.eos, tokenizer.unk) if token is None or not named]
    unigrams = tokenizer.vocab_size + len(["<s>", *lacking])
    if limit < unigrams:
        raise ValueError(
            f"`max_grams=` is {limit:,}, but the unigrams alone are {unigrams:,}: allow more, or "
            f"train with fewer words, as with `max_vocab=`"
        )
    return limit - unigrams


def import_arpa(stream: IO[bytes], given: Tokenizer | None) -> tuple[Tables, Tokenizer]:
    """A `given` tokenizer supplies what the comment cannot hold. `verbatim` overrides it."""
    arpa = ArpaFile(stream)
    by_name = given is not None and given.vocab_size == given.reserved  # it has no words yet
    if given is None and arpa.note is None:
        given, by_name = vocabulary.Verbatim(), True
    if given is not None and (arpa.note is None or (by_name and given.name == "verbatim")):
        if by_name:
            return _with_own_words(arpa, given.name, given.options, escapes=not given.separator)
        return _with_ids(arpa, given, numbered=not given.has_names), given

    note = arpa.note or {}
    kind, options, _ = described_kind(note.get("tokenizer"))
    if given is not None and given.name != kind.name:
        raise ValueError(
            f"it was made with the tokenizer {kind.name}, not {given.name}. {AS_WORDS}"
        )
    if kind.name in vocabulary.BY_NAME and not note.get("ids"):
        return _with_own_words(arpa, kind.name, options, escapes=True)
    size = checked_int("its vocab_size", note.get("vocab_size"), 1, MAX_VOCAB_SIZE)

    def supplied(name: str) -> bytes:
        if given is None or by_name:
            raise ValueError(
                f"ARPA cannot hold this model's tokenizer: {_needed(kind)}. {AS_WORDS}"
            )
        if note.get("crc32") != _checksum(given):
            raise ValueError(f"it was made with another tokenizer: {_needed(kind)}")
        return given.stored().files[name]

    tokenizer = restored_tokenizer(note["tokenizer"], size, supplied)
    return _with_ids(arpa, tokenizer, numbered=bool(note.get("ids"))), tokenizer


def _needed(kind: type[Tokenizer]) -> str:
    if kind.name in vocabulary.BY_NAME:
        return (
            "give `tokenizer=` the model's directory, compiled with the same pruning if it had any"
        )
    return "give `tokenizer=` its tokenizer.json, or the model's directory"


def _checksum(tokenizer: Tokenizer) -> int:
    """Of its tokens, so that a file's layout does not matter."""
    return zlib.crc32(utf8("\n".join(tokenizer.own_names())))


def _with_own_words(
    arpa: ArpaFile, name: str, options: Options, escapes: bool
) -> tuple[Tables, Tokenizer]:
    kind = vocabulary.BY_NAME[name]
    tables, words = arpa.with_own_words()
    if escapes:
        words = [unescaped(word, are_words=bool(kind.separator)) for word in words]
    return tables, kind(options, words)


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
