"""How often grams occurred in the training text."""

import sys
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tinyllm.arrays.counts import Counts
from tinyllm.arrays.grams import Grams, joined_grams, no_grams
from tinyllm.arrays.symbols import START
from tinyllm.common.arguments import checked_int
from tinyllm.files.records import Text
from tinyllm.parallel import spans
from tinyllm.text.tokenizer.base import Tokenizer


def count(counts: Counts, tokenizer: Tokenizer, gram: Text | Sequence[str]) -> int:
    """How often the training text held a gram, which is a text or a list of tokens.

    A word outside the vocabulary occurred 0 times: the count of <unk> is not its own.
    """
    symbols, n = _symbols(tokenizer, gram), counts.trie.order
    if not 1 <= len(symbols) <= n:
        raise ValueError(
            f"a {n}-gram model has counts of 1 to {n} tokens, but {gram!r:.60} is {len(symbols)}"
        )
    if tokenizer.unk in symbols and symbols.count(tokenizer.unk) > gram.count("<unk>"):
        return 0
    if symbols == [START]:  # it is no gram, but it begins one in every sequence
        if n == 1:
            raise ValueError("a 1-gram model has no count of <s>")
        return int(counts.raw[2][counts.initial[2]].sum(dtype=np.int64))
    return int(counts.raw[len(symbols)][counts.trie.find(np.array(symbols)[:, None])[0]])


def _symbols(tokenizer: Tokenizer, gram: Text | Sequence[str]) -> list[int]:
    """The symbols of a gram, with any <s> and </s> that were typed."""
    if isinstance(gram, list | tuple):
        return [START if word == "<s>" else tokenizer.token(word) for word in gram]
    text, newline = tokenizer.document(gram), "\n" if isinstance(gram, str) else b"\n"
    opens, closes = tokenizer.typed_markers(text)
    if tokenizer.newline_ends_sequence:
        text, ends_line, rest = text.partition(newline)
        closes = closes or bool(ends_line)
        if rest:
            raise ValueError(f"no gram runs past the end of a line, as {gram!r:.60} does")
    symbols = [START, *tokenizer.context(text)] if opens else tokenizer.context(text)
    return [*symbols, tokenizer.eos] if closes and tokenizer.eos is not None else symbols


def commonest(blocks: Iterable[Grams], order: int, top: int | None) -> Grams:
    """The `top` most frequent grams in these blocks, or all of them. Ties keep their order."""
    top = sys.maxsize if top is None else checked_int("`top=`", top, 1, sys.maxsize)

    def ranked(some: list[Grams]) -> Grams:
        grams = joined_grams(some)
        best = np.argsort(-grams.counts, kind="stable")[:top]
        return Grams(grams.columns.take(best, 1), grams.counts[best])

    held, size = [no_grams(order)], 0
    for block in blocks:
        held.append(block)
        size += block.size
        if size > 2 * top:
            held, size = [ranked(held)], top
    return ranked(held)


def spelled(grams: Grams, names: Sequence[str], gap: str) -> Iterator[list[tuple[str, int]]]:
    """Each gram as text, with its count, in batches. `names` spell the ids."""
    name_of = np.array([*names, "<s>"], object)
    for span in spans(0, grams.size):
        texts = map(gap.join, zip(*name_of[grams.columns[:, span]]))
        yield list(zip(texts, grams.counts[span].tolist()))
