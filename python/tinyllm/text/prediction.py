"""What predicting needs of a prompt: its last symbols, and the words that could complete it."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

import numpy as np

from tinyllm.common.array_types import Ints
from tinyllm.files.records import Text
from tinyllm.text.tokenizer.base import NEWLINES, Tokenizer


def last_symbols(
    tokenizer: Tokenizer, length: int, context: Text | Sequence[str], bos: bool = True
) -> tuple[int, ...]:
    """The last `length` symbols of a context, which is a text or a list of its tokens.

    The rest is not looked at. Without `bos`, nothing comes before the context, unless it opens with
    a <s> of its own.
    """
    if isinstance(context, list | tuple):
        ids: list[int] = []
        for word in context[max(len(context) - length, 0) :]:
            if word == "<s>" or (tokenizer.newline_ends_sequence and word in NEWLINES):
                ids, bos = [], True
            else:
                ids.append(tokenizer.token(word))
    else:
        context = tokenizer.document(context)
        ids = tokenizer.context_end(context, length)
        bos = bos or tokenizer.typed_markers(context)[0]
    symbols = (*tokenizer.opening, *ids) if bos else tuple(ids)
    return symbols[max(len(symbols) - length, 0) :]


class Completions:
    """The vocabulary in alphabetical order, for finding the tokens that begin in some way."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._labels = tokenizer.labels(list(range(tokenizer.vocab_size)))
        markers = tokenizer.eos, tokenizer.unk
        ids = sorted(range(len(self._labels)), key=self._labels.__getitem__)
        self._ids = np.setdiff1d(ids, [x for x in markers if x is not None], assume_unique=True)

    def of(self, beginning: str) -> Ints:
        """The ascending ids of the tokens that begin so. The beginning is prepared as text is."""
        if not isinstance(beginning, str):
            raise ValueError(f"`starts_with=` takes a str, but found {beginning!r:.60}")
        typed = self._tokenizer.clean(self._tokenizer.document(beginning))
        if not beginning.endswith(" "):  # cleaning may put spaces around a Chinese character
            typed = typed.strip(self._tokenizer.separator)

        def opening(token: int) -> str:
            return self._labels[token][: len(typed)]

        first = bisect_left(self._ids, typed, key=opening)
        return np.sort(self._ids[first : bisect_right(self._ids, typed, first, key=opening)])
