"""A model's grams as the writers of other toolkits' files need them, wherever they are kept."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from tinyllm.arrays.symbols import START
from tinyllm.arrays.tables import LOG_ZERO, Tables
from tinyllm.arrays.trie import ROOT
from tinyllm.common.array_types import Floats, Ints


class Listing(Protocol):
    """A model's grams, wherever they are kept. Order 1 begins with <s>, which is not in `sizes`."""

    @property
    def vocab_size(self) -> int: ...

    @property
    def sizes(self) -> list[int]: ...

    @property
    def unseen(self) -> float:
        """The probability of a token that is no unigram."""

    def grams(self, k: int, span: slice) -> tuple[Ints, Floats, Floats | None]:
        """Some grams of order k, one in each column; their p; and below the top order, gamma."""


class InMemory:
    """The `Listing` of tables that are in memory."""

    def __init__(self, tables: Tables) -> None:
        self._tables, self._trie = tables, tables.listed_trie()
        self.vocab_size, self.sizes = tables.vocab_size, tables.sizes
        self.unseen: float = tables.gammas.scalars()[ROOT] * tables.probs.scalars()[ROOT]

    def grams(self, k: int, span: slice) -> tuple[Ints, Floats, Floats | None]:
        tables = self._tables
        nodes = slice(span.start + 1, span.stop + 1)
        start = self._trie.starts[k]
        rows = slice(start + nodes.start, start + nodes.stop)
        gammas = tables.gammas.at(rows) if k < tables.order else None
        return self._trie.columns(k, nodes), tables.probs.at(rows), gammas


class Unigrams:
    """The unigrams that a file must list: <s>, every token, and any lacking </s> or <unk>.

    They are numbered as symbols are, from START up to `stop`. Without `names`, tokens are named by
    their numbers.
    """

    def __init__(self, model: Listing, names: Sequence[str] | None) -> None:
        self._model, self._names = model, names
        self._lacking = [marker for marker in ("</s>", "<unk>") if marker not in (names or ())]
        (self._seen,), self._probs, self._gammas = model.grams(1, slice(0, model.sizes[0] + 1))
        self.stop = model.vocab_size + len(self._lacking)

    @property
    def header_sizes(self) -> list[int]:
        """The number of grams of each order in the file."""
        return [self.stop - START, *higher_sizes(self._model)]

    def names(self, span: slice) -> Iterator[str]:
        size = self._model.vocab_size
        for symbol in range(span.start, span.stop):
            if 0 <= symbol < size:
                yield self._names[symbol] if self._names else str(symbol)
            else:
                yield "<s>" if symbol == START else self._lacking[symbol - size]

    def values(self, span: slice) -> tuple[Floats, Floats]:
        """The p and the gamma of each of these unigrams."""
        symbols, seen = np.arange(span.start, span.stop), self._seen
        positions = np.minimum(seen.searchsorted(symbols.astype(seen.dtype)), len(seen) - 1)
        is_seen = seen.take(positions) == symbols
        probs = np.where(is_seen, self._probs.take(positions), self._model.unseen)
        probs[(symbols == START) | (symbols >= self._model.vocab_size)] = 0
        gammas = np.ones(len(symbols))
        if self._gammas is not None:
            gammas[is_seen] = self._gammas.take(positions[is_seen])
        return probs, gammas


def higher_sizes(model: Listing) -> list[int]:
    return model.sizes[1:] or [0]  # KenLM loads no file without order 2


def log10_of(values: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        logs: Floats = np.log10(values)
    logs[~(values > 0)] = LOG_ZERO
    return logs
