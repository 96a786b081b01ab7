"""Train on a cluster, in three steps.

Workers each turn one range of a file into ids, with a vocabulary of their own. This process then
joins those vocabularies in the order of the text, which gives every word its final id. Last, the
workers count their ranges again in the final ids, and add the counts up.
"""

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
from tinyllm.ondisk.cluster_counting import RunFile, write_runs, write_sum
from tinyllm.ondisk.job import Files, Job, load, save
from tinyllm.text.corpus import Corpus, learned_symbols
from tinyllm.text.tokenizer.base import Tokenizer
from tinyllm.text.tokenizer.fixed_vocabulary import Limits
from tinyllm.text.tokenizer.raw_bytes import Bytes
from tinyllm.text.vocabulary import refuse_unsegmented

MIN_RANGE_BYTES, MAX_RANGE_BYTES = 1 << 23, 1 << 30


class _Encoded(NamedTuple):
    """What a worker has learned of one range of text, in that range's own ids."""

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
    """Write the corpus's counts into `staging`. The `vocab_size` in `settings` is ignored."""
    ranges, n = _ranges(corpus, learner), settings.n
    symbols = job.files("symbols", np.int32)
    new_ids = job.files("ids", np.int32)
    save(job.folder / "learner", learner)
    encode = partial(_encode, job.folder, n, budget, symbols)
    encoded = job.results(encode, range(len(ranges)), ranges)

    joint, counts, leads = deepcopy(learner), np.zeros(0, np.int64), [no_history(n - 1)]
    for i, path in enumerate(encoded):
        learned: _Encoded = load(path)
        ids = joint.absorb(learned.tokenizer)
        budget.check_vocabulary(joint.nbytes + learned.tokenizer.nbytes)
        ids = np.append(np.arange(joint.vocab_size) if ids is None else ids, [START])
        new_ids.put(i, ids)
        counts = np.pad(counts, (0, joint.vocab_size - len(counts)))
        counts[ids[:-1]] += learned.counts
        leads.append(np.append(leads[-1], ids[learned.ending])[len(learned.ending) :])
    if not counts.any():
        raise ValueError(NO_TOKEN)
    refuse_unsegmented(joint, int(counts[UNK:].sum()))
    final_ids, left_out = np.append(np.arange(joint.vocab_size), START), NOTHING_LEFT_OUT
    if limits:
        joint, final_ids, left_out = limits.applied(joint, counts)
        counts = np.bincount(final_ids[: len(counts)], counts, joint.vocab_size).astype(np.int64)
    check_counts_fit(counts)
    new_ids.put(len(ranges), final_ids)

    sort = partial(_sort, job.folder, n, budget, symbols, new_ids, len(ranges))
    runs = job.map(sort, range(len(ranges)), leads)
    symbols.remove()
    settings = settings._replace(vocab_size=joint.vocab_size)
    return write_sum(staging, joint.stored(), left_out, settings, [runs], counts, budget, job)


def _ranges(corpus: Corpus, tokenizer: Tokenizer) -> list[File]:
    """The corpus cut into ranges of its files, one for each task."""
    files = corpus.portable_files()
    # Each range learns the common words anew, so a larger text gets larger ranges as well as more.
    size = math.isqrt(sum(os.path.getsize(file.path) for file in files) * MIN_RANGE_BYTES // 4)
    size = min(max(size, MIN_RANGE_BYTES), MAX_RANGE_BYTES)
    if tokenizer.options.whole_files and not isinstance(tokenizer, Bytes):
        return files  # subwords may span a line break
    return [one_range for file in files for one_range in file.ranges(size)]


def _encode(folder: Path, n: int, budget: Budget, symbols: Files, i: int, file: File) -> Path:
    """A task: write one range's symbols, and return the path of its `_Encoded`."""
    learner = load(folder / "learner")
    counts: Ints = np.zeros(0, np.int64)
    ending: Ints = np.zeros(0, np.int32)

    def blocks() -> Iterator[Ints]:
        nonlocal counts, ending
        found = learned_symbols(file, learner, budget)
        if file.start and not file.fields and isinstance(learner, Bytes) and learner.eos is None:
            next(found)  # <s>, but the file is one sequence, which began in an earlier range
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
    n_ranges: int,
    i: int,
    lead: Ints,
) -> RunFile:
    """A task: tally the windows that end in one range. `lead` has the symbols before it."""
    final_ids = new_ids.get(n_ranges)
    ids = final_ids[new_ids.get(i)]
    stream = (narrowed(ids[block]) for block in symbols.blocks(i))
    lead = narrowed(np.where(lead < 0, lead, final_ids[lead.clip(0)]))  # or it would widen them all
    tallies = window_tallies(stream, n, budget, lead, is_end=i + 1 == n_ranges)
    return write_runs(folder, i, n, tallies)
