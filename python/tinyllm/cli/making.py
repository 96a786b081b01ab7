"""The commands that write a model."""

from __future__ import annotations

import os
from argparse import Namespace

from tinyllm.cli.cluster import dask_executor
from tinyllm.cli.common import Result, corpus_of, limits_of, preparing, settings_of, tokenizer_of
from tinyllm.cli.output import Progress
from tinyllm.files.compression import suffixes
from tinyllm.files.outputs import is_stream
from tinyllm.formats.directory import Written, model_directory, model_files
from tinyllm.formats.guards import check_model_output, check_outputs
from tinyllm.lm.pruning import checked_thresholds
from tinyllm.memory import BYTES_PER_GRAM, needed, require_memory
from tinyllm.text import TextLM
from tinyllm.text.loading import AS_STORED, open_model, tokenizer_paths
from tinyllm.text.merging import merge
from tinyllm.text.mixing import checked_choices, mixed
from tinyllm.text.training import train_to_directory


def train(args: Namespace, progress: Progress) -> Result:
    corpus = corpus_of(args.train, args, progress)
    tokenizer = tokenizer_of(args, corpus)
    progress.stage("counting")
    with dask_executor(args.scheduler) as executor:
        how = {"memory": args.memory, "temp_dir": args.temp_dir, "executor": executor}
        written = train_to_directory(
            corpus, args.out, args.n, tokenizer, args.discount, limits=limits_of(args), **how
        )
    return _written(args, written)


def merge_models(args: Namespace, progress: Progress) -> Result:
    progress.stage("merging")
    how = {"memory": args.memory, "temp_dir": args.temp_dir, "verify": args.verify}
    return _written(args, merge(args.models, args.out, **how))


def compile_model(args: Namespace, progress: Progress) -> Result:
    check_model_output(
        args.out, with_counts=False, sources=_sources(args, args.model)
    )  # fail early
    model = _refined(args, progress)
    model.compile(args.out, quantize=args.quantize)
    return _converted(args, model)


def export(args: Namespace, progress: Progress) -> Result:
    check_outputs([args.out], _sources(args, args.model))  # fail early
    model = _refined(args, progress, args.ids)
    model.export(args.out, ids=args.ids)
    return _converted(args, model)


def mix(args: Namespace, progress: Progress) -> Result:
    dev = corpus_of(args.tune, args, progress) if args.tune else None
    weights = checked_choices(len(args.models), dev, args.weights, args.method)
    form, compression = suffixes(args.out)
    as_arpa = (
        form == ".arpa"
        or bool(compression)
        or args.ids
        or (is_stream(args.out) and not os.path.isdir(args.out))
    )
    if as_arpa:  # fail early
        check_outputs([args.out], _sources(args, *args.models))
    else:
        check_model_output(args.out, with_counts=False, sources=_sources(args, *args.models))
    progress.stage("loading the models")
    parts = []
    for path in args.models:
        how = AS_STORED if model_directory(path) else preparing(args)
        with open_model(path, args.verify, how) as opened:
            parts.append(opened.load())
    progress.stage("mixing")
    model = TextLM(*mixed(parts, args.models, dev, weights, args.method))
    del parts
    progress.stage("writing")
    if as_arpa:
        model.export(args.out, ids=args.ids)
    else:
        model.compile(args.out)
    assert model.mixture
    return {"models": args.models, **model.mixture._asdict(), **_converted(args, model)}


def _sources(args: Namespace, *models: str) -> list[str]:
    files = [file for model in models for file in model_files(model)]
    return [*files, *tokenizer_paths(args.tokenizer), *(args.tune or ())]


def _refined(args: Namespace, progress: Progress, ids: bool = False) -> TextLM:
    dev = corpus_of(args.tune, args, progress) if args.tune else None
    with open_model(args.model, args.verify, preparing(args)) as opened:
        if args.prune or dev:  # refused before the slow part, if it must be
            counts, _ = opened.counts()
            require_memory("prune" if args.prune else "tune", counts.sizes)
        if args.prune:
            checked_thresholds(args.prune, counts.settings.n)
        progress.stage("loading the model")
        model = TextLM(*opened.load())
    if dev:
        progress.stage("tuning")
        model = model.tuned(dev)
    progress.stage("pruning")
    if args.prune:
        model = model.pruned(args.prune)
    if args.max_grams:
        model = model.pruned(max_grams=args.max_grams, ids=ids)
    progress.stage("writing")
    return model


def _converted(args: Namespace, model: TextLM) -> Result:
    return {"out": args.out, "grams": model.lm.tables.sizes, **settings_of(model)}


def _written(args: Namespace, written: Written) -> Result:
    return {
        "out": args.out,
        "arch": "ngram",
        "n": written.settings.n,
        "tokens": written.tokens,
        "grams": written.grams,
        "discount": written.settings.discount,
        "vocab_size": written.settings.vocab_size,
        "tokenizer": written.tokenizer,
        "bytes_per_gram": BYTES_PER_GRAM,
        "memory_bytes": {job: needed(job, written.grams) for job in BYTES_PER_GRAM},
    }
