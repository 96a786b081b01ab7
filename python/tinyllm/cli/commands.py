"""One function for each command. It returns what goes on the last line."""

from __future__ import annotations

import sys
from argparse import Namespace
from typing import Any

from tinyllm.cli.cluster import dask_executor
from tinyllm.cli.output import Progress, json_line
from tinyllm.cli.report import ScoreReport
from tinyllm.files.compression import compressor
from tinyllm.files.outputs import refuse_overwriting, writing
from tinyllm.formats.directory import Written, model_files
from tinyllm.formats.guards import check_model_output, check_outputs
from tinyllm.layout import aligned
from tinyllm.lm.pruning import checked_thresholds
from tinyllm.lm.sampling import Sampler
from tinyllm.memory import BYTES_PER_GRAM, needed, require_memory
from tinyllm.text import Corpus, TextLM
from tinyllm.text.compare import compare
from tinyllm.text.filter import Rules, filter_corpus
from tinyllm.text.loading import open_model
from tinyllm.text.merging import merge
from tinyllm.text.tokenizer import Options, Tokenizer
from tinyllm.text.training import count_texts, new_tokenizer, train_to_directory

Result = dict[str, Any]


def _corpus(paths: list[str], args: Namespace, progress: Progress) -> Corpus:
    corpus = Corpus(*paths, field=args.field, encoding=args.encoding)
    for file in corpus.files:
        file.on_read = progress.on_read
    return corpus


def _tokenizer(args: Namespace, corpus: Corpus) -> Tokenizer:
    options = Options(args.lowercase, args.strip_punctuation, args.lines, args.whole_files)
    return new_tokenizer(args.tokenizer, options, corpus, args.vocab_size, args.eos)


def _load(args: Namespace, progress: Progress, then: str) -> TextLM:
    progress.stage("loading the model")
    model = TextLM.load(args.model, verify=args.verify, tokenizer=args.tokenizer)
    progress.stage(then)
    return model


def _settings(model: TextLM) -> Result:
    return {"n": model.lm.n, "vocab_size": model.lm.vocab_size, "tokenizer": model.tokenizer.name}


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


def train(args: Namespace, progress: Progress) -> Result:
    corpus = _corpus(args.train, args, progress)
    tokenizer = _tokenizer(args, corpus)
    progress.stage("counting")
    with dask_executor(args.scheduler) as executor:
        how = {"memory": args.memory, "temp_dir": args.temp_dir, "executor": executor}
        written = train_to_directory(corpus, args.out, args.n, tokenizer, args.discount, **how)
    return _written(args, written)


def merge_models(args: Namespace, progress: Progress) -> Result:
    progress.stage("merging")
    how = {"memory": args.memory, "temp_dir": args.temp_dir, "verify": args.verify}
    return _written(args, merge(args.models, args.out, **how))


def evaluate(args: Namespace, progress: Progress) -> Result:
    corpus = _corpus(args.data, args, progress)
    model = _load(args, progress, "scoring")
    return {"model": "ngram", **model.evaluate(corpus), **_settings(model)}


def score(args: Namespace, progress: Progress) -> Result:
    corpus = _corpus(args.data, args, progress)
    refuse_overwriting(["-"], [*corpus.paths, *model_files(args.model)])  # as with >> FILE
    model = _load(args, progress, "scoring")
    if sys.stdout.isatty():
        progress.stop()
    report = ScoreReport(model, args.per_token)
    sys.stdout.writelines(report.lines(corpus))
    return {"model": "ngram", **report.summary(), **_settings(model)}


def info(args: Namespace, progress: Progress) -> Result:
    found = _load(args, progress, "describing").info()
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


def _to_convert(args: Namespace, progress: Progress) -> TextLM:
    if args.prune:  # refused before the slow part, if it must be
        with open_model(args.model, verify=False) as opened:
            counts, _ = opened.counts()
        checked_thresholds(args.prune, counts.settings.n)
        require_memory("prune", counts.sizes)
    model = _load(args, progress, "writing")
    return model.pruned(args.prune) if args.prune else model


def compile_model(args: Namespace, progress: Progress) -> Result:
    check_model_output(args.out, with_counts=False, sources=model_files(args.model))  # fail early
    model = _to_convert(args, progress)
    model.compile(args.out, quantize=args.quantize)
    return {"out": args.out, "grams": model.lm.tables.sizes, **_settings(model)}


def export(args: Namespace, progress: Progress) -> Result:
    check_outputs([args.out], model_files(args.model))  # fail early
    model = _to_convert(args, progress)
    model.export(args.out, ids=args.ids)
    return {"out": args.out, "grams": model.lm.tables.sizes, **_settings(model)}


def predict(args: Namespace, progress: Progress) -> Result:
    model = _load(args, progress, "predicting")
    top = model.predict(args.prompt, args.top)
    progress.stop()
    print(aligned([["token", "p"], *([repr(token), f"{p:.6f}"] for token, p in top)]))
    return {"top": [{"token": token, "prob": p} for token, p in top], **_settings(model)}


def generate(args: Namespace, progress: Progress) -> Result:
    model = _load(args, progress, "generating")
    if args.out:
        check_outputs([args.out], model.origin.paths)  # before the work
    sampler = Sampler(0.0 if args.greedy else args.temperature, args.top_k, args.top_p)
    ids = model.generate_ids(args.prompt, args.max_tokens, sampler, args.seed)
    result = {
        "ids": ids,
        "text": model.tokenizer.continuation(args.prompt, ids),
        **_settings(model),
    }
    if args.out:
        with writing(args.out) as file:
            file.write(compressor(args.out)(json_line(result).encode()))
    return result


def filter_documents(args: Namespace, progress: Progress) -> Result:
    given = {name: getattr(args, name) for name in vars(Rules())}
    rules = Rules(**{name: value for name, value in given.items() if value is not None})
    corpus = _corpus(args.data, args, progress)
    progress.stage("filtering")
    with dask_executor(args.scheduler) as executor:
        how = {"rejected": args.rejected, "verify": args.verify, "tokenizer": args.tokenizer}
        counts = filter_corpus(args.model, corpus, args.out, rules, executor=executor, **how)
    return {"out": args.out, **counts}


def compare_estimators(args: Namespace, progress: Progress) -> Result:
    if "-" in args.train and "-" in args.data:
        raise ValueError("standard input can be read only once, but `-` is given twice")
    corpus, held_out = _corpus(args.train, args, progress), _corpus(args.data, args, progress)
    tokenizer, n = _tokenizer(args, corpus), max(args.n)
    progress.stage("counting")
    counts, tokenizer = count_texts(corpus, n, tokenizer)
    progress.stage("comparing")
    results = compare(counts, tokenizer, held_out, args.n, delta=args.delta, discount=args.discount)
    progress.stop()
    rows: dict[int, list[object]] = {}
    for row in results:
        cell = f"inf ({row['zero_prob']} unseen)" if row["zero_prob"] else f"{row['ppl']:.3f}"
        rows.setdefault(row["n"], [row["n"]]).append(cell)
    heading = [
        "n",
        "max. likelihood",
        f"add-{args.delta:g}",
        f"KN {args.discount:g}",
        "modified KN",
    ]
    print(aligned([heading, *rows.values()]))
    settings = {"delta": args.delta, "discount": args.discount, "tokenizer": tokenizer.name}
    return {"results": results, **settings}
