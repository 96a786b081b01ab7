"""The query engine: a probability for each gram and a backoff weight for each history.

p(w | h) is the probability of the longest known gram that ends the text, times the weights of the
longer histories. Kneser-Ney fits this form exactly, and so does any backoff model. That rule is
applied here to one token, to every token, to a sentence and to a long text. All four multiply in
the same order, so they agree to the bit.
"""

from __future__ import annotations

import math
import weakref
import zlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Literal

import numpy as np

from tinyllm.arrays.by_order import Levels
from tinyllm.arrays.counts import Counts
from tinyllm.arrays.packed_trie import PackedTrie
from tinyllm.arrays.probing_table import Logarithms, ProbingTable
from tinyllm.arrays.rounding import Rounded
from tinyllm.arrays.scoring import RecentStates, State, log, nll_of_stream, state_after
from tinyllm.arrays.symbols import Ids, sequence_spans, symbol_stream
from tinyllm.arrays.trie import (
    ABSENT,
    DAMAGED,
    ROOT,
    SHORT,
    Finder,
    HashFinder,
    Trie,
    first_gram,
    reporting_damage,
)
from tinyllm.lm import kneser_ney as kn
from tinyllm.lm.kneser_ney import FALLBACK_DISCOUNTS, Discounts, Floats, Ints, Mask, Successors

NO_COUNTS = (
    "this needs counts, which ARPA, KenLM, compiled, pruned, mixed and baseline models lack: use "
    "the model as trained. This one can still be compiled, exported, or pruned with `max_grams=`"
)
UNLISTED = (
    "a KenLM probing file holds only hashes of its grams, so it can be scored, but not converted, "
    "mixed or pruned: use the ARPA file that it was built from, or a trie"
)
FINGERPRINT_SAMPLES = 1024
Values = Levels | Rounded | Logarithms


class Tables:
    """A `Scorer`. `probs` and `gammas` have a value for each of the trie's nodes, order by order.

    For the hand example of `kneser_ney.py`, where node 0 is ABSENT and has a gamma of 1:

        order 0    ABSENT  ROOT               order 1    ABSENT  <s>   a     b     c
        probs        0     1/3                probs        0      0   1/2   1/6   1/3
        gammas       1     1/4                gammas       1     1/3  1/8   1/3   1/2
    """

    log_zero = -99.0  # the log10 of a value of 0. Another toolkit's file may have its own.

    def __init__(
        self,
        trie: Trie | PackedTrie | ProbingTable,
        probs: Values | Sequence[Floats],
        gammas: Values | Sequence[Floats],
        estimated: Sequence[Discounts | None] = (),
        counts: Counts | None = None,
    ) -> None:
        """The last two say how Kneser-Ney made the tables, as far as that is known.

        `estimated` has each order's discounts, or None for an order that used the fallback.
        """
        self.trie = trie
        self._finder: Finder = HashFinder(trie) if isinstance(trie, Trie) else trie
        self.probs = probs if isinstance(probs, Values) else Levels.of(probs)
        self.gammas = gammas if isinstance(gammas, Values) else Levels.of(gammas)
        self.order, self.vocab_size = len(trie.starts) - 2, trie.vocab_size
        self.estimated = list(estimated)
        self.counts = counts
        self._p_of, self._gamma_of = self.probs.scalars(), self.gammas.scalars()
        self._recent = RecentStates(weakref.proxy(self), tuple)  # a cycle would delay freeing

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the caches, so that no query changes a pickle's bytes."""
        return type(self), (self.trie, self.probs, self.gammas, self.estimated, self.counts)

    @property
    def discount(self) -> float | Literal["modified"]:
        """The one discount of every count and order, if there is only one."""
        found = {d for discounts in self.estimated for d in discounts or FALLBACK_DISCOUNTS}
        return found.pop() if len(found) == 1 else "modified"

    def fingerprint(self) -> int:
        """A checksum of a sample of the tables. It is the same whenever one model is opened."""
        match self.trie:
            case Trie():
                grams = self.trie.keys.used
            case PackedTrie():
                grams = self.trie.levels[-1].lows
            case ProbingTable():
                grams = self.trie.cells
        sample = grams[:: len(grams) // FINGERPRINT_SAMPLES + 1]
        shape = repr((self.trie.starts, self.worst_rounding)).encode()
        return zlib.crc32(shape + sample.tobytes() + self.unigrams().tobytes())

    @property
    def sizes(self) -> list[int]:
        """The number of grams of each order."""
        starts = self.trie.starts
        return [starts[k + 1] - starts[k] - first_gram(k) for k in range(1, self.order + 1)]

    @property
    def worst_rounding(self) -> float:
        """In log10, the most by which rounding can have changed the probability of one token."""
        if not (isinstance(self.probs, Rounded) and isinstance(self.gammas, Rounded)):
            return 0.0
        # A gram of order k comes with the gammas of orders k and up.
        return max(error + sum(self.gammas.errors[k:]) for k, error in enumerate(self.probs.errors))

    def discounts(self, order: int) -> Discounts:
        if not self.estimated:
            raise ValueError(NO_COUNTS)
        return self.estimated[order - 1] or FALLBACK_DISCOUNTS

    def listed_trie(self) -> Trie | PackedTrie:
        if isinstance(self.trie, ProbingTable):
            raise ValueError(UNLISTED)
        return self.trie

    def known_counts(self) -> Counts:
        if self.counts is None:
            raise ValueError(NO_COUNTS)
        return self.counts

    def required_counts(self) -> Counts:
        """The counts, to stand for the model, as they do in its file."""
        return self.known_counts()

    # One token. A state has the row of each ending of the history, from the empty one up.

    def advance(self, state: State, token: int) -> tuple[float, State]:
        gamma_of = self._gamma_of
        try:
            grams = self._finder.children(state, token)
            k, weight = len(grams) - 1, 1.0
            while not grams[k]:
                k -= 1
            longest = len(state)
            while longest > k:
                longest -= 1
                weight *= gamma_of[state[longest]]
            kept = k - 1 if k == self.order else k
            # Read together, the two wait for memory at the same time.
            p, gamma = self._p_of[grams[k]], gamma_of[grams[kept]]
            while gamma == 1 and kept and not self._is_continued(grams[kept]):
                kept -= 1  # so long an ending can change no later probability
                gamma = gamma_of[grams[kept]]
        except (IndexError, TypeError, ValueError, ZeroDivisionError):
            raise ValueError(
                f"{state!r:.60} is no state of this model (`start()` gives one), or {DAMAGED}"
            ) from None
        del grams[kept + 1 :]
        return weight * p, tuple(grams)

    def _is_continued(self, row: int) -> bool:
        return row != ABSENT and self.trie.is_continued(row)

    def matched_order(self, state: State, token: int) -> int:
        return max(k for k, row in enumerate(self._finder.children(state, token)) if row)

    def log10(self, state: State, token: int) -> float:
        """log10 p as a sum of logs, for a p that is 0 or too small for a float."""
        grams = self._finder.children(state, token)
        k = max(k for k, row in enumerate(grams) if row)
        of_histories = (self._log10_of(self.gammas, row) for row in state[k:])
        return self._log10_of(self.probs, grams[k]) + sum(of_histories)

    def _log10_of(self, values: Values, row: int) -> float:
        if isinstance(values, Logarithms) and row > ROOT:
            return values.log10(row)
        value = values.scalars()[row]
        return math.log10(value) if value else self.log_zero

    def prob(self, history: tuple[int, ...], token: int) -> float:
        return self._recent.prob(history, token, token)

    # Every token.

    def successors(self, k: int, row: int) -> Successors:
        """What follows one row of order k."""
        rows, tokens = self.listed_trie().successors(k, row)
        return Successors(tokens, self.probs.at(rows), self._gamma_of[row])

    @cached_property
    def _unigrams(self) -> tuple[Floats, Mask]:
        """Order 1 by token, and the tokens that it lacks."""
        tokens, p, _ = self.successors(0, ROOT)
        unigrams = np.zeros(self.vocab_size)
        unseen = np.ones(self.vocab_size, bool)
        unigrams[tokens], unseen[tokens] = p, False
        return unigrams, unseen

    @reporting_damage()
    def distribution(self, history: Sequence[int]) -> Floats:
        known = [(k, row) for k, row in enumerate(state_after(self, history)) if k and row]
        endings = [self.successors(k, row) for k, row in reversed(known)]
        unigrams, unseen = self._unigrams
        p = kn.distribution(endings, unigrams)
        weight = math.prod(ending.gamma for ending in endings) * self._gamma_of[ROOT]
        np.copyto(p, weight * self._p_of[ROOT], where=unseen)
        return p

    def unigrams(self) -> Floats:
        """The distribution at order 1, in which all backing off ends."""
        return self.distribution(())

    def logprobs(self, history: Sequence[int]) -> Floats:
        return log(self.distribution(history))

    # A text.

    def probabilities(self, symbols: Ints) -> Floats:
        if (len(symbols) - self.order) * self.order > SHORT:
            return self._of_long_text(symbols)
        # All the orders at once, in few numpy calls.
        rows, known = self._finder.match_short(np.asarray(symbols, np.int64))
        firsts, backed_off = self._for_short_text
        firsts = firsts[: len(rows) - 1]
        misses = known[1:].argmax(1)  # the number of orders above the longest known gram
        used = backed_off.take(misses, 0)
        used &= known[:-1]
        histories = used.astype(np.int64)
        histories *= rows[:-1]
        p: Floats = np.multiply.reduceat(self.gammas.take(histories.ravel()), firsts)
        p *= self.probs.take(rows[1:].take(firsts + misses))
        return p

    @cached_property
    def _for_short_text(self) -> tuple[Ints, Mask]:
        """Where each symbol's rows begin; and after so many misses, which histories were left."""
        backed_off = np.tri(self.order + 1, dtype=bool)
        backed_off[:, 0] = False  # a gram of the top order is no history
        return np.arange(SHORT // self.order) * (self.order + 1), backed_off

    @reporting_damage()
    def _of_long_text(self, symbols: Ints) -> Floats:
        """Order by order, for ever fewer symbols."""
        rows = self._finder.match(symbols)
        p: Floats = self.probs.take(rows[-1][1:])
        unmatched = (rows[-1][1:] == ABSENT).nonzero()[0]
        weight: float | Floats = 1.0
        for k in range(self.order - 1, -1, -1):
            if not len(unmatched):
                break
            grams = rows[k][1:][unmatched]
            weights = self.gammas.take(rows[k][unmatched]) * weight
            p[unmatched] = weights * self.probs.take(grams)
            still = (grams == ABSENT).nonzero()[0]
            unmatched, weight = unmatched[still], weights[still]
        return p

    def nll_of_sequences(self, sequences: Iterable[Ids]) -> list[Floats]:
        blocks = list(symbol_stream(sequences))
        nll = nll_of_stream(self, blocks)
        return [nll[span] for span in sequence_spans(blocks)]

    @reporting_damage()
    def matched_orders(self, symbols: Ints) -> Ints:
        orders = np.zeros(len(symbols) - self.order, np.int8)
        for k, rows in enumerate(self._finder.match(symbols)):
            orders[rows[1:] != ABSENT] = k
        return orders
