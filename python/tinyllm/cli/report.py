"""The output of `lm score`: a line of JSON for each document, then a summary."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from tinyllm.files.errors import blame
from tinyllm.files.inputs import File
from tinyllm.files.records import Records
from tinyllm.layout import json_numbers, strict_json
from tinyllm.lm.kneser_ney import Floats
from tinyllm.parallel import pmap
from tinyllm.sums import exact_sum
from tinyllm.text import Corpus, TextLM, scoring
from tinyllm.text.corpus import documents
from tinyllm.text.tokenizer import Batch


def check_ids(corpus: Corpus, id_field: str | None) -> list[str]:
    """The fields to read besides the text."""
    for file in corpus.files:
        if id_field is not None and file.field is None:
            raise ValueError(f"{file.path}: plain lines have no `id_field=`; records do")
    return [] if id_field is None else [id_field]


def places_of(corpus: Corpus, file: File, records: Records, id_field: str | None) -> list[str]:
    """For each document, the fields of JSON that say which it is."""
    whose = f'"file": {json.dumps(file.path)}, ' if len(corpus.files) > 1 else ""
    places = [f'{whose}"line": {line}' for line in records.numbers]
    if id_field is None:
        return places
    with blame(file.path):
        ids = map(strict_json, records.values(id_field))
        return [f'{place}, "id": {value}' for place, value in zip(places, ids)]


class ScoreReport:
    def __init__(self, model: TextLM, per_token: bool, id_field: str | None) -> None:
        self._id_field = id_field
        self._model = model
        self._scorer = model.scorer
        self._tokenizer = model.tokenizer
        self._with_tokens = per_token
        self._ppl: list[Floats] = []
        self._nll: list[float] = []
        self._tokens = self._oov = 0

    def lines(self, corpus: Corpus) -> Iterator[str]:
        """The lines of JSON, many in each string."""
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
        batch, nll = self._model.symbol_nll(records.texts)
        scores = scoring.score_documents(self._scorer, self._tokenizer, batch, nll)
        ppl = scores.ppl
        rows = zip(
            places_of(corpus, file, records, self._id_field),
            json_numbers(scores.nll),
            json_numbers(scores.logprob / math.log(10)),
            scores.tokens.tolist(),
            scores.oov.tolist(),
            json_numbers(ppl),
            self._per_token(batch, nll) if self._with_tokens else [""] * len(ppl),
        )
        text = "".join(
            f'{{{place}, "nll": {nats}, "log10_prob": {log10}, "tokens": {tokens}, '
            f'"oov": {oov}, "ppl": {value}{more}}}\n'
            for place, nats, log10, tokens, oov, value, more in rows
        )
        return text, scores, ppl

    def _per_token(self, batch: Batch, nll: Floats) -> list[str]:
        places = batch.predicted.nonzero()[0]
        orders = scoring.matched_orders(self._scorer, batch)
        ids = np.unique(batch.symbols[places]).tolist()
        names = dict(zip(ids, map(json.dumps, self._tokenizer.names(ids))))
        tokens = [
            f'{{"token": {names[token]}, "nll": {nats}, "order": {order}}}'
            for token, nats, order in zip(
                batch.symbols[places].tolist(), json_numbers(nll[places]), orders
            )
        ]
        cuts = [*places.searchsorted(batch.firsts).tolist(), len(places)]
        return [f', "per_token": [{", ".join(tokens[a:b])}]' for a, b in pairwise(cuts)]
