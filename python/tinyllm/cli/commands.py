"""One function for each command. It returns what goes on the last line."""

from __future__ import annotations

import sys
from argparse import Namespace
from typing import Any

from tinyllm.cli.output import Progress, print_table
from tinyllm.io.files import refuse_overwriting
from tinyllm.text import Corpus, TextLM
from tinyllm.text.directory import model_files
from tinyllm.text.loading import verify_tables
from tinyllm.text.report import ScoreReport
from tinyllm.text.tokenizer import Options, Tokenizer
from tinyllm.text.training import new_tokenizer, train_to_directory

Result = dict[str, Any]


def _corpus(paths: list[str], args: Namespace, progress: Progress) -> Corpus:
    corpus = Corpus(*paths, field=args.field, encoding=args.encoding)
    for file in corpus.files:
        file.on_read = progress.on_read
    return corpus


def _tokenizer(args: Namespace, corpus: Corpus) -> Tokenizer:
    options = Options(args.lowercase, args.strip_punctuation, args.lines)
    return new_tokenizer(args.tokenizer, options, corpus, args.vocab_size)


def _load(args: Namespace, progress: Progress, then: str) -> TextLM:
    progress.stage("loading the model")
    model = TextLM.load(args.model)
    progress.stage(then)
    return model


def _settings(model: TextLM) -> Result:
    return {"n": model.lm.n, "vocab_size": model.lm.vocab_size, "tokenizer": model.tokenizer.name}


def train(args: Namespace, progress: Progress) -> Result:
    corpus = _corpus(args.train, args, progress)
    tokenizer = _tokenizer(args, corpus)
    progress.stage("counting")
    written = train_to_directory(corpus, args.out, args.n, tokenizer, args.discount)
    return {
        "out": args.out,
        "arch": "ngram",
        "n": args.n,
        **written._asdict(),
        "discount": args.discount,
        "vocab_size": tokenizer.vocab_size,
        "tokenizer": tokenizer.name,
    }


def evaluate(args: Namespace, progress: Progress) -> Result:
    corpus = _corpus(args.data, args, progress)
    model = _load(args, progress, "scoring")
    return {"model": "ngram", **model.evaluate(corpus), **_settings(model)}


def score(args: Namespace, progress: Progress) -> Result:
    corpus = _corpus(args.data, args, progress)
    model = _load(args, progress, "scoring")
    if sys.stdout.isatty():
        progress.stop()
    report = ScoreReport(model, args.per_token)
    sys.stdout.writelines(report.lines(corpus))
    return {"model": "ngram", **report.summary(), **_settings(model)}


def info(args: Namespace, progress: Progress) -> Result:
    found = _load(args, progress, "verifying").info()
    if args.verify:
        verify_tables(args.model)
    progress.stop()
    print(f"{found['n']}-gram of {found['tokenizer']}, vocabulary of {found['vocab_size']:,}")
    rows = [["order", "grams", "D1", "D2", "D3+", "fallback"]]
    for order in found["orders"]:
        discounts = [f"{d:.4f}" for d in order["discounts"] or []] or ["-"] * 3
        fallback = {True: "yes", False: "no", None: "-"}[order["fallback"]]
        rows.append([order["order"], f"{order['grams']:,}", *discounts, fallback])
    print_table(rows)
    return {"model": "ngram", **found, "verified": args.verify}


def compile_model(args: Namespace, progress: Progress) -> Result:
    refuse_overwriting(model_files(args.out), model_files(args.model))
    model = _load(args, progress, "writing")
    verify_tables(args.model)  # damage must not pass into a file with a fresh checksum
    model.compile(args.out)
    return {"out": args.out, "grams": model.lm.tables.sizes, **_settings(model)}


def export(args: Namespace, progress: Progress) -> Result:
    refuse_overwriting([args.out], model_files(args.model))
    model = _load(args, progress, "writing")
    verify_tables(args.model)  # damage must not pass into a file with a fresh checksum
    model.export(args.out, ids=args.ids)
    return {"out": args.out, **_settings(model)}
