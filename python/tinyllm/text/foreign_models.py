"""Match a tokenizer to the words of an ARPA or KenLM file, in both directions.

Those files name their tokens as text, and do not say how text was prepared. So our own ARPA files
begin with a comment, the **note**, which records the tokenizer.
"""

import sys
from dataclasses import replace
from typing import Any

from tinyllm.arrays.tables import Tables
from tinyllm.common.arguments import MAX_VOCAB_SIZE, checked_int
from tinyllm.formats.arpa.names import ANY_BYTES, escaped, marker_names, numbered_names, unescaped
from tinyllm.formats.foreign import ForeignFile
from tinyllm.text import vocabulary
from tinyllm.text.tokenizer.base import Options, Tokenizer
from tinyllm.text.tokenizer.by_name import described_kind, restored_tokenizer
from tinyllm.text.tokenizer.subwords import Pieces, Subwords
from tinyllm.text.vocabulary import Verbatim, VocabularyTokenizer

AS_WORDS = 'To score text that is already split into its tokens, pass `tokenizer="verbatim"`'


def arpa_naming(tokenizer: Tokenizer, ids: bool) -> tuple[list[str] | None, dict[str, Any] | None]:
    """What ARPA is to call each token, and the note. Either is None where it is needless."""
    if not ids and not tokenizer.has_names:
        raise ValueError(
            f"KenLM's files spell tokens as text, but this is a model of {tokenizer.name}: pass "
            f'`ids=True` to name them by number, or train with `tokenizer="words"`'
        )
    description, files = tokenizer.stored()
    names = (
        numbered_names(tokenizer.vocab_size, _markers(tokenizer)) if ids else _arpa_names(tokenizer)
    )
    note = {
        "tokenizer": description,
        "vocab_size": tokenizer.vocab_size,
        "ids": bool(ids),
        "crc32": tokenizer.checksum() if files else None,
    }
    as_read_anyway = vocabulary.Verbatim().stored().description
    # Without a note, the word <UNK> would be read as <unk>.
    needless = description == as_read_anyway and not ids and "<UNK>" not in (names or ())
    return names, None if needless else note


def room_for_grams(max_grams: object, tokenizer: Tokenizer) -> int:
    """How many grams above order 1 may stay, if ARPA's header is to count at most `max_grams`."""
    limit = checked_int("`max_grams=`", max_grams, 1, sys.maxsize)
    lacking = {"<s>", "</s>", "<unk>"} - set(_markers(tokenizer).values())
    unigrams = tokenizer.vocab_size + len(lacking)
    if limit < unigrams:
        raise ValueError(
            f"`max_grams=` is {limit:,}, but the unigrams alone are {unigrams:,}: allow more, or "
            f"train with fewer words, as with `max_vocab=`"
        )
    return limit - unigrams


def imported(
    file: ForeignFile, given: Tokenizer | None, options: Options
) -> tuple[Tables, Tokenizer]:
    """The file's tables, and the tokenizer that goes with them.

    The caller's tokenizer, `given`, and `options` are used if the file has no note, or supply what
    a note cannot hold, such as a model of subwords. `verbatim` overrides the note.
    """
    overridden = given is not None and given.name == "verbatim" and _has_no_words(given)
    if file.note is None or overridden:
        return _as_told(file, given or Verbatim(options))
    kind, noted, extra = described_kind(file.note.get("tokenizer"))
    options = noted | options
    numbered = bool(file.note.get("ids"))
    checksum = file.note.get("crc32")
    if kind is Pieces and not numbered:
        source = _supplier(given, kind, checksum)
        if not isinstance(source, Subwords | Pieces):
            raise ValueError(f"its note has the checksum of {source}, which makes no pieces")
        tables, words = file.with_own_words(as_exported=True)
        return tables, Pieces(source.segmenter, options, words)
    _check_kind(given, kind.name)
    if kind.name in vocabulary.BY_NAME and not numbered:
        tables, words = file.with_own_words(as_exported=True)
        words = [unescaped(word, are_words=bool(kind.separator)) for word in words]
        return tables, vocabulary.BY_NAME[kind.name](options, words)
    tokenizer = restored_tokenizer(
        {"name": kind.name, **vars(options), **extra},
        checked_int("its vocab_size", file.note.get("vocab_size"), 1, MAX_VOCAB_SIZE),
        lambda name: _supplier(given, kind, checksum).stored().files[name],
    )
    return _with_ids(file, tokenizer, numbered), tokenizer


def _has_no_words(given: Tokenizer) -> bool:
    """Whether the caller gave only a tokenizer's name, and not one that has a vocabulary."""
    return given.vocab_size == given.reserved


def _as_told(file: ForeignFile, given: Tokenizer) -> tuple[Tables, Tokenizer]:
    """Import a file whose note is missing or overridden, with the caller's tokenizer."""
    if isinstance(given, Subwords):
        given = Pieces(given.segmenter, replace(given.options, lines=False, whole_files=False))
    if not isinstance(given, VocabularyTokenizer):
        return _with_ids(file, given, numbered=True), given
    tables, words = file.with_own_words(as_exported=False)
    if not given.separator:
        words = [unescaped(word, are_words=False) for word in words]
    tokenizer = given.with_words(words)
    if isinstance(tokenizer, Pieces):
        tokenizer.check_words()
    return tables, tokenizer


def _supplier(given: Tokenizer | None, kind: type[Tokenizer], checksum: object) -> Tokenizer:
    """The `given` tokenizer, if it is the one that made the file."""
    if given is None or _has_no_words(given):
        raise ValueError(f"ARPA cannot hold this model's tokenizer: {_needed(kind)}. {AS_WORDS}")
    if checksum != given.checksum():
        raise ValueError(f"it was made with another tokenizer: {_needed(kind)}")
    return given


def _check_kind(given: Tokenizer | None, name: str) -> None:
    if given is not None and given.name != name:
        raise ValueError(f"it was made with the tokenizer {name}, not {given.name}. {AS_WORDS}")


def _needed(kind: type[Tokenizer]) -> str:
    """The advice that says which `tokenizer=` a file of this kind needs."""
    if kind.name in vocabulary.BY_NAME:
        return (
            "give `tokenizer=` the path of the model's directory, such as ./words, compiled with "
            "the same pruning if it had any"
        )
    return "give `tokenizer=` its tokenizer.json or SentencePiece model, or the model's directory"


def _markers(tokenizer: Tokenizer) -> dict[int, str]:
    return marker_names(tokenizer.eos, tokenizer.unk)


def _arpa_names(tokenizer: Tokenizer) -> list[str]:
    are_words = bool(tokenizer.separator)
    if isinstance(tokenizer, VocabularyTokenizer):
        names = ["</s>", "<unk>", *(word.decode("utf-8", ANY_BYTES) for word in tokenizer.words())]
    else:
        names = tokenizer.names()
    return escaped(names, _markers(tokenizer), are_words=are_words)


def _with_ids(file: ForeignFile, tokenizer: Tokenizer, numbered: bool) -> Tables:
    """Import a file into the fixed vocabulary of a tokenizer, by its names or by their numbers."""
    size = tokenizer.vocab_size

    def number(word: bytes) -> int | None:
        return int(word) if word.isdigit() and len(word) < 10 and int(word) < size else None

    if numbered:
        return file.with_ids(number, size, _markers(tokenizer))
    id_of = {name.encode(): token for token, name in enumerate(_arpa_names(tokenizer))}
    return file.with_ids(id_of.get, size, _markers(tokenizer))
