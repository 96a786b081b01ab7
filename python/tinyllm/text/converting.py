"""Compile, export or mix saved models. From counts, the first two need not fit in one machine."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from tinyllm.arrays.trie import check_rows
from tinyllm.common.memory import Budget, needed, planning
from tinyllm.estimators.mixing import Method
from tinyllm.estimators.pruning_by_count import checked_thresholds, kept_unigrams
from tinyllm.files.compression import suffixes
from tinyllm.files.errors import StrPath
from tinyllm.files.outputs import is_stream, scratch_folder, scratch_parent
from tinyllm.formats import directory
from tinyllm.formats.counts_file import ModelFile
from tinyllm.formats.guards import check_model_output, check_outputs, replacing_model
from tinyllm.ondisk import write_arpa
from tinyllm.ondisk.estimation import Pruning, StoredModel, estimate
from tinyllm.ondisk.job import Job
from tinyllm.ondisk.write_exact import write_exact
from tinyllm.ondisk.write_quantized import write_quantized
from tinyllm.parallel import max_threads
from tinyllm.text.corpus import Texts, paths_of
from tinyllm.text.foreign_models import arpa_naming
from tinyllm.text.loading import Opened, Preparing, open_model, preparations, tokenizer_paths
from tinyllm.text.mixing import checked_choices, mixed
from tinyllm.text.model import TextLM, checked_bits
from tinyllm.text.tokenizer.base import Tokenizer

if TYPE_CHECKING:
    from concurrent.futures import Executor


class Converted(NamedTuple):
    grams: list[int]  # of each order
    n: int
    vocab_size: int
    tokenizer: str


@dataclass(frozen=True)
class _How:
    """The keyword arguments that compiling and exporting share."""

    prune: Sequence[int] | None = None
    max_grams: int | None = None
    tune: Texts | None = None
    memory: int | str | None = None
    temp_dir: StrPath | None = None
    executor: Executor | None = None
    verify: bool = True
    tokenizer: Any = None
    lowercase: bool = False
    strip_punctuation: bool = False

    @property
    def whole_jobs(self) -> list[str]:
        """Those that are asked for, of the jobs that need the whole model in memory."""
        return [
            job for job, x in (("tune", self.tune), ("shrink", self.max_grams)) if x is not None
        ]

    def sources(self, model: StrPath) -> list[str]:
        return [
            *directory.model_files(model),
            *tokenizer_paths(self.tokenizer),
            *paths_of(self.tune),
        ]


def compile_model(
    model: StrPath, out: StrPath, *, quantize: int | None = None, **how: Any
) -> Converted:
    """As `TextLM.load(model).compile(out)`, byte for byte, but in `memory`, or by an `executor`.

    It also takes `prune` (thresholds), `max_grams`, `tune` and `temp_dir`; and `verify`,
    `tokenizer`, `lowercase` and `strip_punctuation`, as `load` does.
    """
    chosen = _How(**how)
    writing = "compile" if quantize is None else "quantize"
    if quantize is not None:
        quantize = checked_bits(quantize)
    check_model_output(out, with_counts=False, sources=chosen.sources(model))  # before the work
    with _opened(model, chosen, writing) as (opened, in_pieces):
        if not in_pieces:
            whole = _refined(opened, chosen)
            whole.compile(out, quantize=quantize)
            return _report(whole.lm.tables.sizes, whole.tokenizer)
        file, tokenizer, pruning = _counts(opened, chosen)
    if not pruning:
        check_rows(file.sizes)
    described, report = tokenizer.stored(), _report([], tokenizer)
    del opened, tokenizer  # its vocabulary takes room that the pieces need
    sources, shared = chosen.sources(model), chosen.executor is not None
    with (
        replacing_model(out, with_counts=False, sources=sources, shared=shared) as staging,
        _estimated(file, pruning, chosen, staging, out) as (stored, job),
    ):
        check_rows(stored.sizes)
        path = staging / directory.TABLES_FILE
        if quantize:
            crc = write_quantized(path, stored, quantize, job)
        else:
            crc = write_exact(path, stored, job)
        directory.describe_compiled(staging, described, stored.vocab_size, len(stored.sizes), crc)
    return report._replace(grams=stored.sizes, n=len(stored.sizes))


def export_model(model: StrPath, out: StrPath, *, ids: bool = False, **how: Any) -> Converted:
    """As `TextLM.load(model).export(out)`. The other arguments are those of `compile_model`."""
    chosen, out = _How(**how), os.fspath(out)
    check_outputs([out], chosen.sources(model))  # before the work
    with _opened(model, chosen, "export") as (opened, in_pieces):
        if not in_pieces:
            whole = _refined(opened, chosen)
            whole.export(out, ids=ids)
            return _report(whole.lm.tables.sizes, whole.tokenizer)
        file, tokenizer, pruning = _counts(opened, chosen)
    (names, note), report = arpa_naming(tokenizer, ids), _report([], tokenizer)
    del opened, tokenizer
    beside = scratch_parent(out, chosen.executor is not None)
    with _estimated(file, pruning, chosen, beside, out) as (stored, job):
        write_arpa.export(out, stored, names, note, job)
    return report._replace(grams=stored.sizes, n=len(stored.sizes))


def mix_models(
    models: Sequence[str],
    out: str,
    *,
    tune: Texts | None,
    weights: Sequence[float] | None,
    method: Method,
    ids: bool,
    verify: bool,
    preparing: Preparing,
    on_stage: Callable[[str], None],
) -> TextLM:
    """Write their mixture: as ARPA if `out` is named or used like that, and otherwise compiled."""
    given = checked_choices(len(models), tune, weights, method)
    files = [path for model in models for path in directory.model_files(model)]
    sources = [*files, *tokenizer_paths(preparing.tokenizer), *paths_of(tune)]
    as_arpa = ids or _stands_for_arpa(out)
    if as_arpa:  # before the work
        check_outputs([out], sources)
    else:
        check_model_output(out, with_counts=False, sources=sources)
    on_stage("loading the models")
    parts = []
    for path, how in zip(models, preparations(models, preparing)):
        with open_model(path, verify, how) as opened:
            parts.append(opened.load())
    on_stage("mixing")
    mixture = TextLM(*mixed(parts, models, tune, given, method))
    del parts
    on_stage("writing")
    if as_arpa:
        mixture.export(out, ids=ids)
    else:
        mixture.compile(out)
    return mixture


def _stands_for_arpa(out: str) -> bool:
    form, compression = suffixes(out)
    return form == ".arpa" or bool(compression) or (is_stream(out) and not os.path.isdir(out))


def _report(sizes: list[int], tokenizer: Tokenizer) -> Converted:
    return Converted(sizes, len(sizes), tokenizer.vocab_size, tokenizer.name)


@contextmanager
def _opened(model: StrPath, how: _How, writing: str) -> Iterator[tuple[Opened, bool]]:
    """The model, and whether to work on it in pieces. If not, what will not fit is refused."""
    if how.prune is not None and how.max_grams is not None:
        raise ValueError("pruning takes either `prune=` or `max_grams=`")
    budget = Budget.of(how.memory, how.temp_dir)
    jobs = [*how.whole_jobs, writing]
    preparing = Preparing(how.tokenizer, how.lowercase, how.strip_punctuation)
    with open_model(model, how.verify, preparing) as opened:
        file = opened.counts_file() if opened.has_counts or how.prune or how.tune else None
        if file and how.prune is not None:
            checked_thresholds(how.prune, file.settings.n)
            jobs.append("prune")
        if file and not how.whole_jobs:
            fits = max(needed(job, file.sizes) for job in jobs) <= budget.total
            if how.executor or not fits:
                yield opened, True
                return
        if how.executor:
            raise ValueError(
                "workers can only estimate from counts, and can neither tune nor prune to a size: "
                "do this on one machine"
            )
        with planning(jobs, None if how.memory is None else budget.total):
            yield opened, False


def _refined(opened: Opened, how: _How) -> TextLM:
    model = TextLM(*opened.load())
    if how.tune is not None:
        model = model.tuned(how.tune)
    if how.prune is not None or how.max_grams is not None:
        model = model.pruned(how.prune, max_grams=how.max_grams)
    return model


def _counts(opened: Opened, how: _How) -> tuple[ModelFile, Tokenizer, Pruning | None]:
    file = opened.counts_file()
    Budget.of(how.memory, how.temp_dir).piece_rows(file.sizes)  # before the vocabulary is built
    tokenizer = opened.tokenizer()
    if how.prune is None:
        return file, tokenizer, None
    limits = checked_thresholds(how.prune, file.settings.n)
    unigrams = file.read(1, slice(0, file.sizes[0]))
    kept, tokens = kept_unigrams(unigrams, limits[0], file.settings.vocab_size, tokenizer.reserved)
    return file, tokenizer.only(tokens), Pruning(limits, kept, tokens)


@contextmanager
def _estimated(
    file: ModelFile, pruning: Pruning | None, how: _How, beside: StrPath, out: StrPath
) -> Iterator[tuple[StoredModel, Job]]:
    budget = Budget.of(how.memory, how.temp_dir)
    parent, shared = os.path.abspath(how.temp_dir or beside), how.executor is not None
    with (
        scratch_folder(parent, how.temp_dir or out, shared=shared) as folder,
        max_threads(budget.threads),
    ):
        job = Job(folder, how.executor, budget.piece_rows(file.sizes))
        yield estimate(file, job, pruning), job
