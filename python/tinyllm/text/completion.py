"""Find the tokens that begin with what has been typed."""

from __future__ import annotations

from bisect import bisect_left, bisect_right

import numpy as np

from tinyllm.lm.kneser_ney import Ints
from tinyllm.text.tokenizer import Tokenizer


class Completions:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._labels = tokenizer.labels(list(range(tokenizer.vocab_size)))
        markers = tokenizer.eos, tokenizer.unk
        ids = sorted(range(len(self._labels)), key=self._labels.__getitem__)
        self._ids = np.setdiff1d(ids, [x for x in markers if x is not None], assume_unique=True)

    def of(self, beginning: str) -> Ints:
        """Their ids, ascending. The beginning is prepared as any text is."""
        if not isinstance(beginning, str):
            raise ValueError(f"`starts_with=` takes a str, but found {beginning!r:.60}")
        typed = self._tokenizer.clean(beginning)

        def opening(token: int) -> str:
            return self._labels[token][: len(typed)]

        first = bisect_left(self._ids, typed, key=opening)
        return np.sort(self._ids[first : bisect_right(self._ids, typed, first, key=opening)])
