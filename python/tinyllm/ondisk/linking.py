"""Link a file's grams to their histories and suffixes, and adjust their counts, shard by shard.

Grams are kept as their `places`. A shard's histories lie side by side, but its suffixes lie
anywhere: it sorts their places, and each shard of the order below answers those that fall to it.
"""

from __future__ import annotations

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


class Sorted(NamedTuple):
    """The places of one order, and the first in each shard."""

    places: Shards
    firsts: Ints

    def find(self, ascending: Ints) -> Ints:
        """The position of each of these places, or -1."""
        found = np.full(len(ascending), -1, np.int64)
        ends = stretch_ends(ascending, self.firsts)
        for i in np.diff(ends)[: len(self.firsts)].nonzero()[0].tolist():
            own, wanted = self.places.files.get(i), ascending[ends[i] : ends[i + 1]]
            within = own.searchsorted(wanted)
            is_there = own.take(within, mode="clip") == wanted
            found[ends[i] : ends[i + 1]] = np.where(is_there, within + self.places.cuts[i], -1)
        return found


class LinkedOrder(NamedTuple):
    """One order. Its shards part no two grams that share a history. In order 1, <s> comes first."""

    grams: Sorted
    raw: Files
    n_initial: int  # grams that begin with <s>
    asked: Files  # the places of each shard's suffixes, sorted
    ranking: Files  # how it sorted them
    suffixes: Files  # for each shard of the order below, which of its grams it was asked for
    routes: Routes  # of the questions

    def without_routes(self) -> LinkedOrder:
        """For a task, which is sent only its own inbox."""
        return self._replace(routes=_NO_ROUTES)


class Adjusted(NamedTuple):
    counts: Files
    counts_of_counts: dict[int, int]


def linked(file: CountsFile, job: Job) -> tuple[list[LinkedOrder], list[Adjusted]]:
    """Both lists begin at order 1."""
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
        found = job.map(answer, below.grams.places.numbers, order.routes.inboxes())
        adjusted.append(Adjusted(counts, _total(found)))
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
    return orders, [*adjusted, Adjusted(orders[-1].raw, top)]


_NO_ROUTES = Routes(np.zeros((0, 1), np.int64))


def _total(found: Iterable[dict[int, int]]) -> dict[int, int]:
    total = sum(map(Counter, found), Counter[int]())
    return {j: total[j] for j in (1, 2, 3, 4)}


def _unigrams(file: CountsFile, job: Job) -> LinkedOrder:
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
    """It also gives the counts of its raw counts."""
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
    found = job.map(partial(_link, file, lower, suffix, blank), places.numbers)
    firsts, initial, counts_of_counts, ends = zip(*found) if found else ((), (), (), ())
    order = blank._replace(
        grams=Sorted(places, np.array(firsts, np.int64)),
        n_initial=sum(initial),
        routes=Routes.of(ends, len(lower[-1].firsts)),
    )
    return order, _total(counts_of_counts)


def _family_cuts(file: CountsFile, k: int, rows: int) -> Ints:
    """About every so many rows, at the next gram that has a new history."""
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
    """Write a shard's places, and ask for its suffixes. `suffix` has those of the order below."""
    places = order.grams.places
    span, overlap = places.span(i), min(i, 1)  # with the gram before it, to see that they ascend
    grams = file.read(len(lower) + 1, slice(span.start - overlap, span.stop))
    with file.blamed():
        parents = _parents(grams, lower)
        own = place_of(parents, grams.columns[-1])
        refuse(grams, np.diff(own, prepend=-1) <= 0, "is repeated or out of order")
    grams = grams.cut(slice(overlap, None))
    parents = parents[overlap:]
    own = own[overlap:]
    places.files.put(i, own)
    order.raw.put(i, grams.counts)
    # A gram's suffix is its parent's suffix, followed by the same token.
    wanted = place_of(suffix.take(parents) if suffix else np.zeros_like(parents), grams.columns[-1])
    ranks = wanted.argsort()
    wanted = wanted.take(ranks)
    order.ranking.put(i, ranks)
    order.asked.put(i, wanted)
    n_initial = int(np.count_nonzero(grams.columns[0] == START))
    ends = stretch_ends(wanted, lower[-1].firsts)
    return int(own[0]), n_initial, kn.counts_of_counts(grams.counts), ends


def _parents(grams: Grams, lower: list[Sorted]) -> Ints:
    """Down the trie, a symbol at a time. Each distinct prefix is looked for only once."""
    differs = np.zeros(grams.size, bool)
    prefix = np.zeros(grams.size, np.int64)
    nodes = np.zeros(1, np.int64)  # of each distinct prefix. `prefix` says which a gram has.
    for tokens, index in zip(grams.columns, lower):
        differs |= changes(tokens)
        heads = differs.nonzero()[0]
        wanted = place_of(nodes.take(prefix.take(heads)), tokens.take(heads))
        if (disordered := np.diff(wanted, prepend=-1) <= 0).any():
            refuse(Grams(grams.columns[:, heads], heads), disordered, "is repeated or out of order")
        nodes, prefix = index.find(wanted), differs.astype(np.int64).cumsum() - 1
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
    """For one shard of order k - 1: find the grams that are asked for, and count how often."""
    own, raw = below.grams.places.files.get(i), below.raw.get(i)
    before = np.zeros(len(own), np.int64)  # how many distinct symbols come before each

    def positions(wanted: Ints) -> Ints:
        found = own.searchsorted(wanted)
        if (own.take(found, mode="clip") != wanted).any():
            raise ValueError(f"a gram of order {k} lacks its suffix")
        np.add.at(before, found, 1)
        return found

    with file.blamed():
        order.suffixes.put(i, map(positions, order.asked.received(inbox)))
        n_initial = max(below.n_initial - int(below.grams.places.cuts[i]), 0)
        counts = checked_adjusted_counts(raw, before, n_initial)
    adjusted.put(i, counts)
    return kn.counts_of_counts(counts)


def _settle(
    ranking: Files, answers: Files, cuts: Ints, suffix: Shards, i: int, inbox: Ints
) -> None:
    """Put one shard's answers back in the order of its grams."""
    found = answers.all_received(inbox) + cuts[:-1].repeat(np.diff(inbox).ravel())
    suffix.files.put(i, unsorted(found, ranking.get(i)))
