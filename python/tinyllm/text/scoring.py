"""Scores of documents, and the perplexity of a whole corpus."""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tinyllm.arrays.symbols import BREAK, START, no_history, overlapping, predicted
from tinyllm.arrays.tables import Tables
from tinyllm.common.array_types import Floats, Ints
from tinyllm.common.sums import exact_sum
from tinyllm.parallel import BLOCK, pmap
from tinyllm.text.corpus import Texts, stream
from tinyllm.text.tokenizer.base import Batch, Tokenizer

MAX_EXPONENT = 709.0  # exp overflows just above this
_NO_INTS = np.empty(0, np.int64)


def perplexity(nll: float, tokens: int) -> float:
    """exp of the mean NLL, or inf without tokens. An ARPA file can give a negative NLL."""
    return math.exp(nll / tokens) if tokens and nll < MAX_EXPONENT * tokens else math.inf


def quantiles(values: Floats, shares: int) -> list[float]:
    """The values that cut a sample into equal shares: each is the largest of the share below it."""
    if not len(values):
        return []
    ranks = [(len(values) * i - 1) // shares for i in range(1, shares)]
    return [*np.partition(values, ranks)[ranks].tolist()]


# Documents, each by itself.


class Scores(NamedTuple):
    """The scores of some documents. Each field has one entry for each document."""

    nll: Floats  # -ln p of all its tokens together
    tokens: Ints
    words: Ints  # the tokens other than </s>
    oov: Ints  # the tokens that are <unk>
    logprob: Floats  # -nll, except that a document without tokens pays for ending at once
    token_nll: list[Floats] | None = None  # of each of its tokens, if that was asked for

    @property
    def ppl(self) -> Floats:
        """Each document's perplexity, which is inf if it has no token."""
        mean = np.where(self.tokens, self.nll / np.maximum(self.tokens, 1), np.inf)
        ppl: Floats = np.where(mean < MAX_EXPONENT, np.exp(np.minimum(mean, MAX_EXPONENT)), np.inf)
        return ppl


def joined_scores(batches: list[Scores], per_token: bool) -> Scores:
    batches = [Scores(np.empty(0), _NO_INTS, _NO_INTS, _NO_INTS, np.empty(0)), *batches]
    nll, tokens, words, oov, logprob = map(np.concatenate, zip(*(x[:-1] for x in batches)))
    token_nll = [values for scores in batches for values in scores.token_nll or ()]
    return Scores(nll, tokens, words, oov, logprob, token_nll if per_token else None)


class Scored(NamedTuple):
    """A batch of documents, with the NLL of each symbol. That is 0 unless it is predicted."""

    tables: Tables
    tokenizer: Tokenizer
    batch: Batch
    nll: Floats

    def scores(self, per_token: bool = False) -> Scores:
        """The totals of each document."""
        symbols, firsts, is_predicted = self.batch
        eos = self.tokenizer.eos

        def count(places: Ints) -> Ints:
            return np.diff(places.searchsorted(firsts), append=len(places))

        tokens = np.diff(firsts, append=len(symbols)) - count((~is_predicted).nonzero()[0])
        ends, unknown = (count(_places(symbols, token)) for token in (eos, self.tokenizer.unk))
        totals = np.add.reduceat(self.nll, firsts)
        logprob = 0.0 - totals
        if eos is not None and not tokens.all():
            logprob[tokens == 0] = 0.0 - self.tables.nll((eos,))[0]
        token_nll = np.split(self.nll[is_predicted], tokens.cumsum()[:-1]) if per_token else None
        return Scores(totals, tokens, tokens - ends, unknown, logprob, token_nll)

    def tokens(self) -> tuple[list[int], Floats, list[int]]:
        """Of each predicted token: its id, its NLL, and the order of the gram that matched."""
        symbols, _, is_predicted = self.batch
        orders = self.tables.matched_orders(np.append(no_history(self.tables.order), symbols))
        return symbols[is_predicted].tolist(), self.nll[is_predicted], orders[is_predicted].tolist()


def _places(symbols: Ints, token: int | None) -> Ints:
    return _NO_INTS if token is None else (symbols == token).nonzero()[0]


# A corpus, as a whole.


class Totals(NamedTuple):
    """The sums over a stream, from which its perplexities follow."""

    sequences: int
    tokens: int
    oov: int
    impossible: int  # tokens of probability 0
    known_nll: float
    unknown_nll: float

    @property
    def nll(self) -> float:
        return self.known_nll + self.unknown_nll


def totals(tables: Tables, unk: int | None, symbols: Iterable[Ints]) -> Totals:
    """Score a whole stream, a block at a time. `unk` is the id whose NLLs are summed apart."""
    lead = tables.order

    def of_block(block: Ints) -> Totals:
        own, nll = block[lead:], tables.nll_of_block(block)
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

    blocks = list(pmap(of_block, overlapping(symbols, 2 * BLOCK, lead)))
    return Totals(
        sequences=sum(block.sequences for block in blocks),
        tokens=sum(block.tokens for block in blocks),
        oov=sum(block.oov for block in blocks),
        impossible=sum(block.impossible for block in blocks),
        known_nll=exact_sum(np.array([block.known_nll for block in blocks])),
        unknown_nll=exact_sum(np.array([block.unknown_nll for block in blocks])),
    )


def evaluate(tables: Tables, tokenizer: Tokenizer, texts: Texts) -> dict[str, Any]:
    """What `eval` reports. Perplexity is all the NLL over all the tokens, never a mean of means."""
    sizes: list[int | None] = []

    def symbols() -> Iterator[Ints]:
        for block in stream(texts, tokenizer):
            sizes.append(block.n_bytes)
            yield block.symbols

    total = totals(tables, tokenizer.unk, symbols())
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
