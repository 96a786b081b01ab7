"""The filter's verdict on each document of a batch, and the lines that record it."""

from __future__ import annotations

import json
import math
from collections import Counter
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from tinyllm.symbols import Floats
from tinyllm.text.corpus import Records, Text
from tinyllm.text.model import TextLM
from tinyllm.text.report import json_numbers
from tinyllm.text.scoring import score_documents

VERDICTS = "kept", "out_of_range", "unknown", "empty", "malformed"


@dataclass(frozen=True)
class Rules:
    """Limits are inclusive. `max_oov` is the share of a document's words that may be unknown:
    gibberish scores well on a model that has counted <unk>."""

    max_ppl: float = math.inf
    min_ppl: float = 0.0
    max_oov: float = 0.5
    buckets: bool = False  # label by thirds of the kept documents
    cutoffs: tuple[float, float] | None = None  # label by these instead
    prefix: str = ""  # for the names of the fields that records gain

    def __post_init__(self) -> None:
        if not self.min_ppl <= self.max_ppl:
            raise ValueError(f"no perplexity is from {self.min_ppl} to {self.max_ppl}")
        if not 0 <= self.max_oov <= 1:
            raise ValueError(f"max_oov is a share from 0 to 1, but it is {self.max_oov}")
        if self.cutoffs and not (len(self.cutoffs) == 2 and self.cutoffs[0] <= self.cutoffs[1]):
            raise ValueError(f"the cut-offs must be two ascending numbers, not {self.cutoffs}")

    @property
    def labels(self) -> bool:
        return self.buckets or bool(self.cutoffs)

    @property
    def fields(self) -> list[str]:
        return [self.prefix + name for name in ("ppl", "oov", "bucket")[: 2 + self.labels]]


class Judged(NamedTuple):
    kept: bytes
    rejected: bytes
    kept_ppl: Floats
    counts: Counter[str]


def judge(model: TextLM, rules: Rules, as_json: bool, records: Records) -> Judged:
    scores = score_documents(model.lm.tables, model.tokenizer, records.texts)
    ppl = scores.ppl
    malformed = np.array([record is None for record in records.objects] or [False] * len(ppl))
    blank = np.fromiter(map(type(records.texts[0]).isspace, records.texts), bool, len(ppl))
    faults = [
        ~((rules.min_ppl <= ppl) & (ppl <= rules.max_ppl) & (ppl < math.inf)),
        scores.oov > rules.max_oov * scores.words,
        blank | (scores.words == 0),
        malformed,
    ]
    verdicts = (np.arange(1, len(VERDICTS))[:, None] * faults).max(0)  # the gravest one counts
    kept = verdicts == 0

    lines = records.lines
    if as_json:
        _refuse_clash(records, rules.fields)
        ppl_key, oov_key = map(json.dumps, rules.fields[:2])
        # Adding to the line as it was written keeps every value to the digit.
        objects = lines if records.objects else map(_as_object, lines)
        lines = [
            f"{line[:-1]}, {ppl_key}: {value}, {oov_key}: {oov}}}"
            for line, value, oov in zip(objects, json_numbers(ppl), scores.oov.tolist())
        ]
        for place in malformed.nonzero()[0]:
            lines[place] = records.lines[place]
    return Judged(
        _joined(list(compress(lines, kept.tolist()))),
        _joined(list(compress(lines, (~kept).tolist()))),
        ppl[kept],
        Counter(dict(zip(VERDICTS, np.bincount(verdicts).tolist()))),
    )


def _refuse_clash(records: Records, fields: list[str]) -> None:
    names = set(fields)
    if names.isdisjoint(set().union(*filter(None, records.objects))):
        return
    number, record = next(
        pair for pair in zip(records.numbers, records.objects) if names.intersection(pair[1] or ())
    )
    raise ValueError(
        f"line {number} already has the field {min(names.intersection(record))!r}; "
        f"rename ours with --prefix"
    )


def _as_object(line: Text) -> str:
    text = line if isinstance(line, str) else line.decode()
    return f'{{"text": {json.encoder.encode_basestring(text)}}}'


def _joined(lines: list[Text]) -> bytes:
    if lines and isinstance(lines[0], str):
        return "\n".join([*lines, ""]).encode(errors="surrogateescape")
    return b"\n".join([*lines, b""])
