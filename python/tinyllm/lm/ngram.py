"""An n-gram language model over token ids, with interpolated Kneser-Ney smoothing.

    sequences --count--> Counts --estimate--> Tables --query--> probabilities

>>> lm = NGramLM(2, discount=0.5)
>>> lm.fit([[0, 1, 2], [0, 1, 0, 1], [2, 0, 1, 2]])
>>> round(lm.prob([1], 2) * 18, 12)
11.0
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Literal

import numpy as np

from tinyllm.count.grams import Grams, from_dict
from tinyllm.count.windows import count_in_arrays
from tinyllm.info.ppl import NLLAccumulator
from tinyllm.lm.counts import Counts, collect
from tinyllm.lm.explain import Explanation
from tinyllm.lm.kneser_ney import (
    FALLBACK_DISCOUNTS,
    Discounts,
    adjusted_counts,
    interpolate,
    modified_discounts,
)
from tinyllm.lm.model_file import Discount, Settings, checked_settings, open_model, write_model
from tinyllm.lm.successors import Successors
from tinyllm.lm.tables import Tables, log
from tinyllm.lm.trie import ROOT
from tinyllm.memory import Budget, require_memory
from tinyllm.symbols import (
    MAX_VOCAB_SIZE,
    START,
    Floats,
    Ints,
    bounded_int,
    id_tuple,
    sequence_spans,
    symbol_stream,
)

__all__ = ["FALLBACK_DISCOUNTS", "NGramLM"]

MAX_DICT_TOKENS = 150_000  # more tokens than this are counted by sorting arrays

NOT_FITTED = "the model has learned nothing yet: call fit first"
NO_COUNTS = "this needs counts, which ARPA and compiled models lack: use the model as trained"


def count_in_dicts(sequences: Iterable[list[int]], n: int) -> list[Grams]:
    """The raw count of every run of up to n symbols that ends at a token."""
    counts: dict[int, Counter[tuple[int, ...]]] = {k: Counter() for k in range(1, n + 1)}
    for tokens in sequences:
        padded = [START, *tokens]
        for k in range(1, min(n, len(padded)) + 1):
            counts[k].update(zip(*[padded[i:] for i in range(k)]))
    del counts[1][START,]  # <s> is never predicted
    return [from_dict(counter, k) for k, counter in counts.items()]


def count_grams(stream: Iterator[Ints], n: int, budget: Budget | None = None) -> Iterable[Grams]:
    """Count with whichever counter suits the stream's length. Both give the same grams."""
    head, tokens = [], 0
    for symbols in stream:
        head.append(symbols)
        tokens += int(np.count_nonzero(symbols != START))
        if tokens > MAX_DICT_TOKENS or (budget and not budget.fits_dicts(tokens, n)):
            return count_in_arrays(chain(head, stream), n, budget)
    if not tokens:
        raise ValueError(f"there is no token to train the {n}-gram model on")
    symbols = np.concatenate(head).tolist()
    return count_in_dicts((symbols[span] for span in sequence_spans(head)), n)


def estimate(counts: Counts, discount: Discount) -> tuple[Tables, list[Discounts | None]]:
    """Kneser-Ney's tables, and each order's discounts (None where it used the fallback)."""
    tables, found = Tables.uniform(counts.trie), []
    for k in range(1, counts.trie.order + 1):
        adjusted = adjusted_counts(counts, k)
        if discount == "modified":
            discounts = modified_discounts(adjusted)
        else:
            discounts = discount, discount, discount
        tables = interpolate(counts, adjusted, discounts or FALLBACK_DISCOUNTS, tables)
        found.append(discounts)
    return tables, found


class NGramLM:
    """Predicts each token from the n - 1 before it. Numbers are float64 and logs are natural.

    `discount` is "modified" (three discounts per order, estimated from the data) or one number in
    (0, 1]. Without a `vocab_size`, `fit` takes one more than the largest id.
    """

    def __init__(
        self,
        n: int,
        discount: float | Literal["modified"] = "modified",
        vocab_size: int | None = None,
    ) -> None:
        self.n, self.discount, self.vocab_size = checked_settings(n, discount, vocab_size)
        self._given_vocab_size = self.vocab_size
        self._counts: Counts | None = None
        self._tables: Tables | None = None

    def fit(self, sequences: Iterable[Sequence[int]]) -> None:
        """Learn from sequences of ids, in place of anything learned before."""
        stream = symbol_stream(sequences, self._given_vocab_size or MAX_VOCAB_SIZE)
        self._learn(collect(count_grams(stream, self.n), self.n, self._given_vocab_size))

    def _learn(self, counts: Counts) -> None:
        self._adopt(*estimate(counts, self.discount))
        self._counts = counts

    def _adopt(self, tables: Tables, discounts: list[Discounts | None]) -> None:
        self._tables, self._successors = tables, Successors(tables)
        self._uniform = float(tables.probs[0][ROOT])
        self.vocab_size, self.estimated_discounts = tables.trie.vocab_size, discounts

    @classmethod
    def from_counts(cls, counts: Counts, discount: Discount = "modified") -> NGramLM:
        lm = cls(counts.trie.order, discount, counts.trie.vocab_size)
        lm._learn(counts)
        return lm

    @classmethod
    def from_tables(cls, tables: Tables, discounts: Iterable[Discounts | None] = ()) -> NGramLM:
        """A model that was estimated elsewhere. It answers queries, but has no counts."""
        lm = cls(tables.order, vocab_size=tables.trie.vocab_size)
        lm._adopt(tables, list(discounts))
        return lm

    @property
    def tables(self) -> Tables:
        if self._tables is None:
            raise ValueError(NOT_FITTED)
        return self._tables

    @property
    def counts(self) -> Counts:
        if self._counts is None:
            raise ValueError(NOT_FITTED if self._tables is None else NO_COUNTS)
        return self._counts

    def discounts(self, order: int) -> tuple[float, float, float]:
        """What is taken from adjusted counts of 1, 2, and 3 or more at this order."""
        order = bounded_int("order", order, 1, self.tables.order)
        if not self.estimated_discounts:
            raise ValueError(NO_COUNTS)
        return self.estimated_discounts[order - 1] or FALLBACK_DISCOUNTS

    def history(self, context: Sequence[int]) -> tuple[int, ...]:
        """The last n - 1 symbols. A shorter context is the start of a sequence."""
        context = id_tuple(context, self.tables.trie.vocab_size)
        extra = len(context) - (self.n - 1)
        return context[extra:] if extra >= 0 else (START, *context)

    def prob(self, context: Sequence[int], token: int) -> float:
        """p(token | context), where `context` is what came before it in the same sequence."""
        history = self.history(context)
        if type(token) is not int or not 0 <= token < self.vocab_size:
            (token,) = id_tuple([token], self.vocab_size)
        weight = 1.0
        for seen, gamma in self._successors[history]:  # from the longest history to the empty one
            if token in seen:
                return weight * seen[token]
            weight *= gamma
        return weight * self._uniform

    def logprobs(self, context: Sequence[int]) -> Floats:
        """ln p(token | context) for every token."""
        return log(self.tables.distribution(self.history(context)))

    def nll(self, ids: Sequence[int]) -> Floats:
        """-ln p of each token of one sequence, the first from <s>."""
        return self.nll_batch([ids])[0]

    def nll_batch(self, sequences: Iterable[Sequence[int]]) -> list[Floats]:
        """`nll` of each sequence, in one pass."""
        blocks = list(symbol_stream(sequences, self.tables.trie.vocab_size))
        nll = self.tables.nll_of_blocks(blocks)
        return [nll[span] for span in sequence_spans(blocks)]

    def perplexity(self, ids: Sequence[int]) -> float:
        """exp of the mean NLL of one sequence."""
        total = NLLAccumulator()
        total.add(self.nll(ids))
        return total.result()["ppl"]

    def explain(
        self, context: Sequence[int], token: int, names: Sequence[str] | None = None
    ) -> Explanation:
        """The worked table behind `prob`. `names` spell the ids."""
        return Explanation(self, context, token, names)

    def save(self, path: str) -> None:
        """Write the raw counts as safetensors. A failure leaves an earlier file as it was."""
        write_model(path, Settings(self.n, self.discount, self.vocab_size), self.counts.blocks())

    @classmethod
    def load(cls, path: str) -> NGramLM:
        with open_model(path) as file:
            require_memory("load", file.sizes)
            counts = Counts(file.orders(), file.settings.vocab_size)
            return cls.from_counts(counts, file.settings.discount)

    def __repr__(self) -> str:
        counted = self._counts or not self._tables
        discount = f"discount={self.discount!r}" if counted else "no counts"
        grams = f"grams={self._tables.sizes}" if self._tables else "not fitted"
        return f"NGramLM(n={self.n}, {discount}, vocab_size={self.vocab_size}, {grams})"
