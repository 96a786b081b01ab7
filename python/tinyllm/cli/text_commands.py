"""The commands that apply a model to text: eval, score, predict, generate and filter."""

import json
import math
import sys
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from tinyllm.arrays.sampling import Sampler
from tinyllm.cli.cluster import dask_executor
from tinyllm.cli.from_flags import (
    check_ids,
    corpus_of,
    load_options_of,
    loaded,
    places_of,
    settings_of,
)
from tinyllm.cli.output import Progress, Result, json_line
from tinyllm.common.array_types import Floats, Ints
from tinyllm.common.printing import aligned, json_numbers
from tinyllm.common.sums import exact_sum
from tinyllm.files.compression import compressor
from tinyllm.files.inputs import File
from tinyllm.files.outputs import refuse_overwriting, writing
from tinyllm.files.records import Records
from tinyllm.formats.directory import model_files
from tinyllm.formats.guards import check_outputs
from tinyllm.parallel import pmap
from tinyllm.text import Corpus, TextLM, scoring
from tinyllm.text.corpus import documents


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
    ids, text = model.generate_ids(args.prompt, args.max_tokens, sampler, args.seed)
    result = {"ids": ids, "text": text, **settings_of(model)}
    if args.out:
        with writing(args.out) as file:
            file.write(compressor(args.out)(json_line(result).encode()))
    return result


def filter_documents(args: Namespace, progress: Progress) -> Result:
    from tinyllm.text.filter import Rules, filter_corpus  # here, to spare the other commands

    given = {name: getattr(args, name) for name in vars(Rules())}
    rules = Rules(**{name: value for name, value in given.items() if value is not None})
    corpus = corpus_of(args.data, args, progress)
    progress.stage("filtering")
    with dask_executor(args.scheduler) as executor:
        how = {"rejected": args.rejected, **load_options_of(args)._asdict()}
        counts = filter_corpus(args.model, corpus, args.out, rules, executor=executor, **how)
    return {"out": args.out, **counts}


class ScoreReport:
    """The output of `lm score`: a line of JSON for each document, then a summary."""

    def __init__(self, model: TextLM, per_token: bool, id_field: str | None) -> None:
        self._id_field = id_field
        self._model = model
        self._tokenizer = model.tokenizer
        self._with_tokens = per_token
        self._ppl: list[Floats] = []
        self._nll: list[float] = []
        self._tokens = self._oov = 0

    def lines(self, corpus: Corpus) -> Iterator[str]:
        """Score the corpus. Each string has the lines of a batch of documents."""
        others = check_ids(corpus, self._id_field)
        for file in corpus.files:
            records = documents(file, self._tokenizer, others=others)
            for text, scores, ppl in pmap(partial(self._score, corpus, file), records):
                self._ppl.append(ppl)
                self._nll.append(exact_sum(scores.nll))
                self._tokens += int(scores.tokens.sum())
                self._oov += int(scores.oov.sum())
                yield text

    def summary(self) -> dict[str, Any]:
        """The fields of the last line, once `lines` has been read to its end."""
        ppl = np.concatenate([[], *self._ppl])
        return {
            "documents": len(ppl),
            "tokens": self._tokens,
            "oov": self._oov,
            "ppl": scoring.perplexity(exact_sum(np.array(self._nll)), self._tokens),
            "deciles": scoring.quantiles(ppl[np.isfinite(ppl)], 10),
        }

    def _score(
        self, corpus: Corpus, file: File, records: Records
    ) -> tuple[str, scoring.Scores, Floats]:
        scored = self._model.scored(records.texts)
        scores = scored.scores()
        ppl = scores.ppl
        rows = zip(
            places_of(corpus, file, records, self._id_field),
            json_numbers(scores.nll),
            json_numbers(scores.logprob / math.log(10)),
            scores.tokens.tolist(),
            scores.oov.tolist(),
            json_numbers(ppl),
            self._per_token(scored, scores.tokens) if self._with_tokens else [""] * len(ppl),
        )
        text = "".join(
            f'{{{place}, "nll": {nats}, "log10_prob": {log10}, "tokens": {tokens}, '
            f'"oov": {oov}, "ppl": {value}{more}}}\n'
            for place, nats, log10, tokens, oov, value, more in rows
        )
        return text, scores, ppl

    def _per_token(self, scored: scoring.Scored, lengths: Ints) -> list[str]:
        """The field `per_token` of each document. `lengths` says how many tokens each has."""
        ids, nll, orders = scored.tokens()
        distinct = list(set(ids))
        names = dict(zip(distinct, map(json.dumps, self._tokenizer.names(distinct))))
        tokens = [
            f'{{"token": {names[token]}, "nll": {nats}, "order": {order}}}'
            for token, nats, order in zip(ids, json_numbers(nll), orders)
        ]
        cuts = [0, *lengths.cumsum().tolist()]
        return [f', "per_token": [{", ".join(tokens[a:b])}]' for a, b in pairwise(cuts)]
