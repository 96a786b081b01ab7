"""The filter's verdict on each document of a batch, and the fields that record it."""

from __future__ import annotations

import json
import math
from collections import Counter
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from tinyllm.arrays.scorer import has_counted
from tinyllm.files import parquet
from tinyllm.files.records import Records, Text
from tinyllm.layout import json_numbers
from tinyllm.lm.kneser_ney import Floats, Mask
from tinyllm.text.filter.rules import MAX_OOV, Rules
from tinyllm.text.model import TextLM
from tinyllm.text.pieces import Pieces
from tinyllm.text.scoring import Scores
from tinyllm.text.subwords import Subwords
from tinyllm.text.tokenizer import Tokenizer, refuse_differences

VERDICTS = "kept", "out_of_range", "unknown", "empty", "malformed"


class Judged(NamedTuple):
    documents: bytes | parquet.Rows  # lines of text, or rows
    ranks: Floats  # lower is better. It is inf for the tail regardless, and NaN if rejected.
    counts: Counter[str]


class Judge:
    def __init__(self, model: TextLM, general: TextLM | None = None) -> None:
        self.model = model
        self._general = general
        self._oov_cost = unknown_word_cost(model)
        if general is None:
            return
        named = ("the model", _cutting(model.tokenizer)), ("`minus=`", _cutting(general.tokenizer))
        refuse_differences("subtract cross-entropies", *named)
        self._general_oov_cost = unknown_word_cost(general)
        # A small model finds an unknown word likelier than a large one finds a rare word. Unless
        # that is evened out, the documents with the strangest words seem the closest to the domain.
        ours = _unknown_word_nll(model) + self._oov_cost
        self._evening = max(_unknown_word_nll(general) + self._general_oov_cost - ours, 0)

    def __call__(
        self, rules: Rules, as_json: bool, with_rejected: bool, records: Records
    ) -> Judged:
        scores = self.model.score_records(records)
        charged = scores._replace(nll=scores.nll + self._oov_cost * scores.oov)
        ranks = ppl = charged.ppl
        fields: list[Any] = [ppl, scores.oov]
        if self._general is not None:
            ranks = self._differences(self._general, charged, records)
            fields.append(ranks)
        verdicts = _verdicts(rules, scores, ppl, records.texts)
        ranks = np.where(verdicts == 0, ranks, math.inf)
        if not rules.rejects:
            verdicts[:] = 0
        verdicts[list(records.malformed)] = VERDICTS.index("malformed")
        ranks[verdicts != 0] = math.nan
        wanted = (verdicts == 0) | with_rejected
        gained = dict(zip(rules.fields, fields))
        if records.rows is not None:
            documents = parquet.only(_rows_with(records.rows, gained), wanted)
        else:
            _refuse_clash(records, rules.fields)
            documents = _joined(_lines_with(records, gained) if as_json else records.lines, wanted)
        counts = Counter(dict(zip(VERDICTS, np.bincount(verdicts).tolist())))
        return Judged(documents, ranks[wanted], counts)

    def _differences(self, general: TextLM, own: Scores, records: Records) -> Floats:
        """In nats for each token (Moore and Lewis, 2010)."""
        other = general.score_records(records)
        ours = own.nll + self._evening * own.oov
        theirs = other.nll + self._general_oov_cost * other.oov
        found = np.full(len(ours), math.inf)
        usable = (own.tokens > 0) & (ours + theirs < math.inf)
        found[usable] = ours[usable] / own.tokens[usable] - theirs[usable] / other.tokens[usable]
        return found


def _cutting(tokenizer: Tokenizer) -> dict[str, object]:
    """What two models must share. Subwords are cut alike, whichever toolkit made the model."""
    if not isinstance(tokenizer, Subwords | Pieces):
        return tokenizer.identity()
    options = replace(tokenizer.options, lines=False, whole_files=False)
    return {
        "tokenizer": options.described("subwords"),
        "tokenizer's checksum": tokenizer.checksum(),
    }


def unknown_word_cost(model: TextLM) -> float:
    """What to add to the NLL of each unknown word.

    If the training text held <unk>, it stands for a whole class of words, and is likely. One word
    gets 1 / V of that. Otherwise it has only the uniform share, which is one word's already.
    """
    scorer, unk = model.scorer, model.tokenizer.unk
    return math.log(scorer.vocab_size) if unk is not None and has_counted(scorer, unk) else 0.0


def _unknown_word_nll(model: TextLM) -> float:
    unk = model.tokenizer.unk
    return 0.0 if unk is None else -math.log(max(model.scorer.prob((), unk), 1e-100))


def _verdicts(rules: Rules, scores: Scores, ppl: Floats, texts: list[Text]) -> Any:
    low, high = rules.ppl_range
    max_oov = MAX_OOV if rules.max_oov is None else rules.max_oov
    blank = np.array([text.isspace() for text in texts])
    verdicts = np.zeros(len(ppl), np.int64)  # each fault below is graver than the one before
    verdicts[~((low <= ppl) & (ppl <= high) & (ppl < math.inf))] = VERDICTS.index("out_of_range")
    verdicts[scores.oov > max_oov * scores.words] = VERDICTS.index("unknown")
    verdicts[blank | (scores.words == 0)] = VERDICTS.index("empty")
    return verdicts


def _rows_with(rows: parquet.Rows, gained: dict[str, Any]) -> parquet.Rows:
    for name, values in gained.items():
        rows = rows.append_column(name, parquet.arrow().array(values, mask=~np.isfinite(values)))
    return rows


def _lines_with(records: Records, gained: dict[str, Any]) -> list[Text]:
    """Adding to the line as it was written keeps every value to the digit."""
    keys = (json.dumps(name).replace("%", "%%") for name in gained)
    template = "%s" + "".join(f", {key}: %s" for key in keys) + "}"
    objects = records.lines if records.objects else map(_as_object, records.lines)
    opened = [line[:-1] for line in objects]
    lines = list(map(template.__mod__, zip(opened, *map(json_numbers, gained.values()))))
    for place in records.malformed:
        lines[place] = records.lines[place]
    return lines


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


def _joined(lines: list[Text], wanted: Mask) -> bytes:
    lines = list(compress(lines, wanted.tolist()))
    if lines and isinstance(lines[0], str):
        return "\n".join([*lines, ""]).encode(errors="surrogateescape")
    return b"\n".join([*lines, b""])
