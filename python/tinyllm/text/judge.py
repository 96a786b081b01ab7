"""The filter's verdict on each document of a batch, and the lines that record it."""

from __future__ import annotations

import json
import math
from collections import Counter
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from tinyllm.arrays.scorer import has_counted
from tinyllm.files.records import Records, Text
from tinyllm.layout import json_numbers
from tinyllm.lm.kneser_ney import Floats
from tinyllm.text.model import TextLM

VERDICTS = "kept", "out_of_range", "unknown", "empty", "malformed"
MAX_OOV = 0.5


@dataclass(frozen=True)
class Rules:
    """Limits are inclusive. `max_oov` is the share of a document's words that may be unknown, and
    0.5 by default. Without any limit, labelling rejects nothing: such documents go to the tail."""

    max_ppl: float | None = None
    min_ppl: float | None = None
    max_oov: float | None = None
    buckets: bool = False  # label by thirds of the kept documents
    cutoffs: tuple[float, float] | None = None  # label by these instead
    prefix: str = ""  # for the names of the fields that records gain

    def __post_init__(self) -> None:
        low, high = self.ppl_range
        if not low <= high:
            raise ValueError(f"no perplexity is from {low} to {high}")
        if self.max_oov is not None and not 0 <= self.max_oov <= 1:
            raise ValueError(f"`max_oov=` is a share from 0 to 1, but it is {self.max_oov}")
        if self.cutoffs is not None:
            object.__setattr__(self, "cutoffs", tuple(self.cutoffs))  # a list could be changed
            if len(self.cutoffs) != 2 or not self.cutoffs[0] <= self.cutoffs[1]:
                raise ValueError(f"the cut-offs must be two ascending numbers, not {self.cutoffs}")

    @property
    def ppl_range(self) -> tuple[float, float]:
        return self.min_ppl or 0.0, math.inf if self.max_ppl is None else self.max_ppl

    @property
    def labels(self) -> bool:
        return self.buckets or bool(self.cutoffs)

    @property
    def only_labels(self) -> bool:
        limits = self.max_ppl, self.min_ppl, self.max_oov
        return self.labels and all(limit is None for limit in limits)

    @property
    def fields(self) -> list[str]:
        names = ["ppl", "oov", "bucket"] if self.labels else ["ppl", "oov"]
        return [self.prefix + name for name in names]


class Judged(NamedTuple):
    kept: bytes
    rejected: bytes
    ranks: Floats  # each kept document's perplexity, or inf if it belongs in the tail regardless
    counts: Counter[str]


def unknown_word_cost(model: TextLM) -> float:
    """What to add to the NLL of each unknown word.

    If the training text held <unk>, it stands for a whole class of words, and is likely. One word
    gets 1 / V of that. Otherwise it has only the uniform share, which is one word's already.
    """
    scorer, unk = model.scorer, model.tokenizer.unk
    return math.log(scorer.vocab_size) if unk is not None and has_counted(scorer, unk) else 0.0


def judge(model: TextLM, rules: Rules, oov_cost: float, as_json: bool, records: Records) -> Judged:
    scores = model.score_records(records)
    ppl = scores._replace(nll=scores.nll + oov_cost * scores.oov).ppl
    low, high = rules.ppl_range
    max_oov = MAX_OOV if rules.max_oov is None else rules.max_oov
    blank = np.array([text.isspace() for text in records.texts])
    malformed = [place for place, record in enumerate(records.objects) if record is None]

    verdicts = np.zeros(len(ppl), np.int64)  # each fault below is graver than the one before
    verdicts[~((low <= ppl) & (ppl <= high) & (ppl < math.inf))] = VERDICTS.index("out_of_range")
    verdicts[scores.oov > max_oov * scores.words] = VERDICTS.index("unknown")
    verdicts[blank | (scores.words == 0)] = VERDICTS.index("empty")
    ranks = np.where(verdicts == 0, ppl, math.inf)
    if rules.only_labels:
        verdicts[:] = 0
    verdicts[malformed] = VERDICTS.index("malformed")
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
        for place in malformed:
            lines[place] = records.lines[place]
    return Judged(
        _joined(list(compress(lines, kept.tolist()))),
        _joined(list(compress(lines, (~kept).tolist()))),
        ranks[kept],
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
        f"rename ours with `prefix=`"
    )


def _as_object(line: Text) -> str:
    text = line if isinstance(line, str) else line.decode()
    return f'{{"text": {json.encoder.encode_basestring(text)}}}'


def _joined(lines: list[Text]) -> bytes:
    if lines and isinstance(lines[0], str):
        return "\n".join([*lines, ""]).encode(errors="surrogateescape")
    return b"\n".join([*lines, b""])
