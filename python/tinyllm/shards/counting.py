"""Count or merge on a cluster. Workers sort runs of grams, then each adds up a stretch of them.

A stretch is the grams whose first symbol lies in one range, so it is one stretch of the model file.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tinyllm.arrays.grams import Grams
from tinyllm.arrays.runs import Records, as_records, merge_runs, record_type
from tinyllm.arrays.windows import grams_of_windows
from tinyllm.files.outputs import writing
from tinyllm.formats.directory import Preprocessing, Written, write_counts
from tinyllm.formats.model_file import Settings
from tinyllm.lm.kneser_ney import START, Ints
from tinyllm.memory import Budget
from tinyllm.shards.pieces import Files, Job, cuts_of

STRETCH_TOKENS, MAX_STRETCHES = 1 << 21, 1024


class Runs(NamedTuple):
    """One task's runs of one order, end to end in a file."""

    files: Files
    number: int
    cuts: Ints


def write_runs(folder: Path, number: int, order: int, tallies: Iterable[Grams]) -> Runs:
    files, sizes = Files(str(folder / f"runs{order}"), record_type(order)), []

    def records(grams: Grams) -> Records:
        sizes.append(grams.size)
        return as_records(grams)

    files.put(number, map(records, tallies))
    return Runs(files, number, cuts_of(sizes))


def write_sum(
    staging: Path,
    tokenizer: Preprocessing,
    settings: Settings,
    runs: list[list[Runs]],
    counts: Ints,
    budget: Budget,
    job: Job,
) -> Written:
    """`runs` has those of every order, or only those of windows. `counts` has each token's."""
    running = counts.cumsum()
    n_stretches = min(int(running[-1]) // STRETCH_TOKENS + 1, MAX_STRETCHES)
    inner = running.searchsorted(np.arange(1, n_stretches) * (running[-1] // n_stretches), "right")
    firsts = sorted({START, *inner.tolist(), len(counts)})
    orders = [job.files(f"sum{k}", record_type(k)) for k in range(1, settings.n + 1)]
    job.map(partial(_add_up, runs, orders, budget), range(len(firsts)), firsts, firsts[1:])
    for own in runs:
        own[0].files.remove()
    return job.run(partial(_join, staging, tokenizer, settings, orders, len(firsts) - 1))


def _add_up(
    runs: list[list[Runs]], orders: list[Files], budget: Budget, i: int, first: int, stop: int
) -> None:
    with ExitStack() as stack:
        files = [stack.enter_context(writing(own.path(i), durable=False)) for own in orders]
        if len(runs) == 1:  # of windows, which hold the grams of every order
            n = len(orders)
            windows = merge_runs(_stretches(runs[0], first, stop), n, budget)
            blocks = grams_of_windows(windows, n, budget)
        else:
            stretches = enumerate((_stretches(own, first, stop) for own in runs), 1)
            blocks = chain.from_iterable(merge_runs(own, k, budget) for k, own in stretches)
        for grams in blocks:
            files[grams.order - 1].write(as_records(grams).data)


def _stretches(runs: list[Runs], first: int, stop: int) -> Iterator[Grams]:
    for files, number, cuts in runs:

        def opens_with(row: int, files: Files = files, number: int = number) -> int:
            return int(files.get(number, row, row + 1)["gram"][0, 0])

        for start, end in zip(cuts.tolist(), cuts[1:].tolist()):
            ends = [bisect_left(range(end), x, start, key=opens_with) for x in (first, stop)]
            if ends[0] < ends[1]:
                records = files.get(number, *ends)
                yield Grams(records["gram"].T, records["count"])


def _join(
    staging: Path, tokenizer: Preprocessing, settings: Settings, orders: list[Files], count: int
) -> Written:
    records = (block for files in orders for i in range(count) for block in files.blocks(i))
    blocks = (Grams(block["gram"].T, block["count"]) for block in records)
    return write_counts(staging, tokenizer, settings, blocks)
