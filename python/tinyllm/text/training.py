"""From a corpus to counts: choose the tokenizer, then count what it streams."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tinyllm.count.grams import Grams
from tinyllm.io.files import StrPath, blame
from tinyllm.lm.model_file import Discount, Settings, checked_settings, write_model
from tinyllm.lm.ngram import count_grams
from tinyllm.text import directory, vocabulary
from tinyllm.text.corpus import Corpus
from tinyllm.text.subwords import Subwords
from tinyllm.text.tokenizer import Bytes, Options, Tokenizer


class Written(NamedTuple):
    tokens: int
    grams: list[int]  # of each order


def new_tokenizer(
    name: StrPath, options: Options, corpus: Corpus | None = None, vocab_size: int | None = None
) -> Tokenizer:
    """`name` is bytes, words, verbatim, chars, or the path of a tokenizer.json.

    Under `bytes`, token files bring their own vocabulary. `vocab_size` stands in for it.
    """
    files = corpus.files if corpus else []
    token_files = [(file.path, file.header["vocab_size"]) for file in files if file.header]
    if token_files and (options != Options() or name in vocabulary.BY_NAME):
        raise ValueError(f"{token_files[0][0]}: a token file has no words, lines or case")
    if vocab_size and not (name == "bytes" and (token_files or vocab_size == 256)):
        raise ValueError("--vocab-size is for token files; text gets its tokenizer's vocabulary")
    if name == "bytes":
        size = _stated_size(token_files, vocab_size) if token_files else 256
        if size != 256:
            return Tokenizer(size)
        whole_files = any(file.field is None for file in files) or options.whole_files
        return Bytes(replace(options, whole_files=whole_files and not options.lines))
    options = replace(options, lines=False, whole_files=False)
    if isinstance(name, str) and name in vocabulary.BY_NAME:
        return vocabulary.BY_NAME[name](options)
    if not os.path.isfile(name):
        raise ValueError(
            f"the tokenizer must be bytes, words, verbatim, chars or the path of a "
            f"tokenizer.json, but it is {os.fspath(name)!r}"
        )
    with blame(name):
        return Subwords(Path(name).read_bytes(), options)


def _stated_size(token_files: list[tuple[str, int]], given: int | None) -> int:
    stated = [(who, size) for who, size in [*token_files, ("--vocab-size", given)] if size]
    if not stated:
        raise ValueError(f"{token_files[0][0]}: it states no vocabulary; pass --vocab-size")
    first, size = stated[0]
    for who, other in stated:
        if other != size:
            raise ValueError(f"{first} states a vocabulary of {size}, but {who} of {other}")
    with blame(first):
        return checked_settings(1, "modified", size).vocab_size


def train_to_directory(
    corpus: Corpus, out: StrPath, n: int, tokenizer: Tokenizer, discount: Discount = "modified"
) -> Written:
    """Count a corpus straight into a model directory. Nothing is estimated until it is loaded."""
    n, discount, _ = checked_settings(n, discount, None)
    with directory.replacing_model(out) as staging:
        blocks = count_grams(tokenizer.stream(corpus, learn=True), n)
        return write_counts(staging, tokenizer, Settings(n, discount, tokenizer.vocab_size), blocks)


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

    write_model(staging / directory.COUNTS_FILE, settings, measured())
    directory.write_config(staging, tokenizer, {"n": settings.n, "discount": settings.discount})
    return Written(tokens, sizes)
