"""The commands that make and search an index of phrases."""

import sys
from argparse import Namespace
from collections import Counter

from tinyllm.cli.from_flags import check_ids, corpus_of, places_of
from tinyllm.cli.output import Progress, Result
from tinyllm.common.printing import aligned, json_numbers, visible
from tinyllm.files.outputs import refuse_overwriting
from tinyllm.formats.directory import model_files
from tinyllm.text.phrases.index import PhraseIndex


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
    found = opened.find(args.phrase, args.limit, around=args.around)
    following = opened.following(args.phrase, args.top)
    progress.stop()
    gap = " " if opened.tokenizer.name == "ids" else opened.tokenizer.separator
    for file, line, before, phrase, after in found:
        marked = gap.join(filter(None, [before, f"[{phrase}]", after]))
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
    totals = Counter[str]()
    progress.stage("searching")
    opened = PhraseIndex.open(args.index, verify=args.verify)
    if sys.stdout.isatty():
        progress.stop()
    for file in corpus.files:
        for records, found in opened.overlaps(file, args.length, args.whole_files, others):
            totals.update(found.totals())
            rows = zip(
                places_of(corpus, file, records, args.id_field),
                found.tokens.tolist(),
                found.longest.tolist(),
                json_numbers(found.share),
                found.verdicts(),
            )
            sys.stdout.writelines(
                f'{{{place}, "tokens": {tokens}, "longest": {longest}, "share": {share}, '
                f'"verdict": "{verdict}"}}\n'
                for place, tokens, longest, share, verdict in rows
            )
    if not totals:  # "none matched" would pass for a clean result
        raise ValueError("there is no document to check")
    return {**totals, "length": args.length, "tokenizer": opened.tokenizer.name}


def _described(opened: PhraseIndex) -> Result:
    return {"tokens": opened.tokens, "tokenizer": opened.tokenizer.name}
