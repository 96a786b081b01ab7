"""The L2.1 contract. Other modules of the course call these names, so no signature may change.

Numbers are float64 and logs are natural. Bad arguments, and any query before `fit`, raise
ValueError.
"""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

FALLBACK_DISCOUNTS: tuple[float, float, float]

class NGramLM:
    @property
    def n(self) -> int: ...  # a plain attribute will do, here and for vocab_size
    @property
    def vocab_size(self) -> int: ...  # 0 before fit, unless given
    def __init__(
        self,
        n: int,
        discount: float | Literal["modified"] = "modified",
        vocab_size: int | None = None,
    ) -> None: ...
    def fit(self, sequences: Iterable[Sequence[int]]) -> None: ...
    def discounts(self, order: int) -> tuple[float, float, float]: ...
    def prob(self, context: Sequence[int], token: int) -> float: ...
    def logprobs(self, context: Sequence[int]) -> NDArray[np.float64]: ...
    def nll(self, ids: Sequence[int]) -> NDArray[np.float64]: ...
    def perplexity(self, ids: Sequence[int]) -> float: ...
    def save(self, path: str) -> None: ...
    @classmethod
    def load(cls, path: str) -> NGramLM: ...
