"""Module L8.6: cheap drafts that propose tokens for a larger model to verify."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from tinyllm.lm.ngram import NGramLM
from tinyllm.lm.sampling import draw
from tinyllm.symbols import Floats, bounded_int


class Uniform(Protocol):
    def uniform(self) -> float: ...


class NGramDraft:
    def __init__(self, lm: NGramLM) -> None:
        self.lm = lm

    def propose(
        self, ctx: Sequence[int], k: int, rng: Uniform | None
    ) -> tuple[list[int], Floats | None]:
        """k tokens, and the distribution that each was drawn from. Without `rng`, greedy."""
        k = bounded_int("k", k, 0, sys.maxsize)
        recent, ids, rows = list(ctx[-self.lm.n :]), [], []
        for _ in range(k):
            logprobs = self.lm.logprobs(recent[-self.lm.n :])
            if rng is None:
                ids.append(int(logprobs.argmax()))
            else:
                rows.append(np.exp(logprobs))
                ids.append(draw(rows[-1].cumsum(), rng.uniform()))
            recent.append(ids[-1])
        return ids, None if rng is None else np.array(rows).reshape(k, self.lm.vocab_size)


class PromptLookupDraft:
    """Proposes what followed the last time that the context ended as it does now."""

    def __init__(self, max_ngram: int = 3, min_ngram: int = 1) -> None:
        self.max_ngram = bounded_int("max_ngram", max_ngram, 1, sys.maxsize)
        self.min_ngram = bounded_int("min_ngram", min_ngram, 1, self.max_ngram)

    def propose(self, ctx: Sequence[int], k: int, rng: Uniform | None) -> tuple[list[int], None]:
        """Up to k tokens from after the most recent occurrence of the longest ending."""
        k = bounded_int("k", k, 0, sys.maxsize)
        ids = ctx if isinstance(ctx, np.ndarray) else np.fromiter(ctx, np.int64, len(ctx))
        proposal = []
        ends = np.arange(1, len(ids))  # where an earlier occurrence may end, exclusive
        for m in range(1, min(self.max_ngram, len(ids) - 1) + 1):
            ends = ends[(ends >= m) & (ids[ends - m] == ids[-m])]
            if not len(ends):
                break
            if m >= self.min_ngram:
                proposal = ids[ends[-1] :][:k].tolist()
        return proposal, None
