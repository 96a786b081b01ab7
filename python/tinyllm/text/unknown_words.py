"""What a word outside the vocabulary costs, in every score of a text.

<unk> stands for a whole class of words. If it was counted in training it is likelier than most
words, and a text would gain by being misspelt. So an unknown word gets p(<unk> | h) / M, where

    M = max(1, p1(<unk>) / the least p1 of any token)

and p1 is the distribution at order 1. There, an unknown word is then no likelier than the rarest
known one. A word that is typed as <unk> is the class itself, and keeps all of its probability.
Among subwords, one <unk> can stand for many characters, and each of those is an unknown word.
"""

import math
from functools import cached_property

import numpy as np

from tinyllm.arrays.tables import Tables
from tinyllm.common.array_types import Floats, Ints
from tinyllm.files.records import Text
from tinyllm.text.scoring import MAX_EXPONENT
from tinyllm.text.tokenizer.base import Tokenizer

# Both leave room for rounding. ARPA writes a probability of 0 as 1e-99.
IMPOSSIBLE = 1.001e-99
ONE_WORD = 1.000001


class UnknownWords:
    """The rule above, for one model and its tokenizer."""

    def __init__(self, tables: Tables, tokenizer: Tokenizer) -> None:
        self.tables = tables
        self._tokenizer = tokenizer

    @cached_property
    def class_size(self) -> float:
        """M. It is 1 for a model that never counted <unk>."""
        if self._tokenizer.unk is None:
            return 1.0
        p1 = self.tables.unigrams()
        rarest = p1.min(where=p1 > IMPOSSIBLE, initial=math.inf)
        ratio = float(p1[self._tokenizer.unk] / rarest)
        return ratio if ratio > ONE_WORD else 1.0

    def divisor(self, word: Text | int) -> float:
        """What the probability of <unk> is divided by, for a word or an id that became <unk>."""
        if self.class_size == 1 or self._tokenizer.is_typed_unk(word):
            return 1.0
        if isinstance(word, str) and self._tokenizer.cuts_words:
            (cost,) = self.costs([self._tokenizer.document(word)], np.array([self._tokenizer.unk]))
            return math.exp(min(cost, MAX_EXPONENT))
        return self.class_size

    def costs(self, texts: list[Text], symbols: Ints) -> Floats:
        """What to add to the NLL of each of the `symbols`, which are these texts encoded."""
        if self.class_size == 1:
            return np.zeros(len(symbols))
        return self._tokenizer.unknown(texts, symbols) * math.log(self.class_size)
