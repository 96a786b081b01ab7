"""Make a tokenizer: for new text by its name, or again from what a model has stored."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tinyllm.common.arguments import MAX_VOCAB_SIZE, checked_int
from tinyllm.files.errors import blame
from tinyllm.text import vocabulary
from tinyllm.text.corpus import Corpus
from tinyllm.text.tokenizer.base import Options, Tokenizer
from tinyllm.text.tokenizer.raw_bytes import Bytes
from tinyllm.text.tokenizer.segmenters import SentencePiece, TokenizerJson, segmenter_of
from tinyllm.text.tokenizer.subwords import Pieces, SentencePieces, Subwords

EXTRA_KEYS = {"newlines", "eos", "segmenter"}  # may be stored beside a name and its options


def new_tokenizer(
    name: Any,
    options: Options,
    corpus: Corpus | None = None,
    vocab_size: int | None = None,
    eos: str | None = None,
) -> Tokenizer:
    """Make the tokenizer for a new model or index, and check that the arguments suit it.

    `name` is "words", "verbatim", "letters", "chars" or "bytes". For subwords it is the path of a
    tokenizer.json or of a SentencePiece model, or one of those loaded. A `Tokenizer` is returned as
    it is, and takes no other settings. `options` says how text is prepared.

    `corpus` is the files to be read, if any. Under "bytes", its token files bring their own
    vocabulary, and a plain file is one sequence unless `options.lines`. `vocab_size` is for token
    files that state none, or pads a vocabulary of subwords. `eos` names the end token of subwords.
    """
    if isinstance(name, Tokenizer):
        if (options, vocab_size, eos) != (Options(), None, None):
            raise ValueError(f"the tokenizer {name} has its own options, so it takes no others")
        return name
    if options.lines and options.whole_files:
        raise ValueError(
            "a sequence is a line or a file: choose `lines=True` or `whole_files=True`"
        )
    files = corpus.files if corpus else []
    token_files = [
        (file.path, file.token_header["vocab_size"]) for file in files if file.token_header
    ]
    learned = isinstance(name, str) and name in vocabulary.BY_NAME
    if token_files and (options != Options() or learned):
        raise ValueError(f"{token_files[0][0]}: a token file has no words, lines or case")
    if not learned and name != "bytes":
        return _subwords(name, options, eos, vocab_size)
    if eos is not None:
        raise ValueError(f"`eos=` is for subwords, not for {name}")
    if vocab_size and not (name == "bytes" and (token_files or vocab_size == 256)):
        raise ValueError("`vocab_size=` is for token files, or pads a tokenizer.json")
    if learned:
        if options.whole_files:
            raise ValueError(f"`whole_files=True` is for bytes or subwords, not for {name}")
        return vocabulary.BY_NAME[name](replace(options, lines=False))
    if token_files and (size := _stated_size(token_files, vocab_size)) != 256:
        return Tokenizer(size)
    has_plain_file = any(not file.fields for file in files)
    return Bytes(
        replace(options, whole_files=True) if has_plain_file and not options.lines else options
    )


def _subwords(source: Any, options: Options, eos: str | None, vocab_size: int | None) -> Subwords:
    """The tokenizer of subwords for a file's path, or for another package's loaded tokenizer."""
    if hasattr(source, "backend_tokenizer"):  # from `transformers`, which knows its end token
        source, eos = source.backend_tokenizer, eos or source.eos_token
    if hasattr(source, "to_str"):  # from `tokenizers`
        return Subwords.new(TokenizerJson(source.to_str().encode()), options, eos, vocab_size)
    if hasattr(source, "serialized_model_proto"):  # from `sentencepiece`
        return Subwords.new(
            SentencePiece(source.serialized_model_proto()), options, eos, vocab_size
        )
    if not isinstance(source, str | os.PathLike):
        raise ValueError(
            f'`tokenizer=` takes a name such as "words", the path of a tokenizer.json or of a '
            f"SentencePiece model, or one of those loaded, not {source!r:.60}. To split text in "
            f'your own way, join its tokens with spaces and pass `tokenizer="verbatim"`'
        )
    if not os.path.isfile(source):
        raise ValueError(
            f"the tokenizer must be bytes, words, verbatim, letters, chars or the path of a "
            f"tokenizer.json or a SentencePiece model, but it is {os.fspath(source)!r}"
        )
    with blame(source):
        return Subwords.new(segmenter_of(Path(source).read_bytes()), options, eos, vocab_size)


def _stated_size(token_files: list[tuple[str, int]], given: int | None) -> int:
    """The vocabulary size on which the token files and `vocab_size=` must all agree."""
    stated = [(who, size) for who, size in [*token_files, ("`vocab_size=`", given)] if size]
    if not stated:
        raise ValueError(f"{token_files[0][0]}: it states no vocabulary; pass `vocab_size=`")
    first, size = stated[0]
    for who, other in stated:
        if other != size:
            raise ValueError(f"{first} states a vocabulary of {size}, but {who} of {other}")
    with blame(first):
        return checked_int("vocab_size", size, 1, MAX_VOCAB_SIZE)


def default_tokenizer(vocab_size: int) -> Tokenizer:
    """The tokenizer of a model that stores none: bytes if it has 256 ids, or else bare ids."""
    return Bytes(Options(whole_files=True)) if vocab_size == 256 else Tokenizer(vocab_size)


def described_kind(description: Any) -> tuple[type[Tokenizer], Options, dict[str, Any]]:
    """The class, the options and whatever else a stored description holds."""
    fixed = Tokenizer, Bytes, Subwords, SentencePieces, Pieces
    kinds = {kind.name: kind for kind in fixed} | vocabulary.BY_NAME
    match description:
        case {"name": str(name), **rest} if name in kinds:
            flags: Any = {key: rest.pop(key, None) for key in vars(Options())}
            extra: Any = rest
            if set(map(type, flags.values())) == {bool} and extra.keys() <= EXTRA_KEYS:
                return kinds[name], Options(**flags), extra
    raise ValueError(f"its tokenizer is unknown: {description!r:.80}")


def restored_tokenizer(
    description: Any, vocab_size: int, read: Callable[[str], bytes]
) -> Tokenizer:
    """The tokenizer that a stored description names. `read` gives the bytes of one of its files."""
    kind, options, extra = described_kind(description)
    tokenizer = kind.restored(options, extra, vocab_size, read)
    if tokenizer.vocab_size != vocab_size:
        raise ValueError(
            f"its vocab_size is {vocab_size}, but {tokenizer} has {tokenizer.vocab_size}"
        )
    return tokenizer
