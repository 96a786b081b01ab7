"""Limit a learned vocabulary to a list of words, or to the frequent ones. Others become <unk>."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import islice
from typing import IO, NamedTuple, cast

import numpy as np

from tinyllm.arrays.lexicon import Split
from tinyllm.arrays.symbols import START, UNK, tallied
from tinyllm.common.arguments import checked_int
from tinyllm.common.array_types import Ints
from tinyllm.common.memory import Budget
from tinyllm.files.compression import suffixes
from tinyllm.files.errors import StrPath
from tinyllm.files.outputs import naming_full_disk
from tinyllm.formats.directory import LeftOut
from tinyllm.parallel import BLOCK
from tinyllm.text.corpus import Corpus, Texts, documents, stream
from tinyllm.text.tokenizer.base import Tokenizer, utf8
from tinyllm.text.vocabulary import Letters, VocabularyTokenizer, Words

WordList = StrPath | Corpus | Iterable[str]

MAX_UNLISTED = 0.9  # A list that leaves out a larger share of the text is surely the wrong one.
# Kaldi lists <eps>, #0, #1 and so on among its words. Lexicons number a second pronunciation.
_NO_WORD = re.compile(rb"<eps>|#\d+|.+\(\d+\)")


class Limited(NamedTuple):
    """A vocabulary once its limits are applied."""

    tokenizer: Tokenizer
    new_ids: Ints  # the new id of each old id. The last entry maps START, which is -1, to itself.
    left_out: LeftOut


@dataclass(frozen=True)
class Limits:
    """The limits on a vocabulary. A word must meet all that are given. Earlier words win ties."""

    vocab: WordList | None = None  # words, or a file whose lines each begin with one
    max_vocab: int | None = None  # words, besides </s> and <unk>
    min_count: int | None = None

    def __post_init__(self) -> None:
        for name in "max_vocab", "min_count":
            if getattr(self, name) is not None:
                checked_int(f"`{name}=`", getattr(self, name), 1, sys.maxsize)
        if isinstance(self.vocab, str | os.PathLike):
            object.__setattr__(self, "vocab", word_list(self.vocab))
        if isinstance(self.vocab, Mapping):  # a lexicon, which could pass for a table of columns
            object.__setattr__(self, "vocab", list(self.vocab))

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
                f"`vocab=`, `max_vocab=` and `min_count=` are for words, verbatim, letters and "
                f"chars, but the tokenizer is {tokenizer.name}"
            )
        if self.vocab is None:
            return tokenizer
        # The list goes through the tokenizer, to be lower-cased or normalised as the text will be.
        listed = tokenizer.with_words([])
        for _ in stream(_listed_words(self.vocab, tokenizer), listed, learn=True):
            pass
        if not listed.words():
            raise ValueError("`vocab=` lists no word")
        if not tokenizer.separator:
            listed.learn(Split([b" "]))  # the space is a character, but no line could list it
        return type(tokenizer)(tokenizer.options, allowed=listed.words())

    def applied(self, learned: Tokenizer, counts: Ints) -> Limited:
        """Choose the final vocabulary, given how often each id of the `learned` one occurs.

        Listed words that never occurred come last.
        """
        assert isinstance(learned, VocabularyTokenizer)
        if learned.allowed:
            _refuse_wrong_list(learned, counts)
            learned.learn(Split([word for word in learned.allowed if not _NO_WORD.fullmatch(word)]))
        word_counts = np.zeros(learned.vocab_size - UNK - 1, np.int64)
        word_counts[: len(counts) - UNK - 1] = counts[UNK + 1 :]
        if not len(word_counts):
            raise ValueError("the text has no word to keep: it is empty, or holds only <unk>")
        chosen = np.argsort(-word_counts, kind="stable")[: self.max_vocab]
        chosen = np.sort(chosen[word_counts[chosen] >= (self.min_count or 0)])
        if not len(chosen):
            raise ValueError(f"no word occurs {self.min_count} times: lower `min_count=`")
        old_ids = np.append(np.arange(UNK + 1), chosen + UNK + 1)
        new_ids = np.full(learned.vocab_size + 1, UNK, np.int32)
        new_ids[old_ids], new_ids[START] = np.arange(len(old_ids)), START

        too_rare = int(word_counts.sum() - word_counts[chosen].sum())
        cut_by = ["vocab"] if learned.allowed and counts[UNK] else []
        if too_rare:
            cut_by.append("max_vocab" if len(chosen) == self.max_vocab else "min_count")
        unk_share = (int(counts[UNK]) + too_rare) / max(int(counts[UNK:].sum()), 1)
        return Limited(learned.only(old_ids), new_ids, LeftOut(tuple(cut_by), unk_share))

    def rewritten(
        self, symbols: Iterable[Ints], learner: Tokenizer, budget: Budget | None
    ) -> tuple[Iterator[Ints], Limited]:
        """Apply the limits to a stream. Returns it in the final ids, and the final vocabulary.

        The stream waits in a temporary file until every word is counted.
        """
        import tempfile  # slow to import, and most jobs never need it

        spool, folder = (budget.spool, budget.temp_dir) if budget else (0, None)
        counts: Ints = np.zeros(UNK + 1, np.int64)
        with ExitStack() as stack:
            file = stack.enter_context(tempfile.SpooledTemporaryFile(spool, dir=folder))
            for block in symbols:
                counts = tallied(counts, block, learner.vocab_size)
                with naming_full_disk(folder):
                    file.write(block.astype(np.int32).data)
                    file.flush()
            limited = self.applied(learner, counts[: learner.vocab_size])
            stack.pop_all()
        return _replayed(file, limited.new_ids), limited


NO_LIMITS = Limits()


def word_list(path: StrPath, encoding: str | None = None, plain: bool = False) -> Corpus:
    """The file of a `vocab=`. In a TSV file, too, the first word of each line is the word."""
    return Corpus(path, encoding=encoding, plain=plain or suffixes(os.fspath(path))[0] == ".tsv")


def surely_listed(learned: Tokenizer) -> int:
    """How many of its words any model with the same `vocab=` has, whatever text it learned from."""
    words = learned.words() if isinstance(learned, VocabularyTokenizer) else []
    return sum(not _NO_WORD.fullmatch(word) for word in words)


def _listed_words(vocab: WordList, tokenizer: Tokenizer) -> Iterator[str]:
    """The first field of each entry of a word list. For `chars`, those like <space> are skipped."""
    field = re.compile(r"\S+", 0 if isinstance(tokenizer, Words) else re.ASCII)
    strips = tokenizer.options.strip_punctuation or isinstance(tokenizer, Letters)
    for records in documents(cast(Texts, vocab), tokenizer):
        for found in filter(None, map(field.search, records.texts)):
            if strips and _NO_WORD.fullmatch(utf8(found[0])):
                continue  # without its punctuation, it would pass for a word
            if tokenizer.separator or len(tokenizer.clean(found[0])) == 1:
                yield found[0]


def _refuse_wrong_list(learned: VocabularyTokenizer, counts: Ints) -> None:
    """Refuse a word list under which nearly all of the text was counted as <unk>, and guess why."""
    spaces = counts[learned.id_of[b" "]] if b" " in learned.id_of else 0  # always listed
    total = counts[UNK:].sum() - spaces
    if counts[UNK] <= MAX_UNLISTED * total:
        return
    listed = [word.decode() for word in islice(learned.allowed, 1000) if word != b" "]
    if sum(word.isdigit() for word in listed) > len(listed) / 2:
        cause = "Its lines begin with numbers, but the word must come first"
    elif len(listed) == 1:
        cause = "Only the first word of each line is read, so give each word a line"
    elif not learned.options.lowercase and any(map(str.isalpha, listed)):
        cause = "If its case is not that of the text, pass `lowercase=True`"
    else:
        cause = "It seems to be the list for another text"
    raise ValueError(
        f"`vocab=` leaves out {counts[UNK] / total:.0%} of the text. It lists "
        f"{', '.join(map(repr, listed[:3])):.100}. {cause}"
    )


def _replayed(file: IO[bytes], new_ids: Ints) -> Iterator[Ints]:
    """Read back a temporary file of symbols in their new ids, and close it."""
    with file:
        file.seek(0)
        while data := file.read(16 * BLOCK):
            yield new_ids[np.frombuffer(data, np.int32)]
