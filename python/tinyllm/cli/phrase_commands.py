"""The commands that make and search an index of phrases."""

import json
import sys
from argparse import Namespace
from collections import Counter
from collections.abc import Iterator

from tinyllm.cli.from_flags import check_ids, corpus_of, places_of
from tinyllm.cli.output import Progress, Result
from tinyllm.common.printing import aligned, json_numbers, visible
from tinyllm.files.outputs import refuse_overwriting
from tinyllm.formats.directory import model_files
from tinyllm.text.corpus import Corpus
from tinyllm.text.phrases.index import PhraseIndex
from tinyllm.text.phrases.overlap import MATCH_FIELDS, NO_DOCUMENT, Overlap
from tinyllm.text.tokenizer.base import Tokenizer


def index(args: Namespace, progress: Progress) -> Result:
    corpus = corpus_of(args.train, args, progress)
    progress.stage("indexing")
    how = {name: vars(args)[name] for name in ("lowercase", "strip_punctuation", "memory")}
    built = PhraseIndex.build(corpus, args.out, args.tokenizer, whole_files=not args.lines, **how)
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
    if args.out is None and args.rejected is not None:
        args.parser.error("--rejected needs --out, which may be /dev/null")
    if args.out is not None and (args.matched or args.id_field is not None):
        args.parser.error("--out prints no documents, so it takes no --matched or --id-field")
    corpus = corpus_of(args.data, args, progress)
    progress.stage("searching")
    opened = PhraseIndex.open(args.index, verify=args.verify)
    if args.out is None:
        counts = _print_overlaps(opened, corpus, args, progress)
    else:
        how = {"rejected": args.rejected, "whole_files": args.whole_files}
        counts = {"out": args.out, **opened.decontaminate(corpus, args.out, args.length, **how)}
    return {**counts, "length": args.length, **_prepared(opened.tokenizer)}


def _print_overlaps(
    opened: PhraseIndex, corpus: Corpus, args: Namespace, progress: Progress
) -> Result:
    """Print a line of JSON for each document, and return how many have each verdict."""
    refuse_overwriting(["-"], [*corpus.paths, *model_files(args.index)])  # as with >> FILE
    others = check_ids(corpus, args.id_field)
    totals = Counter[str]()
    if sys.stdout.isatty():
        progress.stop()
    for file in corpus.files:
        for records, found in opened.overlaps(file, args.length, args.whole_files, others):
            totals.update(found.totals())
            places = places_of(corpus, file, records, args.id_field)
            sys.stdout.writelines(_lines(places, found, args.matched))
    if not totals:
        raise ValueError(NO_DOCUMENT)
    return dict(totals)


def _lines(places: list[str], found: Overlap, only_matched: bool) -> Iterator[str]:
    columns = found.tokens.tolist(), found.longest.tolist(), json_numbers(found.share)
    for place, tokens, longest, share, verdict, match in zip(
        places, *columns, found.verdicts(), found.matches
    ):
        if match or not only_matched:
            evidence = ", " + json.dumps(dict(zip(MATCH_FIELDS, match)))[1:-1] if match else ""
            yield (
                f'{{{place}, "tokens": {tokens}, "longest": {longest}, "share": {share}, '
                f'"verdict": "{verdict}"{evidence}}}\n'
            )


def _described(opened: PhraseIndex) -> Result:
    return {"tokens": opened.tokens, **_prepared(opened.tokenizer)}


def _prepared(tokenizer: Tokenizer) -> Result:
    """The fields that say which differences between two texts the index overlooks."""
    return {"tokenizer": tokenizer.name, "ignores": tokenizer.ignored()}
