"""Run tinyllm and its peers in turn on the same text, check that they agree, and print medians."""

import argparse
import compileall
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import calls
import commits
import contamination
import jobs
import numpy as np
import other_jobs
import phrases
import quality
import speech
from measure import Table
from models import Models
from peers import CACHE, default_corpus, repetitive_corpora, split_corpus

from tinyllm import version

ROWS = {
    job.__name__: job
    for job in [
        jobs.text_to_perplexity,
        jobs.text_to_arpa,
        jobs.text_to_binary,
        jobs.arpa_to_compiled,
        jobs.training,
        jobs.byte_training,
        jobs.byte_eval,
        jobs.pruning,
        calls.calls,
        calls.start_up,
        jobs.logprobs,
        jobs.sizes,
        jobs.decoding,
        other_jobs.small_models,
        other_jobs.fitting,
        other_jobs.other_uses,
        other_jobs.refining,
        other_jobs.corpus_formats,
        other_jobs.nltk,
        phrases.phrases,
        contamination.cleaning,
    ]
}


def draw(path: Path, tables: dict[str, Table]) -> None:
    from matplotlib import pyplot

    jobs_run = [*tables.values()][-1].ratios
    names = [job for job in jobs_run if "against" not in job and "NLTK" not in job]  # only KenLM's
    figure, axes = pyplot.subplots(figsize=(9, 10), layout="constrained")
    for (title, table), marker in zip(tables.items(), "^so" * len(tables)):
        labels = [name.replace("`", "") for name in names]
        axes.plot([table.ratios[name] for name in names], labels, marker, label=title)
    axes.axvline(1, color="black", linewidth=1)
    axes.set(xscale="log", xlabel="speed-up over KenLM (left of the line, we lose)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=100)


@contextmanager
def in_a_scratch_folder() -> Iterator[None]:
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        os.chdir(folder)
        yield
        os.chdir(CACHE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", type=Path, help="UTF-8 text, a sentence on each line")
    parser.add_argument("--words", type=float, nargs="+", help="sizes in millions; 0 is all")
    parser.add_argument("--repeats", type=int, default=3)
    rows = [*ROWS, "quality", "speech"]
    parser.add_argument("--only", nargs="+", choices=rows, default=rows, help="these rows")
    parser.add_argument("--chart", type=lambda path: Path(path).resolve(), help="a PNG to write")
    parser.add_argument("--against", metavar="COMMIT", help="time that commit, not the peers")
    parser.add_argument("--in-turn", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.against and not args.in_turn:
        return commits.compare(args.against, sys.argv[1:], args.repeats)
    compileall.compile_dir(Path(version.__file__).parent, quiet=1)  # as pip does on installing
    corpus = (args.corpus or default_corpus()).resolve()
    machine = f"Python {platform.python_version()}, numpy {np.__version__}, {os.cpu_count()} cores"
    print(machine, file=sys.stderr)

    tables, timed = {}, [name for name in args.only if name in ROWS]
    for millions in (args.words or ([0] if args.corpus else [0.1, 1, 0])) if timed else []:
        train, test = split_corpus(corpus, int(millions * 1e6))
        words = sum(len(line.split()) for line in train)
        title = f"{words / 1e6:.1f}M words"
        tables[title] = (commits.TakingTurns if args.in_turn else Table)(title, args.repeats)
        with in_a_scratch_folder():
            models = Models(train, test)
            for name in timed:
                ROWS[name](tables[title], models)
    if "quality" in args.only and not args.in_turn:
        with in_a_scratch_folder():
            quality.run(corpus, {} if args.corpus else repetitive_corpora())
    if "speech" in args.only and not args.in_turn:
        with in_a_scratch_folder():
            speech.run(corpus)
    if args.chart:
        draw(args.chart, tables)


if __name__ == "__main__":
    main()
