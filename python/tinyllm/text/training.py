"""From a corpus to counts: choose the tokenizer, then count what it streams."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import chain, compress, dropwhile
from pathlib import Path
from typing import TYPE_CHECKING

from tinyllm.io.files import StrPath, blame, refuse_overwriting
from tinyllm.lm.counts import Counts, collect
from tinyllm.lm.model_file import Discount, Settings, checked_settings
from tinyllm.lm.ngram import count_grams
from tinyllm.memory import Budget
from tinyllm.parallel import max_threads
from tinyllm.symbols import START, Ints
from tinyllm.text import directory, vocabulary
from tinyllm.text.corpus import Corpus, File, Text
from tinyllm.text.merging import merge_into
from tinyllm.text.subwords import Subwords
from tinyllm.text.tokenizer import OPENING, Bytes, Options, Tokenizer
from tinyllm.text.vocabulary import VocabularyTokenizer

if TYPE_CHECKING:
    from concurrent.futures import Executor

SAMPLED = 64  # one word in this many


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


def count_texts(texts: Corpus | Iterable[Text], n: int, tokenizer: Tokenizer) -> Counts:
    """Count in memory."""
    blocks = count_grams(tokenizer.stream(texts, learn=True), n)
    return collect(blocks, n, tokenizer.vocab_size)  # which is known only now


def train_to_directory(
    corpus: Corpus,
    out: StrPath,
    n: int,
    tokenizer: Tokenizer,
    discount: Discount = "modified",
    *,
    memory: int | None = None,
    temp_dir: StrPath | None = None,
    executor: Executor | None = None,
) -> directory.Written:
    """Count a corpus into a model directory, within `memory` bytes. Loading it does the estimating.

    With an `executor`, its workers count one file each, and this process merges their counts.
    """
    settings = checked_settings(n, discount, None)
    refuse_overwriting(directory.model_files(out), corpus.paths)
    with directory.replacing_model(out) as staging:
        budget = Budget.of(memory, temp_dir or staging)
        if executor is None:
            return _count(
                staging, tokenizer.stream(corpus, learn=True), tokenizer, settings, budget
            )
        files = corpus.portable_files()
        task = partial(_count_file, tokenizer, settings, budget)
        folders = [staging / str(number) for number in range(len(files))]
        counted = list(compress(folders, list(executor.map(task, files, folders))))
        if not counted:
            raise ValueError(f"there is no token to train the {n}-gram model on")
        return merge_into(staging, counted, budget)


def _count_file(
    tokenizer: Tokenizer, settings: Settings, budget: Budget, file: File, out: Path
) -> bool:
    """A worker's task, which is safe to repeat. False if the file has no token."""
    tokenizer = deepcopy(tokenizer)  # a pool of threads would share it
    stream = dropwhile(lambda s: (s == START).all(), tokenizer.stream_file(file, learn=True))
    if (first := next(stream, None)) is None:
        return False
    with directory.replacing_model(out) as staging:
        _count(staging, chain([OPENING, first], stream), tokenizer, settings, budget)
    return True


def _count(
    staging: Path, stream: Iterator[Ints], tokenizer: Tokenizer, settings: Settings, budget: Budget
) -> directory.Written:
    def within_budget() -> Iterator[Ints]:
        for symbols in stream:
            if isinstance(tokenizer, VocabularyTokenizer) and tokenizer.nbytes > budget.vocabulary:
                budget.check_vocabulary(_whole_vocabulary(tokenizer, stream))
            yield symbols

    with max_threads(budget.threads):
        blocks = count_grams(within_budget(), settings.n, budget)
        settings = settings._replace(vocab_size=tokenizer.vocab_size)
        return directory.write_counts(staging, tokenizer, settings, blocks)


def _whole_vocabulary(tokenizer: VocabularyTokenizer, stream: Iterator[Ints]) -> int:
    """The bytes that the vocabulary would grow to, from a sample of the words still to come."""
    size, sample = tokenizer.vocab_size, set[bytes]()
    for _ in stream:
        sample.update(word for word in tokenizer.forget(size) if zlib.crc32(word) % SAMPLED == 0)
    return tokenizer.nbytes + vocabulary.bytes_for(sample) * SAMPLED * 11 // 10
