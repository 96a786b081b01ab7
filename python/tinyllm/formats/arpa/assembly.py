"""Turn the entries of an ARPA file, in any order and perhaps pruned, into tables."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from tinyllm.arrays.grams import ascending, tally
from tinyllm.arrays.tables import Tables, nll_of_stream
from tinyllm.arrays.trie import ABSENT, Trie
from tinyllm.lm.kneser_ney import Floats, Ints
from tinyllm.parallel import pmap, spans


class Entries(NamedTuple):
    columns: Ints
    probs: Floats
    gammas: Floats
    lines: Ints

    @classmethod
    def added(cls, columns: Ints, probs: float | Floats) -> Entries:
        """Entries that the file lacks. They back off for free."""
        size = columns.shape[1]
        return cls(columns, np.full(size, probs), np.ones(size), np.zeros(size, np.int64))

    @property
    def size(self) -> int:
        return len(self.probs)

    def at(self, places: Ints) -> Entries:
        return Entries._make(field[..., places] for field in self)


def concatenated(k: int, parts: Iterable[Entries]) -> Entries:
    parts = [Entries.added(np.empty((k, 0), np.int32), 0.0), *parts]
    return Entries._make(np.concatenate(field, -1) for field in zip(*parts))


class Assembly:
    def __init__(self, vocab_size: int, spell: Callable[[Ints], str]) -> None:
        self._spell = spell
        self.trie = Trie(vocab_size)
        self.probs = [np.zeros(2)]  # every token is a unigram, so order 0 is never reached
        self.gammas = [np.ones(2)]

    def tables(self) -> Tables:
        return Tables(self.trie, self.probs, self.gammas[:-1])

    def add(self, entries: Entries) -> None:
        """Add the next order."""
        parents = self._parents(entries)
        if not parents.all():
            self._add_prefixes(tally(entries.columns[:-1, parents == ABSENT]).columns)
            parents = self._parents(entries)
        ranking = ascending(np.stack([parents, entries.columns[-1]], dtype=np.int32))
        keys = np.append(0, self.trie.key(parents, entries.columns[-1])[ranking])
        if (repeated := keys[1:] == keys[:-1]).any():
            first, second = ranking[repeated.argmax() - 1 :][:2]
            raise ValueError(
                f"line {entries.lines[second]}: the gram '{self._spell(entries.columns[:, first])}'"
                f" is repeated from line {entries.lines[first]}"
            )
        self.trie.add_level(keys)
        self.probs.append(np.append(0.0, entries.probs[ranking]))
        self.gammas.append(np.append(1.0, entries.gammas[ranking]))

    def _parents(self, entries: Entries) -> Ints:
        found = pmap(
            lambda span: self.trie.find(entries.columns[:-1, span]), spans(0, entries.size)
        )
        return np.concatenate([np.empty(0, np.int64), *found])

    def _add_prefixes(self, columns: Ints) -> None:
        """The trie needs every gram's prefix. Each gets the probability that backing off gives."""
        k = len(columns)
        probs = np.exp(-nll_of_stream(self.tables(), [columns.T.ravel()])[k - 1 :: k])
        known = Entries.added(self.trie.columns(k, slice(1, None)), self.probs.pop()[1:])
        known = known._replace(gammas=self.gammas.pop()[1:])
        del self.trie.keys[k], self.trie.indexes[k]
        self.add(concatenated(k, [known, Entries.added(columns, probs)]))
