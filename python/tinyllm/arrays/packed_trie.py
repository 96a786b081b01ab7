"""The grams of a model in about two bytes each, found by searching instead of hashing.

Tokens fall into **bands** by the bit length of `token + 2`. Low ids are the frequent ones, so most
grams are in narrow bands. Within an order, nodes ascend by band, then parent, then token, and

    key = parent << band | (token + 2 - 2^band)

A key's high bits choose a **bucket**, and a table says at which node each bucket begins. Only the
low bits are stored, and they are found by a binary search of the bucket.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from tinyllm.arrays.bits import PADDING, Bits, Bytes, bytes_for, eight_bytes_at, packed_stream
from tinyllm.arrays.grams import running_ends
from tinyllm.arrays.symbols import BREAK, START
from tinyllm.arrays.trie import ABSENT, ROOT, first_gram, short_text_rows
from tinyllm.common.array_types import Ints, Mask
from tinyllm.parallel import spans

KEY_BITS = 58  # in `band_keys`, the band lies above these
BUCKET = 16  # a bucket has 16 to 32 grams on average, so the table costs 1 to 2 bits a gram
GROUP = 2048  # for so many nodes at once, it is worked out which have children


def banded(tokens: Ints) -> tuple[Ints, Ints]:
    """Each token's band, and its offset within the band. <s> is alone in band 0."""
    shifted = tokens.astype(np.int64) - BREAK
    bands = np.frexp(shifted)[1].astype(np.int64) - 1
    return bands, shifted - (1 << bands)


def band_keys(parents: Ints, tokens: Ints) -> Ints:
    """Each gram's band and key in one integer. Sorting these puts the grams in node order."""
    bands, offsets = banded(tokens)
    keys: Ints = bands << KEY_BITS | parents.astype(np.int64) << bands | offsets
    return keys


def band_sizes(keys: Ints, vocab_size: int) -> Ints:
    return np.bincount(keys >> KEY_BITS, minlength=n_bands(vocab_size))


class BandLayout(NamedTuple):
    """Where each band of one order lies in the arrays. It all follows from the bands' sizes."""

    firsts: Ints  # each band's first node, and then the number of nodes
    widths: Ints  # how many low bits of a key are stored
    tables: Ints  # each band's first bucket, and then the length of the table
    origins: Ints  # the low bits of a band's node begin at bit origin + node * width
    n_bytes: int

    @classmethod
    def of(cls, band_sizes: Sequence[int], n_parents: int) -> BandLayout:
        widths, buckets = [], []
        for band, size in enumerate(band_sizes):
            n_keys = n_parents << band
            widths.append((n_keys * BUCKET // max(size, 1)).bit_length())
            buckets.append(((n_keys - 1) >> widths[-1]) + 1)
        firsts = np.array([*accumulate(band_sizes, initial=1)], np.int64)
        offsets = np.array([*accumulate(map(bytes_for, band_sizes, widths), initial=0)], np.int64)
        origins = offsets[:-1] * 8 - firsts[:-1] * widths
        tables = np.array([*accumulate(buckets, initial=0)], np.int64)
        return cls(
            firsts, np.array(widths, np.int64), tables, origins, int(offsets[-1]) + len(PADDING)
        )

    def table(self, read: Callable[[slice], Ints]) -> Iterator[Ints]:
        """The first node of each bucket. `read` gives a slice of the sorted `band_keys`."""
        buckets = (
            (keys >> self.widths[band]) + self.tables[band]
            for band in range(len(self.widths))
            for keys in self._keys(band, read)
        )
        yield np.ones(1, np.int32)
        yield from running_ends(buckets, int(self.tables[-1]))

    def lows(self, read: Callable[[slice], Ints]) -> Iterator[Bytes]:
        """The low bits of every key, packed band by band. `read` is as for `table`."""
        for band, width in enumerate(self.widths.tolist()):
            yield from packed_stream(self._keys(band, read), width)
        yield PADDING

    def _keys(self, band: int, read: Callable[[slice], Ints]) -> Iterator[Ints]:
        own = spans(self.firsts[band] - 1, self.firsts[band + 1] - 1)
        return (read(span) & (1 << KEY_BITS) - 1 for span in own)


class PackedOrder:
    """The grams of one order: a `table` of each bucket's first node, and their keys' `lows`."""

    def __init__(self, band_sizes: list[int], n_parents: int, table: Ints, lows: Bytes) -> None:
        self.band_sizes = band_sizes
        self.n_parents = n_parents
        self.table = table
        self.lows = lows
        self.layout, self._bits = BandLayout.of(band_sizes, n_parents), Bits(lows)

    @classmethod
    def of(
        cls, parents: Ints, tokens: Ints, n_parents: int, vocab_size: int
    ) -> tuple[PackedOrder, Ints]:
        """Pack these grams. Also returns which of them each node after ABSENT is."""
        keys = band_keys(parents, tokens)
        ranking = keys.argsort()
        keys = keys.take(ranking)
        sizes = band_sizes(keys, vocab_size).tolist()
        layout = BandLayout.of(sizes, n_parents)
        table = np.concatenate(list(layout.table(lambda span: keys[span])))
        lows = np.concatenate(list(layout.lows(lambda span: keys[span])))
        return cls(sizes, n_parents, table, lows), ranking

    def lower_bound(self, bands: Ints, keys: Ints) -> tuple[Ints, Any]:
        """For each key, the first node of its band with no lower key, and whether they match."""
        widths = self.layout.widths.take(bands)
        origins = self.layout.origins.take(bands)
        buckets = (keys >> widths) + self.layout.tables.take(bands)
        nodes = self.table.take(buckets, mode="clip").astype(np.int64)
        stops = self.table.take(buckets + 1, mode="clip")
        # Sorted by how many steps they need, the searches still going on are always the last ones.
        steps = np.frexp(stops - nodes)[1].astype(np.uint8)
        ranking = steps.argsort(kind="stable")
        begun = steps.take(ranking).searchsorted(np.arange(1, int(steps.max(initial=0)) + 1))
        widths = widths.take(ranking)
        origins = origins.take(ranking)
        keys = keys.take(ranking)
        masks = (1 << widths) - 1
        wanted = keys & masks
        found = nodes.take(ranking)
        last = stops.take(ranking) - 1
        for step in reversed(range(len(begun))):
            live = slice(begun[step], None)
            probes = np.minimum(found[live] + ((1 << step) - 1), last[live])
            lows = self._bits.read(origins[live] + probes * widths[live], masks[live])
            # A search moves past its probe if that is too low. Multiplying avoids a branch.
            found[live] += (probes + 1 - found[live]) * (lows < wanted[live])
        inside = found <= last
        equal = np.empty(len(keys), bool)
        # A search that ran off its bucket reads at bit 0 instead, which is always there.
        lows = self._bits.read((origins + found * widths) * inside, masks)
        equal[ranking] = inside & (lows == wanted)
        nodes[ranking] = found
        return nodes, equal

    def children(self, parents: slice) -> Ints:
        """The nodes whose parent is one of these, but for <s>."""
        bands = np.arange(1, len(self.band_sizes), dtype=np.int64)
        firsts, _ = self.lower_bound(bands, parents.start << bands)
        lasts, equal = self.lower_bound(bands, (parents.stop << bands) - 1)
        counts = (lasts + equal - firsts).clip(0, self.layout.firsts[-1])
        nodes: Ints = np.repeat(firsts - (counts.cumsum() - counts), counts)
        return nodes + np.arange(len(nodes))

    def links(self, nodes: Ints) -> tuple[Ints, Ints]:
        """Each node's parent and token."""
        bands = self.layout.firsts.searchsorted(nodes, "right") - 1
        buckets = self.table.searchsorted(nodes.astype(self.table.dtype), "right") - 1
        widths = self.layout.widths.take(bands)
        keys = self._bits.read(self.layout.origins.take(bands) + nodes * widths, (1 << widths) - 1)
        keys |= (buckets - self.layout.tables.take(bands)) << widths
        return keys >> bands, (keys & (1 << bands) - 1) + (1 << bands) + BREAK


def n_bands(vocab_size: int) -> int:
    return (vocab_size - 1 - BREAK).bit_length()


class PackedTrie:
    """The packed counterpart of a `Trie`, and its own `Finder`. `orders[k - 1]` holds order k."""

    def __init__(self, vocab_size: int, orders: list[PackedOrder], has_suffixes: bool) -> None:
        self.vocab_size, self.orders = vocab_size, orders
        self.has_suffixes = has_suffixes  # whether the suffix of every gram is stored too
        self._continued: dict[tuple[int, int], bytes] = {}  # by order and group of nodes
        self.starts = [0, *accumulate((sum(x.band_sizes) + 1 for x in orders), initial=2)]

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle leaves out the caches."""
        return PackedTrie, (self.vocab_size, self.orders, self.has_suffixes)

    @cached_property
    def _unigram_symbols(self) -> Ints:
        """The symbol of each node of order 1 after ABSENT: <s>, and then tokens, ascending."""
        n_nodes = self.starts[2] - self.starts[1]
        # Usually only an early token such as <unk> lacks a unigram. Then all the later ones follow
        # in a row, and reading them would add a third to the time to open a model.
        first = self.links(1, slice(1, min(n_nodes, 64)))[1]
        rest = np.arange(first[-1] + 1, self.vocab_size)
        if len(first) + len(rest) != n_nodes - 1:
            rest = self.links(1, slice(len(first) + 1, n_nodes))[1]
        return np.append(first, rest).clip(START, self.vocab_size - 1)

    @cached_property
    def _unigram_rows(self) -> Ints:
        """The row of each symbol's unigram. The markers are negative, and so come last."""
        rows = np.zeros(self.vocab_size - BREAK, np.int64)
        rows[self._unigram_symbols] = np.arange(self.starts[1] + 1, self.starts[2])
        return rows

    def match(self, symbols: Ints) -> list[Ints]:
        """`Finder.match`, from order 1 up, since a gram is known only if its parent is."""
        bands, offsets = banded(np.maximum(symbols, START))
        found = [np.full(len(symbols), ROOT), self._unigram_rows.take(symbols)]
        for k, order in enumerate(self.orders[1:], 2):
            possible = (found[-1][:-1] != ABSENT) & (symbols[1:] >= 0)
            if self.has_suffixes:
                possible &= found[-1][1:] != ABSENT
            ends = possible.nonzero()[0] + 1
            parents, own_bands = found[-1].take(ends - 1) - self.starts[k - 1], bands.take(ends)
            nodes, known = order.lower_bound(own_bands, parents << own_bands | offsets.take(ends))
            found.append(np.zeros(len(symbols), np.int64))
            found[-1][ends] = (nodes + self.starts[k]) * known
        return [rows[len(self.orders) - 1 :] for rows in found]

    def match_short(self, symbols: Ints) -> tuple[Ints, Mask]:
        rows = short_text_rows(self, len(self.orders), symbols)
        return rows, rows != ABSENT

    def children(self, rows: Sequence[int], token: int) -> list[int]:
        """`Finder.children`, by a binary search of one bucket in each order, without numpy."""
        unigrams, by_band = self._for_one_token
        if token < 0:
            return [ROOT, unigrams[token]] if token == START else [ROOT]
        band = (token - BREAK).bit_length() - 1
        offset, found, k = token - BREAK - (1 << band), [ROOT, unigrams[token]], 1
        for below, above, table, lows, origin, width, mask in by_band[band][: len(rows) - 1]:
            child = ABSENT
            if rows[k]:
                key = rows[k] - below << band | offset
                wanted, first, stop = key & mask, table[key >> width], table[(key >> width) + 1]
                while first < stop:
                    middle = (first + stop) >> 1
                    bit = origin + middle * width
                    low = eight_bytes_at(lows, bit >> 3)[0] >> (bit & 7) & mask
                    if low < wanted:
                        first = middle + 1
                    elif low > wanted:
                        stop = middle
                    else:
                        child = above + middle
                        break
            if not child and self.has_suffixes:  # then a miss rules out every longer gram
                break
            found.append(child)
            k += 1
        return found

    @cached_property
    def _for_one_token(self) -> tuple[Any, list[list[tuple[Any, ...]]]]:
        """What `children` reads: the unigrams' rows, and by band, the layout of each higher order.

        The arrays are memoryviews, which give one number faster than numpy does.
        """

        def laid_out(band: int, k: int) -> tuple[Any, ...]:
            order = self.orders[k - 1]
            _, widths, tables, origins, _ = order.layout
            table, width = order.table[tables[band] :].data, int(widths[band])
            first_rows = self.starts[k - 1 : k + 1]
            return *first_rows, table, order.lows.data, int(origins[band]), width, (1 << width) - 1

        bands, higher = range(n_bands(self.vocab_size)), range(2, len(self.orders) + 1)
        return self._unigram_rows.data, [[laid_out(band, k) for k in higher] for band in bands]

    def is_continued(self, row: int) -> bool:
        k = bisect_right(self.starts, row) - 1
        group, within = divmod(row - self.starts[k], GROUP)
        if (k, group) not in self._continued:
            order = self.orders[k]
            nodes = slice(group * GROUP, min((group + 1) * GROUP, order.n_parents))
            has_child = np.zeros(GROUP, bool)
            has_child[order.links(order.children(nodes))[0] - nodes.start] = True
            self._continued[k, group] = np.packbits(has_child, bitorder="little").tobytes()
        return bool(self._continued[k, group][within >> 3] >> (within & 7) & 1)

    def successors(self, k: int, row: int) -> tuple[slice | Ints, Ints]:
        if k == 0:
            return slice(self.starts[1] + first_gram(1), self.starts[2]), self._unigram_symbols[1:]
        parent = row - self.starts[k]
        nodes = self.orders[k].children(slice(parent, parent + 1))
        return nodes + self.starts[k + 1], self.orders[k].links(nodes)[1]

    def links(self, k: int, nodes: slice) -> tuple[Ints, Ints]:
        return self.orders[k - 1].links(np.arange(nodes.start, nodes.stop))

    def columns(self, k: int, nodes: slice) -> Ints:
        columns = np.empty((k, nodes.stop - nodes.start), np.int32)
        own: Ints = np.arange(nodes.start, nodes.stop)
        for j in reversed(range(k)):
            own, columns[j] = self.orders[j].links(own)
        return columns
