"""Scores of documents, and the perplexity of a whole corpus."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tinyllm.info.ppl import exact_sum
from tinyllm.lm.tables import Tables
from tinyllm.parallel import BLOCK, pmap
from tinyllm.symbols import Floats, Ints, overlapping
from tinyllm.text.corpus import Corpus, File, Text, batches
from tinyllm.text.lines import LineTokenizer
from tinyllm.text.tokenizer import Batch, Bytes, Tokenizer

MAX_EXPONENT = 709.0  # exp overflows just above this


class Scores(NamedTuple):
    """One entry for each document."""

    nll: Floats
    tokens: Ints
    words: Ints  # the tokens other than </s>
    oov: Ints

    @property
    def ppl(self) -> Floats:
        return np.array(list(map(perplexity, self.nll.tolist(), self.tokens.tolist())))


NO_SCORES = Scores(np.empty(0), *[np.empty(0, np.int64)] * 3)


def perplexity(nll: float, tokens: int) -> float:
    """Infinite without tokens. The NLL may be negative: ARPA files need not be normalised."""
    return math.exp(nll / tokens) if tokens and nll < MAX_EXPONENT * tokens else math.inf


def symbol_nll(tables: Tables, batch: Batch) -> Floats:
    """The NLL of each symbol, and 0 for those that are not predicted."""
    nll = tables.nll_of_blocks([batch.symbols])
    nll[~batch.predicted] = 0
    return nll


def score_documents(tables: Tables, tokenizer: Tokenizer, texts: list[Text]) -> Scores:
    batch = tokenizer.encode(texts)
    return document_scores(batch, symbol_nll(tables, batch), tokenizer)


def document_scores(batch: Batch, nll: Floats, tokenizer: Tokenizer) -> Scores:
    def count(places: Ints) -> Ints:
        return np.diff(places.searchsorted(batch.firsts), append=len(places))

    lengths = np.diff(batch.firsts, append=len(nll))
    tokens = lengths - count((~batch.predicted).nonzero()[0])
    ends, unknown = (count(_places(batch.symbols, x)) for x in (tokenizer.eos, tokenizer.unk))
    return Scores(np.add.reduceat(nll, batch.firsts), tokens, tokens - ends, unknown)


def _places(symbols: Ints, token: int | None) -> Ints:
    return np.empty(0, np.int64) if token is None else (symbols == token).nonzero()[0]


class _Totals(NamedTuple):
    tokens: int
    oov: int
    known_nll: float
    unknown_nll: float
    bytes: int | None


def evaluate(
    tables: Tables, tokenizer: Tokenizer, texts: Corpus | Iterable[Text]
) -> dict[str, Any]:
    """Corpus perplexity: all the NLLs over all the tokens, never a mean over documents."""
    parts = list(_partial_totals(tables, tokenizer, texts))
    tokens, oov = sum(part.tokens for part in parts), sum(part.oov for part in parts)
    if not tokens:
        raise ValueError("there is no token to evaluate on")
    known = exact_sum(np.array([part.known_nll for part in parts]))
    nll = known + exact_sum(np.array([part.unknown_nll for part in parts]))
    size: int | None = None
    if isinstance(tokenizer, Bytes):
        size = None if tokenizer.cleans else tokens
    elif not oov and all(part.bytes is not None for part in parts):
        size = sum(part.bytes or 0 for part in parts)
    return {
        "ppl": perplexity(nll, tokens),
        "nll_mean": nll / tokens,
        "bpb": nll / math.log(2) / size if size else None,
        "tokens": tokens,
        "bytes": size,
        "oov": oov,
        "ppl_known": perplexity(known, tokens - oov),
    }


def _partial_totals(
    tables: Tables, tokenizer: Tokenizer, texts: Corpus | Iterable[Text]
) -> Iterator[_Totals]:
    context = tables.order - 1

    def totals(symbols: Ints, nll: Floats, tokens: int, size: int | None) -> _Totals:
        unknown = _places(symbols, tokenizer.unk)
        unknown_nll = exact_sum(nll[unknown])
        nll[unknown] = 0
        return _Totals(tokens, len(unknown), exact_sum(nll), unknown_nll, size)

    def of_block(block: Ints) -> _Totals:
        symbols, nll = block[context:], tables.nll(block)
        markers = (symbols < 0).nonzero()[0]
        nll[markers] = 0
        return totals(symbols, nll, len(symbols) - len(markers), 0)

    def of_documents(documents: list[Text]) -> _Totals:
        batch = tokenizer.encode(documents)
        tokens, size = int(batch.predicted.sum()), tokenizer.bytes_spelled(documents)
        return totals(batch.symbols, symbol_nll(tables, batch), tokens, size)

    if not isinstance(texts, Corpus):
        yield from pmap(of_documents, batches(texts))
        return
    for file in texts.files:
        if file.field is not None:
            yield from pmap(of_documents, tokenizer.documents(file))
        else:
            sizes: list[int | None] = []
            yield from pmap(of_block, overlapping(_stream(tokenizer, file, sizes), BLOCK, context))
            yield from (_Totals(0, 0, 0.0, 0.0, size) for size in sizes)


def _stream(tokenizer: Tokenizer, file: File, sizes: list[int | None]) -> Iterator[Ints]:
    """The file's symbols. On the way, `sizes` gets the number of bytes that they spell."""
    if file.header or not isinstance(tokenizer, LineTokenizer):
        sizes.append(None)
        return tokenizer.stream_file(file)

    def measured(piece: str) -> str:
        sizes.append(tokenizer.piece_bytes(piece))
        return piece

    return tokenizer.stream_pieces(map(measured, tokenizer.pieces(file)))
