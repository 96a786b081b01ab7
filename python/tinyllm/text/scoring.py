"""Scores of documents, and the perplexity of a whole corpus."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tinyllm.arrays.scoring import Scorer, nll_of, nll_of_stream, with_no_history
from tinyllm.arrays.symbols import BREAK, overlapping, predicted
from tinyllm.common.sums import exact_sum
from tinyllm.lm.kneser_ney import START, Floats, Ints
from tinyllm.parallel import BLOCK, pmap
from tinyllm.text.corpus import Texts, stream
from tinyllm.text.tokenizer.base import Batch, Tokenizer

MAX_EXPONENT = 709.0  # exp overflows just above this


class Scores(NamedTuple):
    """One entry for each document."""

    nll: Floats
    tokens: Ints
    words: Ints  # the tokens other than </s>
    oov: Ints
    logprob: Floats  # -nll, except that a document without tokens pays for ending at once
    token_nll: list[Floats] | None = None  # of each token of each document, if asked for

    @property
    def ppl(self) -> Floats:
        mean = np.where(self.tokens, self.nll / np.maximum(self.tokens, 1), np.inf)
        return np.where(mean < MAX_EXPONENT, np.exp(np.minimum(mean, MAX_EXPONENT)), np.inf)


_NO_INTS = np.empty(0, np.int64)


def joined(parts: list[Scores], per_token: bool) -> Scores:
    parts = [Scores(np.empty(0), _NO_INTS, _NO_INTS, _NO_INTS, np.empty(0)), *parts]
    nll, tokens, words, oov, logprob = map(np.concatenate, zip(*(part[:-1] for part in parts)))
    token_nll = [values for part in parts for values in part.token_nll or ()]
    return Scores(nll, tokens, words, oov, logprob, token_nll if per_token else None)


def perplexity(nll: float, tokens: int) -> float:
    """Infinite without tokens. The NLL may be negative: ARPA files need not be normalised."""
    return math.exp(nll / tokens) if tokens and nll < MAX_EXPONENT * tokens else math.inf


def quantiles(values: Floats, parts: int) -> list[float]:
    """The values that cut a sample into equal parts: each is the largest of the part below it."""
    if not len(values):
        return []
    ranks = [(len(values) * i - 1) // parts for i in range(1, parts)]
    return [*np.partition(values, ranks)[ranks].tolist()]


def symbol_nll(scorer: Scorer, batch: Batch) -> Floats:
    """The NLL of each symbol, and 0 for those that are not predicted."""
    nll = nll_of_stream(scorer, [batch.symbols])
    nll[~batch.predicted] = 0
    return nll


def score_documents(scorer: Scorer, tokenizer: Tokenizer, batch: Batch, nll: Floats) -> Scores:
    """`nll` is the batch's `symbol_nll`."""

    def count(places: Ints) -> Ints:
        return np.diff(places.searchsorted(batch.firsts), append=len(places))

    lengths = np.diff(batch.firsts, append=len(nll))
    tokens = lengths - count((~batch.predicted).nonzero()[0])
    ends, unknown = (count(_places(batch.symbols, x)) for x in (tokenizer.eos, tokenizer.unk))
    totals = np.add.reduceat(nll, batch.firsts)
    logprob = 0.0 - totals
    if tokenizer.eos is not None and not tokens.all():
        logprob[tokens == 0] = 0.0 - nll_of_stream(scorer, [np.array([START, tokenizer.eos])])[1]
    return Scores(totals, tokens, tokens - ends, unknown, logprob)


def _places(symbols: Ints, token: int | None) -> Ints:
    return _NO_INTS if token is None else (symbols == token).nonzero()[0]


class Totals(NamedTuple):
    sequences: int
    tokens: int
    oov: int
    impossible: int  # tokens of probability 0
    known_nll: float
    unknown_nll: float

    @property
    def nll(self) -> float:
        return self.known_nll + self.unknown_nll


def totals(scorer: Scorer, unk: int | None, symbols: Iterable[Ints]) -> Totals:
    """Of a whole stream."""
    lead = scorer.order

    def of_block(block: Ints) -> Totals:
        own, nll = block[lead:], nll_of(scorer, block)
        is_predicted = predicted(block, lead)
        unpredicted = (~is_predicted).nonzero()[0]
        # A skipped blank line has a START but no token. Some byte models open with BREAK instead.
        sequences = np.count_nonzero(is_predicted & (block[lead - 1 : -1] == START))
        sequences += np.count_nonzero(own[unpredicted] == BREAK)
        nll[unpredicted] = 0
        unknown = _places(own, unk)
        unknown_nlls = nll[unknown]
        nll[unknown] = 0
        sums = exact_sum(nll), exact_sum(unknown_nlls)
        impossible = np.isinf(nll).sum() + np.isinf(unknown_nlls).sum() if math.inf in sums else 0
        tokens = len(own) - len(unpredicted)
        return Totals(int(sequences), tokens, len(unknown), int(impossible), *sums)

    parts = list(pmap(of_block, overlapping(symbols, 2 * BLOCK, lead)))
    return Totals(
        sequences=sum(part.sequences for part in parts),
        tokens=sum(part.tokens for part in parts),
        oov=sum(part.oov for part in parts),
        impossible=sum(part.impossible for part in parts),
        known_nll=exact_sum(np.array([part.known_nll for part in parts])),
        unknown_nll=exact_sum(np.array([part.unknown_nll for part in parts])),
    )


def evaluate(scorer: Scorer, tokenizer: Tokenizer, texts: Texts) -> dict[str, Any]:
    """Corpus perplexity: all the NLLs over all the tokens, never a mean over documents."""
    sizes: list[int | None] = []

    def symbols() -> Iterator[Ints]:
        for part in stream(texts, tokenizer):
            sizes.append(part.n_bytes)
            yield part.symbols

    total = totals(scorer, tokenizer.unk, symbols())
    if not total.tokens:
        raise ValueError("there is no token to evaluate on")
    size = None if total.oov or None in sizes else sum(filter(None, sizes))
    return {
        "ppl": perplexity(total.nll, total.tokens),
        "nll_mean": total.nll / total.tokens,
        "bpb": total.nll / math.log(2) / size if size else None,
        "tokens": total.tokens,
        "bytes": size,
        "oov": total.oov,
        "ppl_known": perplexity(total.known_nll, total.tokens - total.oov),
        "sequences": total.sequences,
    }


def matched_orders(scorer: Scorer, batch: Batch) -> list[int]:
    """For each predicted token, the order of the longest gram that matched."""
    orders = scorer.matched_orders(with_no_history(scorer, batch.symbols))
    return [*orders[batch.predicted].tolist()]
