"""The commands that make and search an index of phrases."""

from __future__ import annotations

import json
import sys
from argparse import Namespace
from collections import Counter

from tinyllm.cli.common import Result, corpus_of
from tinyllm.cli.output import Progress
from tinyllm.cli.report import check_ids, places_of
from tinyllm.files.outputs import refuse_overwriting
from tinyllm.formats.directory import model_files
from tinyllm.layout import aligned, json_numbers, visible
from tinyllm.text.phrases import PhraseIndex


def index(args: Namespace, progress: Progress) -> Result:
    corpus = corpus_of(args.train, args, progress)
    progress.stage("indexing")
    how = {name: vars(args)[name] for name in ("whole_files", "lowercase", "strip_punctuation")}
    built = PhraseIndex.build(corpus, args.out, args.tokenizer, memory=args.memory, **how)
    return {"out": args.out, **_described(built), "parts": built.n_parts, "bytes": built.n_bytes}


def find(args: Namespace, progress: Progress) -> Result:
    progress.stage("searching")
    opened = PhraseIndex.open(args.index, verify=args.verify)
    count = opened.count(args.phrase)
    found = opened.find(args.phrase, args.limit)
    following = opened.following(args.phrase, args.top)
    progress.stop()
    for file, line, before, phrase, after in found:
        marked = opened.tokenizer.separator.join(filter(None, [before, f"[{phrase}]", after]))
        print(visible(f"{file or 'document'}:{line}: {marked}"))
    if following:
        print(aligned([["next", "count"], *([repr(token), times] for token, times in following)]))
    return {
        "count": count,
        "occurrences": [occurrence._asdict() for occurrence in found],
        "next": [{"token": token, "count": times} for token, times in following],
        **_described(opened),
    }


def overlap(args: Namespace, progress: Progress) -> Result:
    corpus = corpus_of(args.data, args, progress)
    refuse_overwriting(["-"], [*corpus.paths, *model_files(args.index)])  # as with >> FILE
    others = check_ids(corpus, args.id_field)
    totals = Counter(documents=0, matched=0, clean=0, too_short=0)
    progress.stage("searching")
    opened = PhraseIndex.open(args.index, verify=args.verify)
    if sys.stdout.isatty():
        progress.stop()
    for file in corpus.files:
        for records, found in opened.overlaps(file, args.length, others):
            totals.update(found.totals())
            rows = zip(
                places_of(corpus, file, records, args.id_field),
                found.tokens.tolist(),
                found.longest.tolist(),
                json_numbers(found.share),
            )
            for place, tokens, longest, share in rows:
                verdict = "too_short" if tokens < args.length else "clean"
                verdict = "matched" if longest >= args.length else verdict
                sys.stdout.write(
                    f'{{{place}, "tokens": {tokens}, "longest": {longest}, "share": {share}, '
                    f'"verdict": {json.dumps(verdict)}}}\n'
                )
    return {**totals, "length": args.length, "tokenizer": opened.tokenizer.name}


def _described(opened: PhraseIndex) -> Result:
    return {"tokens": opened.tokens, "tokenizer": opened.tokenizer.name}
