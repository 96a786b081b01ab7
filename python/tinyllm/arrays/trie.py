"""The grams of a model: a trie, in which any gram is also found at once by its hash.

A gram is a **node**, numbered by its rank among the ascending grams of its order. Its **row** is
its number among the nodes of all orders. Its **parent** is the gram without its last token, and

    key = (the parent's key + token) * multiplier        modulo 2^64

So a text's keys need no look-up to be worked out, and a key and its parent's give the token back.
For the hand example of `kneser_ney.py`:

    order     0             1                          2
    node    ABSENT ROOT   ABSENT <s>  a   b   c      ABSENT  <s>a  <s>c  ab  ba  bc  ca
    row       0     1       2     3   4   5   6        7      8     9    10  11  12  13
    ends      1     5       1     3   4   6   7        the node after a node's last child

`Trie` stores the grams. A `Finder` finds those of a text, and `HashFinder` is the one for a `Trie`.
"""

import sys
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from tinyllm.arrays.by_order import ByOrder
from tinyllm.arrays.grams import changes
from tinyllm.arrays.perfect_hash import build_hash, look_up, remainder, slots_for
from tinyllm.arrays.symbols import BREAK, START
from tinyllm.common.array_types import Hashes, Ints, Mask
from tinyllm.parallel import for_each, spans

ABSENT = 0  # node 0 of every order, and row 0, stand for all the grams that the model lacks
ROOT = 1  # the node and the row of the empty history
START_NODE = 1  # <s> is the first node of order 1: a history, but no gram
MAX_ROWS = 2**31 - 1

ROOT_KEY = 0x243F6A8885A308D3
MASK = 2**64 - 1
# If two grams of a model share a key under one multiplier, the model takes the next.
MULTIPLIERS = [pow(0x9E3779B97F4A7C15, 1 + 100 * seed, 2**64) for seed in range(8)]
_INVERSES = [np.uint64(pow(multiplier, -1, 2**64)) for multiplier in MULTIPLIERS]

SHORT = 1500  # up to this many grams, a text costs more in numpy calls than in work
ONE_BY_ONE = 100  # see `short_text_rows`
DIRECT_SLOTS = 50_000_000  # 200 MB at most, which is enough for a byte 4-gram of English

_ROOTS = np.broadcast_to(np.int64(ROOT), sys.maxsize // 8)  # any number of ROOTs, in no memory


def first_gram(k: int) -> int:
    """The first node of order k that is a gram."""
    return START_NODE + 1 if k == 1 else ABSENT + 1


def check_rows(n_grams: Sequence[int]) -> None:
    """Refuse a model whose rows would not fit in int32. `n_grams` has the size of each order."""
    if 2 + sum(count + first_gram(1) for count in n_grams) > MAX_ROWS:
        raise ValueError(
            f"a model holds under {MAX_ROWS:,} grams, not {sum(n_grams):,}: compile it with "
            f"`prune=`, or export it"
        )


def extended(keys: Hashes, tokens: Ints, multiplier: int) -> Hashes:
    """The keys of grams, each followed by one more token."""
    longer: Hashes = keys + tokens.astype(np.int64, copy=False).view(np.uint64)
    longer *= np.uint64(multiplier)
    return longer


class Trie:
    """The `keys` and `ends` of all nodes, and for each order a perfect hash from key to row."""

    def __init__(
        self,
        vocab_size: int,
        keys: ByOrder,
        ends: ByOrder,
        pilots: ByOrder,
        slots: ByOrder,
        moduli: list[int],
        has_suffixes: bool,
        seed: int,
    ) -> None:
        self.vocab_size = vocab_size
        self.moduli = moduli
        self.has_suffixes = has_suffixes  # whether the suffix of every gram is stored too
        self.seed = seed  # which of the MULTIPLIERS it uses
        self.keys, self.ends, self.pilots, self.slots = keys, ends, pilots, slots

    @classmethod
    def rooted(cls, vocab_size: int, n_grams: Sequence[int] = ()) -> Trie:
        """A trie of order 0, with room for this many grams of each further order."""
        sizes = [2, *(count + first_gram(1) for count in n_grams)]
        check_rows(n_grams)
        n_slots = sum(map(slots_for, sizes))
        keys = np.zeros(sum(sizes), np.uint64)
        ends = np.zeros(sum(sizes[:-1]), np.int32)
        pilots, slots = np.zeros(n_slots, np.uint8), np.zeros(n_slots, np.int32)
        trie = cls(
            vocab_size, ByOrder(keys), ByOrder(ends), ByOrder(pilots), ByOrder(slots), [], True, 0
        )
        trie.keys.append(2)[ROOT] = ROOT_KEY
        trie._hash_last_order()
        return trie

    @property
    def order(self) -> int:
        return len(self.keys) - 1

    @property
    def starts(self) -> list[int]:
        """The first row of each order, and then the number of rows."""
        return self.keys.starts

    @property
    def multiplier(self) -> int:
        return MULTIPLIERS[self.seed]

    @property
    def _inverse(self) -> np.uint64:
        return _INVERSES[self.seed]

    def size(self, k: int) -> int:
        """The number of nodes of order k, ABSENT included."""
        return self.starts[k + 1] - self.starts[k]

    def add_order(self, parents: Ints, tokens: Ints, *, hashed: bool = True) -> None:
        """Add the next order: its nodes after ABSENT, ascending by parent and then by token.

        A top order that is not `hashed` can be listed and pruned, but its grams cannot be found.
        """
        k = self.order + 1
        keys = self.keys.append(len(parents) + 1)[1:]
        ends = self.ends.append(self.size(k - 1))
        below = self.keys[k - 1]

        def fill(span: slice) -> None:
            keys[span] = extended(below.take(parents[span]), tokens[span], self.multiplier)

        for_each(fill, spans(0, len(keys)))
        ends[ABSENT] = 1
        for span in spans(0, len(keys)):
            first = parents[span.start]
            children = np.bincount(parents[span] - first)
            ends[first : first + len(children)] += children
        ends.cumsum(out=ends)
        if hashed:
            self._hash_last_order()

    def drop_order(self) -> None:
        for arrays in self.keys, self.ends, self.pilots, self.slots:
            arrays.pop()
        self.moduli.pop()

    def up_to(self, n: int) -> Trie:
        """The trie of a lower order, sharing these arrays."""
        keys, pilots, slots = (x.first(n + 1) for x in (self.keys, self.pilots, self.slots))
        ends, moduli = self.ends.first(n), self.moduli[: n + 1]
        return Trie(
            self.vocab_size, keys, ends, pilots, slots, moduli, self.has_suffixes, self.seed
        )

    def _hash_last_order(self) -> None:
        keys = self.keys[self.order][1:]
        pilots, slots = (x.append(slots_for(len(keys))) for x in (self.pilots, self.slots))
        modulus = build_hash(keys, self.starts[self.order] + 1, pilots, slots)
        self.moduli.append(modulus or 0)
        if modulus is None:
            self._take_next_multiplier()

    def _take_next_multiplier(self) -> None:
        """Build all the keys again with the next multiplier. Every gram keeps its node."""
        if self.seed + 1 == len(MULTIPLIERS):
            raise ValueError(f"its grams of order {self.order} share keys under every hash")
        all_links = [self.links(k, slice(1, None)) for k in range(1, self.order + 1)]
        for _ in all_links:
            self.drop_order()
        self.seed += 1
        for parents, tokens in all_links:
            self.add_order(parents, tokens)

    # Finding grams by their keys.

    def find(self, columns: Ints) -> Ints:
        """The node of the gram in each column, or ABSENT."""
        k, keys = len(columns), np.full(columns.shape[1], ROOT_KEY, np.uint64)
        for tokens in columns:
            keys += tokens.astype(np.uint64)
            keys *= np.uint64(self.multiplier)
        nodes: Ints = np.maximum(self.rows(k, keys) - self.starts[k], ABSENT)
        return nodes

    def rows(self, k: int, keys: Hashes) -> Ints:
        """The row of the gram of order k that has each key, or ABSENT."""
        rows = look_up(keys, remainder(keys, self.moduli[k]), self.pilots[k], self.slots[k])
        rows *= self.keys.take(rows) == keys  # the row of another key becomes 0, which is ABSENT
        return rows

    def is_continued(self, row: int) -> bool:
        """Whether a longer gram begins with this one."""
        return bool(self.ends.flat[row] != self.ends.flat[row - 1])

    def successors(self, k: int, row: int) -> tuple[slice, Ints]:
        """The rows of the grams that extend one of order k by a token, and those tokens."""
        first, stop = self.ends.flat[row - 1 : row + 1].tolist()
        rows = slice(self.starts[k + 1] + max(first, first_gram(k + 1)), self.starts[k + 1] + stop)
        tokens = self.keys.flat[rows] * self._inverse - self.keys.flat[row]
        # Even damaged keys must give tokens of the vocabulary.
        return rows, np.minimum(tokens, np.uint64(self.vocab_size - 1)).view(np.int64)

    def parents(self, k: int, nodes: slice) -> Ints:
        """The parent of each of these nodes of order k."""
        start, stop, _ = nodes.indices(self.size(k))
        ends = self.ends[k - 1]
        first, last = ends.searchsorted(np.array([start, stop - 1], ends.dtype), "right")
        children = np.diff(ends[first : last + 1].clip(start, stop), prepend=start)
        return np.repeat(np.arange(first, first + len(children)), children)

    def histories(self, k: int, nodes: slice) -> tuple[Ints, Ints]:
        """The distinct parents of these nodes of order k, and which of them each node has."""
        parents = self.parents(k, nodes)
        is_first_child = changes(parents)
        history = is_first_child.astype(np.int64).cumsum() - 1
        return parents.take(is_first_child.nonzero()[0]), history

    def links(self, k: int, nodes: slice) -> tuple[Ints, Ints]:
        """The parent's node, and the last token, of each of these nodes of order k."""
        parents = self.parents(k, nodes)
        tokens = self.keys[k][nodes] * self._inverse - self.keys[k - 1].take(parents)
        return parents, tokens.view(np.int64)

    def columns(self, k: int, nodes: slice) -> Ints:
        """The symbols of these nodes of order k, with one gram in each column."""
        parents, tokens = self.links(k, nodes)
        columns = np.empty((k, len(tokens)), np.int32)
        columns[-1] = tokens
        if k > 1 and len(tokens):  # the parents ascend, so they lie within one slice
            prefixes = self.columns(k - 1, slice(parents[0], parents[-1] + 1))
            prefixes.take(parents - parents[0], 1, out=columns[:-1], mode="clip")
        return columns

    def families(self, k: int) -> list[slice]:
        """The grams of order k in blocks, cut so that those with one parent stay together."""
        ends, first = self.ends[k - 1], first_gram(k)
        rough = np.array([span.stop for span in spans(first, self.size(k))], ends.dtype)
        cuts = sorted({first, *ends[ends.searchsorted(rough)].tolist()})
        return [slice(start, stop) for start, stop in pairwise(cuts)]


# Finding the rows of a text's grams.


class Finder(Protocol):
    """What finds the rows of grams, for one token, for a sentence or for a long text.

    The first n of `symbols` are only context, where n is the order of the model. Position t = 0 is
    the last symbol of that context.
    """

    def children(self, rows: Sequence[int], token: int) -> list[int]:
        """The rows of the grams that end with `token`, from order 0 up, beginning with ROOT.

        `rows` are those of the history's endings. The list may stop where all the rest are ABSENT.
        """

    def match(self, symbols: Ints) -> list[Ints]:
        """The rows for a long text: `[k][t]` is the row of the k-gram that ends at position t.

        It may be ABSENT for a gram that is neither the longest known one nor one backed off from.
        """

    def match_short(self, symbols: Ints) -> tuple[Ints, Mask]:
        """The rows for a short text in int64, and a mask of the grams that the model knows.

        In both, `[t, n - k]` is for the k-gram that ends at position t. Only known rows are valid.
        """


def short_text_rows(finder: Finder, n: int, symbols: Ints) -> Ints:
    """The rows of `match_short`, for a finder whose searches take several steps.

    Each step costs numpy a dozen calls. So for a sentence, it is faster to go symbol by symbol.
    """
    if len(symbols) > ONE_BY_ONE:
        return np.stack(finder.match(symbols)[::-1], axis=1)
    found, flat, padding = [ROOT], [], [ABSENT] * n
    for symbol in symbols.tolist():
        found = finder.children(found, symbol)
        flat += (found + padding)[n::-1]
    return np.array(flat, np.int64).reshape(-1, n + 1)[n - 1 :]


class HashFinder:
    """The `Finder` of a `Trie`."""

    def __init__(self, trie: Trie) -> None:
        self._trie, self._has_suffixes = trie, trie.has_suffixes
        self._keys = trie.keys.flat
        self._pilots = trie.pilots.flat
        self._slots = trie.slots.flat
        self._plans: dict[int, tuple[Any, ...]] = {}  # for `match_short`, by the text's length

    def children(self, rows: Sequence[int], token: int) -> list[int]:
        """`Finder.children`, by the formulas of the key and the perfect hash, without numpy."""
        keys, unigrams, perfect_hashes, multiplier = self._memoryviews
        found, k = [ROOT, unigrams[token]], 0
        for row in rows[1:]:
            modulus, pilots, slots = perfect_hashes[k]
            key = (keys[row] + token) * multiplier & MASK
            bucket = key % modulus
            child = slots[bucket ^ key % pilots[bucket]]
            if keys[child] != key:
                if self._has_suffixes:  # then a miss rules out every longer gram
                    break
                child = ABSENT
            found.append(child)
            k += 1  # noqa: SIM113 (zip or enumerate would be measurably slower here)
        return found

    @cached_property
    def _memoryviews(self) -> tuple[Any, ...]:
        """What `children` reads, as memoryviews, which give one number faster than numpy does."""
        trie, higher = self._trie, range(2, self._trie.order + 1)
        perfect_hashes = [(trie.moduli[k], trie.pilots[k].data, trie.slots[k].data) for k in higher]
        return self._keys.data, self._unigram_rows.data, perfect_hashes, trie.multiplier

    def match_short(self, symbols: Ints) -> tuple[Ints, Mask]:
        length = len(symbols)
        shape, powers, roots, moduli, bases = self._plans.get(length) or self._plan(length)
        keys = np.ndarray(shape, np.uint64, symbols, 0, (8, 8)).dot(powers)  # of sliding windows
        keys += roots
        buckets = keys % moduli
        buckets += bases
        rows = look_up(keys, buckets, self._pilots, self._slots)
        return rows, self._keys.take(rows, None, None, "clip") == keys  # keywords are slower

    def _plan(self, length: int) -> tuple[Any, ...]:
        """Cut `_tiles` to fit a text of this length, and remember the result."""
        powers, *tiles = self._tiles
        size = length - self._trie.order + 1
        self._plans[length] = (size, self._trie.order), powers, *(tile[:size] for tile in tiles)
        return self._plans[length]

    @cached_property
    def _tiles(self) -> tuple[Any, ...]:
        """The constants of `match_short`: powers, root keys, moduli and first slots of the orders.

        Multiplied out, a key is ROOT_KEY M^k + the sum of each symbol times a power of the
        multiplier M. Column c is for order n - c. What depends on the order alone is repeated for
        each symbol, because broadcasting is slow on few numbers.
        """
        trie, n = self._trie, self._trie.order
        orders = range(n, -1, -1)
        powers = [[trie.multiplier**i & MASK if i <= k else 0 for k in orders] for i in orders[:-1]]
        roots = [ROOT_KEY * trie.multiplier**k & MASK for k in orders]
        per_order = roots, trie.moduli[::-1], trie.slots.starts[n::-1]
        tiles = (np.tile(np.array(x, np.uint64), (SHORT // n + 1, 1)) for x in per_order)
        return np.array(powers, np.uint64), *tiles

    def match(self, symbols: Ints) -> list[Ints]:
        """`Finder.match`, with as few look-ups in the perfect hash as it can.

        The lowest orders are read from direct tables. Then every symbol is looked up at one order,
        `first`. Hits go on to the orders above it, and misses to those below.
        """
        trie, n = self._trie, self._trie.order
        symbols, size = symbols.astype(np.int64), len(symbols) - n + 1
        found = dict(enumerate(rows[-size:] for rows in self._direct_rows(symbols)))
        direct = len(found) - 1
        if direct == n:
            return list(found.values())
        # Begin at the highest order with over twice the grams of the one below. Up to there, grams
        # still repeat, so a new text is likely to find its own.
        first = max(k for k in range(n + 1) if k <= direct or trie.size(k) > 2 * trie.size(k - 1))
        keys = [np.full(len(symbols) + 1, ROOT_KEY, np.uint64)]
        for k in range(n):
            keys.append(extended(keys[k][:-1], symbols[k:], trie.multiplier))
        if first > direct:
            found[first] = trie.rows(first, keys[first][-size:])
        unmatched = found[first] == ABSENT
        for k in *range(first + 1, n + 1), *range(first - 1, direct, -1):
            if k > first:
                needed = np.append(True, found[k - 1][:-1] != ABSENT)  # its parent is known
                if self._has_suffixes:
                    needed &= found[k - 1] != ABSENT
            else:
                needed = unmatched | np.append(unmatched[1:], False)  # as a gram, or as a history
            positions = needed.nonzero()[0]
            found[k] = np.zeros(size, np.int64)
            found[k][positions] = trie.rows(k, keys[k][-size:].take(positions))
            unmatched &= found[k] == ABSENT
        return [found[k] for k in range(n + 1)]

    def _direct_rows(self, symbols: Ints) -> list[Ints]:
        """The rows of orders 0 and 1, and of those that have a direct table."""
        found = [_ROOTS[: len(symbols)], self._unigram_rows.take(symbols)]
        for k, table in enumerate(self._direct_tables, 2):
            positions = found[-1][:-1].astype(np.int64)
            positions *= self._trie.vocab_size - BREAK
            positions += symbols[k - 1 :]
            found.append(table.take(positions, mode="clip"))
        return found

    @cached_property
    def _unigram_rows(self) -> Ints:
        """The row of each symbol's unigram. The markers are negative, and so come last."""
        trie = self._trie
        rows = np.zeros(trie.vocab_size - BREAK, np.int32)
        tokens = trie.links(1, slice(1, trie.size(1)))[1].clip(START, trie.vocab_size - 1)
        rows[tokens] = np.arange(trie.starts[1] + 1, trie.starts[2])
        return rows

    @cached_property
    def _direct_tables(self) -> list[Ints]:
        """Tables from (parent's row, token) to row, for as many orders from 2 up as have room.

        Only a small vocabulary, such as bytes, allows them. They are three times as fast as
        hashing, which scatters the frequent grams through memory.
        """
        trie = self._trie
        radix = self._trie.vocab_size - BREAK
        tables = list[Ints]()
        for k in range(2, trie.order + 1):
            n_slots = trie.starts[k] * radix
            if n_slots > min(64 * trie.size(k), DIRECT_SLOTS - sum(map(len, tables))):
                break
            parents, tokens = trie.links(k, slice(1, trie.size(k)))
            tables.append(np.zeros(n_slots, np.int32))
            rows = np.arange(trie.starts[k] + 1, trie.starts[k + 1])
            tables[-1].put((parents + trie.starts[k - 1]) * radix + tokens, rows, mode="clip")
        return tables
