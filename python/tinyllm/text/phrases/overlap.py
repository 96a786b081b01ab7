"""How much of each document an index has."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tinyllm.common.array_types import Floats, Ints, Mask
from tinyllm.text.phrases.search import Search
from tinyllm.text.phrases.suffix_sort import END


class Overlap(NamedTuple):
    """How much of each document an index has, as `PhraseIndex.overlap` gives it.

    `length` is the number of tokens in a row that make a match. The arrays have an entry for each
    document: `tokens` is its size, `longest` the size of its longest phrase that the index has, and
    `covered` the number of its tokens that lie in such phrases of `length` or more.
    """

    length: int
    tokens: Ints
    longest: Ints
    covered: Ints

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


def overlap_of(search: Search, codes: Ints, starts: Ints, length: int) -> Overlap:
    """The overlap of a batch of documents, each of which is led by an END at one of `starts`."""
    sizes = np.diff(starts, append=len(codes)) - 1
    lengths = search.match_lengths(np.append(codes, [END]))[:-1]
    positions = np.arange(len(codes))
    # A token is covered if a long enough match that begins at or before it reaches past it.
    reach = np.maximum.accumulate(np.where(lengths >= length, positions + lengths, 0))
    covered = np.add.reduceat(reach > positions, starts, dtype=np.int64)
    return Overlap(length, sizes, np.maximum.reduceat(lengths, starts), covered)


def joined_overlaps(batches: Sequence[Overlap], length: int) -> Overlap:
    none = np.empty(0, np.int64)
    columns = zip([none] * 3, *(batch[1:] for batch in batches))
    return Overlap(length, *map(np.concatenate, columns))
