"""Count or merge on a cluster. Workers sort runs of grams, then each adds up a stretch of them.

A stretch is the grams whose first symbol lies in one range. Those are neighbours in every run and
in the file of counts, so that file is just the stretches' sums, end to end.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tinyllm.arrays.counting import (
    RunRecords,
    as_records,
    grams_of_windows,
    merge_runs,
    record_type,
)
from tinyllm.arrays.grams import Grams
from tinyllm.arrays.symbols import START
from tinyllm.common.array_types import Ints
from tinyllm.common.memory import Budget
from tinyllm.files.checksums import COUNTS_FILE
from tinyllm.files.outputs import writing
from tinyllm.formats.counts_file import Settings, layout, tensors_of, write_tensors
from tinyllm.formats.directory import (
    LeftOut,
    Preprocessing,
    Written,
    describe_counts,
)
from tinyllm.ondisk.job import Files, Job, cuts_of

STRETCH_TOKENS, MAX_STRETCHES = 1 << 21, 1024


class RunFile(NamedTuple):
    """One task's runs of one order, end to end in a file."""

    files: Files
    number: int
    cuts: Ints  # where each run begins, and then the file's length


def write_runs(folder: Path, number: int, order: int, tallies: Iterable[Grams]) -> RunFile:
    """Write each of `tallies` as a run, all in the file of task `number`."""
    files, sizes = Files(str(folder / f"runs{order}"), record_type(order)), []

    def records(grams: Grams) -> RunRecords:
        sizes.append(grams.size)
        return as_records(grams)

    files.put(number, map(records, tallies))
    return RunFile(files, number, cuts_of(sizes))


def write_sum(
    staging: Path,
    tokenizer: Preprocessing,
    left_out: LeftOut,
    settings: Settings,
    runs: list[list[RunFile]],
    counts: Ints,
    budget: Budget,
    job: Job,
) -> Written:
    """Add up the runs, and write the model's directory in `staging`.

    `runs` has a list for each order, or else one list of runs of windows. `counts` says how often
    each token occurs, so that the stretches can be made about equally large.
    """
    running = counts.cumsum()
    n_stretches = min(int(running[-1]) // STRETCH_TOKENS + 1, MAX_STRETCHES)
    inner_firsts = running.searchsorted(
        np.arange(1, n_stretches, dtype=np.int64) * (running[-1] // n_stretches), "right"
    )
    firsts = sorted({START, *inner_firsts.tolist(), len(counts)})
    stretches = range(len(firsts) - 1)
    add_up = partial(_add_up, runs, job.folder, settings.n, budget)
    sizes = list(map(sum, zip(*job.map(add_up, stretches, firsts, firsts[1:]))))
    for run_files in runs:
        run_files[0].files.remove()
    tensors = _tensors(job.folder, settings.n)
    streams = {name: files.drained(stretches) for name, files in tensors.items()}
    crc = write_tensors(staging / COUNTS_FILE, settings, sizes, streams)
    describe_counts(staging, tokenizer, settings, crc, left_out)
    return Written(
        int(running[-1]), sizes, settings, tokenizer.description["name"], left_out.unk_share
    )


def _tensors(folder: Path, n: int) -> dict[str, Files]:
    """The files in which each tensor of the file of counts waits, a stretch in each."""
    return {name: Files(str(folder / f"sum {name}"), np.dtype("<i4")) for name in layout([0] * n)}


def _add_up(
    runs: list[list[RunFile]], folder: Path, n: int, budget: Budget, i: int, first: int, stop: int
) -> list[int]:
    """Sum stretch i, whose first symbols are `first` to `stop - 1`. Returns each order's size."""
    sizes = [0] * n
    with ExitStack() as stack:
        files = {
            name: stack.enter_context(writing(waiting.path(i), durable=False))
            for name, waiting in _tensors(folder, n).items()
        }
        if len(runs) == 1:  # The runs are of windows, which hold the grams of every order.
            windows = merge_runs(_stretches(runs[0], first, stop), n, budget)
            blocks = grams_of_windows(windows, n, budget)
        else:
            stretches = enumerate((_stretches(of_order, first, stop) for of_order in runs), 1)
            blocks = chain.from_iterable(merge_runs(cut, k, budget) for k, cut in stretches)
        for grams in blocks:
            sizes[grams.order - 1] += grams.size
            for name, tensor in tensors_of(grams).items():
                files[name].write(np.ascontiguousarray(tensor, "<i4").data)
    return sizes


def _stretches(runs: list[RunFile], first: int, stop: int) -> Iterator[Grams]:
    """From each run, the grams whose first symbol is from `first` to `stop - 1`."""
    for files, number, cuts in runs:
        if not cuts[-1]:
            continue  # an empty file cannot be mapped
        first_symbols = np.asarray(np.memmap(files.path(number), files.dtype, "r"))["gram"][:, 0]
        for start, end in pairwise(cuts.tolist()):
            ends = [bisect_left(first_symbols, symbol, start, end) for symbol in (first, stop)]
            if ends[0] < ends[1]:
                rows = files.get(number, *ends)
                yield Grams(rows["gram"].T, rows["count"])
