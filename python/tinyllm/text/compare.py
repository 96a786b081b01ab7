"""Held-out perplexity of four estimators at several orders, from one pass of counting."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from tinyllm.arrays.counts import Counts
from tinyllm.arrays.estimation import estimate
from tinyllm.lm.baselines import add_delta, check_counts, maximum_likelihood
from tinyllm.lm.ngram import Discount, NGramLM, checked_int, checked_settings
from tinyllm.text import scoring
from tinyllm.text.corpus import Texts, stream
from tinyllm.text.tokenizer import Tokenizer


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
    check_counts(counts)
    top, discount_used, _ = checked_settings(counts.trie.order, discount, None)
    estimators: dict[str, Callable[[Counts], NGramLM]] = {
        "mle": maximum_likelihood,
        "add_delta": partial(add_delta, delta=delta),
        "kn": partial(_kneser_ney, discount=discount_used),
        "modified_kn": partial(_kneser_ney, discount="modified"),
    }
    orders = range(1, top + 1) if orders is None else orders
    orders = sorted({checked_int("an order to compare", n, 1, top) for n in orders})
    symbols = [part.symbols for part in stream(held_out, tokenizer)]  # it may come from a pipe
    rows = []
    for n in orders:
        own = counts.up_to(n)
        for name, estimator in estimators.items():
            total = scoring.totals(estimator(own).tables, None, symbols)
            if not total.tokens:
                raise ValueError("there is no held-out token to compare on")
            rows.append(
                {
                    "n": n,
                    "estimator": name,
                    "ppl": scoring.perplexity(total.nll, total.tokens),
                    "zero_prob": total.impossible,
                    "tokens": total.tokens,
                }
            )
    return rows


def _kneser_ney(counts: Counts, discount: Discount) -> NGramLM:
    return NGramLM.from_tables(estimate(counts, discount))
