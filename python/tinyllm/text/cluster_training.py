"""Train on a cluster. Workers turn parts of the text into ids, and count once those are final.

All that this process does is to join the parts' vocabularies, in the order of the text.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tinyllm.arrays.counting import NO_TOKEN, window_tallies
from tinyllm.arrays.symbols import START, UNK, narrowed, no_history, tallied
from tinyllm.common.array_types import Ints
from tinyllm.common.memory import Budget
from tinyllm.files.inputs import File
from tinyllm.formats.counts_file import Settings, check_counts_fit
from tinyllm.formats.directory import NOTHING_LEFT_OUT, Written
from tinyllm.ondisk.counting import RunFile, write_runs, write_sum
from tinyllm.ondisk.job import Files, Job, load, save
from tinyllm.text.corpus import Corpus, learned_symbols
from tinyllm.text.tokenizer.base import Tokenizer
from tinyllm.text.tokenizer.fixed_vocabulary import Limits
from tinyllm.text.tokenizer.raw_bytes import Bytes
from tinyllm.text.vocabulary import refuse_unsegmented

MIN_PART_BYTES, MAX_PART_BYTES = 1 << 23, 1 << 30


class _Encoded(NamedTuple):
    """What a worker has learned of one part, in that part's own ids."""

    tokenizer: Tokenizer
    counts: Ints
    ending: Ints  # its last n - 1 symbols


def train_shared(
    staging: Path,
    corpus: Corpus,
    settings: Settings,
    learner: Tokenizer,
    limits: Limits,
    budget: Budget,
    job: Job,
) -> Written:
    """The `vocab_size` of the `settings` is yet to be found."""
    parts, n = _parts(corpus, learner), settings.n
    symbols = job.files("symbols", np.int32)
    new_ids = job.files("ids", np.int32)
    save(job.folder / "learner", learner)
    encode = partial(_encode, job.folder, n, budget, symbols)
    encoded = job.results(encode, range(len(parts)), parts)

    joint, counts, leads = deepcopy(learner), np.zeros(0, np.int64), [no_history(n - 1)]
    for i, path in enumerate(encoded):
        part: _Encoded = load(path)
        ids = joint.absorb(part.tokenizer)
        budget.check_vocabulary(joint.nbytes + part.tokenizer.nbytes)
        ids = np.append(np.arange(joint.vocab_size) if ids is None else ids, [START])
        new_ids.put(i, ids)
        counts = np.pad(counts, (0, joint.vocab_size - len(counts)))
        counts[ids[:-1]] += part.counts
        leads.append(np.append(leads[-1], ids[part.ending])[len(part.ending) :])
    if not counts.any():
        raise ValueError(NO_TOKEN)
    refuse_unsegmented(joint, int(counts[UNK:].sum()))
    final_ids, left_out = np.append(np.arange(joint.vocab_size), START), NOTHING_LEFT_OUT
    if limits:
        joint, final_ids, left_out = limits.applied(joint, counts)
        counts = np.bincount(final_ids[: len(counts)], counts, joint.vocab_size).astype(np.int64)
    check_counts_fit(counts)
    new_ids.put(len(parts), final_ids)

    sort = partial(_sort, job.folder, n, budget, symbols, new_ids, len(parts))
    runs = job.map(sort, range(len(parts)), leads)
    symbols.remove()
    settings = settings._replace(vocab_size=joint.vocab_size)
    return write_sum(staging, joint.stored(), left_out, settings, [runs], counts, budget, job)


def _parts(corpus: Corpus, tokenizer: Tokenizer) -> list[File]:
    files = corpus.portable_files()
    # Each part learns the common words anew, so a larger text gets larger parts as well as more.
    size = math.isqrt(sum(os.path.getsize(file.path) for file in files) * MIN_PART_BYTES // 4)
    size = min(max(size, MIN_PART_BYTES), MAX_PART_BYTES)
    if tokenizer.options.whole_files and not isinstance(tokenizer, Bytes):
        return files  # subwords may span a line break
    return [part for file in files for part in file.parts(size)]


def _encode(folder: Path, n: int, budget: Budget, symbols: Files, i: int, part: File) -> Path:
    learner = load(folder / "learner")
    counts, ending = np.zeros(0, np.int64), np.zeros(0, np.int32)

    def blocks() -> Iterator[Ints]:
        nonlocal counts, ending
        found = learned_symbols(part, learner, budget)
        if part.start and part.field is None and isinstance(learner, Bytes) and learner.eos is None:
            next(found)  # <s>, but the file is one sequence, which began in an earlier part
        for block in found:
            counts = tallied(counts, block, learner.vocab_size)
            ending = np.append(ending, block[-n:])
            ending = ending[max(len(ending) - (n - 1), 0) :]
            yield block

    symbols.put(i, blocks())
    counts = np.pad(counts, (0, learner.vocab_size))[: learner.vocab_size]
    path = folder / f"encoded.{i}"
    save(path, _Encoded(learner, counts, ending))
    return path


def _sort(
    folder: Path,
    n: int,
    budget: Budget,
    symbols: Files,
    new_ids: Files,
    n_parts: int,
    i: int,
    lead: Ints,
) -> RunFile:
    """It takes the windows that end in this part. `lead` is what comes before it."""
    final_ids = new_ids.get(n_parts)
    ids = final_ids[new_ids.get(i)]
    stream = (narrowed(ids[block]) for block in symbols.blocks(i))
    lead = narrowed(np.where(lead < 0, lead, final_ids[lead.clip(0)]))  # or it would widen them all
    tallies = window_tallies(stream, n, budget, lead, is_end=i + 1 == n_parts)
    return write_runs(folder, i, n, tallies)
