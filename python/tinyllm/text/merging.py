"""Add up the counts of models. The result is the model that their texts together would train."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tinyllm.count.grams import Grams, joined, tally
from tinyllm.count.runs import merge_runs, run_rows
from tinyllm.io.files import StrPath
from tinyllm.lm.counts import check_grams
from tinyllm.lm.model_file import Settings, open_model
from tinyllm.memory import Budget
from tinyllm.parallel import max_threads, pmap, spans
from tinyllm.symbols import START, Ints
from tinyllm.text import directory, loading
from tinyllm.text.tokenizer import Bytes, Tokenizer
from tinyllm.text.vocabulary import UNK, VocabularyTokenizer
from tinyllm.text.words import Split


class _Part(NamedTuple):
    path: Path
    new_ids: Ints | None  # for each of its ids; the last entry is what START indexes


def merge(
    models: Sequence[StrPath],
    out: StrPath,
    *,
    memory: int | None = None,
    temp_dir: StrPath | None = None,
) -> directory.Written:
    """Write the sum of trained models to `out`, which may be one of them. `memory` is in bytes."""
    if isinstance(models, str | os.PathLike) or not models:
        raise ValueError(f"expected a list of models' paths, but found {models!r}")
    with directory.replacing_model(out) as staging:
        return merge_into(staging, models, Budget.of(memory, temp_dir or staging))


def merge_into(staging: Path, models: Sequence[StrPath], budget: Budget) -> directory.Written:
    parts: list[_Part] = []
    for model in models:
        path, settings, tokenizer = loading.open_counts(model)
        if not parts:
            expected, joint = _identity(settings, tokenizer), tokenizer
        for what, value in _identity(settings, tokenizer).items():
            if value != expected[what]:
                raise ValueError(
                    f"cannot merge: the {what} is {expected[what]} in {models[0]}, "
                    f"but {value} in {model}"
                )
        parts.append(_Part(path, _join(joint, tokenizer)))
        if tokenizer.options.whole_files:
            joint = Bytes(tokenizer.options)
        budget.check_vocabulary(joint.nbytes + (tokenizer.nbytes if tokenizer is not joint else 0))
    blocks = (grams for k in range(1, settings.n + 1) for grams in _merged(parts, k, budget))
    with max_threads(budget.threads):
        settings = settings._replace(vocab_size=joint.vocab_size)
        return directory.write_counts(staging, joint, settings, blocks)


def _identity(settings: Settings, tokenizer: Tokenizer) -> dict[str, object]:
    """What models must share."""
    options = replace(tokenizer.options, whole_files=False)
    learned = isinstance(tokenizer, VocabularyTokenizer)
    return {
        "order": settings.n,
        "discount": settings.discount,
        "tokenizer": options.described(tokenizer.name),
        "vocabulary size": learned or settings.vocab_size,
        "checksum of tokenizer.json": learned or list(map(zlib.crc32, tokenizer.files().values())),
    }


def _join(joint: Tokenizer, other: Tokenizer) -> Ints | None:
    """Add the other's words to the joint vocabulary, in their order, as training would."""
    if joint is other or not isinstance(joint, VocabularyTokenizer):
        return None
    assert isinstance(other, VocabularyTokenizer)
    ids = joint.learn(Split(other.words()))
    return np.concatenate([range(UNK + 1), ids, [START]], dtype=np.int32)


def _merged(parts: list[_Part], k: int, budget: Budget) -> Iterator[Grams]:
    def blocks() -> Iterator[Grams]:
        for path, new_ids in parts:
            with open_model(path) as file:
                for span in spans(0, file.sizes[k - 1], run_rows(k, budget)):
                    # Copied, so that the pages of the file do not stay mapped.
                    grams = joined([file.grams(k).cut(span)])
                    check_grams(grams, file.settings.vocab_size)
                    yield grams if new_ids is None else Grams(new_ids[grams.columns], grams.counts)

    return merge_runs(pmap(lambda grams: tally(*grams), blocks()), k, budget)
