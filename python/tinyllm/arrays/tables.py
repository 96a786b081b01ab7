"""The query engine: a probability for each gram, and a backoff weight gamma for each history.

p(w | h) is the probability of the longest known gram that ends the text, times the gammas of the
longer histories. Kneser-Ney fits this form exactly, and so does any backoff model. That rule is
applied here to one token, to every token, to a sentence and to a long text. All four multiply in
the same order, so they agree to the bit.
"""

import math
import struct
import weakref
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Literal

import numpy as np

from tinyllm.arrays.by_order import ByOrder
from tinyllm.arrays.counts import Counts
from tinyllm.arrays.packed_trie import PackedTrie
from tinyllm.arrays.probing_table import Logarithms, ProbingTable
from tinyllm.arrays.rounding import Rounded
from tinyllm.arrays.symbols import Ids, no_history, overlapping, sequence_spans, symbol_stream
from tinyllm.arrays.trie import ABSENT, ROOT, SHORT, Finder, HashFinder, Trie, first_gram
from tinyllm.common.array_types import Floats, Ints, Mask
from tinyllm.lm import kneser_ney as kn
from tinyllm.parallel import BLOCK, pmap, spans, thread_count

Discount = float | Literal["modified"]  # as a caller chooses it
Discounts = tuple[float, float, float]  # D1, D2 and D3 of one order
Values = ByOrder | Rounded | Logarithms

# All of a history that can still matter: the row of each of its endings, from the empty one up.
State = tuple[int, ...]
EMPTY: State = (ROOT,)

LOG_ZERO = -99.0  # what ARPA and KenLM's files have as the log10 of 0
MAX_RECENT = 1024
FINGERPRINT_SAMPLES = 1024

NO_COUNTS = (
    "this needs counts, which ARPA, KenLM, compiled, pruned, mixed and baseline models lack: use "
    "the model as trained. This one can still be compiled, exported, or pruned with `max_grams=` "
    "or by entropy"
)
UNLISTED = (
    "a KenLM probing file holds only hashes of its grams, so it can be scored, but not converted, "
    "mixed or pruned: use the ARPA file that it was built from, or a trie"
)
ONLY_SCORES = (
    "this needs counts, which no KenLM or ARPA file has: train a model on the text instead. A "
    "probing file can only be scored"
)
DAMAGED = "the tables are damaged, which their checksum would show"
_SIGNS_OF_DAMAGE = IndexError, ValueError, ZeroDivisionError, struct.error


class Tables:
    """A model in arrays. `probs` and `gammas` have a value for each node of the trie.

    For the hand example of `kneser_ney.py`, where node 0 is ABSENT and has a gamma of 1:

        order 0    ABSENT  ROOT               order 1    ABSENT  <s>   a     b     c
        probs        0     1/3                probs        0      0   1/2   1/6   1/3
        gammas       1     1/4                gammas       1     1/3  1/8   1/3   1/2

    A method that takes `symbols` scores all but the first `order` of them, which are only context.
    The values that it gives for markers, such as <s>, mean nothing.
    """

    log_zero = LOG_ZERO  # the log10 of a value of 0. Another toolkit's file may have its own.
    is_unverified = False  # whether they are mapped from a file that no checksum has vouched for

    def __init__(
        self,
        trie: Trie | PackedTrie | ProbingTable,
        probs: Values | Sequence[Floats],
        gammas: Values | Sequence[Floats],
        estimated: Sequence[Discounts | None] = (),
        counts: Counts | None = None,
        is_tuned: bool = False,
    ) -> None:
        """`estimated`, `counts` and `is_tuned` say how the tables were made, if that is known.

        `estimated` has each order's discounts, or None for an order that used the fallback.
        """
        self.trie = trie
        self._finder: Finder = HashFinder(trie) if isinstance(trie, Trie) else trie
        self.probs = probs if isinstance(probs, Values) else ByOrder.of(probs)
        self.gammas = gammas if isinstance(gammas, Values) else ByOrder.of(gammas)
        self.order, self.vocab_size = len(trie.starts) - 2, trie.vocab_size
        self.estimated = list(estimated)
        self.counts = counts
        self.is_tuned = is_tuned
        self._p_of, self._gamma_of = self.probs.scalars(), self.gammas.scalars()
        self._recent = RecentStates(weakref.proxy(self), tuple)  # a cycle would delay freeing

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle leaves out the caches, so that no query changes its bytes."""
        made = self.estimated, self.counts, self.is_tuned
        return type(self), (self.trie, self.probs, self.gammas, *made)

    # What the model is.

    @property
    def sizes(self) -> list[int]:
        """The number of grams of each order."""
        starts = self.trie.starts
        return [starts[k + 1] - starts[k] - first_gram(k) for k in range(1, self.order + 1)]

    @property
    def discount(self) -> Discount:
        """The one discount of every count and order, if there is only one."""
        found = {d for discounts in self.estimated for d in discounts or kn.FALLBACK_DISCOUNTS}
        return found.pop() if len(found) == 1 else "modified"

    def discounts(self, order: int) -> Discounts:
        if not self.estimated:
            raise ValueError(NO_COUNTS)
        return self.estimated[order - 1] or kn.FALLBACK_DISCOUNTS

    @property
    def worst_rounding(self) -> float:
        """In log10, the most by which rounding can have changed the probability of one token."""
        if not (isinstance(self.probs, Rounded) and isinstance(self.gammas, Rounded)):
            return 0.0
        # A gram of order k comes with the gammas of orders k and up.
        return max(error + sum(self.gammas.errors[k:]) for k, error in enumerate(self.probs.errors))

    def fingerprint(self) -> int:
        """A checksum of a sample of the tables. It is the same whenever one model is opened."""
        match self.trie:
            case Trie():
                grams = self.trie.keys.used
            case PackedTrie():
                grams = self.trie.orders[-1].lows
            case ProbingTable():
                grams = self.trie.cells
        sample = grams[:: len(grams) // FINGERPRINT_SAMPLES + 1]
        shape = repr((self.trie.starts, self.worst_rounding)).encode()
        return zlib.crc32(shape + sample.tobytes() + self.unigrams().tobytes())

    def listed_trie(self) -> Trie | PackedTrie:
        """The trie, for a job that must list the grams. A probing file cannot, and is refused."""
        if isinstance(self.trie, ProbingTable):
            raise ValueError(UNLISTED)
        return self.trie

    def known_counts(self) -> Counts:
        """The counts that the tables were made from. A model without any is refused."""
        if self.counts is None:
            raise ValueError(NO_COUNTS)
        return self.counts

    def counts_to_save(self) -> Counts:
        """The counts, provided that loading them would give this model again."""
        if self.is_tuned:
            raise ValueError(
                "a file of counts cannot hold tuned discounts: write this model with compile or "
                "export, or save the model as trained"
            )
        return self.known_counts()

    def raw_counts(self, k: int) -> tuple[Ints, Ints]:
        """For a file: the grams of order k, one in each row, and how often each occurred."""
        return self.counts_to_save().of_order(k)

    # One token.

    def advance(self, state: State, token: int) -> tuple[float, State]:
        """The token's probability, and the state after it."""
        gamma_of = self._gamma_of
        try:
            grams = self._finder.children(state, token)
            while not grams[-1]:
                grams.pop()
            k, longest, weight = len(grams) - 1, len(state), 1.0
            while longest > k:
                longest -= 1
                weight *= gamma_of[state[longest]]
            row = grams.pop() if k == self.order else grams[k]  # the top order is no history
            # Read together, the two wait for memory at the same time.
            p, gamma = self._p_of[row], gamma_of[grams[-1]]
            while gamma == 1.0 and len(grams) > 1 and not self._is_continued(grams[-1]):
                grams.pop()  # so long an ending can change no later probability
                gamma = gamma_of[grams[-1]]
        except _SIGNS_OF_DAMAGE:
            with reporting_damage(self):
                raise
        return weight * p, tuple(grams)

    def _is_continued(self, row: int) -> bool:
        return row != ABSENT and self.trie.is_continued(row)

    def state_after(self, history: Sequence[int]) -> State:
        state = EMPTY
        for symbol in history:
            _, state = self.advance(state, symbol)
        return state

    def prob(self, history: tuple[int, ...], token: int) -> float:
        """p(token | history), for a history of at most n - 1 symbols."""
        return self._recent.prob(history, token, token)

    def matched_order(self, state: State, token: int) -> int:
        """The length of the longest known gram that ends with this token."""
        return max(k for k, row in enumerate(self._finder.children(state, token)) if row)

    def log10(self, state: State, token: int) -> float:
        """log10 p as a sum of logs, for a p that is 0 or too small for a float."""
        k = self.matched_order(state, token)
        of_gram = self._log10_of(self.probs, self._finder.children(state, token)[k])
        return of_gram + sum(self._log10_of(self.gammas, row) for row in state[k:])

    def _log10_of(self, values: Values, row: int) -> float:
        if isinstance(values, Logarithms) and row > ROOT:
            return values.log10(row)
        value = values.scalars()[row]
        return math.log10(value) if value else self.log_zero

    # Every token.

    def successors(self, k: int, row: int) -> kn.Successors:
        """What follows one row of order k."""
        rows, tokens = self.listed_trie().successors(k, row)
        return kn.Successors(tokens, self.probs.at(rows), self._gamma_of[row])

    @cached_property
    def _stored_unigrams(self) -> tuple[Floats, Mask]:
        """The probabilities that order 1 has, by token; and the tokens that it lacks."""
        tokens, p, _ = self.successors(0, ROOT)
        unigrams = np.zeros(self.vocab_size)
        unseen = np.ones(self.vocab_size, bool)
        unigrams[tokens], unseen[tokens] = p, False
        return unigrams, unseen

    def distribution(self, history: Sequence[int]) -> Floats:
        """p(w | history) of every token w."""
        known = [(k, row) for k, row in enumerate(self.state_after(history)) if k and row]
        with reporting_damage(self):
            endings = [self.successors(k, row) for k, row in reversed(known)]
            unigrams, unseen = self._stored_unigrams
            p = kn.distribution(endings, unigrams)
        weight = math.prod(ending.gamma for ending in endings) * self._gamma_of[ROOT]
        np.copyto(p, weight * self._p_of[ROOT], where=unseen)
        return p

    def unigrams(self) -> Floats:
        """The distribution at order 1, in which all backing off ends."""
        return self.distribution(())

    def logprobs(self, history: Sequence[int]) -> Floats:
        return _log_in_place(self.distribution(history))

    # A block of text.

    def probabilities(self, symbols: Ints) -> Floats:
        """p of each symbol."""
        try:
            if (len(symbols) - self.order) * self.order > SHORT:
                return self._of_long_text(symbols)
            return self._of_short_text(symbols)
        except _SIGNS_OF_DAMAGE:
            with reporting_damage(self):
                raise

    def _of_short_text(self, symbols: Ints) -> Floats:
        """Back off at all the orders at once, which takes few numpy calls."""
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
        """Two constants for `_of_short_text`, whose rows lie symbol by symbol, longest first.

        One says where each symbol's rows begin. The other says, for each number of misses, which
        of the previous symbol's rows are histories that were backed off from.
        """
        backed_off = np.tri(self.order + 1, dtype=bool)
        backed_off[:, 0] = False  # a gram of the top order is no history
        return np.arange(SHORT // self.order) * (self.order + 1), backed_off

    def _of_long_text(self, symbols: Ints) -> Floats:
        """Back off order by order, for ever fewer symbols."""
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

    def matched_orders(self, symbols: Ints) -> Ints:
        """The length of the longest known gram that ends at each symbol."""
        orders = np.zeros(len(symbols) - self.order, np.int8)
        with reporting_damage(self):
            for k, rows in enumerate(self._finder.match(symbols)):
                orders[rows[1:] != ABSENT] = k
        return orders

    def nll_of_block(self, symbols: Ints) -> Floats:
        """-ln p of each symbol."""
        logs = _log_in_place(self.probabilities(symbols))
        return np.subtract(0.0, logs, out=logs)  # negating would turn a 0 into -0

    def total_nll(self, symbols: Ints) -> float:
        """The sum of `nll_of_block`. One log is the faster, unless the product is too small."""
        p = self.probabilities(symbols)
        product = math.prod(p.data)
        if 1e-280 < product < math.inf:
            return 0.0 - math.log(product)
        return 0.0 - float(_log_in_place(p).sum())

    # A text of any length.

    def nll_of_stream(self, blocks: list[Ints]) -> Floats:
        """-ln p of every symbol of a stream, the first included, which has no history."""
        length = sum(map(len, blocks))
        if length <= BLOCK // 2:
            return self.nll_of_block(np.concatenate([no_history(self.order), *blocks]))
        # Small blocks stay in the cache, but large ones make threads wait less for one another.
        nll, size = np.empty(length), BLOCK if thread_count() > 1 else BLOCK // 2
        scored = pmap(self.nll_of_block, overlapping(blocks, size, self.order))
        for span, values in zip(spans(0, length, size), scored):
            nll[span] = values
        return nll

    def nll_of_each(self, sequences: Iterable[Ids]) -> list[Floats]:
        """`nll` of each sequence, in one pass."""
        blocks = list(symbol_stream(sequences))
        nll = self.nll_of_stream(blocks)
        return [nll[span] for span in sequence_spans(blocks)]

    def nll(self, ids: Ids) -> Floats:
        """-ln p of each token of one sequence, the first from <s>."""
        return self.nll_of_each([ids])[0]


class RecentStates:
    """Answers `prob` from remembered states: the one after the last call, and some recent ones.

    So a caller who walks along a text pays for one token at each call, not for its whole history.
    """

    def __init__(self, tables: Tables, history: Callable[[Any], Sequence[int]]) -> None:
        """`history` gives the symbols of a context, which is in the caller's own terms."""
        self._tables = tables
        self._history = history
        self._length = tables.order - 1
        self._states: dict[tuple[Hashable, ...], State] = {}
        self._next: tuple[list[Hashable] | None, State] = None, EMPTY

    def prob(self, context: Sequence[Hashable], word: Hashable, token: int) -> float:
        """p(token | context). `word` is the caller's term for `token`."""
        extra = len(context) - self._length
        recent = [*context[extra:]] if extra > 0 else [*context]
        expected, state = self._next
        if recent != expected:
            state = self._state_after(tuple(recent))
        p, state = self._tables.advance(state, token)
        recent.append(word)
        if extra >= 0:
            del recent[0]
        self._next = recent, state  # in one step, since threads may share it
        return p

    def _state_after(self, context: tuple[Hashable, ...]) -> State:
        state = self._states.get(context)
        if state is None:
            if len(self._states) >= MAX_RECENT:
                self._states.clear()
            state = self._states[context] = self._tables.state_after(self._history(context))
        return state


@contextmanager
def reporting_damage(*read: Tables) -> Iterator[None]:
    """Blame a stray index on damage, if any of the tables that the block reads is unverified.

    In any other tables it is a fault of this library, and is left to show as one.
    """
    try:
        yield
    except _SIGNS_OF_DAMAGE as error:
        if any(tables.is_unverified for tables in read):
            raise ValueError(DAMAGED) from error
        raise


def _log_in_place(p: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):  # a probability of 0 is no error
        return np.log(p, out=p)
