"""`filter_corpus`: the filter's steps, from its inputs to its outputs.

Each input is scored once, into a temporary file. The outputs are put together afterwards, because a
document's bucket, and whether it is among the best, depend on all the others.
"""

import math
import os
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from itertools import chain, cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tinyllm.common.array_types import Floats
from tinyllm.files import file_kinds, parquet
from tinyllm.files.errors import StrPath
from tinyllm.files.inputs import File
from tinyllm.files.outputs import (
    created_folder,
    is_stream,
    replacement,
    scratch_folder,
    scratch_parent,
    writing,
)
from tinyllm.formats.directory import model_files
from tinyllm.formats.guards import check_outputs
from tinyllm.parallel import pmap
from tinyllm.text.corpus import Corpus, documents
from tinyllm.text.filter.judge import VERDICTS, Judge, Rules
from tinyllm.text.filter.outputs import (
    BUCKETS,
    Output,
    ScoredInput,
    append,
    assemble,
    buckets,
    destinations,
    is_folder,
    names_records,
    refuse_sharing,
)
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
    file for each input.

    With an `executor`, its workers take one input each, and models must be given as paths.
    `verify`, `tokenizer`, `lowercase` and `strip_punctuation` say how to load a path, as for
    `TextLM.load`.

    Returns the numbers of "documents", "kept" and "rejected", and of the last by their "reasons".
    `rules.keep` adds the rank of the "worst_kept". Labels add the "cutoffs" and the sizes of the
    "buckets".
    """
    if not isinstance(corpus, Corpus) or not corpus.files:
        raise ValueError(f"expected Corpus(path, ...), but found {corpus!r:.60}")
    files = corpus.portable_files() if executor else corpus.files
    map_tasks: Any = executor.map if executor else map
    targets = [os.fspath(target) for target in (out, rejected) if target is not None]
    as_json = rules.labels or not rules.rejects or any(file.field is not None for file in files)
    as_json = as_json or any(names_records(name) for name in targets if not is_folder(name))
    kept_in = destinations(targets[0], files, as_json)
    rejected_in = [] if rejected is None else destinations(targets[1], files, as_json)
    models = (model,) if rules.minus is None else (model, rules.minus)
    sources = [*tokenizer_paths(tokenizer), *corpus.paths, *chain(*map(_files_of, models))]
    check_outputs(kept_in + rejected_in, sources, documents=True)
    refuse_sharing(kept_in, rejected_in)
    _check_columns(files, [*kept_in, *rejected_in], rules)
    how = LoadOptions(verify, tokenizer, lowercase, strip_punctuation)
    shared = executor is not None
    opener = opener_of(models, how, shared=shared)

    with ExitStack() as stack:
        for folder in filter(is_folder, targets):
            stack.enter_context(created_folder(Path(folder)))
        # The kept documents come first here, so that they are the last to be renamed.
        paths = {
            name: name if is_stream(name) else stack.enter_context(replacement(name, shared=shared))
            for name in dict.fromkeys(kept_in + rejected_in)
        }
        beside = scratch_parent(kept_in[0], shared)
        scratch = stack.enter_context(scratch_folder(beside, out, shared=shared))
        inputs = [
            ScoredInput(scratch / str(i), file.schema, file.field or "text")
            for i, file in enumerate(files)
        ]
        score = partial(_score, opener, rules, as_json, bool(rejected_in))
        counts, ranks = zip(*map_tasks(score, files, [scored.path for scored in inputs]))
        total = sum(counts, Counter[str]())
        if total["malformed"] == total.total() > 0:
            raise ValueError(
                f"no record has a string in {inputs[0].field!r}: `field=` names their text"
            )
        reasons = {verdict: total[verdict] for verdict in VERDICTS[1:]}
        kept, result = np.concatenate(ranks), dict[str, Any]()
        if rules.keep is not None:
            kept = np.sort(kept)[: math.floor(rules.keep * total.total() + 0.5)]
            inputs = list(_with_limit(inputs, ranks, kept))
            reasons["not_best"] = total["kept"] - len(kept)
            result["worst_kept"] = inputs[0].limit
        cutoffs = list(rules.cutoffs or quantiles(kept[kept < math.inf], 3))
        if rules.labels:
            sizes = np.bincount(buckets(kept, cutoffs), minlength=3).tolist()
            result |= {"cutoffs": cutoffs, "buckets": dict(zip(BUCKETS, sizes))}

        outputs = [
            *_outputs(kept_in, True, inputs, paths),
            *_outputs(rejected_in, False, inputs, paths),
        ]
        write = partial(assemble, rules, cutoffs)
        list(map_tasks(write, [output for output in outputs if not is_stream(output.name)]))
        for output in outputs:
            if is_stream(output.name):  # it is this process's own, so no worker can write to it
                write(output)

    n_documents, n_rejected = total.total(), sum(reasons.values())
    counted = {"documents": n_documents, "kept": n_documents - n_rejected, "rejected": n_rejected}
    return {**counted, "reasons": reasons, **result}


def _files_of(model: TextLM | StrPath) -> Sequence[str]:
    return model.origin.paths if isinstance(model, TextLM) else model_files(model)


def _check_columns(files: list[File], outputs: list[str], rules: Rules) -> None:
    """Refuse, before the work, Parquet columns that clash, repeat or cannot share an output."""
    sharing = defaultdict(list)
    for file, output in zip(cycle(files), outputs):
        if file.schema is not None:
            if clashes := set(rules.fields) & set(file.schema.names):
                raise ValueError(
                    f"{file.path} already has the column {min(clashes)!r}; rename ours with "
                    f"`prefix=`"
                )
            name, times = Counter(file.schema.names).most_common(1)[0]
            if times > 1:
                raise ValueError(
                    f"{file.path} has more than one column named {name!r}; rename all but one"
                )
            sharing[output].append(file.schema)
    for output in filter(parquet.is_named, sharing):
        parquet.joint_schema(sharing[output])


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
            append(written, judged)
            counts += judged.counts
            if rules.labels or rules.keep:
                ranks.append(judged.ranks[~np.isnan(judged.ranks)])
    return counts, np.concatenate(ranks)


def _with_limit(
    inputs: list[ScoredInput], ranks: Sequence[Floats], best: Floats
) -> Iterator[ScoredInput]:
    """Limit the inputs to the `best` ranks, which ascend. Among equals, the earliest are kept."""
    limit = float(best[-1]) if len(best) else -math.inf
    ties = int(np.count_nonzero(best == limit))
    for scored, own in zip(inputs, ranks):
        yield scored._replace(limit=limit, ties=ties)
        ties -= int(np.count_nonzero(own == limit))


def _outputs(
    names: list[str], kept: bool, inputs: list[ScoredInput], paths: Mapping[str, StrPath]
) -> list[Output]:
    """Group the inputs by the name of their output."""
    found = {name: Output(name, paths[name], kept, []) for name in names}
    for name, scored in zip(names, inputs):
        found[name].inputs.append(scored)
    return list(found.values())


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
