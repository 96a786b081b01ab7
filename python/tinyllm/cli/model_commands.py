"""The commands that make a model, convert one, or look inside it."""

import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tinyllm.cli.cluster import dask_executor
from tinyllm.cli.from_flags import (
    corpus_of,
    load_options_of,
    loaded,
    tokenizer_of,
)
from tinyllm.cli.output import Progress, Result
from tinyllm.common.arguments import checked_int
from tinyllm.common.memory import BYTES_PER_GRAM, needed
from tinyllm.common.printing import aligned, visible
from tinyllm.files.outputs import refuse_overwriting
from tinyllm.formats.directory import Written, model_files
from tinyllm.formats.guards import format_named
from tinyllm.parallel import BLOCK
from tinyllm.text import converting
from tinyllm.text.compare import compare, estimators
from tinyllm.text.corpus import paths_of
from tinyllm.text.gram_counts import commonest, spelled
from tinyllm.text.loading import open_model, tokenizer_paths
from tinyllm.text.merging import merge
from tinyllm.text.mixing import mixed
from tinyllm.text.refining import refuse_reuse
from tinyllm.text.tokenizer.fixed_vocabulary import Limits, word_list
from tinyllm.text.training import count_texts, train_to_directory, train_to_file
from tinyllm.text.writing import compiled_output, exported_output


def train(args: Namespace, progress: Progress) -> Result:
    if args.prune and not format_named(args.out):
        args.parser.error("--prune needs --out F.arpa or F.binary: a directory keeps every count")
    corpus, limits = corpus_of(args.train, args, progress), _limits_of(args)
    model = args.n, tokenizer_of(args, corpus), args.discount
    progress.stage("counting")
    with _resources(args) as how:
        if not format_named(args.out):
            return _written(
                args, train_to_directory(corpus, args.out, *model, limits=limits, **how)
            )
        sources = [*corpus.paths, *limits.paths, *tokenizer_paths(args.tokenizer)]
        shared = how["executor"] is not None
        with exported_output(args.out, sources, temp_dir=args.temp_dir, shared=shared) as writer:
            written = train_to_file(corpus, writer, *model, prune=args.prune, limits=limits, **how)
    return _written(args, written) | _open_with(args, writer.open_with(model[1], args.tokenizer))


def merge_models(args: Namespace, progress: Progress) -> Result:
    progress.stage("merging")
    with _resources(args) as how:
        return _written(args, merge(args.models, args.out, verify=args.verify, **how))


def compile_model(args: Namespace, progress: Progress) -> Result:
    refining = _refining(args, progress)
    progress.stage("compiling")
    with _resources(args) as how:
        done = converting.compile_model(
            args.model, args.out, quantize=args.quantize, **refining, **how
        )
    return _converted(args, done)


def export(args: Namespace, progress: Progress) -> Result:
    refining = _refining(args, progress)
    progress.stage("exporting")
    with _resources(args) as how:
        done = converting.export_model(args.model, args.out, ids=args.ids, **refining, **how)
    return _converted(args, done)


def mix(args: Namespace, progress: Progress) -> Result:
    dev = corpus_of(args.tune, args, progress) if args.tune else None
    loading = load_options_of(args)
    sources = [*loading.files_of(*args.models), *paths_of(dev)]
    if args.ids or format_named(args.out):
        output = exported_output(args.out, sources, args.ids)
    else:
        output = compiled_output(args.out, sources)
    with output as writer:
        progress.stage("mixing")
        tables, tokenizer, origin = mixed(args.models, loading, dev, args.weights, args.method)
        progress.stage("writing")
        writer.write(tables, tokenizer)
    assert origin.mixture
    open_with = writer.open_with(tokenizer, loading.tokenizer_source(args.models[0]))
    done = converting.Converted(
        tables.sizes, tables.order, tables.vocab_size, tokenizer.name, open_with
    )
    return {"models": args.models, **origin.mixture._asdict(), **_converted(args, done)}


@contextmanager
def _resources(args: Namespace) -> Iterator[dict[str, Any]]:
    """The library's arguments for `--memory`, `--temp-dir` and `--scheduler`."""
    with dask_executor(args.scheduler) as executor:
        yield {"memory": args.memory, "temp_dir": args.temp_dir, "executor": executor}


def _limits_of(args: Namespace) -> Limits:
    vocab = None if args.vocab is None else word_list(args.vocab, args.encoding, args.plain)
    return Limits(vocab, args.max_vocab, args.min_count)


def _refining(args: Namespace, progress: Progress) -> dict[str, Any]:
    """The library's arguments for opening a model, and for tuning or pruning it."""
    dev = corpus_of(args.tune, args, progress) if args.tune else None
    how = {"prune": args.prune, "max_grams": args.max_grams, "prune_entropy": args.prune_entropy}
    return {**how, "tune": dev, **load_options_of(args)._asdict()}


def _converted(args: Namespace, done: converting.Converted) -> Result:
    """The last line of a command that has written tables."""
    fields = done._asdict()
    open_with = fields.pop("open_with")
    return {"out": args.out, **fields, **_open_with(args, open_with)}


def _open_with(args: Namespace, arguments: dict[str, Any] | None) -> Result:
    """For a probing file, the flags that open it with its model's scores, or None if none do."""
    if format_named(args.out) != "probing":
        return {}
    if arguments is None:
        return {"open_with": None}
    flags = ["--" + name.replace("_", "-") for name in arguments if name != "tokenizer"]
    return {"open_with": shlex.join(["--tokenizer", arguments["tokenizer"], *flags])}


def _written(args: Namespace, written: Written) -> Result:
    """The last line of a command that has written counts."""
    return {
        "out": args.out,
        "arch": "ngram",
        "n": written.settings.n,
        "tokens": written.tokens,
        "grams": written.grams,
        "discount": written.settings.discount,
        "vocab_size": written.settings.vocab_size,
        "tokenizer": written.tokenizer,
        **({} if written.unk_share is None else {"unk_share": written.unk_share}),
        "bytes_per_gram": BYTES_PER_GRAM,
        "memory_bytes": {job: needed(job, written.grams) for job in BYTES_PER_GRAM},
    }


# Looking inside.


def info(args: Namespace, progress: Progress) -> Result:
    found = loaded(args, progress, "describing").info()
    progress.stop()
    print(f"{found['n']}-gram of {found['tokenizer']}, vocabulary of {found['vocab_size']:,}")
    rows = [["order", "grams", "D1", "D2", "D3+", "fallback"]]
    for order in found["orders"]:
        discounts = [f"{d:.4f}" for d in order["discounts"] or []] or ["-"] * 3
        fallback = {True: "yes", False: "no", None: "-"}[order["fallback"]]
        rows.append([order["order"], f"{order['grams']:,}", *discounts, fallback])
    print(aligned(rows))
    if found["bytes_per_gram"]:
        print(f"{found['bytes_per_gram']:.2f} bytes a gram on disk")
    if found["bits"]:
        worst = found["worst_rounding"]
        print(
            f"rounded to {found['bits']} bits: no token's log10 p is off by more than {worst:.2g}"
        )
    return {"model": "ngram", **found}


def counts(args: Namespace, progress: Progress) -> Result:
    refuse_overwriting(["-"], model_files(args.model))  # as with >> FILE
    progress.stage("reading the counts")
    with open_model(args.model, load_options_of(args)) as opened:
        file, tokenizer = opened.counts_file(), opened.tokenizer()
    k = checked_int("`n=`", args.n, 1, file.settings.n)
    grams = commonest(file.blocks(k, 16 * BLOCK), k, args.top)
    progress.stop()
    names = tokenizer.names()
    if not tokenizer.separator:  # only words are sure to hold no tab and no newline
        names = [r"\\" if name == "\\" else visible(name) for name in names]
    elif sys.stdout.isatty():  # which would obey a word's control characters
        names = list(map(visible, names))
    for batch in spelled(grams, names, tokenizer.gap):
        sys.stdout.write("".join([f"{gram}\t{count}\n" for gram, count in batch]))
    return {
        "order": k,
        "listed": grams.size,
        "grams": file.sizes[k - 1],
        "tokenizer": tokenizer.name,
    }


def compare_estimators(args: Namespace, progress: Progress) -> Result:
    corpus = corpus_of(args.train, args, progress)
    held_out = corpus_of(args.data, args, progress)
    dev = corpus_of(args.tune, args, progress) if args.tune else None
    if dev:
        refuse_reuse(dev, corpus.paths, "trained on")
    tokenizer, n = tokenizer_of(args, corpus), max(args.n)
    progress.stage("counting")
    counted, tokenizer, _ = count_texts(corpus, n, tokenizer, limits=_limits_of(args))
    progress.stage("comparing")
    how = {"delta": args.delta, "discount": args.discount}
    results = compare(counted, tokenizer, held_out, args.n, tune=dev, **how)
    progress.stop()
    rows: dict[int, list[object]] = {}
    for row in results:
        cell = f"inf ({row['zero_prob']} unseen)" if row["zero_prob"] else f"{row['ppl']:.3f}"
        rows.setdefault(row["n"], [row["n"]]).append(cell)
    headings = [x.heading for x in estimators(**how) if x.by_default or dev]
    print(aligned([["n", *headings], *rows.values()]))
    return {"results": results, **how, "tokenizer": tokenizer.name}
