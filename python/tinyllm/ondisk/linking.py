"""Link a file's grams to their parents and suffixes, and adjust their counts, shard by shard.

Each gram is kept as its place. The parents of a shard's grams ascend, so they are simply read from
the order below. Their suffixes lie anywhere, so they are found by an exchange (see `job.py`):
`_link` asks for them, `_answer` finds them, and `_settle` puts the answers in order. The number of
times that a gram is asked for is its continuation count.
"""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np

from tinyllm.arrays.counts import checked_adjusted_counts, refuse
from tinyllm.arrays.grams import MAX_PARENTS, Grams, changes, place_of
from tinyllm.arrays.symbols import START
from tinyllm.common.array_types import Ints
from tinyllm.formats.counts_file import CountsFile
from tinyllm.lm import kneser_ney as kn
from tinyllm.ondisk.job import Files, Job, Routes, Shards, cuts_of, stretch_ends, unsorted

_NO_ROUTES = Routes(np.zeros((0, 1), np.int64))


class Sorted(NamedTuple):
    """The places of one order, and the first place of each shard."""

    places: Shards
    firsts: Ints

    def find(self, ascending: Ints) -> Ints:
        """The position of each of these places, or -1 for one that is absent."""
        positions = np.full(len(ascending), -1, np.int64)
        ends = stretch_ends(ascending, self.firsts)
        for i in np.diff(ends)[: len(self.firsts)].nonzero()[0].tolist():
            shard, wanted = self.places.files.get(i), ascending[ends[i] : ends[i + 1]]
            within = shard.searchsorted(wanted)
            is_there = shard.take(within, mode="clip") == wanted
            positions[ends[i] : ends[i + 1]] = np.where(is_there, within + self.places.cuts[i], -1)
        return positions


class LinkedOrder(NamedTuple):
    """One order's grams, with the exchange that found their suffixes, which estimation reuses.

    Grams that share a history are always in one shard. Order 1 is one shard, and begins with <s>.
    """

    grams: Sorted
    raw: Files  # the raw counts
    n_initial: int  # the number of grams that begin with <s>
    asked: Files  # the questions: the places of each shard's suffixes, sorted
    ranking: Files  # the argsort that sorted those
    suffixes: Files  # the answers: from each shard of the order below, positions within it
    routes: Routes  # of the questions

    def without_routes(self) -> LinkedOrder:
        """A copy that is small enough to send to a task, which needs only its own inbox."""
        return self._replace(routes=_NO_ROUTES)


class Adjusted(NamedTuple):
    """One order's adjusted counts, cut into the same shards as its places."""

    counts: Files
    counts_of_counts: dict[int, int]


def linked(file: CountsFile, job: Job) -> tuple[list[LinkedOrder], list[Adjusted]]:
    """The linked grams and the adjusted counts of every order, from order 1."""
    if max(file.sizes[:-1], default=0) >= MAX_PARENTS:
        raise ValueError(
            f"below the top order, a model can have at most {MAX_PARENTS - 1:,} grams of one "
            f"order: train with a lower order, or on less text"
        )
    orders, adjusted, suffix = [_unigrams(file, job)], [], None
    top = kn.counts_of_counts(orders[0].raw.get(0))
    for k in range(2, file.settings.n + 1):
        below = orders[-1]
        order, top = _order(file, job, k, [known.grams for known in orders], suffix)
        counts = job.files(f"adjusted{k - 1}", np.int64)
        answer = partial(_answer, file, k, below.without_routes(), order.without_routes(), counts)
        of_shards = job.map(answer, below.grams.places.numbers, order.routes.inboxes())
        adjusted.append(Adjusted(counts, _total(of_shards)))
        orders.append(order)
        order.asked.remove()
        if suffix:
            suffix.files.remove()
        if k < file.settings.n:
            suffix = job.shards(f"suffix{k}", np.int64, order.grams.places.cuts)
            settle = partial(
                _settle, order.ranking, order.suffixes, below.grams.places.cuts, suffix
            )
            job.map(settle, suffix.numbers, order.routes.back().inboxes())
    return orders, [*adjusted, Adjusted(orders[-1].raw, top)]  # the top order keeps raw counts


def _total(of_shards: Iterable[dict[int, int]]) -> dict[int, int]:
    """Add up the counts of counts of an order's shards."""
    total = sum(map(Counter, of_shards), Counter[int]())
    return {j: total[j] for j in (1, 2, 3, 4)}


def _unigrams(file: CountsFile, job: Job) -> LinkedOrder:
    """Write order 1 as one shard, with <s> in front. Unigrams ask for no suffixes."""
    grams = file.read(1, slice(0, file.sizes[0]))
    tokens = np.append([START], grams.columns[0])
    with file.blamed():
        refuse(grams, np.diff(tokens) <= 0, "is repeated or out of order")
    places = job.shards("places1", np.int64, cuts_of([len(tokens)]))
    raw = job.files("raw1", np.int32)
    places.files.put(0, place_of(np.zeros_like(tokens), tokens))
    raw.put(0, np.append([0], grams.counts))
    none = job.files("no suffixes", np.int32)
    return LinkedOrder(Sorted(places, np.zeros(1, np.int64)), raw, 1, none, none, none, _NO_ROUTES)


def _order(
    file: CountsFile, job: Job, k: int, lower: list[Sorted], suffix: Shards | None
) -> tuple[LinkedOrder, dict[int, int]]:
    """Write the shards of order k. Returns the order, and the counts of its raw counts."""
    places = job.shards(f"places{k}", np.int64, _family_cuts(file, k, job.rows))
    blank = LinkedOrder(
        grams=Sorted(places, firsts=np.empty(0, np.int64)),
        raw=job.files(f"raw{k}", np.int32),
        n_initial=0,
        asked=job.files(f"asked{k}", np.int64),
        ranking=job.files(f"ranking{k}", np.int32),
        suffixes=job.files(f"suffixes{k}", np.int32),
        routes=_NO_ROUTES,
    )
    results = job.map(partial(_link, file, lower, suffix, blank), places.numbers)
    firsts, initial, counts_of_counts, ends = zip(*results) if results else ((), (), (), ())
    order = blank._replace(
        grams=Sorted(places, np.array(firsts, np.int64)),
        n_initial=sum(initial),
        routes=Routes.of(ends, len(lower[-1].firsts)),
    )
    return order, _total(counts_of_counts)


def _family_cuts(file: CountsFile, k: int, rows: int) -> Ints:
    """Where to cut order k: after every `rows` grams, at the next gram with a new history."""
    cuts, size = [0], file.sizes[k - 1]
    while cuts[-1] < size:
        cut, reach = cuts[-1] + rows, 64
        while cut < size:
            histories = file.read(k, slice(cut - 1, min(cut + reach, size))).columns[:-1]
            differs = changes(histories)[:, 1:].any(0)
            if differs.any():
                cut += int(differs.argmax())
                break
            cut, reach = cut + reach, min(4 * reach, rows)
        cuts.append(min(cut, size))
    return np.array(cuts, np.int64)


def _link(
    file: CountsFile, lower: list[Sorted], suffix: Shards | None, order: LinkedOrder, i: int
) -> tuple[int, int, dict[int, int], Ints]:
    """Write shard i's places and raw counts, and ask for its suffixes.

    `suffix` has the position of the suffix of each gram of the order below, or is None if that is
    order 1. Returns the shard's first place, its number of grams that begin with <s>, the counts of
    its raw counts, and its row of `Routes`.
    """
    places = order.grams.places
    span = places.span(i)
    overlap = 1 if i else 0  # The gram before is read too, to check that the shards ascend.
    grams = file.read(len(lower) + 1, slice(span.start - overlap, span.stop))
    with file.blamed():
        parents = _parents(grams, lower)
        shard = place_of(parents, grams.columns[-1])
        refuse(grams, np.diff(shard, prepend=-1) <= 0, "is repeated or out of order")
    grams = grams.cut(slice(overlap, None))
    parents = parents[overlap:]
    shard = shard[overlap:]
    places.files.put(i, shard)
    order.raw.put(i, grams.counts)
    # A gram's suffix is its parent's suffix, followed by the same token.
    wanted = place_of(suffix.take(parents) if suffix else np.zeros_like(parents), grams.columns[-1])
    ranks = wanted.argsort()
    wanted = wanted.take(ranks)
    order.ranking.put(i, ranks)
    order.asked.put(i, wanted)
    n_initial = int(np.count_nonzero(grams.columns[0] == START))
    ends = stretch_ends(wanted, lower[-1].firsts)
    return int(shard[0]), n_initial, kn.counts_of_counts(grams.counts), ends


def _parents(grams: Grams, lower: list[Sorted]) -> Ints:
    """The position of each gram's parent, found by walking down the trie a symbol at a time."""
    differs = np.zeros(grams.size, bool)
    prefix = np.zeros(grams.size, np.int64)  # which of the distinct prefixes each gram has
    nodes: Ints = np.zeros(1, np.int64)  # the position of each of those, which is sought once
    for tokens, order in zip(grams.columns, lower):
        differs |= changes(tokens)
        heads = differs.nonzero()[0]
        wanted = place_of(nodes.take(prefix.take(heads)), tokens.take(heads))
        if (disordered := np.diff(wanted, prepend=-1) <= 0).any():
            refuse(Grams(grams.columns[:, heads], heads), disordered, "is repeated or out of order")
        nodes, prefix = order.find(wanted), differs.astype(np.int64).cumsum() - 1
        if nodes.min() < 0:
            refuse(grams, nodes.take(prefix) < 0, "lacks its prefix")
    return nodes.take(prefix)


def _answer(
    file: CountsFile,
    k: int,
    below: LinkedOrder,
    order: LinkedOrder,
    adjusted: Files,
    i: int,
    inbox: Ints,
) -> dict[int, int]:
    """Find the suffixes that shard i of order k - 1 is asked for, and write its adjusted counts.

    Returns the counts of those counts.
    """
    shard, raw = below.grams.places.files.get(i), below.raw.get(i)
    continuation = np.zeros(len(shard), np.int64)  # how many distinct symbols come before each

    def positions(wanted: Ints) -> Ints:
        within = shard.searchsorted(wanted)
        if (shard.take(within, mode="clip") != wanted).any():
            raise ValueError(f"a gram of order {k} lacks its suffix")
        np.add.at(continuation, within, 1)
        return within

    with file.blamed():
        order.suffixes.put(i, map(positions, order.asked.received(inbox)))
        n_initial = max(below.n_initial - int(below.grams.places.cuts[i]), 0)
        counts = checked_adjusted_counts(raw, continuation, n_initial)
    adjusted.put(i, counts)
    return kn.counts_of_counts(counts)


def _settle(
    ranking: Files, answers: Files, cuts: Ints, suffix: Shards, i: int, inbox: Ints
) -> None:
    """Write the position of each suffix of shard i, in the order of its grams."""
    # An answer counts from the start of the shard that gave it, and `cuts` has those starts.
    positions = answers.all_received(inbox) + cuts[:-1].repeat(np.diff(inbox).ravel())
    suffix.files.put(i, unsorted(positions, ranking.get(i)))
