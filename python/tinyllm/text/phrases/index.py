"""PhraseIndex: count and find phrases of any length, as infini-gram does (Liu and others, 2024)."""

import os
import sys
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinyllm.arrays.sampling import likeliest
from tinyllm.common.arguments import checked_int
from tinyllm.common.memory import Budget
from tinyllm.files.checksums import CONFIG_FILE
from tinyllm.files.errors import StrPath, blame
from tinyllm.files.inputs import File
from tinyllm.files.records import Records
from tinyllm.formats import directory
from tinyllm.formats.directory import INDEX, Directory
from tinyllm.formats.guards import replacing_model
from tinyllm.parallel import max_threads
from tinyllm.text.corpus import Corpus, paths_of
from tinyllm.text.loading import stored_tokenizer, tokenizer_paths
from tinyllm.text.phrases.building import index_tokenizer, write_index
from tinyllm.text.phrases.decontaminating import decontaminate
from tinyllm.text.phrases.documents import Coded, Coder, Contents, Documents, Phrase, read_source
from tinyllm.text.phrases.file import open_parts
from tinyllm.text.phrases.matching import Matcher
from tinyllm.text.phrases.overlap import Match, Overlap, joined_overlaps, overlap_of
from tinyllm.text.phrases.search import ANYWHERE, Anchors, Search
from tinyllm.text.phrases.suffix_sort import END
from tinyllm.text.tokenizer.base import Options


class Occurrence(NamedTuple):
    """One occurrence of a phrase, as `PhraseIndex.find` gives it.

    `file` is its file's path, or None for documents given in Python. `line` numbers the line, row
    or document in which it begins, from 1. `before`, `phrase` and `after` are decoded from the
    index's tokens, so they show the text as it was prepared, lower-cased for example.
    """

    file: str | None
    line: int
    before: str
    phrase: str
    after: str


class PhraseIndex:
    """An index on disk of some documents, to count and find phrases of any length in them.

    Make one with `build`, or `open` one. An argument `phrase` is a string, which is prepared as the
    documents were, or a list of ids. A match may cross a line break, but never leaves its document.
    Among words, "<s>" before a phrase and "</s>" after it stand for the two ends of a document.
    The index has `tokens` tokens in `n_parts` parts, takes `n_bytes`, and keeps its `tokenizer`.
    """

    def __init__(self, stored: Directory) -> None:
        """Map the index in an opened directory. `build` and `open` call this."""
        self.tokenizer, self._location = stored_tokenizer(stored), stored.place
        self._paths = directory.model_files(stored.folder)
        parts, self._lines = zip(*open_parts(stored.file(directory.INDEX_FILE)))
        self._search = Search(list(parts), stored.vocab_size)
        self._matcher = Matcher(self._search)
        unk = self.tokenizer.unk
        self._coder = Coder(self.tokenizer, unk is not None and self._search.occurs([unk + 1]))
        with blame(stored.folder / CONFIG_FILE):
            self._files, self._file_starts = _sources(stored.config.get("sources"))
        self.tokens = sum(len(part.arrays.low) for part in parts)
        self.n_bytes, self.n_parts = stored.n_bytes, len(parts)

    @classmethod
    def build(
        cls,
        texts: Documents,
        folder: StrPath,
        tokenizer: Any = "letters",
        *,
        whole_files: bool = True,
        lowercase: bool = False,
        strip_punctuation: bool = False,
        memory: int | str | None = None,
    ) -> PhraseIndex:
        """Index `texts` into the directory `folder`, and open it. An index there is replaced.

        `texts` is an iterable of documents, or a `Corpus`. A plain file is one document, so a
        phrase may cross its line ends. With `whole_files=False`, each line is a document.

        The default tokenizer ignores case, punctuation and symbols; "words" is exact. It may be any
        that `TextLM.train` takes, or a model's `.tokenizer` without a `clean=` function, or "ids"
        if each document is a list of ids. `lowercase` and `strip_punctuation` apply to the
        documents and to every later query.

        `memory` is a budget in bytes, or a size such as "2G". It is half of the machine's by
        default. A smaller one gives more parts and slower queries, but the same answers.
        """
        corpus = texts if isinstance(texts, Corpus) else None
        options = Options(bool(lowercase), bool(strip_punctuation))
        chosen = index_tokenizer(tokenizer, options, corpus)
        sources = [*paths_of(corpus), *tokenizer_paths(tokenizer)]
        with replacing_model(folder, with_counts=False, sources=sources, arch=INDEX) as staging:
            budget = Budget.of(memory, staging)
            with max_threads(budget.threads):
                write_index(staging, texts, chosen, whole_files, budget)
        return cls.open(folder, verify=False)

    @classmethod
    def open(cls, folder: StrPath, *, verify: bool = True) -> PhraseIndex:
        """Open the index in `folder` by memory map. `verify` first checks the files' checksums."""
        folder = directory.model_directory(folder) or folder
        with directory.open_directory(folder, verify, INDEX) as stored:
            return cls(stored)

    def count(self, phrase: Phrase) -> int:
        """How often the phrase occurs. Occurrences may overlap: "a a" is twice in "a a a"."""
        codes = self._phrase(phrase)
        return 0 if END in codes else self._search.count(codes, self._coder.anchors(phrase))

    def find(self, phrase: Phrase, limit: int = 10, *, around: int = 8) -> list[Occurrence]:
        """The phrase's first `limit` occurrences, with up to `around` tokens on each side."""
        codes = self._phrase(phrase)
        limit = checked_int("limit", limit, 0, sys.maxsize // 2)
        around = checked_int("around", around, 0, sys.maxsize // 2)
        anchors = self._coder.anchors(phrase)
        starts = [] if END in codes else self._search.earliest(codes, limit, anchors)
        return [self._occurrence(start, codes, around) for start in starts]

    def following(self, phrase: Phrase, top: int = 10) -> list[tuple[Any, int]]:
        """The `top` tokens that most often follow the phrase, each with its count.

        After a string they are text, and a document's end is "</s>". After a list of ids they are
        ids, and a document's end is None.
        """
        anchors = self._coder.anchors(phrase)
        codes = self._coder.phrase(phrase) if anchors.opens else self._phrase(phrase)
        return (
            [] if END in codes or anchors.closes else self._ranked(codes, anchors, top, phrase)[0]
        )

    def predict(self, prompt: Phrase = "", top: int = 10) -> list[tuple[Any, float]]:
        """The `top` likeliest tokens after a `prompt` of text or ids, with their probabilities.

        This is the infinity-gram: the counts of `following`, as shares of their total, for the
        longest ending of the prompt that occurs. If none does, all tokens of the index count.
        """
        codes, anchors = self._coder.phrase(prompt), self._coder.anchors(prompt)
        if anchors.closes:  # what comes next is the start of another document
            codes, anchors = [], Anchors(opens=True)
        total = 0
        if anchors.opens and END not in codes:
            ranked, total = self._ranked(codes, anchors, top, prompt)
        if not total:
            codes = _after_last_end(codes)
            ending = codes[len(codes) - self._search.longest_ending(codes) :]
            ranked, total = self._ranked(ending, ANYWHERE, top, prompt)
        return [(token, count / total) for token, count in ranked]

    def overlap(self, texts: Documents, length: int = 13, *, whole_files: bool = False) -> Overlap:
        """Measure how much of each document the index has, as when checking a test set for leaks.

        `texts` is strings, lists of ids or a `Corpus`. A document is matched if the index has
        `length` of its tokens in a row. In a plain file each line is a document, unless
        `whole_files` makes the file one. The result's `matches` say what was found, and where.
        """
        length = checked_int("length", length, 1, sys.maxsize)
        sources = texts.files if isinstance(texts, Corpus) else [texts]
        found = [own for source in sources for _, own in self.overlaps(source, length, whole_files)]
        return joined_overlaps(found, length)

    def overlaps(
        self, source: File | Documents, length: int, whole_files: bool, others: Sequence[str] = ()
    ) -> Iterator[tuple[Records, Overlap]]:
        """Yield each batch of documents with its `Overlap`, so that results need not be held.

        `source` is one of a corpus's `files`, or an iterable of documents. `length` and
        `whole_files` are as for `overlap`. `others` names more columns of Parquet to read.
        """
        contents = read_source(source, self.tokenizer, whole_files, learn=False, others=others)
        return self._matched(contents, length, least=1)

    def decontaminate(
        self,
        corpus: Corpus,
        out: StrPath,
        length: int = 13,
        *,
        rejected: StrPath | None = None,
        whole_files: bool = False,
    ) -> dict[str, int]:
        """Write `corpus` to `out`, without the documents that `overlap` would call matched.

        Those go to `rejected`, if that is given, and a record there gains its `Match` as the fields
        "match_text", "match_file" and "match_line". The outputs are as for `filter_corpus`.

        Returns the numbers of "documents", "kept" and "rejected", and how many have each verdict.
        "index_too_short" is how many of the "index_documents" have fewer than `length` tokens, and
        so cannot be found.
        """
        length = checked_int("length", length, 1, sys.maxsize)

        def judge(file: File, lenient: bool) -> Iterator[tuple[Records, Overlap]]:
            how: dict[str, Any] = {"learn": False, "lenient": lenient, "others": None}
            contents = read_source(file, self.tokenizer, whole_files, **how)
            return self._matched(contents, length, least=length)

        counts = decontaminate(judge, corpus, out, rejected, self._paths)
        sizes = self._search.document_sizes()
        too_short = int(np.count_nonzero(sizes < length))
        return {**counts, "index_documents": len(sizes), "index_too_short": too_short}

    def _matched(
        self, contents: Contents, length: int, least: int
    ) -> Iterator[tuple[Records, Overlap]]:
        """As `overlaps`, but a document's longest match may be missed if it is below `least`."""

        def of_batch(batch: Coded) -> tuple[Records, Overlap]:
            records, codes, starts = batch
            lengths = self._matcher.lengths(np.append(codes, np.int32(END)), least)[:-1]
            return records, overlap_of(codes, starts, lengths, length, self._match)

        return self._coder.map(of_batch, contents)

    def _phrase(self, phrase: Phrase) -> list[int]:
        if not (codes := self._coder.phrase(phrase)):
            raise ValueError(f"the phrase {phrase!r:.60} has no token")
        return codes

    def _ranked(
        self, codes: list[int], anchors: Anchors, top: int, given: Phrase
    ) -> tuple[list[tuple[Any, int]], int]:
        """The `top` tokens after the codes, as text or ids like `given`, and the total count."""
        found, counts = self._search.following(codes, anchors)
        top = checked_int("top", top, 1, sys.maxsize)
        best = likeliest(counts.astype(np.float64), top) if len(found) else found
        tokens: list[Any] = [None if code == END else code - 1 for code in found[best].tolist()]
        if isinstance(given, str | bytes):
            labels = iter(self.tokenizer.labels([token for token in tokens if token is not None]))
            tokens = ["</s>" if token is None else next(labels) for token in tokens]
        return list(zip(tokens, counts[best].tolist())), int(counts.sum())

    def _occurrence(self, start: int, codes: list[int], around: int) -> Occurrence:
        search, stop = self._search, start + len(codes)
        before = _after_last_end(search.read(start - around, start).tolist())
        after = search.read(stop, stop + around).tolist()
        after = after[: after.index(END)] if END in after else after
        texts = (
            self.tokenizer.decode([code - 1 for code in own]) for own in (before, codes, after)
        )
        return Occurrence(*self._source(start), *texts)

    def _match(self, codes: tuple[int, ...]) -> Match:
        (start,) = self._search.earliest(codes, 1)
        file, line = self._source(start)
        if file is not None:  # a file's name need not be UTF-8, but the outputs must
            file = os.fsencode(file).decode(errors="backslashreplace")
        return Match(self.tokenizer.decode([code - 1 for code in codes]), file, line)

    def _source(self, position: int) -> tuple[str | None, int]:
        """The file, and the number of its line or record, at this position of the whole text."""
        file = self._files[bisect_right(self._file_starts, position) - 1]
        i = min(bisect_right(self._search.starts, position), self.n_parts) - 1
        starts, numbers = self._lines[i]
        return file, int(numbers[bisect_right(starts.data, position - self._search.starts[i]) - 1])

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as a path and a checksum, so that processes share the file."""
        return directory.reopened, (self._location, type(self))

    def __repr__(self) -> str:
        return f"PhraseIndex({self.tokenizer}, tokens={self.tokens}, parts={self.n_parts})"


def _after_last_end(codes: list[int]) -> list[int]:
    return codes[len(codes) - codes[::-1].index(END) :] if END in codes else codes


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
