"""How much of each document an index has."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from tinyllm.common.array_types import Floats, Ints, Mask

NO_DOCUMENT = "there is no document to check"  # "none matched" would pass for a clean result
MATCH_FIELDS = "match_text", "match_file", "match_line"  # the names of a `Match` in JSON


class Match(NamedTuple):
    """The longest passage that a document shares with an index, and where the index first has it.

    `text` is the passage as the tokenizer prepared it. `file` is None for documents that were given
    in Python. `line` numbers the line, record or document in which the passage begins, from 1.
    """

    text: str
    file: str | None
    line: int


class Overlap(NamedTuple):
    """How much of each document an index has, as `PhraseIndex.overlap` gives it.

    `length` is the number of tokens in a row that make a match. The arrays have an entry for each
    document: `tokens` is its size, `longest` the size of its longest phrase that the index has, and
    `covered` the number of its tokens that lie in such phrases of `length` or more. `matches` has
    the `Match` of each matched document, and None for the others.
    """

    length: int
    tokens: Ints
    longest: Ints
    covered: Ints
    matches: list[Match | None]

    @property
    def too_short(self) -> Mask:
        """Whether each document has fewer than `length` tokens, and so cannot match."""
        return self.tokens < self.length

    @property
    def matched(self) -> Mask:
        """Whether the index has `length` tokens in a row of each document."""
        return self.longest >= self.length

    @property
    def share(self) -> Floats:
        """The share of each document's tokens that are covered, or NaN if it is too short."""
        shares: Floats = np.where(self.too_short, np.nan, self.covered / np.maximum(self.tokens, 1))
        return shares

    def verdicts(self) -> list[str]:
        """The verdict on each document: "matched", "too_short", or else "clean"."""
        chosen = np.select([self.matched, self.too_short], ["matched", "too_short"], "clean")
        return [*chosen.tolist()]

    def totals(self) -> dict[str, int]:
        """The number of "documents", and how many of them have each verdict."""
        documents = len(self.tokens)
        matched, too_short = int(self.matched.sum()), int(self.too_short.sum())
        clean = documents - matched - too_short
        return {"documents": documents, "matched": matched, "clean": clean, "too_short": too_short}


def overlap_of(
    codes: Ints,
    starts: Ints,
    lengths: Ints,
    length: int,
    match_of: Callable[[tuple[int, ...]], Match],
) -> Overlap:
    """The overlap of a batch of documents, each of which is led by an END at one of `starts`.

    `lengths` has that of a match from each position, and `match_of` finds codes in the index.
    """
    stops = np.append(starts[1:], len(codes))
    longest = np.maximum.reduceat(lengths, starts).astype(np.int64)
    covered = np.zeros(len(starts), np.int64)
    matches: list[Match | None] = [None] * len(starts)
    match_of = cache(match_of)  # many documents may share one passage, such as a licence
    for i in (longest >= length).nonzero()[0].tolist():
        own = lengths[starts[i] : stops[i]]
        # A token is covered if a long enough match that begins at or before it reaches past it.
        positions = np.arange(len(own))
        reach = np.maximum.accumulate(np.where(own >= length, positions + own, 0))
        covered[i] = np.count_nonzero(reach > positions)
        first = starts[i] + own.argmax()
        matches[i] = match_of(tuple(codes[first : first + longest[i]].tolist()))
    return Overlap(length, stops - starts - 1, longest, covered, matches)


def joined_overlaps(batches: Sequence[Overlap], length: int) -> Overlap:
    none = np.empty(0, np.int64)
    columns = zip([none] * 3, *((x.tokens, x.longest, x.covered) for x in batches))
    tokens, longest, covered = map(np.concatenate, columns)
    matches = list(chain.from_iterable(batch.matches for batch in batches))
    return Overlap(length, tokens, longest, covered, matches)
