"""The grams of several models in one trie, and each model's probabilities of all of them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tinyllm.arrays.estimation import blank_values
from tinyllm.arrays.grams import changes, parents_of, place_of, sorted_values, tally, tokens_of
from tinyllm.arrays.symbols import START, UNK
from tinyllm.arrays.tables import Tables, reporting_damage
from tinyllm.arrays.trie import ABSENT, ROOT, START_NODE, Trie, extended, first_gram
from tinyllm.common.array_types import Floats, Ints
from tinyllm.common.memory import require_memory
from tinyllm.parallel import for_each, spans

NOT_STORED = -1.0  # stands for the p of a gram that a part lacks, since no real p is negative


class Part(NamedTuple):
    """One of the models in a mixture."""

    tables: Tables
    ids: Ints  # the id in the joint vocabulary of each of its own tokens


class Union:
    """A trie of the grams of all the parts, with every unigram and every suffix that they lack.

    suffix[k]    the node, one order lower, of each gram without its first symbol
    nodes[i][k]  the node here of each of part i's own nodes
    """

    def __init__(self, parts: Sequence[Part], vocab_size: int) -> None:
        self.parts, self.vocab_size = parts, vocab_size
        unigrams = np.arange(START, vocab_size)[None]
        with reporting_damage(*(part.tables for part in parts)):
            self._join({1: unigrams})
            if missing := self._missing_suffixes():
                self._join({1: unigrams, **missing})

    def _join(self, extra: dict[int, Ints]) -> None:
        """Build the trie from the parts' grams, and from the columns of `extra[k]` in order k."""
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
            is_new, new_nodes = changes(places), np.empty(len(places), np.int32)
            new_nodes[ranking] = is_new.cumsum(dtype=np.int32)
            for nodes, own in zip(self.nodes, np.split(new_nodes, cuts)):
                nodes.append(np.insert(own, 0, ABSENT))
            places = places[is_new]
            del ranking, new_nodes
            self._add_order(parents_of(places).astype(np.int32), tokens_of(places))

    def _places(self, i: int, k: int) -> Ints:
        """The place in the union of each of part i's grams of order k."""
        tables, ids = self.parts[i].tables, np.append(self.parts[i].ids, [START])
        size = tables.trie.starts[k + 1] - tables.trie.starts[k] if k <= tables.order else 1
        places = np.empty(size, np.int64)

        def fill(span: slice) -> None:
            parents, tokens = tables.listed_trie().links(k, span)
            places[span] = place_of(self.nodes[i][k - 1][parents], ids[tokens])

        for_each(fill, spans(1, size))
        return places[1:]

    def _add_order(self, parents: Ints, tokens: Ints) -> None:
        """Add the next order to the trie, and link each of its grams to its suffix."""
        trie, k = self.trie, self.trie.order + 1
        suffix = np.full(len(parents) + 1, ROOT, np.int32)

        def link(span: slice) -> None:
            # A gram's suffix is its parent's suffix, followed by the same token.
            shorter = self.suffix[k - 1].take(parents[span])
            suffix[1:][span] = _nodes_of(trie, k - 1, shorter, tokens[span])

        if k > 1:
            for_each(link, spans(0, len(parents)))
        suffix[ABSENT] = ABSENT
        self.suffix.append(suffix)
        trie.add_order(parents, tokens)

    def _missing_suffixes(self) -> dict[int, Ints]:
        """The grams to add, by order, so that each has its suffix. Pruned files may lack some."""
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
        """The p that part i gives to each node, over the joint vocabulary, order by order from 1.

        The part reads each of the L words that it lacks as <unk>. It shares the probability of
        <unk> equally among <unk> and those words. Files are rounded, and some were never
        normalised, so p is also divided by Z(h), the sum of all that the part gives after h.
        """
        part = _ExtendedPart(self, i)
        order = part.unigrams()
        yield order.p
        for k in range(2, self.trie.order + 1):
            order = part.next_order(k, below=order)
            yield order.p


def with_suffixes(tables: Tables) -> Tables:
    """The same model, in which every gram's suffix is a gram, with the p that backing off gives."""
    if tables.listed_trie().has_suffixes:
        return tables
    require_memory("mix", tables.sizes, "the model's")
    union = Union([Part(tables, np.arange(tables.vocab_size))], tables.vocab_size)
    trie, nodes, starts = union.trie, union.nodes[0], tables.trie.starts
    probs, gammas = blank_values(trie)
    probs[1][first_gram(1) :] = tables.unigrams()
    for k in range(2, trie.order + 1):
        gammas[k - 1][nodes[k - 1]] = tables.gammas.at(slice(starts[k - 1], starts[k]))
        p_lower = probs[k - 1].take(union.suffix[k])
        probs[k][:] = gammas[k - 1].take(trie.parents(k, slice(None))) * p_lower
        probs[k][nodes[k]] = tables.probs.at(slice(starts[k], starts[k + 1]))
    return Tables(trie, probs, gammas)


class _ExtendedOrder(NamedTuple):
    """One order of the union as one part sees it. The next order is worked out from it."""

    p: Floats  # of each gram, already divided by Z
    totals: Floats  # Z of each history, which is a node one order lower
    read_as: Ints  # each gram's node once the words that the part lacks are <unk>, or ABSENT


class _ExtendedPart:
    """One part, extended to the joint vocabulary and to all the grams of the union.

    A part that lacks "yak" and "gnu" reads the gram "the yak" as "the <unk>". It gives that gram

        p(<unk> | the) / 3 / Z(the)                   if it stores "the <unk>"
        gamma(the) Z(empty) p(yak) / Z(the)           if not, where p(yak) is already extended

    The lower order's Z is there to undo its division, since gamma was made for the stored values.
    """

    def __init__(self, union: Union, i: int) -> None:
        self._trie, self._suffix, self._nodes = union.trie, union.suffix, union.nodes[i]
        self._tables, self._ids = union.parts[i]
        self._token_read_as = np.full(union.vocab_size, UNK)  # only a learned vocabulary lacks any
        self._token_read_as[self._ids] = self._ids
        # How many tokens are read as each: L + 1 as <unk>, 1 as its own words, 0 as the others.
        self._stands_for = np.bincount(self._token_read_as, minlength=union.vocab_size)

    def unigrams(self) -> _ExtendedOrder:
        """Order 1, in which the union has a node for every token."""
        own, read_as = np.zeros(self._trie.vocab_size), self._token_read_as
        own[self._ids] = self._tables.unigrams()
        total = _checked(own.sum(keepdims=True))
        p = (own / total)[read_as] / self._stands_for[read_as]
        return _ExtendedOrder(
            p=np.append(np.zeros(first_gram(1)), p),
            totals=np.append(1.0, total),
            read_as=np.append([ABSENT, START_NODE], read_as + first_gram(1)),
        )

    def next_order(self, k: int, below: _ExtendedOrder) -> _ExtendedOrder:
        """Order k, from order k - 1."""
        trie = self._trie
        stored, backoffs = self._own_values(k, below)
        # A history with a word that the part lacks behaves as the history that it is read as.
        aliases = (below.read_as != np.arange(len(backoffs))) & (below.read_as != ABSENT)
        backoffs[aliases] = backoffs.take(below.read_as[aliases])
        p, read_as = np.zeros(trie.size(k)), np.zeros(trie.size(k), np.int32)
        # If no gram follows a history, its Z is its backoff. So the two can share one array, in
        # which each block overwrites the backoffs of its own histories once it has used them.
        totals = backoffs

        def fill(grams: slice) -> None:
            parents, tokens = trie.links(k, grams)
            own_parents, own_tokens = below.read_as.take(parents), self._token_read_as.take(tokens)
            # Most grams are read as themselves, so only the others are looked up.
            differs = (own_parents != parents) | (own_tokens != tokens)
            read_as[grams] = np.where(differs, ABSENT, np.arange(grams.start, grams.stop))
            sought = (differs & (own_parents != ABSENT)).nonzero()[0]
            read_as[grams][sought] = _nodes_of(trie, k, own_parents[sought], own_tokens[sought])

            p_stored, p_lower = stored.take(read_as[grams]), below.p.take(self._suffix[k][grams])
            shared = p_stored / self._stands_for.take(own_tokens)
            p[grams] = np.where(p_stored < 0, backoffs.take(parents) * p_lower, shared)

            # Z(h) is a sum over the part's own tokens, so <unk> counts for all that it stands for.
            weights, is_first_child = self._stands_for.take(tokens), changes(parents)
            histories, history = parents[is_first_child], is_first_child.astype(int).cumsum() - 1
            of_grams = np.bincount(history, weights * p[grams])
            left_below = np.maximum(1 - np.bincount(history, weights * p_lower), 0)
            totals[histories] = of_grams + backoffs[histories] * left_below

        def normalise(grams: slice) -> None:
            p[grams] /= _checked(totals.take(trie.parents(k, grams)))

        for_each(fill, trie.families(k))
        totals[aliases] = totals.take(below.read_as[aliases])
        for_each(normalise, spans(1, trie.size(k)))
        return _ExtendedOrder(p, totals, read_as)

    def _own_values(self, k: int, below: _ExtendedOrder) -> tuple[Floats, Floats]:
        """By the union's nodes: each k-gram's stored p, and each history's gamma(h) Z(h')."""
        tables = self._tables
        stored = np.full(self._trie.size(k), NOT_STORED)
        backoffs = below.totals.take(self._suffix[k - 1])
        if k <= tables.order:
            first, middle, stop = tables.trie.starts[k - 1 : k + 2]
            stored[self._nodes[k][1:]] = tables.probs.at(slice(middle + 1, stop))
            backoffs[self._nodes[k - 1]] *= tables.gammas.at(slice(first, middle))
        return stored, backoffs


def _nodes_of(trie: Trie, k: int, parents: Ints, tokens: Ints) -> Ints:
    """The node in order k of each parent followed by its token, or ABSENT."""
    keys = extended(trie.keys[k - 1].take(parents), tokens, trie.multiplier)
    nodes: Ints = np.maximum(trie.rows(k, keys) - trie.starts[k], ABSENT)
    return nodes


def _checked(totals: Floats) -> Floats:
    if not ((totals > 0) & (totals < np.inf)).all():
        raise ValueError("after some history, a model gives every token a probability of 0")
    return totals
