"""The grams of several models in one trie, and each model's probabilities of all of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tinyllm.arrays.grams import changes, sorted_values, tally
from tinyllm.arrays.places import parents_of, place_of, tokens_of
from tinyllm.arrays.tables import Tables
from tinyllm.arrays.trie import ABSENT, ROOT, Trie, extended, first_gram, reporting_damage
from tinyllm.lm.kneser_ney import START, Floats, Ints
from tinyllm.parallel import for_each, spans


class Part(NamedTuple):
    tables: Tables
    ids: Ints  # in the joint vocabulary, of each of its own


class Union:
    """Every token is a unigram, and every gram has its suffix, even if no part has it.

    suffix[k]    the node, one order lower, of each gram without its first symbol
    nodes[i][k]  the node that each of part i's own has become
    """

    def __init__(self, parts: Sequence[Part], vocab_size: int) -> None:
        self.parts, self.vocab_size = parts, vocab_size
        unigrams = np.arange(START, vocab_size)[None]
        self._join({1: unigrams})
        if missing := self._missing_suffixes():
            self._join({1: unigrams, **missing})

    @reporting_damage()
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
            self._add_level(parents_of(places).astype(np.int32), tokens_of(places))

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

    def _add_level(self, parents: Ints, tokens: Ints) -> None:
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
        trie.add_level(parents, tokens)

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
        """For orders 1, 2, ...: part i's p of each node. It gives 0 to the tokens that it lacks.

        Files are rounded, and some were never normalised. So p is divided by Z(h), the sum of what
        the part gives to all tokens after the history.
        """
        tables, ids = self.parts[i]
        p = np.zeros(self.trie.size(1))
        p[ids + first_gram(1)] = tables.distribution(())
        totals = np.array([1.0, p.sum()])
        p /= _checked(totals[ROOT:])
        yield p
        for k in range(2, self.trie.order + 1):
            p, totals = self._next_order(i, k, p, totals)
            yield p

    def _next_order(self, i: int, k: int, below: Floats, totals: Floats) -> tuple[Floats, Floats]:
        """From p of order k - 1 and Z of its histories, the same for order k."""
        tables, nodes = self.parts[i].tables, self.nodes[i]
        p = np.full(self.trie.size(k), -1.0)  # until it is known
        scale = totals.take(self.suffix[k - 1])  # gamma(h) Z(h'), which `below` is multiplied by
        if k <= tables.order:
            first, middle, stop = tables.trie.starts[k - 1 : k + 2]
            p[nodes[k]] = tables.probs.at(slice(middle, stop))
            scale[nodes[k - 1]] *= tables.gammas.at(slice(first, middle))
        p[ABSENT] = 0

        def fill(grams: slice) -> None:
            parents, history = self.trie.histories(k, grams)
            lower, own_scale = below.take(self.suffix[k][grams]), scale[parents]
            own = np.where(p[grams] < 0, own_scale.take(history) * lower, p[grams])
            unlisted = np.maximum(1 - np.bincount(history, lower), 0)
            total = _checked(np.bincount(history, own) + own_scale * unlisted)
            p[grams], scale[parents] = own / total.take(history), total

        for_each(fill, self.trie.families(k))
        return p, scale  # which is Z already, for a history that nothing follows


def _checked(totals: Floats) -> Floats:
    if not ((totals > 0) & (totals < np.inf)).all():
        raise ValueError("after some history, a model gives every token a probability of 0")
    return totals
