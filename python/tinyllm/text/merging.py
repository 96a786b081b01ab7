"""Add up the counts of models. The result is the model that their texts together would train."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tinyllm.arrays.grams import Grams, tally
from tinyllm.arrays.runs import merge_runs, run_rows
from tinyllm.files.errors import StrPath
from tinyllm.formats.directory import Written, write_counts
from tinyllm.formats.guards import replacing_model
from tinyllm.formats.model_file import ModelFile, Settings
from tinyllm.lm.kneser_ney import START, Ints
from tinyllm.memory import Budget
from tinyllm.parallel import max_threads, pmap
from tinyllm.text.limits import Limits
from tinyllm.text.loading import open_model
from tinyllm.text.tokenizer import Tokenizer, refuse_differences


class _Part(NamedTuple):
    file: ModelFile
    new_ids: Ints | None  # for each of its ids; the last entry is what START indexes


def merge(
    models: Sequence[StrPath],
    out: StrPath,
    *,
    memory: int | str | None = None,
    temp_dir: StrPath | None = None,
    verify: bool = True,
) -> Written:
    """Write the sum of trained models to `out`, which may be one of them."""
    if isinstance(models, str | os.PathLike) or not models:
        raise ValueError(f"expected a list of models' paths, but found {models!r}")
    with replacing_model(out, with_counts=True) as staging:
        return merge_into(staging, models, Budget.of(memory, temp_dir or staging), verify)


def merge_into(
    staging: Path,
    models: Sequence[StrPath],
    budget: Budget,
    verify: bool = True,
    limited: tuple[Limits, Tokenizer] | None = None,
) -> Written:
    """If the vocabulary is to be `limited`, the models were counted with that learner."""
    first, joint = _open_counts(models[0], verify)
    parts, expected = [_Part(first, None)], (models[0], _identity(first.settings, joint))
    if limited:
        parts, joint = [], deepcopy(limited[1])
    for model in models[len(parts) :]:
        file, tokenizer = _open_counts(model, verify)
        refuse_differences("merge", expected, (model, _identity(file.settings, tokenizer)))
        new_ids = joint.absorb(tokenizer)
        parts.append(_Part(file, None if new_ids is None else np.append(new_ids, np.int32(START))))
        budget.check_vocabulary(joint.nbytes + tokenizer.nbytes)
    if limited:
        joint, final_ids = limited[0].applied(joint, _word_counts(parts, joint.vocab_size, budget))
        parts = [_Part(file, final_ids[new_ids]) for file, new_ids in parts]
    settings = first.settings._replace(vocab_size=joint.vocab_size)
    blocks = (grams for k in range(1, settings.n + 1) for grams in _merged(parts, k, budget))
    with max_threads(budget.threads):
        return write_counts(staging, joint.stored(), settings, blocks)


def _open_counts(model: StrPath, verify: bool) -> tuple[ModelFile, Tokenizer]:
    with open_model(model, verify) as opened:
        return opened.counts()


def _identity(settings: Settings, tokenizer: Tokenizer) -> dict[str, object]:
    """What models must share."""
    return {"order": settings.n, "discount": settings.discount, **tokenizer.identity()}


def _word_counts(parts: list[_Part], vocab_size: int, budget: Budget) -> Ints:
    counts = np.zeros(vocab_size, np.int64)
    for unigrams in _merged(parts, 1, budget):
        counts[unigrams.columns[0]] = unigrams.counts
    return counts


def _merged(parts: list[_Part], k: int, budget: Budget) -> Iterator[Grams]:
    def blocks() -> Iterator[Grams]:
        for file, new_ids in parts:
            for grams in file.blocks(k, run_rows(k, budget)):
                yield grams if new_ids is None else Grams(new_ids[grams.columns], grams.counts)

    return merge_runs(pmap(lambda grams: tally(*grams), blocks()), k, budget)
