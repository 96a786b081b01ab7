"""Add up the counts of models. The result is the model that their texts together would train."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tinyllm.arrays.counting import merge_runs, run_rows
from tinyllm.arrays.grams import Grams, tally
from tinyllm.arrays.symbols import START
from tinyllm.common.array_types import Ints
from tinyllm.common.memory import Budget
from tinyllm.files.errors import StrPath
from tinyllm.files.outputs import scratch_folder
from tinyllm.formats.counts_file import CountsFile, Settings, check_counts_fit
from tinyllm.formats.directory import LeftOut, Written, write_counts
from tinyllm.formats.guards import replacing_model
from tinyllm.ondisk.counting import RunFile, write_runs, write_sum
from tinyllm.ondisk.job import Job
from tinyllm.parallel import max_threads, pmap, spans
from tinyllm.text.loading import LoadOptions, open_model
from tinyllm.text.tokenizer.base import Tokenizer, refuse_differences

if TYPE_CHECKING:
    from concurrent.futures import Executor

SHARE_ROWS = 1 << 22


class _Addend(NamedTuple):
    file: CountsFile
    new_ids: Ints | None  # for each of its ids; the last entry is what START indexes


def merge(
    models: Sequence[StrPath],
    out: StrPath,
    *,
    memory: int | str | None = None,
    temp_dir: StrPath | None = None,
    verify: bool = True,
    executor: Executor | None = None,
) -> Written:
    """Write the sum of trained models to `out`, which may be one of them.

    With an `executor`, its workers do the adding. They must see the models, `out` and `temp_dir`.
    """
    if isinstance(models, str | os.PathLike) or not models:
        raise ValueError(f"expected a list of models' paths, but found {models!r}")
    with replacing_model(out, with_counts=True, shared=executor is not None) as staging:
        budget = Budget.of(memory, temp_dir or staging)
        parts, joint, left_out = _joined(models, budget, verify)
        settings = parts[0].file.settings._replace(vocab_size=joint.vocab_size)
        counts = np.zeros(joint.vocab_size, np.int64)
        orders = range(1, settings.n + 1)
        for unigrams in chain.from_iterable(_blocks(part, 1, budget) for part in parts):
            np.add.at(counts, unigrams.columns[0], unigrams.counts)
        check_counts_fit(counts)
        if executor is None:
            with max_threads(budget.threads):
                blocks = (grams for k in orders for grams in _merged(parts, k, budget))
                return write_counts(staging, joint.stored(), settings, blocks, left_out)
        with scratch_folder(budget.temp_dir, temp_dir or out, shared=True) as folder:
            job, runs = Job(folder, executor), []
            for k in orders:
                shares = [(part, span) for part in parts for span in _shares(part, k)]
                runs.append(job.map(partial(_sort, folder, k, budget), count(), *zip(*shares)))
            return write_sum(staging, joint.stored(), left_out, settings, runs, counts, budget, job)


def _joined(
    models: Sequence[StrPath], budget: Budget, verify: bool
) -> tuple[list[_Addend], Tokenizer, LeftOut]:
    first, joint, left_out = _open_counts(models[0], verify)
    parts = [_Addend(first, None)]
    limits = [left_out.limits]
    expected = models[0], _identity(first.settings, joint)
    for model in models[1:]:
        file, tokenizer, left_out = _open_counts(model, verify)
        refuse_differences("merge", expected, (model, _identity(file.settings, tokenizer)))
        new_ids = joint.absorb(tokenizer)
        parts.append(
            _Addend(file, None if new_ids is None else np.append(new_ids, np.int32(START)))
        )
        limits.append(left_out.limits)
        budget.check_vocabulary(joint.nbytes + tokenizer.nbytes)
    for model, part, own in zip(models, parts, limits):
        lacks_words = part.file.settings.vocab_size < joint.vocab_size
        if len(models) > 1 and own and (own != ("vocab",) or lacks_words):
            raise ValueError(
                f"cannot merge: `{own[-1]}=` turned words of {os.fspath(model)} into <unk>, so "
                f"their counts are lost. Train each with one shared `vocab=`, and no other limit"
            )
    return parts, joint, LeftOut(max(limits))


def _open_counts(model: StrPath, verify: bool) -> tuple[CountsFile, Tokenizer, LeftOut]:
    with open_model(model, LoadOptions(verify)) as opened:
        return opened.counts_file(), opened.tokenizer(), opened.left_out


def _identity(settings: Settings, tokenizer: Tokenizer) -> dict[str, object]:
    """What models must share."""
    return {"order": settings.n, "discount": settings.discount, **tokenizer.identity()}


def _blocks(part: _Addend, k: int, budget: Budget, share: slice | None = None) -> Iterator[Grams]:
    """Its grams of order k, or a share of them, in the joint ids."""
    file, new_ids = part
    share = share or slice(0, file.sizes[k - 1])
    for span in spans(share.start, share.stop, run_rows(k, budget)):
        grams = file.read(k, span)
        yield grams if new_ids is None else Grams(new_ids[grams.columns], grams.counts)


def _merged(parts: list[_Addend], k: int, budget: Budget) -> Iterator[Grams]:
    blocks = (grams for part in parts for grams in _blocks(part, k, budget))
    return merge_runs(pmap(lambda grams: tally(*grams), blocks), k, budget)


def _shares(part: _Addend, k: int) -> list[slice]:
    """One for each task."""
    return spans(0, part.file.sizes[k - 1], SHARE_ROWS) or [slice(0, 0)]


def _sort(folder: Path, k: int, budget: Budget, i: int, part: _Addend, share: slice) -> RunFile:
    return write_runs(folder, i, k, (tally(*grams) for grams in _blocks(part, k, budget, share)))
