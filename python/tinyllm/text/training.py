"""From a corpus to counts, in memory or straight into a model directory; or on to one file."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tinyllm.arrays.counting import count_in_arrays
from tinyllm.arrays.counts import Counts, collect
from tinyllm.arrays.estimation import discounts_of, estimate
from tinyllm.arrays.grams import Grams
from tinyllm.arrays.symbols import EOS, tallied
from tinyllm.arrays.tables import Discount
from tinyllm.common.arguments import checked_discount, checked_order
from tinyllm.common.array_types import Ints
from tinyllm.common.memory import Budget, needed
from tinyllm.estimators import pruning_by_count
from tinyllm.files.errors import StrPath
from tinyllm.files.outputs import scratch_folder
from tinyllm.formats.counts_file import MAX_COUNT, Settings, check_counts_fit
from tinyllm.formats.directory import NOTHING_LEFT_OUT, LeftOut, Written, write_counts
from tinyllm.formats.guards import replacing_model
from tinyllm.ondisk.job import Job
from tinyllm.parallel import max_threads, thread_count
from tinyllm.text.cluster_training import train_shared
from tinyllm.text.converting import Conversion
from tinyllm.text.corpus import Corpus, Texts, learned_symbols
from tinyllm.text.loading import LoadOptions
from tinyllm.text.refining import Shrinking
from tinyllm.text.tokenizer.base import Tokenizer
from tinyllm.text.tokenizer.by_name import new_tokenizer
from tinyllm.text.tokenizer.fixed_vocabulary import NO_LIMITS, Limits
from tinyllm.text.vocabulary import refuse_unsegmented
from tinyllm.text.writing import Writer

if TYPE_CHECKING:
    from concurrent.futures import Executor

__all__ = ["count_texts", "new_tokenizer", "train_to_directory", "train_to_file"]


def count_texts(
    texts: Texts,
    n: int,
    tokenizer: Tokenizer,
    budget: Budget | None = None,
    limits: Limits = NO_LIMITS,
) -> tuple[Counts, Tokenizer, LeftOut]:
    """The counts in memory, a copy of the tokenizer that has learned the words, and any limits."""
    with max_threads(budget.threads if budget else thread_count()):
        blocks, learned, left_out = _count(texts, n, limits.learner(tokenizer), budget, limits)
        return collect(blocks, n, learned.vocab_size), learned, left_out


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

    With an `executor`, its workers do the work. They must see the corpus, `out` and `temp_dir`.
    """
    n, discount = checked_order(n), checked_discount(discount)
    if not isinstance(corpus, Corpus) or not isinstance(tokenizer, Tokenizer):
        raise ValueError(
            "expected a Corpus and a tokenizer, as in "
            'train_to_directory(Corpus(path), out, n, new_tokenizer("words", Options()))'
        )
    sources, shared = corpus.paths + limits.paths, executor is not None
    with replacing_model(out, with_counts=True, sources=sources, shared=shared) as staging:
        tokenizer = limits.learner(tokenizer)
        budget = Budget.of(memory, temp_dir or staging)
        if executor is not None:
            with scratch_folder(budget.temp_dir, temp_dir or out, shared=True) as folder:
                job, settings = Job(folder, executor), Settings(n, discount, 0)
                return train_shared(staging, corpus, settings, tokenizer, limits, budget, job)
        with max_threads(budget.threads):
            blocks, learned, left_out = _count(
                corpus, n, tokenizer, budget, limits, for_a_file=True
            )
            settings = Settings(n, discount, learned.vocab_size)
            return write_counts(staging, learned.stored(), settings, blocks, left_out)


def train_to_file(
    corpus: Corpus,
    writer: Writer,
    n: int,
    tokenizer: Tokenizer,
    discount: Discount = "modified",
    *,
    prune: Sequence[int] | None = None,
    memory: int | str | None = None,
    temp_dir: StrPath | None = None,
    executor: Executor | None = None,
    limits: Limits = NO_LIMITS,
) -> Written:
    """Count a corpus, estimate, perhaps `prune`, and export the model by `writer`, within `memory`.

    The counts go through a temporary file only if the model does not fit, or workers do the work.
    """
    if not tokenizer.has_names:
        raise ValueError(
            f"KenLM's files spell tokens as text, but this would be a model of {tokenizer.name}. "
            f'For text, pass `tokenizer="words"`. To name tokens by number, train a directory, and '
            f"export that with `ids=True`"
        )
    thresholds = None if prune is None else pruning_by_count.checked_thresholds(prune, n)
    parent, settings = writer.scratch_parent, Settings(n, discount, 0)
    with scratch_folder(parent, parent, shared=executor is not None) as scratch:
        if executor is None:
            budget = Budget.of(memory, scratch)
            with max_threads(budget.threads):
                counted = _count(corpus, n, limits.learner(tokenizer), budget, limits)
                written, is_done = _write_or_spill(*counted, settings, thresholds, writer, budget)
            if is_done:
                return written
            del counted  # the vocabulary takes room that the estimating needs
        else:
            how: dict[str, Any] = {"memory": memory, "executor": executor, "limits": limits}
            written = train_to_directory(corpus, scratch, n, tokenizer, discount, **how)
        resources: dict[str, Any] = {"memory": memory, "temp_dir": temp_dir, "executor": executor}
        conversion = Conversion(
            scratch, LoadOptions(verify=False), Shrinking(thresholds), tune=None, **resources
        )
        done = conversion.write(writer, parent)
    return written._replace(grams=done.grams, settings=Settings(n, discount, done.vocab_size))


def _write_or_spill(
    blocks: Iterator[Grams],
    learned: Tokenizer,
    left_out: LeftOut,
    settings: Settings,
    thresholds: list[int] | None,
    writer: Writer,
    budget: Budget,
) -> tuple[Written, bool]:
    """Write the finished model if it fits, and otherwise its counts, into the budget's folder.

    Also returns whether the model is finished.
    """
    n, discount, _ = settings = settings._replace(vocab_size=learned.vocab_size)
    held, fits = _while_fitting(blocks, n, "prune" if thresholds else writer.job, budget)
    if not fits:
        blocks = chain(_emptying(held), blocks)
        written = write_counts(Path(budget.temp_dir), learned.stored(), settings, blocks, left_out)
        return written, False
    counts = collect(_emptying(held), n, learned.vocab_size, scored=False)
    tokens = counts.n_tokens
    if thresholds:
        estimated = discounts_of(counts, discount)
        tables, kept = pruning_by_count.prune(
            counts, estimated, thresholds, reserved=learned.reserved
        )
        learned = learned.only(kept)
    else:
        tables = estimate(counts, discount)
    writer.write(tables, learned)
    settings = Settings(n, discount, tables.vocab_size)
    return Written(tokens, tables.sizes, settings, learned.name, left_out.unk_share), True


def _while_fitting(
    blocks: Iterator[Grams], n: int, job: str, budget: Budget
) -> tuple[list[Grams], bool]:
    """Take blocks until it shows that their model is too large for the job. Says if it fits."""
    held, sizes, n_bytes = [], [0] * n, 0
    for grams in blocks:
        held.append(grams)
        sizes[grams.order - 1] += grams.size
        n_bytes += grams.columns.nbytes + grams.counts.nbytes
        # Counting is still going on, and the process keeps some of the memory that it took.
        if needed(job, sizes) > budget.total - budget.sorting or n_bytes > budget.total // 3:
            return held, False
    return held, True


def _emptying(blocks: list[Grams]) -> Iterator[Grams]:
    """The blocks in order. Each leaves the list, so that its memory can be freed."""
    blocks.reverse()
    while blocks:
        yield blocks.pop()


def _count(
    texts: Texts,
    n: int,
    tokenizer: Tokenizer,
    budget: Budget | None,
    limits: Limits,
    for_a_file: bool = False,
) -> tuple[Iterator[Grams], Tokenizer, LeftOut]:
    """Blocks of counted grams, the learned tokenizer, and what its limits left out.

    All the text is read before this returns, so the vocabulary is complete.
    """
    learner = deepcopy(tokenizer)
    symbols = _if_segmented(learned_symbols(texts, learner, budget), learner)
    if for_a_file:
        symbols = _until_too_many(symbols, learner)
    if not limits:
        return count_in_arrays(symbols, n, budget), learner, NOTHING_LEFT_OUT
    symbols, limited = limits.rewritten(symbols, learner, budget)
    return count_in_arrays(symbols, n, budget), limited.tokenizer, limited.left_out


def _if_segmented(symbols: Iterator[Ints], learner: Tokenizer) -> Iterator[Ints]:
    """The same stream. At its end, text whose words had no spaces between them is refused."""
    n_words = 0
    for block in symbols:
        if learner.separator:
            n_words += int(np.count_nonzero(block > EOS))
        yield block
    refuse_unsegmented(learner, n_words)


def _until_too_many(symbols: Iterator[Ints], learner: Tokenizer) -> Iterator[Ints]:
    """The same stream. It stops early if a token occurs more often than a file can hold.

    Tallying begins only once the text is long enough for that.
    """
    length = 0
    counts: Ints = np.zeros(0, np.int64)
    for block in symbols:
        length += len(block)
        if length > MAX_COUNT:
            counts = tallied(counts, block, learner.vocab_size)
            check_counts_fit(counts)
        yield block
