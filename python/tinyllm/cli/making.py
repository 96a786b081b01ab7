"""The commands that write a model."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tinyllm.cli.cluster import dask_executor
from tinyllm.cli.common import Result, corpus_of, limits_of, preparing, settings_of, tokenizer_of
from tinyllm.cli.output import Progress
from tinyllm.formats.directory import Written
from tinyllm.memory import BYTES_PER_GRAM, needed
from tinyllm.text import converting
from tinyllm.text.merging import merge
from tinyllm.text.training import train_to_directory


def train(args: Namespace, progress: Progress) -> Result:
    corpus = corpus_of(args.train, args, progress)
    tokenizer = tokenizer_of(args, corpus)
    progress.stage("counting")
    with _resources(args) as how:
        written = train_to_directory(
            corpus, args.out, args.n, tokenizer, args.discount, limits=limits_of(args), **how
        )
    return _written(args, written)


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
    return {"out": args.out, **done._asdict()}


def export(args: Namespace, progress: Progress) -> Result:
    refining = _refining(args, progress)
    progress.stage("exporting")
    with _resources(args) as how:
        done = converting.export_model(args.model, args.out, ids=args.ids, **refining, **how)
    return {"out": args.out, **done._asdict()}


def mix(args: Namespace, progress: Progress) -> Result:
    dev = corpus_of(args.tune, args, progress) if args.tune else None
    model = converting.mix_models(
        args.models,
        args.out,
        tune=dev,
        weights=args.weights,
        method=args.method,
        ids=args.ids,
        verify=args.verify,
        preparing=preparing(args),
        on_stage=progress.stage,
    )
    assert model.mixture
    written = {"out": args.out, "grams": model.lm.tables.sizes, **settings_of(model)}
    return {"models": args.models, **model.mixture._asdict(), **written}


@contextmanager
def _resources(args: Namespace) -> Iterator[dict[str, Any]]:
    with dask_executor(args.scheduler) as executor:
        yield {"memory": args.memory, "temp_dir": args.temp_dir, "executor": executor}


def _refining(args: Namespace, progress: Progress) -> dict[str, Any]:
    dev = corpus_of(args.tune, args, progress) if args.tune else None
    how = {"prune": args.prune, "max_grams": args.max_grams, "tune": dev, "verify": args.verify}
    return {**how, **preparing(args)._asdict()}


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
        **({} if written.unk_share is None else {"unk_share": written.unk_share}),
        "bytes_per_gram": BYTES_PER_GRAM,
        "memory_bytes": {job: needed(job, written.grams) for job in BYTES_PER_GRAM},
    }
