"""Module L8.6: cheap drafts that propose tokens for a larger model to verify."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Protocol

import numpy as np

from tinyllm.arrays.sampling import draw
from tinyllm.common.array_types import Floats
from tinyllm.lm.ngram import NGramLM


class Uniform(Protocol):
    """A source of random numbers, such as `numpy.random.default_rng()`."""

    def uniform(self) -> float:
        """A random number in [0, 1)."""


class NGramDraft:
    """A draft that proposes tokens from a fitted `NGramLM`. For a `TextLM`, pass `model.lm`."""

    def __init__(self, lm: NGramLM) -> None:
        if not hasattr(lm, "logprobs"):
            raise ValueError(
                f"a draft takes a model of ids, not a {type(lm).__name__}: "
                f"for a TextLM, call NGramDraft(model.lm)"
            )
        self.lm = lm

    def propose(
        self, ctx: Sequence[int], k: int, rng: Uniform | None
    ) -> tuple[list[int], Floats | None]:
        """Propose k tokens to follow the ids `ctx`. Returns them, and their distributions.

        Each token takes one `rng.uniform()`, and is drawn from its row of the [k, V] array. If
        `rng` is None, each is the likeliest token. Then, and for k <= 0, the array is None.
        """
        if k <= 0:
            return [], None
        recent, ids, rows = list(_one_sequence(ctx[-self.lm.n :])), [], []
        for _ in range(k):
            logprobs = self.lm.logprobs(recent[-self.lm.n :])
            if rng is None:
                ids.append(int(logprobs.argmax()))
            else:
                rows.append(np.exp(logprobs))
                ids.append(draw(rows[-1].cumsum(), rng.uniform()))
            recent.append(ids[-1])
        return ids, None if rng is None else np.array(rows)


class PromptLookupDraft:
    """A draft that proposes what followed the last time that the context ended as it does now.

    It looks for an ending of `max_ngram` tokens, then for shorter ones, down to `min_ngram`.
    """

    def __init__(self, max_ngram: int = 3, min_ngram: int = 1) -> None:
        if not (isinstance(max_ngram, Integral) and max_ngram >= 1):
            raise ValueError(f"max_ngram must be an integer of at least 1, not {max_ngram!r}")
        if min_ngram not in range(1, max_ngram + 1):
            raise ValueError(f"min_ngram must be from 1 to {max_ngram}, not {min_ngram!r}")
        self.max_ngram: int = max_ngram
        self.min_ngram: int = min_ngram

    def propose(self, ctx: Sequence[int], k: int, rng: Uniform | None) -> tuple[list[int], None]:
        """Propose up to k tokens to follow the ids `ctx`. Returns them, and None.

        They are what followed the latest earlier occurrence of the longest ending that has one. If
        no ending has, the list is empty. `rng` is not used.
        """
        if k <= 0:
            return [], None
        ctx = _one_sequence(ctx)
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


def _one_sequence(ctx: Any) -> Any:
    """The context, checked to be flat. A tensor, which may be on a GPU, becomes a list of ints."""
    if getattr(ctx, "ndim", 1) != 1:
        raise ValueError(
            f"a context is one sequence of ids, not an array of {ctx.ndim} dimensions: "
            f"for a batch of one, pass ctx[0]"
        )
    return ctx.tolist() if hasattr(ctx, "tolist") and not isinstance(ctx, np.ndarray) else ctx
