"""Limit a learned vocabulary to a list of words, or to the frequent ones. Others become <unk>."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO, cast

import numpy as np

from tinyllm.arrays.symbols import UNK, tallied
from tinyllm.arrays.words import Split
from tinyllm.files.errors import StrPath
from tinyllm.files.outputs import naming_full_disk
from tinyllm.lm.kneser_ney import START, Ints
from tinyllm.lm.ngram import checked_int
from tinyllm.memory import Budget
from tinyllm.parallel import BLOCK
from tinyllm.text.corpus import Corpus, Texts, documents, stream
from tinyllm.text.tokenizer import Tokenizer
from tinyllm.text.vocabulary import VocabularyTokenizer

Listing = StrPath | Corpus | Iterable[str]


@dataclass(frozen=True)
class Limits:
    """A word stays if it meets all that are given. Ties for the last places go to earlier words."""

    vocab: Listing | None = None  # words, or a file whose lines each begin with one
    max_vocab: int | None = None  # words, besides </s> and <unk>
    min_count: int | None = None

    def __post_init__(self) -> None:
        for name in "max_vocab", "min_count":
            if getattr(self, name) is not None:
                checked_int(f"`{name}=`", getattr(self, name), 1, sys.maxsize)
        if isinstance(self.vocab, str | os.PathLike):
            object.__setattr__(self, "vocab", Corpus(self.vocab))

    def __bool__(self) -> bool:
        return any(limit is not None for limit in vars(self).values())

    @property
    def paths(self) -> list[str]:
        return self.vocab.paths if isinstance(self.vocab, Corpus) else []

    def learner(self, tokenizer: Tokenizer) -> Tokenizer:
        """The tokenizer to count with. It learns no word that is not listed."""
        if not self:
            return tokenizer
        if not isinstance(tokenizer, VocabularyTokenizer):
            raise ValueError(
                f"`vocab=`, `max_vocab=` and `min_count=` are for words, verbatim and chars, but "
                f"the tokenizer is {tokenizer.name}"
            )
        if self.vocab is None:
            return tokenizer
        # Through the tokenizer, so that they are lower-cased or normalised as the text will be.
        listed = tokenizer.with_words([])
        for _ in stream(_listed_words(self.vocab, tokenizer), listed, learn=True):
            pass
        if not listed.words():
            raise ValueError("`vocab=` lists no word")
        if not tokenizer.separator:
            listed.learn(Split([b" "]))  # which no line could list
        return type(tokenizer)(tokenizer.options, allowed=listed.words())

    def applied(self, learned: Tokenizer, counts: Ints) -> tuple[Tokenizer, Ints]:
        """The final tokenizer, and the new id of each old one and then of START.

        `counts` says how often each id occurs. Listed words that never did come last.
        """
        assert isinstance(learned, VocabularyTokenizer)
        if learned.allowed:
            if not learned.words():
                raise ValueError(
                    "none of the words of `vocab=` is in the text: it needs one at the start of "
                    "each line, and in the text's case unless you pass `lowercase=True`"
                )
            learned.learn(Split(list(learned.allowed)))
        words = np.zeros(learned.vocab_size - UNK - 1, np.int64)
        words[: len(counts) - UNK - 1] = counts[UNK + 1 :]
        chosen = np.argsort(-words, kind="stable")[: self.max_vocab]
        chosen = np.sort(chosen[words[chosen] >= (self.min_count or 0)])
        if not len(chosen):
            raise ValueError(f"no word occurs {self.min_count} times: lower `min_count=`")
        old_ids = np.append(np.arange(UNK + 1), chosen + UNK + 1)
        new_ids = np.full(learned.vocab_size + 1, UNK, np.int32)
        new_ids[old_ids], new_ids[START] = np.arange(len(old_ids)), START
        return learned.only(old_ids), new_ids

    def rewritten(
        self, symbols: Iterable[Ints], learner: Tokenizer, budget: Budget | None
    ) -> tuple[Iterator[Ints], Tokenizer]:
        """The stream in the final ids. It waits in a temporary file until every word is counted."""
        import tempfile  # slow to import, and most jobs never need it

        spool, folder = (budget.spool, budget.temp_dir) if budget else (0, None)
        counts = np.zeros(UNK + 1, np.int64)
        with ExitStack() as stack:
            file = stack.enter_context(tempfile.SpooledTemporaryFile(spool, dir=folder))
            for block in symbols:
                counts = tallied(counts, block, learner.vocab_size)
                with naming_full_disk(folder):
                    file.write(block.astype(np.int32).data)
                    file.flush()
            tokenizer, new_ids = self.applied(learner, counts[: learner.vocab_size])
            stack.pop_all()
        return _replayed(file, new_ids), tokenizer


NO_LIMITS = Limits()


def _listed_words(vocab: Listing, tokenizer: Tokenizer) -> Iterator[str]:
    """The first field of each entry. To `chars`, one such as <space> is no token."""
    field = re.compile(r"\S+", re.ASCII if tokenizer.name == "verbatim" else 0)
    for records in documents(cast(Texts, vocab), tokenizer):
        for found in filter(None, map(field.search, records.texts)):
            if tokenizer.separator or len(tokenizer.clean(found[0])) == 1:
                yield found[0]


def _replayed(file: IO[bytes], new_ids: Ints) -> Iterator[Ints]:
    with file:
        file.seek(0)
        while data := file.read(16 * BLOCK):
            yield new_ids[np.frombuffer(data, np.int32)]
