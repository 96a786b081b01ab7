"""PhraseIndex: count and find phrases of any length, as infini-gram does (Liu and others, 2024)."""

from __future__ import annotations

import sys
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple, cast

import numpy as np

from tinyllm.files import inputs
from tinyllm.files.checksums import CONFIG_FILE
from tinyllm.files.errors import StrPath, blame
from tinyllm.files.inputs import File
from tinyllm.files.records import Records, Text
from tinyllm.formats import directory
from tinyllm.formats.directory import INDEX, Directory, Place
from tinyllm.formats.guards import replacing_model
from tinyllm.formats.phrases import open_parts
from tinyllm.lm.kneser_ney import START, Floats, Ints, Mask
from tinyllm.lm.ngram import MAX_VOCAB_SIZE, checked_ids, checked_int
from tinyllm.lm.sampling import likeliest
from tinyllm.memory import Budget
from tinyllm.parallel import max_threads
from tinyllm.phrases.search import Search
from tinyllm.phrases.sorting import END
from tinyllm.text.corpus import Corpus, checked_strings, documents, paths_of
from tinyllm.text.indexing import Documents, index_tokenizer, one_line, write_index
from tinyllm.text.loading import stored_tokenizer, tokenizer_paths
from tinyllm.text.tokenizer import Options

Phrase = Text | Sequence[int]


class Occurrence(NamedTuple):
    file: str | None  # None for documents that were given in Python
    line: int  # or record, row or document, from 1
    before: str
    phrase: str
    after: str


class Overlap(NamedTuple):
    """One entry for each document."""

    length: int
    tokens: Ints
    longest: Ints  # its longest phrase that the index has
    covered: Ints  # its tokens that lie inside such phrases of `length` or more

    @property
    def too_short(self) -> Mask:
        return self.tokens < self.length

    @property
    def matched(self) -> Mask:
        return self.longest >= self.length

    @property
    def share(self) -> Floats:
        """NaN where the document is too short to tell."""
        return np.where(self.too_short, np.nan, self.covered / np.maximum(self.tokens, 1))

    def totals(self) -> dict[str, int]:
        matched, too_short = int(self.matched.sum()), int(self.too_short.sum())
        clean = len(self.tokens) - matched - too_short
        return {
            "documents": len(self.tokens),
            "matched": matched,
            "clean": clean,
            "too_short": too_short,
        }


class PhraseIndex:
    """A phrase is text, or a list of ids. It may cross a line break, but not leave its document."""

    def __init__(self, stored: Directory) -> None:
        self.tokenizer, self._place = stored_tokenizer(stored), stored.place
        parts, self._lines = zip(*open_parts(stored.file(directory.INDEX_FILE)))
        self._search = Search(list(parts), stored.vocab_size)
        with blame(stored.folder / CONFIG_FILE):
            self._files, self._file_starts = _sources(stored.config.get("sources"))
        self.tokens = sum(len(part.arrays.low) for part in parts)
        self.n_bytes, self.n_parts = stored.n_bytes, len(parts)

    @classmethod
    def build(
        cls,
        texts: Documents,
        folder: StrPath,
        tokenizer: Any = "words",
        *,
        whole_files: bool = False,
        lowercase: bool = False,
        strip_punctuation: bool = False,
        memory: int | str | None = None,
    ) -> PhraseIndex:
        """Write an index, and open it. `tokenizer` is as for `TextLM.train`, or "ids".

        In a plain file each line is a document, unless `whole_files`.
        """
        corpus = texts if isinstance(texts, Corpus) else None
        chosen = index_tokenizer(
            tokenizer, Options(bool(lowercase), bool(strip_punctuation)), corpus
        )
        sources = [*paths_of(corpus), *tokenizer_paths(tokenizer)]
        with replacing_model(folder, with_counts=False, sources=sources, arch=INDEX) as staging:
            budget = Budget.of(memory, staging)
            with max_threads(budget.threads):
                write_index(staging, texts, chosen, whole_files, budget)
        return cls.open(folder, verify=False)

    @classmethod
    def open(cls, folder: StrPath, *, verify: bool = True) -> PhraseIndex:
        with directory.open_directory(
            directory.model_directory(folder) or folder, verify, INDEX
        ) as stored:
            return cls(stored)

    def count(self, phrase: Phrase) -> int:
        """Occurrences may overlap: "a a" is twice in "a a a"."""
        codes = self._phrase(phrase)
        return 0 if END in codes else self._search.count(codes)

    def find(self, phrase: Phrase, limit: int = 10, *, around: int = 8) -> list[Occurrence]:
        """Its first occurrences, each with up to `around` tokens on both sides."""
        codes = self._phrase(phrase)
        limit = checked_int("limit", limit, 0, sys.maxsize // 2)
        around = checked_int("around", around, 0, sys.maxsize // 2)
        starts = [] if END in codes else self._search.earliest(codes, limit)
        return [self._occurrence(start, codes, around) for start in starts]

    def following(self, phrase: Phrase, top: int = 10) -> list[tuple[Any, int]]:
        """The tokens that follow it most often, with their counts. A document's end is "</s>".

        For a phrase of ids they are ids, and a document's end is None.
        """
        codes = self._phrase(phrase)
        return [] if END in codes else self._ranked(codes, top, phrase)[0]

    def predict(self, prompt: Phrase = "", top: int = 10) -> list[tuple[Any, float]]:
        """The infinity-gram: `following`, as shares, of the prompt's longest known ending."""
        codes = self._codes(prompt)
        if END in codes:
            codes = codes[len(codes) - codes[::-1].index(END) :]
        ranked, total = self._ranked(
            codes[len(codes) - self._search.longest_ending(codes) :], top, prompt
        )
        return [(token, count / total) for token, count in ranked]

    def overlap(self, texts: Documents, length: int = 13) -> Overlap:
        """How much of each document the index has. In a corpus, each line or record is one."""
        length = checked_int("length", length, 1, sys.maxsize)
        sources = texts.files if isinstance(texts, Corpus) else [texts]
        found = [own[1:] for source in sources for _, own in self.overlaps(source, length)]
        return Overlap(
            length,
            *(np.concatenate([[], *(x[i] for x in found)]).astype(np.int64) for i in range(3)),
        )

    def overlaps(
        self, source: File | Documents, length: int, others: Sequence[str] = ()
    ) -> Iterator[tuple[Records, Overlap]]:
        """`overlap` of one file, in batches. `others` is as for `File.records`."""
        for records, codes, starts in self._batches(source, others):
            sizes = np.diff(starts, append=len(codes)) - 1
            lengths = self._search.match_lengths(np.append(codes, END))[:-1]
            places = np.arange(len(codes))
            reach = np.maximum.accumulate(np.where(lengths >= length, places + lengths, 0))
            covered = np.add.reduceat(reach > places, starts, dtype=np.int64)
            yield records, Overlap(length, sizes, np.maximum.reduceat(lengths, starts), covered)

    def _batches(
        self, source: File | Documents, others: Sequence[str]
    ) -> Iterator[tuple[Records, Ints, Ints]]:
        """Documents as codes, each led by END, and where each begins. Unknown words are END too."""
        tokenizer = self.tokenizer
        sequences: Iterator[Any] | None = None
        if isinstance(source, File) and source.header:
            size = source.header["vocab_size"] and tokenizer.vocab_size
            sequences = iter(
                [np.concatenate([[], *source.ids(size or MAX_VOCAB_SIZE)]).astype(np.int64)]
            )
        elif not isinstance(source, File):
            rest = iter(checked_strings(cast(Any, source)))
            head = list(islice(rest, 1))
            source = chain(head, rest)
            sequences = None if all(isinstance(x, str | bytes) for x in head) else source
        if sequences is not None:
            while batch := [
                [END, *self._codes(ids)] for ids in islice(sequences, inputs.MAX_DOCUMENTS // 8)
            ]:
                starts = np.cumsum([0, *map(len, batch)])[:-1]
                yield Records([1], [], [], []), np.fromiter(chain(*batch), np.int64), starts
            return
        for records in documents(cast(Any, source), tokenizer, others=others):
            symbols = tokenizer.encode(
                [one_line(text, tokenizer) for text in records.texts]
            ).symbols
            symbols = symbols[symbols != tokenizer.eos].astype(np.int64)
            codes = np.where(symbols == tokenizer.unk, END, symbols - START)
            yield records, codes, (symbols == START).nonzero()[0]

    def _codes(self, phrase: Phrase) -> list[int]:
        if isinstance(phrase, (str, bytes)):
            ids = self.tokenizer.context(one_line(phrase, self.tokenizer))
            unk = self.tokenizer.unk
            return [END if token == unk else token + 1 for token in ids]
        checked = checked_ids(phrase, MAX_VOCAB_SIZE)
        return [
            token + 1 for token in (checked if isinstance(checked, tuple) else checked.tolist())
        ]

    def _phrase(self, phrase: Phrase) -> list[int]:
        if not (codes := self._codes(phrase)):
            raise ValueError(f"the phrase {phrase!r:.60} has no token")
        return codes

    def _ranked(
        self, codes: list[int], top: int, given: Phrase
    ) -> tuple[list[tuple[Any, int]], int]:
        """What follows, in the caller's terms, and the total of all the counts."""
        found, counts = self._search.following(codes)
        top = checked_int("top", top, 1, sys.maxsize)
        best = likeliest(counts.astype(np.float64), top) if len(found) else found
        tokens: list[Any] = [None if code == END else code - 1 for code in found[best].tolist()]
        if isinstance(given, str | bytes):
            labels = iter(self.tokenizer.labels([token for token in tokens if token is not None]))
            tokens = ["</s>" if token is None else next(labels) for token in tokens]
        return list(zip(tokens, counts[best].tolist())), int(counts.sum())

    def _occurrence(self, start: int, codes: list[int], around: int) -> Occurrence:
        search, stop = self._search, start + len(codes)
        before = search.read(start - around, start).tolist()
        after = search.read(stop, stop + around).tolist()
        before = before[len(before) - before[::-1].index(END) :] if END in before else before
        after = after[: after.index(END)] if END in after else after
        texts = (
            self.tokenizer.decode([code - 1 for code in own]) for own in (before, codes, after)
        )
        file = self._files[bisect_right(self._file_starts, start) - 1]
        return Occurrence(file, self._line(start), *texts)

    def _line(self, position: int) -> int:
        i = min(bisect_right(self._search.starts, position), self.n_parts) - 1
        starts, numbers = self._lines[i]
        return int(numbers[bisect_right(starts, position - self._search.starts[i]) - 1])

    def __reduce__(self) -> tuple[Any, ...]:
        """As its path and checksum."""
        return _reopened, (self._place,)

    def __repr__(self) -> str:
        return f"PhraseIndex({self.tokenizer}, tokens={self.tokens}, parts={self.n_parts})"


def _reopened(place: Place) -> PhraseIndex:
    with directory.reopen(place, INDEX) as stored:
        return PhraseIndex(stored)


def _sources(listed: Any) -> tuple[list[str | None], list[int]]:
    """Each input's name, and the position at which it begins."""
    names, starts = [], []
    for entry in listed if isinstance(listed, list) and listed else [None]:
        match entry:
            case [str() | None as name, int(start)]:
                names.append(name)
                starts.append(start)
            case _:
                raise ValueError(f"its sources must be names with positions, not {listed!r:.60}")
    return names, starts
