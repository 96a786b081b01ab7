"""Module M11.2: perplexity from negative log-likelihoods (NLLs), in nats."""

import math
from typing import TYPE_CHECKING

import numpy as np

from tinyllm.common.sums import exact_sum

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def perplexity(nll_sum: float, n_tokens: float) -> float:
    """exp(nll_sum / n_tokens), for a sum of NLLs in nats. It is inf if too large for a float.

    Raises ValueError if there are no tokens, or if the sum is negative or NaN.
    """
    if not n_tokens > 0:
        raise ValueError(f"perplexity needs at least one token, but there are {n_tokens}")
    if not nll_sum >= 0:
        raise ValueError(f"a sum of NLLs must be at least 0, but it is {nll_sum}")
    try:
        return math.exp(nll_sum / n_tokens)
    except OverflowError:
        return math.inf


class NLLAccumulator:
    """A running total of NLLs that loses no precision over a long text."""

    def __init__(self) -> None:
        self._sum = 0.0
        self._rounded_off = 0.0
        self._tokens = 0
        self._bytes = 0

    def add(self, nll: ArrayLike, mask: ArrayLike | None = None, n_bytes: int = 0) -> None:
        """Add the NLLs, or those where `mask` is true, as the cost of `n_bytes` bytes of text."""
        values = np.asarray(nll, dtype=np.float64)
        if mask is not None:
            counted = np.asarray(mask, dtype=bool)
            if counted.shape != values.shape:
                raise ValueError(f"the mask has shape {counted.shape}, but nll has {values.shape}")
            values = values[counted]
        if values.size and not values.min() >= 0:
            raise ValueError(f"an NLL must be at least 0, but one is {values.min()}")
        if n_bytes < 0:
            raise ValueError(f"n_bytes must be at least 0, but it is {n_bytes}")
        self._include(exact_sum(values.ravel()), 0.0, values.size, n_bytes)

    def merge(self, other: NLLAccumulator) -> None:
        """Add all that `other` has accumulated, and leave `other` as it is."""
        self._include(other._sum, other._rounded_off, other._tokens, other._bytes)

    def result(self) -> dict[str, float]:
        """The totals so far, and their means. Raises ValueError if no token has been added.

        The keys are `nll_sum` and `nll_mean` (in nats), `n_tokens`, `n_bytes`, `ppl`,
        `bits_per_token` and `bpb`. The last is bits per byte, and NaN if no bytes were given.
        """
        nats = self._sum + self._rounded_off
        ppl = perplexity(nats, self._tokens)
        bits = nats / math.log(2)
        return {
            "nll_sum": nats,
            "n_tokens": float(self._tokens),
            "n_bytes": float(self._bytes),
            "nll_mean": nats / self._tokens,
            "ppl": ppl,
            "bits_per_token": bits / self._tokens,
            "bpb": bits / self._bytes if self._bytes else math.nan,
        }

    def _include(self, nats: float, rounded_off: float, n_tokens: int, n_bytes: int) -> None:
        """Add to the totals, keeping what the float sum rounds off in `_rounded_off`."""
        total = self._sum + nats
        if total < math.inf:
            self._rounded_off += math.fsum([-total, self._sum, nats, rounded_off])
        self._sum = total
        self._tokens += n_tokens
        self._bytes += n_bytes
