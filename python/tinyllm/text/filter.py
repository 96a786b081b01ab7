"""Keep, reject and label documents by perplexity, as CCNet does.

Each input is scored once, into temporary parts. The outputs are put together from the parts
afterwards, because a document's bucket depends on the perplexities of all the others.
"""

from __future__ import annotations

import json
import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tinyllm.io.files import StrPath, is_stream, refuse_overwriting, replacement, replacing
from tinyllm.parallel import pmap
from tinyllm.symbols import Floats
from tinyllm.text import cluster, sniff
from tinyllm.text.corpus import CHUNK, RECORD_SUFFIXES, Corpus, File
from tinyllm.text.directory import model_files
from tinyllm.text.judge import VERDICTS, Rules, judge
from tinyllm.text.model import TextLM
from tinyllm.text.report import quantiles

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
    temporary: str
    parts: list[tuple[Any, Floats | None]]  # each with its perplexities, if it is to be labelled


def filter_corpus(
    model: TextLM | StrPath,
    corpus: Corpus,
    out: StrPath,
    rules: Rules,
    *,
    rejected: StrPath | None = None,
    executor: Executor | None = None,
) -> dict[str, Any]:
    """Write the documents that pass `rules` to `out`, in order, and return the counts.

    An output that is a directory, or ends in a slash, gets a file for each input. With an
    `executor`, its workers take one input each, and `model` must be a path.
    """
    if not isinstance(corpus, Corpus) or not corpus.files:
        raise ValueError(f"expected Corpus(path, ...), but found {corpus!r:.60}")
    files = corpus.portable_files() if executor else corpus.files
    run: Any = executor.map if executor else map
    kept_in = _destinations(out, files)
    rejected_in = [] if rejected is None else _destinations(rejected, files)
    sources = [] if isinstance(model, TextLM) else model_files(model)
    _refuse_clashes(kept_in, rejected_in, [*sources, *corpus.paths])
    opener = cluster.shared_model(model) if executor else cluster.local_model(model)
    as_json = rules.labels or any(file.field is not None for file in files)

    with ExitStack() as stack:
        # The kept documents come first here, so that they are the last to be renamed.
        places = {
            p: stack.enter_context(replacement(p)) for p in dict.fromkeys(kept_in + rejected_in)
        }
        near = None if is_stream(kept_in[0]) else os.path.dirname(places[kept_in[0]])
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(".tmp", ".tinyllm-", near)))
        inputs = [
            _Input(
                file,
                as_json or any(map(_names_records, [kept_in[i], *rejected_in[i : i + 1]])),
                folder / f"{i}.kept",
                folder / f"{i}.rejected" if rejected_in else None,
            )
            for i, file in enumerate(files)
        ]
        counts, perplexities = zip(*run(partial(_score, opener, rules), inputs))
        everything = np.concatenate(perplexities)
        cutoffs = list(rules.cutoffs or quantiles(everything, 3))

        outputs = {name: _Output(name, temporary, []) for name, temporary in places.items()}
        for name, part, ppl in zip(kept_in, inputs, perplexities):
            outputs[name].parts.append((part.kept, ppl if rules.labels else None))
        for name, part in zip(rejected_in, inputs):
            outputs[name].parts.append((part.rejected, None))
        list(run(partial(_assemble, rules.fields[-1], cutoffs), outputs.values()))

    total = sum(counts, Counter[str]())
    result: dict[str, Any] = {
        "documents": total.total(),
        "kept": total["kept"],
        "rejected": total.total() - total["kept"],
        "reasons": {verdict: total[verdict] for verdict in VERDICTS[1:]},
    }
    if rules.labels:
        sizes = np.bincount(np.searchsorted(cutoffs, everything), minlength=3).tolist()
        result |= {"cutoffs": cutoffs, "buckets": dict(zip(BUCKETS, sizes))}
    return result


def _destinations(out: StrPath, files: Sequence[File]) -> list[str]:
    """The output of each input."""
    if (out := os.fspath(out)) == "-":
        raise ValueError("standard output is for the last line; name a file or a pipe")
    if not (out.endswith(("/", os.sep)) or os.path.isdir(out)):
        sniff.compressor(out)  # which refuses a format that we cannot write
        return [out] * len(files)
    names = [os.path.basename(file.path) for file in files]
    if "-" in names or len(set(names)) < len(names):
        raise ValueError(f"{out} gets a file for each input, so each needs a name of its own")
    os.makedirs(out, exist_ok=True)
    return [os.path.join(out, name) for name in names]


def _names_records(path: str) -> bool:
    return sniff.suffixes(path)[0] in RECORD_SUFFIXES


def _refuse_clashes(kept: list[str], rejected: list[str], inputs: list[StrPath]) -> None:
    refuse_overwriting(kept + rejected, inputs)
    if shared := set(map(os.path.realpath, kept)) & set(map(os.path.realpath, rejected)):
        raise ValueError(f"{min(shared)} cannot hold both the kept and the rejected documents")


def _score(opener: cluster.Opener, rules: Rules, part: _Input) -> tuple[Counter[str], Floats]:
    """Write one input's parts. Returns its counts, and the perplexities of what it keeps."""
    model, counts, perplexities = opener(), Counter[str](), [np.empty(0)]
    records = model.tokenizer.records(part.file, lenient=bool(part.rejected))
    with ExitStack() as stack:
        # Each attempt writes files of its own, in case a worker that was given up is still alive.
        kept, rejected = (
            stack.enter_context(replacing(path or os.devnull, durable=False)) for path in part[2:]
        )
        with sniff.reading(part.file.path):
            for judged in pmap(partial(judge, model, rules, part.as_json), records):
                kept.write(judged.kept)
                rejected.write(judged.rejected)
                counts += judged.counts
                perplexities += [judged.kept_ppl] * rules.labels
    return counts, np.concatenate(perplexities)


def _assemble(field: str, cutoffs: list[float], output: _Output) -> None:
    endings = [f', {json.dumps(field)}: "{bucket}"}}\n'.encode() for bucket in BUCKETS]

    def blocks() -> Iterator[bytes]:
        yield b""  # an empty output must still be a valid compressed file
        for path, ppl in output.parts:
            with open(path, "rb") as part:
                if ppl is None:
                    yield from iter(partial(part.read, CHUNK), b"")
                    continue
                while lines := part.readlines(CHUNK):
                    buckets = np.searchsorted(cutoffs, ppl[: len(lines)]).tolist()
                    yield b"".join([line[:-2] + endings[i] for line, i in zip(lines, buckets)])
                    ppl = ppl[len(lines) :]

    with replacing(output.temporary) as file:
        file.writelines(pmap(sniff.compressor(output.name), blocks()))
