"""Held-out perplexity of several estimators at several orders, from one pass of counting."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from tinyllm.arrays.counts import Counts
from tinyllm.arrays.estimation import estimate
from tinyllm.arrays.tables import Discount
from tinyllm.common.arguments import checked_discount, checked_int
from tinyllm.common.array_types import Ints
from tinyllm.estimators import tuning
from tinyllm.lm import smoothers
from tinyllm.lm.baselines import add_delta, check_counts, maximum_likelihood
from tinyllm.lm.ngram import NGramLM
from tinyllm.text import scoring
from tinyllm.text.corpus import Texts, paths_of, stream
from tinyllm.text.refining import held_out_symbols, refuse_reuse
from tinyllm.text.tokenizer.base import Tokenizer


class Estimator(NamedTuple):
    """One way to make a model from counts, with its names."""

    name: str  # in the rows
    heading: str  # in the table of `lm compare`
    make: Callable[[Counts], NGramLM]
    by_default: bool = True  # or only if there is a text to tune on


def estimators(
    delta: float, discount: float, dev: Sequence[Ints] = (), unk: int | None = None
) -> list[Estimator]:
    """Every estimator that is compared, from the plainest up.

    Two of them learn from `dev`, the symbols of a held-out text, in which `unk` is the id of <unk>.
    """

    def interpolation(counts: Counts) -> NGramLM:
        return smoothers.linear_interpolation(counts, smoothers.learned_weights(counts, dev, unk))

    def tuned(counts: Counts) -> NGramLM:
        return NGramLM.from_tables(tuning.tune(estimate(counts), dev, unk))

    absolute = partial(smoothers.absolute_discounting, discount=discount)
    return [
        Estimator("mle", "max. likelihood", maximum_likelihood),
        Estimator("add_delta", f"add-{delta:g}", partial(add_delta, delta=delta)),
        Estimator("interpolation", "interpolation", interpolation, by_default=False),
        Estimator("absolute", f"absolute {discount:g}", absolute, by_default=False),
        Estimator("kn", f"KN {discount:g}", partial(_kneser_ney, discount=discount)),
        Estimator("original_kn", "original KN", smoothers.original_kneser_ney, by_default=False),
        Estimator("modified_kn", "modified KN", _kneser_ney),
        Estimator("tuned_kn", "tuned KN", tuned, by_default=False),
    ]


def compare(
    counts: Counts,
    tokenizer: Tokenizer,
    held_out: Texts,
    orders: Iterable[int] | None = None,
    *,
    delta: float = 1.0,
    discount: float = 0.75,
    tune: Texts | None = None,
) -> list[dict[str, Any]]:
    """The perplexity of `held_out` under each estimator, as a row for each order and estimator.

    For a trained `model`, pass `model.lm.counts` and `model.tokenizer`. By default every order up
    to the model's is compared. `delta` is that of add-delta, and `discount` the fixed one. With a
    text to `tune` on, four more estimators are added, and two of them learn from it.

    In a row, `zero_prob` counts the tokens that make `ppl` infinite.
    """
    check_counts(counts)
    checked_discount(discount)
    top = counts.trie.order
    orders = range(1, top + 1) if orders is None else orders
    orders = sorted({checked_int("an order to compare", n, 1, top) for n in orders})
    dev = []
    if tune is not None:
        refuse_reuse(tune, paths_of(held_out), "judged on")
        dev = held_out_symbols(tune, tokenizer)
    symbols = [block.symbols for block in stream(held_out, tokenizer)]  # it may come from a pipe
    everything = estimators(delta, discount, dev, tokenizer.unk)
    chosen = [x for x in everything if x.by_default or tune is not None]
    rows = []
    for n in orders:
        own = counts.up_to(n)
        for name, _, make, _ in chosen:
            total = scoring.totals(make(own).tables, None, symbols)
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


def _kneser_ney(counts: Counts, discount: Discount = "modified") -> NGramLM:
    return NGramLM.from_tables(estimate(counts, discount))
