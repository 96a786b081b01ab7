"""Estimate, and perhaps prune, a model in shards. The numbers are those that memory would give.

The orders are estimated from 1 up. Each gram needs the probability of its suffix, so the exchange
of `linking.py` is answered again: `_lend` sends probabilities in place of positions, and
`_interpolate` collects them.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from tinyllm.arrays.estimation import Take, discounting, estimated_discounts, interpolate_pruned
from tinyllm.arrays.grams import changes, links_of, parents_of, place_of
from tinyllm.arrays.symbols import START
from tinyllm.arrays.tables import Discounts
from tinyllm.common.array_types import Floats, Ints, Mask
from tinyllm.formats.counts_file import CountsFile
from tinyllm.lm import kneser_ney as kn
from tinyllm.ondisk.job import Files, Job, Shards, cuts_of, unsorted
from tinyllm.ondisk.linking import LinkedOrder, linked
from tinyllm.parallel import spans


class ShardedOrder(NamedTuple):
    """One order's grams and their values. The gammas may be cut differently from the rest."""

    places: Shards
    probs: Shards
    gammas: Shards | None  # None at the top order

    @property
    def values(self) -> list[Shards]:
        return [self.probs, self.gammas] if self.gammas else [self.probs]


class ShardedModel(NamedTuple):
    """Tables in shards. `orders` begins at order 1, which begins with <s>."""

    vocab_size: int
    root_gamma: float
    orders: list[ShardedOrder]
    estimated: list[Discounts | None]

    @property
    def sizes(self) -> list[int]:
        """The number of grams of each order, without <s>."""
        unigrams, *longer = (order.places.size for order in self.orders)
        return [unigrams - 1, *longer]

    @property
    def unseen(self) -> float:
        """The probability of a token that is no unigram."""
        return self.root_gamma * (1 / self.vocab_size)

    def grams(self, k: int, span: slice) -> tuple[Ints, Floats, Floats | None]:
        """Some grams of order k, one in each column, with their probabilities and gammas."""
        places, probs, gammas = self.orders[k - 1]
        columns = np.empty((k, span.stop - span.start), np.int32)
        parents, columns[-1] = links_of(places.read(span))
        for j in reversed(range(k - 1)):
            parents, columns[j] = links_of(self.orders[j].places.take(parents))
        return columns, probs.read(span), gammas.read(span) if gammas else None


class Pruning(NamedTuple):
    """Which grams and tokens survive pruning by count."""

    limits: list[int]  # for each order, the count that a gram must exceed
    unigrams: Mask  # which unigrams are kept, not counting <s>
    tokens: Ints  # the tokens that stay in the vocabulary


class _Discounting(NamedTuple):
    """What one order's grams give up to the order below."""

    adjusted: Files
    take: Take
    limit: int | None  # a gram seen no more often than this is pruned


def estimate(file: CountsFile, job: Job, pruning: Pruning | None) -> ShardedModel:
    """Estimate Kneser-Ney from a file of counts, leaving the tables in the job's folder."""
    orders, adjusted = linked(file, job)
    estimated = [estimated_discounts(n, file.settings.discount) for _, n in adjusted]
    takes = [discounting(discounts or kn.FALLBACK_DISCOUNTS) for discounts in estimated]
    vocab_size = len(pruning.tokens) if pruning else file.settings.vocab_size
    probs = [
        job.shards(f"p{k}", float, order.grams.places.cuts) for k, order in enumerate(orders, 1)
    ]

    counts = adjusted[0].counts.get(0)[1:]  # Order 1 is one shard, and its <s> has no count.
    history = np.zeros(len(counts), np.int64)
    uniform = np.full(len(counts), 1 / vocab_size)
    kept = pruning.unigrams if pruning else None
    p, (root_gamma,) = interpolate_pruned(counts, takes[0], kept, history, uniform)
    probs[0].files.put(0, np.append(0.0, p))

    gammas: list[Shards | None] = []
    for k, order in enumerate(orders[1:], 2):
        below, lent = probs[k - 2], job.files(f"lent{k}", float)
        job.map(partial(_lend, below.files, order.suffixes, lent), below.numbers)
        # A shard writes the gammas from its first history up to the next shard's.
        cuts = np.concatenate([[0], parents_of(order.grams.firsts[1:]), [below.size]])
        gammas_below = job.shards(f"gamma{k - 1}", float, cuts)
        gammas.append(gammas_below)
        if not order.grams.places.size:
            gammas_below.files.put(
                0, _gammas(gammas_below.span(0), np.empty(0, np.int64), np.empty(0))
            )
        limit = pruning.limits[k - 1] if pruning else None
        rule = _Discounting(adjusted[k - 1].counts, takes[k - 1], limit)
        task = partial(
            _interpolate, order.without_routes(), rule, lent, probs[k - 1].files, gammas_below
        )
        job.map(task, order.grams.places.numbers, order.routes.back().inboxes())
        for used in lent, order.suffixes, order.ranking:
            used.remove()
    for used, _ in adjusted[:-1]:  # The top order's are its raw counts, which pruning needs.
        used.remove()
    sharded = list(
        map(ShardedOrder, [order.grams.places for order in orders], probs, [*gammas, None])
    )
    if pruning:
        sharded = list(_pruned(sharded, orders, pruning, file.settings.vocab_size, job))
    for order in orders:
        order.raw.remove()
    return ShardedModel(vocab_size, float(root_gamma), sharded, estimated)


def _lend(probs: Files, asked_for: Files, lent: Files, i: int) -> None:
    """Answer with the probability of each gram that shard i was asked for as a suffix."""
    lent.put(i, map(probs.get(i).take, asked_for.blocks(i)))


def _interpolate(
    order: LinkedOrder,
    rule: _Discounting,
    lent: Files,
    probs: Files,
    gammas: Shards,
    i: int,
    inbox: Ints,
) -> None:
    """Write the probabilities of shard i, and the gammas of its histories in the order below."""
    parents = parents_of(order.grams.places.files.get(i))
    opens_history = changes(parents)
    p_lower = unsorted(lent.all_received(inbox), order.ranking.get(i))
    kept = None if rule.limit is None else order.raw.get(i) > rule.limit
    history = opens_history.astype(np.int64).cumsum() - 1
    p, gamma = interpolate_pruned(rule.adjusted.get(i), rule.take, kept, history, p_lower)
    probs.put(i, p)
    gammas.files.put(i, _gammas(gammas.span(i), parents.take(opens_history.nonzero()[0]), gamma))


def _gammas(nodes: slice, histories: Ints, gamma: Floats) -> Iterator[Floats]:
    """The gamma of each of `nodes`, in blocks. It is 1 for a node that is not in `histories`."""
    for span in spans(nodes.start, nodes.stop):
        first, stop = histories.searchsorted([span.start, span.stop])
        values = np.ones(span.stop - span.start)
        values[histories[first:stop] - span.start] = gamma[first:stop]
        yield values


def _pruned(
    sharded: list[ShardedOrder],
    orders: list[LinkedOrder],
    pruning: Pruning,
    vocab_size: int,
    job: Job,
) -> Iterator[ShardedOrder]:
    """Each order with only its kept grams, and with its parents and tokens numbered afresh."""
    new_ids, new_parents = job.files("ids", np.int32), None
    ids = np.full(vocab_size + 1, START)  # the last entry is what START indexes
    ids[pruning.tokens] = np.arange(len(pruning.tokens))
    new_ids.put(0, ids)
    for k, (old, order) in enumerate(zip(sharded, orders), 1):
        keep = partial(
            _kept, order.raw, pruning.limits[k - 1], pruning.unigrams if k == 1 else None
        )
        cuts = cuts_of(job.map(partial(_count_kept, keep), old.places.numbers))
        places = job.shards(f"kept{k}", np.int64, cuts)
        probs = job.shards(f"kept p{k}", float, cuts)
        new = ShardedOrder(
            places, probs, job.shards(f"kept gamma{k}", float, cuts) if old.gammas else None
        )
        new_nodes = job.shards(f"new{k}", np.int64, old.places.cuts)
        job.map(partial(_compact, old, new, keep, new_ids, new_parents, new_nodes), places.numbers)
        for used in filter(None, [*old, new_parents]):
            used.files.remove()
        new_parents = new_nodes
        yield new


def _kept(raw: Files, limit: int, unigrams: Mask | None, i: int) -> Mask:
    """Which grams of shard i are kept. `unigrams` is given only for order 1, where <s> stays."""
    return raw.get(i) > limit if unigrams is None else np.append(True, unigrams)


def _count_kept(keep: partial[Mask], i: int) -> int:
    return int(np.count_nonzero(keep(i)))


def _compact(
    old: ShardedOrder,
    new: ShardedOrder,
    keep: partial[Mask],
    new_ids: Files,
    new_parents: Shards | None,
    new_nodes: Shards,
    i: int,
) -> None:
    """Copy the kept grams of shard i, and write their new positions for the order above."""
    kept = keep(i)
    parents, tokens = links_of(old.places.files.get(i)[kept])
    parents = new_parents.take(parents) if new_parents else parents
    new.places.files.put(i, place_of(parents, new_ids.get(0)[tokens]))
    new.probs.files.put(i, old.probs.files.get(i)[kept])
    if old.gammas and new.gammas:
        new.gammas.files.put(i, old.gammas.read(old.places.span(i))[kept])
        new_nodes.files.put(i, kept.astype(np.int64).cumsum() + (new.places.cuts[i] - 1))
