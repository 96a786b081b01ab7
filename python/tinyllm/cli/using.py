"""The commands that apply a model to text."""

from __future__ import annotations

import sys
from argparse import Namespace

from tinyllm.cli.cluster import dask_executor
from tinyllm.cli.common import Result, corpus_of, loaded, preparing, settings_of
from tinyllm.cli.output import Progress, json_line
from tinyllm.cli.report import ScoreReport
from tinyllm.files.compression import compressor
from tinyllm.files.outputs import refuse_overwriting, writing
from tinyllm.formats.directory import model_files
from tinyllm.formats.guards import check_outputs
from tinyllm.layout import aligned
from tinyllm.lm.sampling import Sampler
from tinyllm.text.filter import Rules, filter_corpus


def evaluate(args: Namespace, progress: Progress) -> Result:
    corpus = corpus_of(args.data, args, progress)
    model = loaded(args, progress, "scoring")
    found = model.evaluate(corpus, whole_files=args.whole_files)
    return {"model": "ngram", **found, **settings_of(model)}


def score(args: Namespace, progress: Progress) -> Result:
    corpus = corpus_of(args.data, args, progress)
    refuse_overwriting(["-"], [*corpus.paths, *model_files(args.model)])  # as with >> FILE
    model = loaded(args, progress, "scoring")
    if sys.stdout.isatty():
        progress.stop()
    report = ScoreReport(model, args.per_token, args.id_field)
    sys.stdout.writelines(report.lines(corpus))
    return {"model": "ngram", **report.summary(), **settings_of(model)}


def predict(args: Namespace, progress: Progress) -> Result:
    model = loaded(args, progress, "predicting")
    top = model.predict(args.prompt, args.top, starts_with=args.starts_with)
    progress.stop()
    print(aligned([["token", "p"], *([repr(token), f"{p:.6f}"] for token, p in top)]))
    return {"top": [{"token": token, "prob": p} for token, p in top], **settings_of(model)}


def generate(args: Namespace, progress: Progress) -> Result:
    model = loaded(args, progress, "generating")
    if args.out:
        check_outputs([args.out], model.origin.paths)  # before the work
    sampler = Sampler(0.0 if args.greedy else args.temperature, args.top_k, args.top_p)
    ids = model.generate_ids(args.prompt, args.max_tokens, sampler, args.seed)
    result = {
        "ids": ids,
        "text": model.tokenizer.continuation(args.prompt, ids),
        **settings_of(model),
    }
    if args.out:
        with writing(args.out) as file:
            file.write(compressor(args.out)(json_line(result).encode()))
    return result


def filter_documents(args: Namespace, progress: Progress) -> Result:
    given = {name: getattr(args, name) for name in vars(Rules())}
    rules = Rules(**{name: value for name, value in given.items() if value is not None})
    corpus = corpus_of(args.data, args, progress)
    progress.stage("filtering")
    with dask_executor(args.scheduler) as executor:
        how = {"rejected": args.rejected, "verify": args.verify, **preparing(args)._asdict()}
        counts = filter_corpus(args.model, corpus, args.out, rules, executor=executor, **how)
    return {"out": args.out, **counts}
