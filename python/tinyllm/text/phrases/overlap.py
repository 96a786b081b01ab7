"""How much of each document an index has."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tinyllm.common.array_types import Floats, Ints, Mask
from tinyllm.text.phrases.search import Search
from tinyllm.text.phrases.suffix_sort import END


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
        shares: Floats = np.where(self.too_short, np.nan, self.covered / np.maximum(self.tokens, 1))
        return shares

    def verdicts(self) -> list[str]:
        chosen = np.select([self.matched, self.too_short], ["matched", "too_short"], "clean")
        return [*chosen.tolist()]

    def totals(self) -> dict[str, int]:
        documents = len(self.tokens)
        matched, too_short = int(self.matched.sum()), int(self.too_short.sum())
        clean = documents - matched - too_short
        return {"documents": documents, "matched": matched, "clean": clean, "too_short": too_short}


def overlap_of(search: Search, codes: Ints, starts: Ints, length: int) -> Overlap:
    """Each document is led by END, at one of the `starts`."""
    sizes = np.diff(starts, append=len(codes)) - 1
    lengths = search.match_lengths(np.append(codes, [END]))[:-1]
    places = np.arange(len(codes))
    reach = np.maximum.accumulate(np.where(lengths >= length, places + lengths, 0))
    covered = np.add.reduceat(reach > places, starts, dtype=np.int64)
    return Overlap(length, sizes, np.maximum.reduceat(lengths, starts), covered)


def joined_overlaps(batches: Sequence[Overlap], length: int) -> Overlap:
    none = np.empty(0, np.int64)
    columns = zip([none] * 3, *(batch[1:] for batch in batches))
    return Overlap(length, *map(np.concatenate, columns))
