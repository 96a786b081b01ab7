"""Held-out perplexity of four estimators at several orders, from one pass of counting."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from tinyllm.info.ppl import exact_sum
from tinyllm.lm.baselines import add_delta, maximum_likelihood
from tinyllm.lm.counts import Counts
from tinyllm.lm.ngram import NGramLM
from tinyllm.symbols import bounded_int
from tinyllm.text import scoring
from tinyllm.text.corpus import Corpus, batches
from tinyllm.text.model import Texts
from tinyllm.text.tokenizer import Batch, Tokenizer


def compare(
    counts: Counts,
    tokenizer: Tokenizer,
    held_out: Texts,
    orders: Iterable[int] | None = None,
    *,
    delta: float = 1.0,
    discount: float = 0.75,
) -> list[dict[str, Any]]:
    """A row for each order and estimator. `zero_prob` counts the tokens that make `ppl` infinite.

    For a trained `model`, pass `model.lm.counts` and `model.tokenizer`. By default every order up
    to the model's is compared.
    """
    estimators: dict[str, Callable[[Counts], NGramLM]] = {
        "mle": maximum_likelihood,
        "add_delta": partial(add_delta, delta=delta),
        "kn": partial(NGramLM.from_counts, discount=discount),
        "modified_kn": NGramLM.from_counts,
    }
    top = counts.trie.order
    orders = range(1, top + 1) if orders is None else orders
    orders = sorted({bounded_int("an order to compare", n, 1, top) for n in orders})
    parts = list(_encoded(tokenizer, held_out))  # once, because it may come from a pipe
    tokens = sum(int(part.predicted.sum()) for part in parts)
    if not tokens:
        raise ValueError("there is no held-out token to compare on")
    rows = []
    for n in orders:
        for name, estimator in estimators.items():
            tables, sums, zeros = estimator(counts.up_to(n)).tables, [], 0
            for nll in map(partial(scoring.symbol_nll, tables), parts):
                sums.append(exact_sum(nll))
                zeros += int(np.isinf(nll).sum())
            ppl = scoring.perplexity(exact_sum(np.array(sums)), tokens)
            rows.append(
                {"n": n, "estimator": name, "ppl": ppl, "zero_prob": zeros, "tokens": tokens}
            )
    return rows


def _encoded(tokenizer: Tokenizer, texts: Texts) -> Iterator[Batch]:
    if not isinstance(texts, Corpus):
        yield from map(tokenizer.encode, batches(texts))
        return
    for file in texts.files:
        if file.field is not None:
            yield from map(tokenizer.encode, tokenizer.documents(file))
        elif blocks := list(tokenizer.stream_file(file)):
            symbols = np.concatenate(blocks)
            yield Batch(symbols, np.zeros(1, np.int64), symbols >= 0)
