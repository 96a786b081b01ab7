"""The interface through which text is scored, and what can be done with any model that has it."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from tinyllm.arrays.symbols import no_history, overlapping
from tinyllm.arrays.trie import ROOT
from tinyllm.lm.kneser_ney import Floats, Ints
from tinyllm.parallel import BLOCK, pmap, spans, thread_count

State = tuple[int, ...]  # all of a history that can still matter

EMPTY: State = (ROOT,)
MAX_RECENT = 1024


class Scorer(Protocol):
    """`symbols` begin with `order` of them that are only context. Markers get no meaning."""

    order: int
    vocab_size: int

    def advance(self, state: State, token: int) -> tuple[float, State]:
        """The token's probability, and the state after it."""

    def prob(self, history: tuple[int, ...], token: int) -> float:
        """p(token | history), for a history of at most n - 1 symbols."""

    def distribution(self, history: Sequence[int]) -> Floats:
        """p(w | history) for every w."""

    def probabilities(self, symbols: Ints) -> Floats:
        """p of each symbol."""

    def matched_orders(self, symbols: Ints) -> Ints:
        """The length of the longest known gram that ends at each symbol."""


def state_after(scorer: Scorer, history: Sequence[int]) -> State:
    state = EMPTY
    for symbol in history:
        _, state = scorer.advance(state, symbol)
    return state


class RecentStates:
    """The state that a caller who walks a text needs next, and those of the latest jumps."""

    def __init__(self, scorer: Scorer, history: Callable[[Any], Sequence[int]]) -> None:
        """`history` gives the symbols of a context, which is in the caller's own terms."""
        self.scorer = scorer
        self._history = history
        self._length = scorer.order - 1
        self._states: dict[tuple[Hashable, ...], State] = {}
        self._next: tuple[list[Hashable] | None, State] = None, EMPTY

    def prob(self, context: Sequence[Hashable], word: Hashable, token: int) -> float:
        """`word` is the caller's term for `token`."""
        extra = len(context) - self._length
        recent = [*context[extra:]] if extra > 0 else [*context]
        expected, state = self._next
        if recent != expected:
            state = self._state_after(tuple(recent))
        p, state = self.scorer.advance(state, token)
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
            state = self._states[context] = state_after(self.scorer, self._history(context))
        return state


def log(p: Floats) -> Floats:
    """ln p, in place. A probability of 0 is no error."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(p, out=p)


def nll_of(scorer: Scorer, symbols: Ints) -> Floats:
    logs = log(scorer.probabilities(symbols))
    return np.subtract(0.0, logs, out=logs)  # negating would turn a 0 into -0


def total_nll(scorer: Scorer, symbols: Ints) -> float:
    """The sum of `nll_of`. One log is the faster, unless the product is too small for a float."""
    p = scorer.probabilities(symbols)
    product = math.prod(p.data)
    return 0.0 - (math.log(product) if 1e-280 < product < math.inf else float(log(p).sum()))


def with_no_history(scorer: Scorer, *blocks: Ints) -> Ints:
    return np.concatenate([no_history(scorer.order), *blocks])


def nll_of_stream(scorer: Scorer, blocks: list[Ints]) -> Floats:
    """`nll_of` every symbol of a stream, however long it is. The first has no history."""
    length = sum(map(len, blocks))
    if length <= BLOCK // 2:
        return nll_of(scorer, with_no_history(scorer, *blocks))
    # Small blocks stay in the cache, but large ones make threads wait less for one another.
    nll, size = np.empty(length), BLOCK if thread_count() > 1 else BLOCK // 2
    scored = pmap(partial(nll_of, scorer), overlapping(blocks, size, scorer.order))
    for span, values in zip(spans(0, length, size), scored):
        nll[span] = values
    return nll
