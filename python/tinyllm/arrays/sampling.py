"""Rank and draw the next token."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral, Real

import numpy as np

from tinyllm.arrays.tables import Tables
from tinyllm.common.array_types import Floats, Ints

CACHED_FLOATS = 1 << 22  # 32 MB of distributions, for the histories that come back


def likeliest(p: Floats, count: int) -> Ints:
    """The ids of the `count` largest values, largest first. Ties go to the lowest id."""
    count = min(count, len(p))
    least = np.sort(p)[-count]
    candidates = np.append((p > least).nonzero()[0], (p == least).nonzero()[0][:count])[:count]
    return candidates[np.argsort(-p[candidates], kind="stable")]


def draw(cdf: Floats, uniform: float) -> int:
    """Pick an id from cumulative weights, by a number in [0, 1). A weight of 0 is never picked."""
    return int(cdf.searchsorted(uniform * cdf[-1], side="right"))


@dataclass(frozen=True)
class Sampler:
    """Settings for drawing tokens. The defaults follow the model. A temperature of 0 is greedy."""

    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0
    never: int | None = None  # a token to leave out

    def __post_init__(self) -> None:
        if not (isinstance(self.temperature, Real) and 0 <= self.temperature < math.inf):
            raise ValueError(
                f"the temperature must be finite and at least 0, but it is {self.temperature}"
            )
        if not (isinstance(self.top_p, Real) and 0 < self.top_p <= 1):
            raise ValueError(f"top_p must be in (0, 1], but it is {self.top_p}")
        if self.top_k is not None and not (isinstance(self.top_k, Integral) and self.top_k >= 1):
            raise ValueError(f"top_k must be an integer of at least 1, but it is {self.top_k!r}")

    def weights(self, p: Floats) -> Floats:
        """Each token's weight after temperature, top-k and top-p, in turn. It may change `p`."""
        if self.never is not None:
            p[self.never] = 0
        if not 0 < (largest := p.max()) < math.inf:
            raise ValueError(f"no token can follow this context: the likeliest has p = {largest}")
        if self.temperature == 0:
            return _only(p, p.argmax())
        if self.temperature != 1:
            p = (p / largest) ** (1 / self.temperature)
        if self.top_k:
            p = _only(p, likeliest(p, self.top_k))
        if self.top_p < 1:
            mass = np.sort(p)[::-1].cumsum()
            p = _only(p, likeliest(p, int(mass.searchsorted(self.top_p * mass[-1])) + 1))
        return p

    def tokens(self, tables: Tables, history: Sequence[int], seed: int | None) -> Iterator[int]:
        """An endless continuation of `history`, which begins with START if a sequence does."""
        try:
            rng = np.random.default_rng(seed)
        except TypeError:
            raise ValueError(f"the seed must be an integer or None, not {seed!r:.60}") from None
        recent = deque(history, maxlen=tables.order - 1)

        @lru_cache(CACHED_FLOATS // tables.vocab_size)
        def cdf(ending: tuple[int, ...]) -> Floats:
            return self.weights(tables.distribution(ending)).cumsum()

        while True:
            token = draw(cdf(tuple(recent)), rng.random())
            recent.append(token)
            yield token


def _only(p: Floats, ids: Ints | np.intp) -> Floats:
    """A copy of `p` that is 0 except at `ids`."""
    kept = np.zeros(len(p))
    kept[ids] = p[ids]
    return kept
