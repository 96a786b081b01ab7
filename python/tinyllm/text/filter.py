"""Keep, reject and label documents by perplexity, as CCNet does.

Each input is scored once, into temporary parts. The outputs are put together from the parts
afterwards, because a document's bucket depends on the perplexities of all the others.
"""

from __future__ import annotations

import json
import math
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tinyllm.files import inputs, sniff
from tinyllm.files.compression import compressor
from tinyllm.files.errors import StrPath
from tinyllm.files.inputs import File
from tinyllm.files.outputs import created_folder, is_stream, replacement, scratch_folder, writing
from tinyllm.formats.directory import model_files
from tinyllm.formats.guards import check_outputs
from tinyllm.lm.kneser_ney import Floats, Ints
from tinyllm.parallel import pmap
from tinyllm.text.corpus import Corpus, documents
from tinyllm.text.destinations import destinations, is_folder, names_records, refuse_sharing, room
from tinyllm.text.judge import VERDICTS, Rules, judge
from tinyllm.text.loading import tokenizer_paths
from tinyllm.text.model import TextLM
from tinyllm.text.scoring import quantiles
from tinyllm.text.workers import Opener, opener_of

if TYPE_CHECKING:
    from concurrent.futures import Executor

__all__ = ["Rules", "filter_corpus"]

BUCKETS = "head", "middle", "tail"


class _Input(NamedTuple):
    file: File
    as_json: bool
    kept: Path
    rejected: Path | None


class _Output(NamedTuple):
    name: str  # which decides the compression
    place: StrPath  # where to write it
    parts: list[tuple[Any, Ints | None]]  # each with its documents' buckets, if it is labelled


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
) -> dict[str, Any]:
    """Write the documents that pass `rules` to `out`, in order, and return the counts.

    An output that is a directory, or ends in a slash, gets a file for each input. With an
    `executor`, its workers take one input each, and `model` must be a path. `verify` and
    `tokenizer` say how to load a path.
    """
    if not isinstance(corpus, Corpus) or not corpus.files:
        raise ValueError(f"expected Corpus(path, ...), but found {corpus!r:.60}")
    files = corpus.portable_files() if executor else corpus.files
    run: Any = executor.map if executor else map
    targets = [os.fspath(target) for target in (out, rejected) if target is not None]
    as_json = rules.labels or any(file.field is not None for file in files)
    as_json = as_json or any(names_records(name) for name in targets if not is_folder(name))
    kept_in = destinations(targets[0], files, as_json)
    rejected_in = [] if rejected is None else destinations(targets[1], files, as_json)
    sources = model.origin.paths if isinstance(model, TextLM) else model_files(model)
    check_outputs(kept_in + rejected_in, [*sources, *tokenizer_paths(tokenizer), *corpus.paths])
    refuse_sharing(kept_in, rejected_in)
    opener = opener_of(model, verify, tokenizer, shared=executor is not None)

    with ExitStack() as stack:
        for folder in filter(is_folder, targets):
            stack.enter_context(created_folder(Path(folder)))
        # The kept documents come first here, so that they are the last to be renamed.
        outputs = {
            name: _Output(
                name, name if is_stream(name) else stack.enter_context(replacement(name)), []
            )
            for name in dict.fromkeys(kept_in + rejected_in)
        }
        scratch = stack.enter_context(scratch_folder(room(kept_in[0], executor is not None), out))
        parts = [
            _Input(
                file, as_json, scratch / f"{i}.kept", scratch / f"{i}.rest" if rejected_in else None
            )
            for i, file in enumerate(files)
        ]
        counts, ranks = zip(*run(partial(_score, opener, rules), parts))
        everything = np.concatenate(ranks)
        cutoffs = list(rules.cutoffs or quantiles(everything[everything < math.inf], 3))

        for name, part, values in zip(kept_in, parts, ranks):
            outputs[name].parts.append(
                (part.kept, _buckets(values, cutoffs) if rules.labels else None)
            )
        for name, part in zip(rejected_in, parts):
            outputs[name].parts.append((part.rejected, None))
        assemble = partial(_assemble, rules.fields[-1])
        streams = [output for output in outputs.values() if is_stream(output.name)]
        list(run(assemble, [output for output in outputs.values() if not is_stream(output.name)]))
        for stream in streams:  # they are this process's own, so no worker can write to them
            assemble(stream)

    total = sum(counts, Counter[str]())
    result: dict[str, Any] = {
        "documents": total.total(),
        "kept": total["kept"],
        "rejected": total.total() - total["kept"],
        "reasons": {verdict: total[verdict] for verdict in VERDICTS[1:]},
    }
    if rules.labels:
        sizes = np.bincount(_buckets(everything, cutoffs), minlength=3).tolist()
        result |= {"cutoffs": cutoffs, "buckets": dict(zip(BUCKETS, sizes))}
    return result


def _buckets(ranks: Floats, cutoffs: list[float]) -> Ints:
    buckets = np.searchsorted(cutoffs, ranks).astype(np.int8)
    buckets[ranks == math.inf] = BUCKETS.index("tail")
    return buckets


def _score(opener: Opener, rules: Rules, part: _Input) -> tuple[Counter[str], Floats]:
    """Write one input's parts. Returns its counts, and with labels the ranks of what it keeps."""
    model, oov_cost = opener()
    counts, ranks = Counter[str](), [np.empty(0)]
    records = documents(part.file, model.tokenizer, lenient=bool(part.rejected))
    # Each attempt writes files of its own, in case a worker that was given up is still alive.
    with (
        writing(part.kept, durable=False) as kept,
        writing(part.rejected or os.devnull, durable=False) as rejected,
        sniff.reading(part.file.path),
    ):
        for judged in pmap(partial(judge, model, rules, oov_cost, part.as_json), records):
            kept.write(judged.kept)
            rejected.write(judged.rejected)
            counts += judged.counts
            if rules.labels:
                ranks.append(judged.ranks)
    return counts, np.concatenate(ranks)


def _assemble(field: str, output: _Output) -> None:
    endings = [f', {json.dumps(field)}: "{bucket}"}}\n'.encode() for bucket in BUCKETS]

    def blocks() -> Iterator[bytes]:
        yield b""  # an empty output must still be a valid compressed file
        for path, buckets in output.parts:
            with open(path, "rb") as part:
                if buckets is None:
                    yield from iter(partial(part.read, inputs.CHUNK), b"")
                    continue
                while lines := part.readlines(inputs.CHUNK):
                    labels = buckets[: len(lines)].tolist()
                    yield b"".join([line[:-2] + endings[i] for line, i in zip(lines, labels)])
                    buckets = buckets[len(lines) :]

    with writing(output.place) as file:
        file.writelines(pmap(compressor(output.name), blocks()))
