"""Compile or export a saved model. From counts, it need not fit in memory, nor on one machine."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tinyllm.common.memory import Budget, costliest, needed, require_memory
from tinyllm.estimators.pruning_by_count import checked_thresholds, kept_unigrams
from tinyllm.files.errors import StrPath
from tinyllm.files.outputs import scratch_folder
from tinyllm.formats.counts_file import CountsFile
from tinyllm.ondisk.estimation import Pruning, estimate
from tinyllm.ondisk.job import Job
from tinyllm.parallel import max_threads
from tinyllm.text import refining
from tinyllm.text.corpus import Texts, paths_of
from tinyllm.text.loading import LoadOptions, Opened, open_model
from tinyllm.text.refining import Shrinking
from tinyllm.text.tokenizer.base import Tokenizer
from tinyllm.text.writing import Writer, compiled_output, exported_output

if TYPE_CHECKING:
    from concurrent.futures import Executor


class Converted(NamedTuple):
    """What was written."""

    grams: list[int]  # of each order
    n: int
    vocab_size: int
    tokenizer: str
    open_with: dict[str, Any] | None = None  # for a probing file, the arguments of `TextLM.load`


def compile_model(
    model: StrPath,
    out: StrPath,
    *,
    quantize: int | None = None,
    prune: Sequence[int] | None = None,
    max_grams: int | None = None,
    prune_entropy: float | None = None,
    tune: Texts | None = None,
    memory: int | str | None = None,
    temp_dir: StrPath | None = None,
    executor: Executor | None = None,
    verify: bool = True,
    tokenizer: Any = None,
    lowercase: bool = False,
    strip_punctuation: bool = False,
) -> Converted:
    """Write the bytes of `TextLM.load(model).compile(out)`, but within `memory`, or on workers.

    `prune`, `max_grams`, `prune_entropy` and `tune` refine the model first, as `pruned` and `tuned`
    do. What does not fit in `memory` waits in `temp_dir`. `verify`, `tokenizer`, `lowercase`
    and `strip_punctuation` are as for `TextLM.load`.
    """
    loading = LoadOptions(verify, tokenizer, lowercase, strip_punctuation)
    shrinking = Shrinking(prune, max_grams, prune_entropy)
    conversion = Conversion(model, loading, shrinking, tune, memory, temp_dir, executor)
    with compiled_output(out, conversion.sources, quantize, shared=bool(executor)) as writer:
        return conversion.write(writer, out)


def export_model(
    model: StrPath,
    out: StrPath,
    *,
    ids: bool = False,
    prune: Sequence[int] | None = None,
    max_grams: int | None = None,
    prune_entropy: float | None = None,
    tune: Texts | None = None,
    memory: int | str | None = None,
    temp_dir: StrPath | None = None,
    executor: Executor | None = None,
    verify: bool = True,
    tokenizer: Any = None,
    lowercase: bool = False,
    strip_punctuation: bool = False,
) -> Converted:
    """Write the bytes of `TextLM.load(model).export(out)`, with `compile_model`'s arguments."""
    loading = LoadOptions(verify, tokenizer, lowercase, strip_punctuation)
    shrinking = Shrinking(prune, max_grams, prune_entropy)
    conversion = Conversion(model, loading, shrinking, tune, memory, temp_dir, executor)
    how: dict[str, Any] = {"temp_dir": temp_dir, "shared": bool(executor)}
    with exported_output(out, conversion.sources, ids, **how) as writer:
        return conversion.write(writer, out)


class Conversion(NamedTuple):
    """A saved model, how to refine it, and what the work may use."""

    model: StrPath
    loading: LoadOptions
    shrinking: Shrinking
    tune: Texts | None
    memory: int | str | None
    temp_dir: StrPath | None
    executor: Executor | None

    @property
    def sources(self) -> list[str]:
        """The files that the output must not replace."""
        return [*self.loading.files_of(self.model), *paths_of(self.tune)]

    @property
    def _tokenizer_source(self) -> StrPath | None:
        return self.loading.tokenizer_source(self.model)

    def write(self, writer: Writer, out: StrPath) -> Converted:
        """Work in memory if the model fits there, and otherwise on disk."""
        if self.shrinking.n_rules > 1:
            raise ValueError("pruning takes either `prune=`, `max_grams=` or `prune_entropy=`")
        budget = Budget.of(self.memory, self.temp_dir)
        with open_model(self.model, self.loading) as opened:
            if self.shrinking.thresholds is not None or self.tune is not None:
                n = opened.counts_file().settings.n  # which refuses a model without counts
                if self.shrinking.thresholds is not None:
                    checked_thresholds(self.shrinking.thresholds, n)
            job = self._costliest_job(opened, writer)
            if not self._belongs_on_disk(opened, job, budget):
                return self._in_memory(opened, job, writer, budget)
            file = opened.counts_file()
            rows = budget.shard_rows(file.sizes)  # which may refuse, before the words are read
            tokenizer, pruning = self._pruning(file, opened.tokenizer())
        write = writer.from_disk(tokenizer, None if pruning else file.sizes)
        name, open_with = tokenizer.name, writer.open_with(tokenizer, self._tokenizer_source)
        del opened, tokenizer  # the vocabulary takes room that the estimating needs

        parent, shared = (
            os.path.abspath(self.temp_dir or writer.scratch_parent),
            bool(self.executor),
        )
        with (
            scratch_folder(parent, self.temp_dir or out, shared=shared) as folder,
            max_threads(budget.threads),
        ):
            on_disk = Job(folder, self.executor, rows)
            stored = estimate(file, on_disk, pruning)
            write(stored, on_disk)
        return Converted(stored.sizes, len(stored.sizes), stored.vocab_size, name, open_with)

    def _costliest_job(self, opened: Opened, writer: Writer) -> str | None:
        """The step that takes the most memory. A mapped model takes none to be copied out."""
        how = self.shrinking
        steps: list[tuple[str, object]] = [
            ("prune", how.thresholds),
            ("shrink", how.max_grams),
            ("shrink", how.entropy),
            ("tune", self.tune),
        ]
        jobs = [job for job, asked in steps if asked is not None]
        if opened.loading_job:
            jobs += [opened.loading_job, writer.job]
        elif writer.job == "quantize":
            jobs.append(writer.job)
        return costliest(jobs)

    def _belongs_on_disk(self, opened: Opened, job: str | None, budget: Budget) -> bool:
        _, max_grams, entropy = self.shrinking
        if opened.has_counts and self.tune is None and max_grams is None and entropy is None:
            return bool(self.executor) or needed(job or "load", opened.sizes()) > budget.total
        if self.executor:
            raise ValueError(
                "workers can only estimate from counts, and can neither tune nor prune by entropy "
                "or to a size: do this on one machine"
            )
        return False

    def _in_memory(
        self, opened: Opened, job: str | None, writer: Writer, budget: Budget
    ) -> Converted:
        limit = None if self.memory is None else budget.total
        if job:
            require_memory(job, opened.sizes(), budget=limit)
        model = opened.load()
        if self.tune is not None:
            model = refining.tuned(model, self.tune, limit)
        if self.shrinking.n_rules:
            model = refining.pruned(model, self.shrinking)
        tables, tokenizer, _ = model
        writer.write(tables, tokenizer)
        open_with = writer.open_with(tokenizer, self._tokenizer_source)
        return Converted(tables.sizes, tables.order, tables.vocab_size, tokenizer.name, open_with)

    def _pruning(self, file: CountsFile, tokenizer: Tokenizer) -> tuple[Tokenizer, Pruning | None]:
        """The tokenizer of the words that stay, and what else is to be pruned on disk."""
        if self.shrinking.thresholds is None:
            return tokenizer, None
        n, _, vocab_size = file.settings
        limits = checked_thresholds(self.shrinking.thresholds, n)
        unigrams = file.read(1, slice(0, file.sizes[0]))
        kept, tokens = kept_unigrams(unigrams, limits[0], vocab_size, tokenizer.reserved)
        return tokenizer.only(tokens), Pruning(limits, kept, tokens)
