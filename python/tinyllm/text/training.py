"""From a corpus to counts, in memory or straight into a model directory."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tinyllm.arrays.counts import Counts, collect
from tinyllm.arrays.grams import Grams
from tinyllm.arrays.windows import NO_TOKEN, NoTokenError, count_in_arrays
from tinyllm.files.errors import StrPath
from tinyllm.files.inputs import File
from tinyllm.formats.directory import Written, write_counts
from tinyllm.formats.guards import replacing_model
from tinyllm.formats.model_file import Settings
from tinyllm.lm.kneser_ney import Ints
from tinyllm.lm.ngram import Discount, checked_settings
from tinyllm.memory import Budget
from tinyllm.parallel import max_threads, thread_count
from tinyllm.text.choosing import new_tokenizer
from tinyllm.text.corpus import Corpus, Texts, stream
from tinyllm.text.limits import NO_LIMITS, Limits
from tinyllm.text.merging import merge_into
from tinyllm.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from concurrent.futures import Executor

__all__ = ["count_texts", "new_tokenizer", "train_to_directory"]


def count_texts(
    texts: Texts,
    n: int,
    tokenizer: Tokenizer,
    budget: Budget | None = None,
    limits: Limits = NO_LIMITS,
) -> tuple[Counts, Tokenizer]:
    """The counts in memory, and a copy of the tokenizer that has learned the vocabulary."""
    with max_threads(budget.threads if budget else thread_count()):
        blocks, learned = _count(texts, n, limits.learner(tokenizer), budget, limits)
        return collect(blocks, n, learned.vocab_size), learned


def train_to_directory(
    corpus: Corpus,
    out: StrPath,
    n: int,
    tokenizer: Tokenizer,
    discount: Discount = "modified",
    *,
    memory: int | str | None = None,
    temp_dir: StrPath | None = None,
    executor: Executor | None = None,
    limits: Limits = NO_LIMITS,
) -> Written:
    """Count a corpus into a model directory, within `memory`. Loading it does the estimating.

    With an `executor`, its workers count one file each, and this process merges their counts.
    """
    n, discount, _ = checked_settings(n, discount, None)
    if not isinstance(corpus, Corpus) or not isinstance(tokenizer, Tokenizer):
        raise ValueError(
            "expected a Corpus and a tokenizer, as in "
            'train_to_directory(Corpus(path), out, n, new_tokenizer("words", Options()))'
        )
    with replacing_model(out, with_counts=True, sources=corpus.paths + limits.paths) as staging:
        tokenizer = limits.learner(tokenizer)
        budget = Budget.of(memory, temp_dir or staging)
        if executor is None:
            return _count_into(staging, corpus, n, discount, tokenizer, budget, limits)
        task = partial(_count_file, staging, n, discount, tokenizer, budget)
        counted = [folder for folder in executor.map(task, corpus.portable_files()) if folder]
        if not counted:
            raise NoTokenError(NO_TOKEN)
        return merge_into(staging, counted, budget, limited=(limits, tokenizer) if limits else None)


def _count_file(
    staging: Path, n: int, discount: Discount, tokenizer: Tokenizer, budget: Budget, file: File
) -> Path | None:
    """A worker's task. Each attempt has a folder of its own, so it is safe to repeat."""
    folder = staging / os.urandom(8).hex()
    folder.mkdir()
    with suppress(NoTokenError):
        _count_into(folder, file, n, discount, tokenizer, budget, NO_LIMITS)
        return folder
    return None


def _count_into(
    folder: Path,
    texts: Texts | File,
    n: int,
    discount: Discount,
    tokenizer: Tokenizer,
    budget: Budget,
    limits: Limits,
) -> Written:
    with max_threads(budget.threads):
        blocks, learned = _count(texts, n, tokenizer, budget, limits)
        settings = Settings(n, discount, learned.vocab_size)
        return write_counts(folder, learned.stored(), settings, blocks)


def _count(
    texts: Texts | File, n: int, tokenizer: Tokenizer, budget: Budget | None, limits: Limits
) -> tuple[Iterator[Grams], Tokenizer]:
    """All the text is read before this returns, so the vocabulary is complete."""
    learner = deepcopy(tokenizer)

    def symbols() -> Iterator[Ints]:
        for part in stream(texts, learner, learn=True):
            if budget:
                budget.check_vocabulary(learner.nbytes)
            yield part.symbols

    final, learned = (
        limits.rewritten(symbols(), learner, budget) if limits else (symbols(), learner)
    )
    return count_in_arrays(final, n, budget), learned
