"""The commands that look inside a model, or compare estimators."""

from __future__ import annotations

import sys
from argparse import Namespace

from tinyllm.cli.common import Result, corpus_of, limits_of, loaded, preparing, tokenizer_of
from tinyllm.cli.output import Progress
from tinyllm.files.outputs import refuse_overwriting
from tinyllm.formats.directory import model_files
from tinyllm.layout import aligned, visible
from tinyllm.lm.ngram import checked_int
from tinyllm.parallel import BLOCK
from tinyllm.text.compare import compare, estimators
from tinyllm.text.frequencies import commonest, spelled
from tinyllm.text.held_out import refuse_reuse
from tinyllm.text.loading import open_model
from tinyllm.text.training import count_texts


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
    with open_model(args.model, args.verify, preparing(args)) as opened:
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
    counted, tokenizer, _ = count_texts(corpus, n, tokenizer, limits=limits_of(args))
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
