"""Write a corpus again, without the documents that share a passage with an index."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from tinyllm.files import file_kinds
from tinyllm.files.errors import StrPath
from tinyllm.files.inputs import File
from tinyllm.files.outputs import writing
from tinyllm.files.records import Records
from tinyllm.text.corpus import Corpus
from tinyllm.text.filter.division import (
    Side,
    checked_corpus,
    dividing,
    refuse_all_malformed,
    takes_records,
)
from tinyllm.text.filter.gained import Gained, documents_with
from tinyllm.text.filter.outputs import append
from tinyllm.text.phrases.overlap import MATCH_FIELDS, NO_DOCUMENT, Overlap

EVIDENCE = Gained(dict(zip(MATCH_FIELDS, ["string", "string", "int64"])), "rename it")

# Gives the batches of a file with their overlaps. If told so, it lets malformed records pass.
Judge = Callable[[File, bool], Iterable[tuple[Records, Overlap]]]


def decontaminate(
    judge: Judge,
    corpus: Corpus,
    out: StrPath,
    rejected: StrPath | None,
    sources: Sequence[StrPath],
) -> dict[str, int]:
    """Write the documents that are not matched to `out`, and the rest to `rejected`, if given."""
    files = checked_corpus(corpus).files
    for file in files:
        if file.token_header:
            raise ValueError(f"{file.path}: a token file has no documents to write; give the text")
    kept_side = Side(corpus, out, takes_records(out, files), Gained({}))
    rejected_side = Side(corpus, rejected, takes_records(rejected or "-", files), EVIDENCE)
    verdicts = Counter[str]()
    with dividing(corpus, kept_side, rejected_side, sources) as division:
        for file, judged in zip(files, division.inputs):
            with writing(judged.path, durable=False) as written, file_kinds.reading(file.path):
                for records, found in judge(file, rejected is not None):
                    verdicts += _divide(
                        records, found, kept_side, rejected_side, partial(append, written)
                    )
        refuse_all_malformed(corpus, verdicts)
        if not verdicts:
            raise ValueError(NO_DOCUMENT)
        division.write()
    n_rejected = verdicts["matched"] + verdicts["malformed"]
    return {
        "documents": verdicts.total(),
        "kept": verdicts.total() - n_rejected,
        "rejected": n_rejected,
        **{name: verdicts[name] for name in ("matched", "clean", "too_short", "malformed")},
    }


def _divide(
    records: Records, found: Overlap, kept_side: Side, rejected_side: Side, add: Callable[..., None]
) -> Counter[str]:
    """Add a batch's kept and rejected documents to those of its input, and count the verdicts."""
    is_rejected = found.matched
    is_rejected[list(records.malformed)] = True
    n_rejected = int(is_rejected.sum())
    add(
        documents_with(records, ~is_rejected, kept_side.as_json, kept_side.gained, []),
        np.zeros(len(is_rejected) - n_rejected),
    )
    if rejected_side.names and n_rejected:
        evidence = [
            found.matches[i] or (None, None, None) for i in is_rejected.nonzero()[0].tolist()
        ]
        columns = list(map(list, zip(*evidence)))
        add(
            documents_with(records, is_rejected, rejected_side.as_json, EVIDENCE, columns),
            np.full(n_rejected, math.nan),
        )
    verdicts = Counter(found.totals() | {"malformed": len(records.malformed)})
    verdicts["too_short"] -= len(records.malformed)  # they stand in the batch as empty texts
    del verdicts["documents"]
    return verdicts
