"""The output of `lm score`: a line of JSON for each document, then a summary."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from tinyllm.info.ppl import exact_sum
from tinyllm.parallel import pmap
from tinyllm.symbols import Floats
from tinyllm.text import scoring
from tinyllm.text.corpus import Corpus, Records
from tinyllm.text.tokenizer import Batch

if TYPE_CHECKING:
    from tinyllm.text.model import TextLM


def json_numbers(values: Floats) -> list[str]:
    """Each value as JSON, which has null in place of infinity."""
    texts = list(map(repr, values.tolist()))
    for place in (~np.isfinite(values)).nonzero()[0]:
        texts[place] = "null"
    return texts


def quantiles(values: Floats, parts: int) -> list[float]:
    """The values that cut a sample into equal parts: each is the largest of the part below it."""
    if not len(values):
        return []
    ranks = [(len(values) * i - 1) // parts for i in range(1, parts)]
    return [*np.partition(values, ranks)[ranks].tolist()]


class ScoreReport:
    def __init__(self, model: TextLM, per_token: bool) -> None:
        self._model = model
        self._names = list(map(json.dumps, model.tokenizer.names())) if per_token else None
        self._ppl: list[Floats] = []
        self._nll: list[float] = []
        self._tokens = self._oov = 0

    def lines(self, corpus: Corpus) -> Iterator[str]:
        """The lines of JSON, many in each string."""
        for file in corpus.files:
            opening = f'{{"file": {json.dumps(file.path)}, ' if len(corpus.files) > 1 else "{"
            records = self._model.tokenizer.records(file)
            for text, scores, ppl in pmap(partial(self._score, opening), records):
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
            "deciles": quantiles(ppl[np.isfinite(ppl)], 10),
        }

    def _score(self, opening: str, records: Records) -> tuple[str, scoring.Scores, Floats]:
        batch = self._model.tokenizer.encode(records.texts)
        nll = scoring.symbol_nll(self._model.lm.tables, batch)
        scores = scoring.document_scores(batch, nll, self._model.tokenizer)
        ppl = scores.ppl
        rows = zip(
            records.numbers,
            json_numbers(scores.nll),
            json_numbers(0.0 - scores.nll / math.log(10)),
            scores.tokens.tolist(),
            scores.oov.tolist(),
            json_numbers(ppl),
            self._per_token(batch, nll, self._names) if self._names else [""] * len(ppl),
        )
        text = "".join(
            f'{opening}"line": {line}, "nll": {nats}, "log10_prob": {log10}, "tokens": {tokens}, '
            f'"oov": {oov}, "ppl": {value}{more}}}\n'
            for line, nats, log10, tokens, oov, value, more in rows
        )
        return text, scores, ppl

    def _per_token(self, batch: Batch, nll: Floats, names: list[str]) -> list[str]:
        places = batch.predicted.nonzero()[0]
        orders = self._model.lm.tables.matched_orders(batch.symbols)[places].tolist()
        tokens = [
            f'{{"token": {names[token]}, "nll": {nats}, "order": {order}}}'
            for token, nats, order in zip(
                batch.symbols[places].tolist(), json_numbers(nll[places]), orders
            )
        ]
        cuts = [*places.searchsorted(batch.firsts).tolist(), len(places)]
        return [f', "per_token": [{", ".join(tokens[a:b])}]' for a, b in pairwise(cuts)]
