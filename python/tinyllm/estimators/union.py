"""The grams of several models in one trie, and each model's probabilities of all of them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tinyllm.arrays.grams import changes, parents_of, place_of, sorted_values, tally, tokens_of
from tinyllm.arrays.symbols import START, UNK
from tinyllm.arrays.tables import Tables, reporting_damage
from tinyllm.arrays.trie import (
    ABSENT,
    ROOT,
    START_NODE,
    Trie,
    extended,
    first_gram,
)
from tinyllm.common.array_types import Floats, Ints
from tinyllm.parallel import for_each, spans


class Part(NamedTuple):
    tables: Tables
    ids: Ints  # in the joint vocabulary, of each of its own


class _Lower(NamedTuple):
    """What one part makes of one order of the union. The next order is worked out from it."""

    p: Floats  # of each gram
    totals: Floats  # Z of each history, one order lower
    read_as: Ints  # each gram's node once the words that the part lacks are <unk>, or ABSENT


class Union:
    """Every token is a unigram, and every gram has its suffix, even if no part has it.

    suffix[k]    the node, one order lower, of each gram without its first symbol
    nodes[i][k]  the node that each of part i's own has become
    """

    def __init__(self, parts: Sequence[Part], vocab_size: int) -> None:
        self.parts, self.vocab_size = parts, vocab_size
        unigrams = np.arange(START, vocab_size)[None]
        with reporting_damage(*(part.tables for part in parts)):
            self._join({1: unigrams})
            if missing := self._missing_suffixes():
                self._join({1: unigrams, **missing})

    def _join(self, extra: dict[int, Ints]) -> None:
        """The parts' grams, and for some orders these too, one in each column."""
        room = [0] * max(part.tables.order for part in self.parts)
        for k, size in [pair for part in self.parts for pair in enumerate(part.tables.sizes)]:
            room[k] += size
        self.trie = Trie.rooted(self.vocab_size, room)
        self.suffix = [np.zeros(2, np.int32)]
        self.nodes: list[list[Ints]] = [[np.array([ABSENT, ROOT])] for _ in self.parts]
        for k in range(1, len(room) + 1):
            grams = extra.get(k, np.empty((k, 0), np.int64))
            listed = [self._places(i, k) for i in range(len(self.parts))]
            listed.append(place_of(self.trie.find(grams[:-1]), grams[-1]))
            cuts = np.cumsum(list(map(len, listed)))[:-1]
            ranking, places = sorted_values(np.concatenate(listed))
            del listed
            is_new, became = changes(places), np.empty(len(places), np.int32)
            became[ranking] = is_new.cumsum(dtype=np.int32)
            for nodes, own in zip(self.nodes, np.split(became, cuts)):
                nodes.append(np.insert(own, 0, ABSENT))
            places = places[is_new]
            del ranking, became
            self._add_order(parents_of(places).astype(np.int32), tokens_of(places))

    def _places(self, i: int, k: int) -> Ints:
        """The place in the union of each of a part's grams."""
        tables, ids = self.parts[i].tables, np.append(self.parts[i].ids, [START])
        size = tables.trie.starts[k + 1] - tables.trie.starts[k] if k <= tables.order else 1
        places = np.empty(size, np.int64)

        def fill(span: slice) -> None:
            parents, tokens = tables.listed_trie().links(k, span)
            places[span] = place_of(self.nodes[i][k - 1][parents], ids[tokens])

        for_each(fill, spans(1, size))
        return places[1:]

    def _add_order(self, parents: Ints, tokens: Ints) -> None:
        trie, k = self.trie, self.trie.order + 1
        suffix = np.full(len(parents) + 1, ROOT, np.int32)

        def link(span: slice) -> None:
            # A gram's suffix is its parent's suffix, followed by the same token.
            keys = trie.keys[k - 2].take(self.suffix[k - 1].take(parents[span]))
            rows = trie.rows(k - 1, extended(keys, tokens[span], trie.multiplier))
            suffix[1:][span] = np.maximum(rows - trie.starts[k - 1], ABSENT)

        if k > 1:
            for_each(link, spans(0, len(parents)))
        suffix[ABSENT] = ABSENT
        self.suffix.append(suffix)
        trie.add_order(parents, tokens)

    def _missing_suffixes(self) -> dict[int, Ints]:
        """By order. Files that other toolkits have pruned lack some, and then those of those."""
        missing: dict[int, Ints] = {}
        for k in range(self.trie.order, 2, -1):
            grams = [missing.get(k, np.empty((k, 0), np.int32))]
            for span in spans(1, self.trie.size(k)):
                if (lacking := self.suffix[k][span] == ABSENT).any():
                    grams.append(self.trie.columns(k, span)[:, lacking])
            suffixes = np.concatenate(grams, axis=1)[1:]
            if (absent := self.trie.find(suffixes) == ABSENT).any():
                missing[k - 1] = tally(suffixes[:, absent]).columns
        return missing

    def probabilities(self, i: int) -> Iterator[Floats]:
        """For orders 1, 2, ...: the p that part i gives to each node, over the joint vocabulary.

        The part reads each of the L words that it lacks as <unk>. It shares the probability of
        <unk> equally among <unk> and those words. Files are rounded, and some were never
        normalised, so p is also divided by Z(h), the sum of all that the part gives after h.
        """
        tables, ids = self.parts[i]
        read_as = np.full(self.vocab_size, UNK)  # only a learned vocabulary can lack a word
        read_as[ids] = ids
        stands_for = np.bincount(read_as, minlength=self.vocab_size)  # L + 1 for <unk>
        own = np.zeros(self.vocab_size)
        own[ids] = tables.unigrams()
        total = _checked(own.sum(keepdims=True))
        below = _Lower(
            p=np.append(np.zeros(first_gram(1)), (own / total)[read_as] / stands_for[read_as]),
            totals=np.append(1.0, total),
            read_as=np.append([ABSENT, START_NODE], read_as + first_gram(1)),
        )
        yield below.p
        for k in range(2, self.trie.order + 1):
            below = self._next_order(i, k, below, read_as, stands_for)
            yield below.p

    def _next_order(self, i: int, k: int, below: _Lower, read_as: Ints, stands_for: Ints) -> _Lower:
        """What `below` has for order k - 1, for order k. The last two are indexed by token."""
        trie, tables, nodes = self.trie, self.parts[i].tables, self.nodes[i]
        stored = np.full(trie.size(k), -1.0)  # for a gram that the part lacks
        scale = below.totals.take(self.suffix[k - 1])  # gamma(h) Z(h'), for the lower order's p
        if k <= tables.order:
            first, middle, stop = tables.trie.starts[k - 1 : k + 2]
            stored[nodes[k][1:]] = tables.probs.at(slice(middle + 1, stop))
            scale[nodes[k - 1]] *= tables.gammas.at(slice(first, middle))
        misread = (below.read_as != np.arange(len(scale))) & (below.read_as != ABSENT)
        scale[misread] = scale.take(below.read_as[misread])
        p, grams_read_as = np.zeros(trie.size(k)), np.zeros(trie.size(k), np.int32)

        def fill(grams: slice) -> None:
            parents, tokens = trie.links(k, grams)
            own_tokens = read_as.take(tokens)
            own_grams = self._moved(
                k, grams, parents, below.read_as.take(parents), own_tokens, tokens
            )
            listed, lower = stored.take(own_grams), below.p.take(self.suffix[k][grams])
            shared = listed / stands_for.take(own_tokens)
            p[grams] = np.where(listed < 0, scale.take(parents) * lower, shared)
            grams_read_as[grams] = own_grams
            # Z(h) adds up the part's own tokens, among which <unk> is all that it stands for.
            weights, eldest = stands_for.take(tokens), changes(parents)
            history = eldest.astype(np.int64).cumsum() - 1
            unlisted = np.maximum(1 - np.bincount(history, weights * lower), 0)
            families = parents[eldest]
            scale[families] = np.bincount(history, weights * p[grams]) + scale[families] * unlisted

        def normalise(grams: slice) -> None:
            p[grams] /= _checked(totals.take(trie.parents(k, grams)))

        for_each(fill, trie.families(k))
        totals = scale  # which was Z already, for a history that nothing follows
        totals[misread] = totals.take(below.read_as[misread])
        for_each(normalise, spans(1, trie.size(k)))
        return _Lower(p, totals, grams_read_as)

    def _moved(
        self, k: int, grams: slice, parents: Ints, new_parents: Ints, new_tokens: Ints, tokens: Ints
    ) -> Ints:
        """The node of each of these grams once it has a new parent and token, or ABSENT."""
        trie = self.trie
        has_moved = (new_parents != parents) | (new_tokens != tokens)
        nodes: Ints = np.where(has_moved, ABSENT, np.arange(grams.start, grams.stop))
        sought = (has_moved & (new_parents != ABSENT)).nonzero()[0]
        keys = extended(trie.keys[k - 1][new_parents[sought]], new_tokens[sought], trie.multiplier)
        nodes[sought] = np.maximum(trie.rows(k, keys) - trie.starts[k], ABSENT)
        return nodes


def _checked(totals: Floats) -> Floats:
    if not ((totals > 0) & (totals < np.inf)).all():
        raise ValueError("after some history, a model gives every token a probability of 0")
    return totals
