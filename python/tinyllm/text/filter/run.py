"""`filter_corpus`: score each input, work out the limits that depend on them all, and write."""

import math
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tinyllm.common.array_types import Floats
from tinyllm.files import file_kinds
from tinyllm.files.errors import StrPath
from tinyllm.files.inputs import File
from tinyllm.files.outputs import writing
from tinyllm.formats.directory import model_files
from tinyllm.parallel import pmap
from tinyllm.text.corpus import Corpus, documents
from tinyllm.text.filter.division import (
    Side,
    checked_corpus,
    dividing,
    refuse_all_malformed,
    takes_records,
)
from tinyllm.text.filter.judge import VERDICTS, Judge, Rules
from tinyllm.text.filter.outputs import BUCKETS, JudgedInput, append, buckets
from tinyllm.text.loading import LoadOptions, tokenizer_paths
from tinyllm.text.model import TextLM
from tinyllm.text.scoring import quantiles

if TYPE_CHECKING:
    from concurrent.futures import Executor

Models = tuple[TextLM | StrPath, ...]  # the one to judge by, and perhaps a general one

_opening = threading.Lock()


def filter_corpus(
    model: TextLM | StrPath,
    corpus: Corpus,
    out: StrPath,
    rules: Rules,
    *,
    rejected: StrPath | None = None,
    executor: Executor | None = None,
    verify: bool = True,
    tokenizer: StrPath | None = None,
    lowercase: bool = False,
    strip_punctuation: bool = False,
) -> dict[str, Any]:
    """Score the documents of `corpus` with `model`, and write those that pass `rules` to `out`.

    `model` is a `TextLM` or its path. Each line or record is a document, and they stay in order.
    The others go to `rejected`, if that is given. An output's name decides its format and
    compression. "-" is standard output, and a directory, or a name that ends in a slash, gets a
    file for each input, in the same tree of folders.

    With an `executor`, its workers take one input each, and models must be given as paths.
    `verify`, `tokenizer`, `lowercase` and `strip_punctuation` say how to load a path, as for
    `TextLM.load`.

    Returns the numbers of "documents", "kept" and "rejected", and of the last by their "reasons".
    `rules.keep` adds the rank of the "worst_kept". Labels add the "cutoffs" and the sizes of the
    "buckets".
    """
    corpus, shared = checked_corpus(corpus), executor is not None
    files = corpus.portable_files() if shared else corpus.files
    map_tasks: Any = executor.map if executor else map
    as_json = any(takes_records(name, files) for name in (out, rejected) if name is not None)
    as_json = as_json or rules.labels or not rules.rejects
    good = Side(corpus, out, as_json, rules.gained(kept=True))
    bad = Side(corpus, rejected, as_json, rules.gained(kept=False))
    models = (model,) if rules.minus is None else (model, rules.minus)
    sources = [*tokenizer_paths(tokenizer), *chain(*map(_files_of, models))]

    with dividing(corpus, good, bad, sources, shared=shared) as division:
        how = LoadOptions(verify, tokenizer, lowercase, strip_punctuation)
        opener = opener_of(models, how, shared=shared)
        score = partial(_score, opener, rules, as_json, rejected is not None)
        counts, ranks = zip(*map_tasks(score, files, [judged.path for judged in division.inputs]))
        total = sum(counts, Counter[str]())
        refuse_all_malformed(corpus, total)
        reasons = {verdict: total[verdict] for verdict in VERDICTS[1:]}
        kept, result = np.concatenate(ranks), dict[str, Any]()
        if rules.keep is not None:
            kept = np.sort(kept)[: math.floor(rules.keep * total.total() + 0.5)]
            division.inputs = list(_with_limit(division.inputs, ranks, kept))
            reasons["not_best"] = total["kept"] - len(kept)
            result["worst_kept"] = division.inputs[0].limit
        cutoffs = None
        if rules.labels:
            cutoffs = list(rules.cutoffs or quantiles(kept[kept < math.inf], 3))
            sizes = np.bincount(buckets(kept, cutoffs), minlength=3).tolist()
            result |= {"cutoffs": cutoffs, "buckets": dict(zip(BUCKETS, sizes))}
        division.write(cutoffs, map_tasks)

    n_documents, n_rejected = total.total(), sum(reasons.values())
    counted = {"documents": n_documents, "kept": n_documents - n_rejected, "rejected": n_rejected}
    return {**counted, "reasons": reasons, **result}


def _files_of(model: TextLM | StrPath) -> Sequence[str]:
    return model.origin.paths if isinstance(model, TextLM) else model_files(model)


def _score(
    opener: Callable[[], Judge],
    rules: Rules,
    as_json: bool,
    with_rejected: bool,
    file: File,
    scored_path: Path,
) -> tuple[Counter[str], Floats]:
    """Judge one input into a file. Returns its counts and, if needed, the ranks that passed."""
    judge, counts, ranks = opener(), Counter[str](), [np.empty(0)]
    records = documents(file, judge.model.tokenizer, lenient=with_rejected, others=None)
    # Each attempt writes a file of its own, in case a worker that was given up is still alive.
    with writing(scored_path, durable=False) as written, file_kinds.reading(file.path):
        for judged in pmap(partial(judge, rules, as_json, with_rejected), records):
            append(written, judged.documents, judged.ranks)
            counts += judged.counts
            if rules.labels or rules.keep:
                ranks.append(judged.ranks[~np.isnan(judged.ranks)])
    return counts, np.concatenate(ranks)


def _with_limit(
    inputs: list[JudgedInput], ranks: Sequence[Floats], best: Floats
) -> Iterator[JudgedInput]:
    """Limit the inputs to the `best` ranks, which ascend. Among equals, the earliest are kept."""
    limit = float(best[-1]) if len(best) else -math.inf
    ties = int(np.count_nonzero(best == limit))
    for judged, own in zip(inputs, ranks):
        yield judged._replace(limit=limit, ties=ties)
        ties -= int(np.count_nonzero(own == limit))


# How the filter's tasks get their models: in this process, or once in each worker.


def opener_of(models: Models, how: LoadOptions, *, shared: bool) -> Callable[[], Judge]:
    """A function that gives a task its `Judge`. If `shared`, each worker loads its own by `how`."""
    if not shared:
        judge = Judge(*map(_loaded, models, how.for_each(models)))
        return lambda: judge
    paths = tuple(os.path.abspath(model) for model in models if not isinstance(model, TextLM))
    if len(paths) < len(models):
        raise ValueError("workers open the model themselves: save it, and pass its path")
    if tokenizer_paths(how.tokenizer):
        how = how._replace(tokenizer=os.path.abspath(how.tokenizer))
    return partial(_open_once, paths, how, os.urandom(8))


def _loaded(model: TextLM | StrPath, how: LoadOptions) -> TextLM:
    return model if isinstance(model, TextLM) else TextLM.load(model, **how._asdict())


def _open_once(paths: tuple[str, ...], how: LoadOptions, job: bytes) -> Judge:
    with _opening:  # however many threads the worker has
        return _open(paths, how, job)


@lru_cache(maxsize=1)
def _open(paths: tuple[str, ...], how: LoadOptions, job: bytes) -> Judge:
    """Load the models once for each `job`: a later job may find others at the same paths."""
    return opener_of(paths, how, shared=False)()
