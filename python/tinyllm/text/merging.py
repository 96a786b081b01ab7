"""Add up the counts of models. The result is the model that their texts together would train."""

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
from tinyllm.ondisk.cluster_counting import RunFile, write_runs, write_sum
from tinyllm.ondisk.job import Job
from tinyllm.parallel import max_threads, pmap, spans
from tinyllm.text.loading import LoadOptions, open_model
from tinyllm.text.tokenizer.base import Tokenizer, refuse_differences
from tinyllm.text.tokenizer.fixed_vocabulary import surely_listed

if TYPE_CHECKING:
    from concurrent.futures import Executor

SHARE_ROWS = 1 << 22


class _Addend(NamedTuple):
    """One of the models whose counts are added up."""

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
        addends, joint, left_out = _joined(models, budget, verify)
        settings = addends[0].file.settings._replace(vocab_size=joint.vocab_size)
        counts = np.zeros(joint.vocab_size, np.int64)
        orders = range(1, settings.n + 1)
        for unigrams in chain.from_iterable(_blocks(addend, 1, budget) for addend in addends):
            np.add.at(counts, unigrams.columns[0], unigrams.counts)
        check_counts_fit(counts)
        if executor is None:
            with max_threads(budget.threads):
                blocks = (grams for k in orders for grams in _merged(addends, k, budget))
                return write_counts(staging, joint.stored(), settings, blocks, left_out)
        with scratch_folder(budget.temp_dir, temp_dir or out, shared=True) as folder:
            job, runs = Job(folder, executor), []
            for k in orders:
                shares = [(addend, span) for addend in addends for span in _shares(addend, k)]
                runs.append(job.map(partial(_sort, folder, k, budget), count(), *zip(*shares)))
            return write_sum(staging, joint.stored(), left_out, settings, runs, counts, budget, job)


def _joined(
    models: Sequence[StrPath], budget: Budget, verify: bool
) -> tuple[list[_Addend], Tokenizer, LeftOut]:
    """Open the models and join their vocabularies. Models that cannot be added are refused."""
    first, joint, left_out = _open_counts(models[0], verify)
    addends = [_Addend(first, None)]
    limits = [left_out.limits]
    listed = [surely_listed(joint) if left_out.limits else 0]
    expected = models[0], _identity(first.settings, joint)
    for model in models[1:]:
        file, tokenizer, left_out = _open_counts(model, verify)
        refuse_differences("merge", expected, (model, _identity(file.settings, tokenizer)))
        new_ids = joint.absorb(tokenizer)
        addends.append(
            _Addend(file, None if new_ids is None else np.append(new_ids, np.int32(START)))
        )
        limits.append(left_out.limits)
        listed.append(surely_listed(tokenizer) if left_out.limits else 0)
        budget.check_vocabulary(joint.nbytes + tokenizer.nbytes)
    all_words = surely_listed(joint) if any(limits) else 0
    for model, own, words in zip(models, limits, listed):
        if len(models) > 1 and own and (own != ("vocab",) or words < all_words):
            raise ValueError(
                f"cannot merge: `{own[-1]}=` turned words of {os.fspath(model)} into <unk>, so "
                f"their counts are lost. Train each with one shared `vocab=`, and no other limit"
            )
    return addends, joint, LeftOut(max(limits))


def _open_counts(model: StrPath, verify: bool) -> tuple[CountsFile, Tokenizer, LeftOut]:
    with open_model(model, LoadOptions(verify)) as opened:
        return opened.counts_file(), opened.tokenizer(), opened.left_out


def _identity(settings: Settings, tokenizer: Tokenizer) -> dict[str, object]:
    """What models must share to be merged."""
    return {"order": settings.n, "discount": settings.discount, **tokenizer.identity()}


def _blocks(addend: _Addend, k: int, budget: Budget, share: slice | None = None) -> Iterator[Grams]:
    """One model's grams of order k, or a share of them, in the joint ids."""
    file, new_ids = addend
    share = share or slice(0, file.sizes[k - 1])
    for span in spans(share.start, share.stop, run_rows(k, budget)):
        grams = file.read(k, span)
        yield grams if new_ids is None else Grams(new_ids[grams.columns], grams.counts)


def _merged(addends: list[_Addend], k: int, budget: Budget) -> Iterator[Grams]:
    """The sum of all the models' grams of order k, in ascending blocks."""
    blocks = (grams for addend in addends for grams in _blocks(addend, k, budget))
    return merge_runs(pmap(lambda grams: tally(*grams), blocks), k, budget)


def _shares(addend: _Addend, k: int) -> list[slice]:
    """One model's grams of order k, cut into a share for each task."""
    return spans(0, addend.file.sizes[k - 1], SHARE_ROWS) or [slice(0, 0)]


def _sort(folder: Path, k: int, budget: Budget, i: int, addend: _Addend, share: slice) -> RunFile:
    """A task: write one share of a model's grams as sorted runs, in the joint ids."""
    return write_runs(folder, i, k, (tally(*grams) for grams in _blocks(addend, k, budget, share)))
