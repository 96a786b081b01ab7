"""Run tinyllm and its peers in turn on the same text, check that they agree, and print medians."""

import argparse
import compileall
import os
import platform
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import jobs
import numpy as np
import other_jobs
import phrases
import quality
from measure import Table
from models import Models
from peers import CACHE, default_corpus, repetitive_corpora, split_corpus

from tinyllm import version

ROWS = {
    name: job
    for module in (jobs, other_jobs)
    for name, job in vars(module).items()
    if getattr(job, "__module__", None) == module.__name__ and not name.startswith("_")
}
ROWS["phrases"] = phrases.phrases


def draw(path: Path, tables: dict[str, Table]) -> None:
    from matplotlib import pyplot

    jobs_run = [*tables.values()][-1].ratios
    names = [job for job in jobs_run if "NLTK" not in job and "against" not in job]  # only KenLM's
    figure, axes = pyplot.subplots(figsize=(8, 5), layout="constrained")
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
    rows = [*ROWS, "quality"]
    parser.add_argument("--only", nargs="+", choices=rows, default=rows, help="these rows")
    parser.add_argument("--chart", type=lambda path: Path(path).resolve(), help="a PNG to write")
    args = parser.parse_args()
    compileall.compile_dir(Path(version.__file__).parent, quiet=1)  # as pip does on installing
    corpus = (args.corpus or default_corpus()).resolve()
    print(f"Python {platform.python_version()}, numpy {np.__version__}, {os.cpu_count()} cores")

    tables, timed = {}, [name for name in args.only if name in ROWS]
    for millions in (args.words or ([0] if args.corpus else [0.1, 1, 0])) if timed else []:
        train, test = split_corpus(corpus, int(millions * 1e6))
        words = sum(len(line.split()) for line in train)
        title = f"{words / 1e6:.1f}M words"
        tables[title] = Table(title, args.repeats)
        with in_a_scratch_folder():
            models = Models(train, test)
            for name in timed:
                ROWS[name](tables[title], models)
    if "quality" in args.only:
        with in_a_scratch_folder():
            quality.run(corpus, {} if args.corpus else repetitive_corpora())
    if args.chart:
        draw(args.chart, tables)


if __name__ == "__main__":
    main()
