"""What the filter is asked to do."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

MAX_OOV = 0.5


@dataclass(frozen=True)
class Rules:
    """Limits are inclusive. `max_oov` is the share of a document's words that may be unknown, and
    0.5 by default. Without any limit or share to keep, nothing is rejected."""

    max_ppl: float | None = None
    min_ppl: float | None = None
    max_oov: float | None = None
    buckets: bool = False  # label by thirds of the kept documents
    cutoffs: tuple[float, float] | None = None  # label by these instead
    prefix: str = ""  # for the names of the fields that records gain
    keep: float | None = None  # the share of all documents, the best, from 0 to 1
    minus: Any = None  # a general model, or its path. Then the rank is the gain over that.

    def __post_init__(self) -> None:
        low, high = self.ppl_range
        if not low <= high:
            raise ValueError(f"no perplexity is from {low} to {high}")
        if self.max_oov is not None and not 0 <= self.max_oov <= 1:
            raise ValueError(f"`max_oov=` is a share from 0 to 1, but it is {self.max_oov}")
        if self.keep is not None and not 0 < self.keep <= 1:
            raise ValueError(f"`keep=` is a share above 0 and up to 1, but it is {self.keep}")
        if self.cutoffs is not None:
            object.__setattr__(self, "cutoffs", tuple(self.cutoffs))  # a list could be changed
            if len(self.cutoffs) != 2 or not self.cutoffs[0] <= self.cutoffs[1]:
                raise ValueError(f"the cut-offs must be two ascending numbers, not {self.cutoffs}")

    @property
    def ppl_range(self) -> tuple[float, float]:
        return self.min_ppl or 0.0, math.inf if self.max_ppl is None else self.max_ppl

    @property
    def labels(self) -> bool:
        return self.buckets or bool(self.cutoffs)

    @property
    def rejects(self) -> bool:
        return any(x is not None for x in (self.max_ppl, self.min_ppl, self.max_oov, self.keep))

    @property
    def fields(self) -> list[str]:
        names = ["ppl", "oov"] if self.minus is None else ["ppl", "oov", "diff"]
        return [self.prefix + name for name in ([*names, "bucket"] if self.labels else names)]
