"""Sort the suffixes of a text, by doubling the length that has been compared (Manber and Myers).

A suffix's **rank** is where its group of ties begins in the sorted order. If ranks tell the first h
codes apart, then the pair of ranks at i and at i + h tells 2h apart. Only ties are sorted again.
"""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tinyllm.arrays.grams import changes
from tinyllm.common.array_types import Ints
from tinyllm.parallel import for_each, pmap, spans

END = 0  # the code between documents, which sorts before every token's
BYTES_PER_CODE = 68  # the memory of sorting at its peak, when nearly all suffixes are tied
BLOCK_BITS = 16  # then a group's number, a rank and an offset in the block fit in one key


class _Ties(NamedTuple):
    """Whole groups of suffixes that are equal so far."""

    slots: Ints  # their numbers in the sorted order, ascending
    positions: Ints  # where they begin in the text, ascending within a group
    ranks: Ints


def sorted_suffixes(codes: Ints) -> Ints:
    """The positions of the codes other than END, sorted by the text from each to its next END.

    Equal suffixes are in the order of their positions. The text must close with END.
    """
    rank = np.empty(len(codes), np.int32)
    order = np.empty(len(codes), np.int32)
    work, compared = _first_sort(codes, rank, order)
    while work:
        # No rank may change until every block has read those that it needs.
        work = list(pmap(partial(_refined, rank, compared), work))
        work = _regrouped(list(pmap(partial(_recorded, rank, order), work)))
        compared *= 2
    return order[np.count_nonzero(codes == END) :]


def _first_sort(codes: Ints, rank: Ints, order: Ints) -> tuple[list[_Ties], int]:
    """Sort by as many first codes as fit in a key. Returns the ties, and that number of codes."""
    position_bits = len(codes).bit_length()
    bits = max(int(codes.max()).bit_length(), 1)
    length = min((64 - position_bits) // bits, 8)
    keys = np.empty(len(codes), np.uint64)

    def pack(span: slice) -> None:
        size = span.stop - span.start
        window = np.pad(codes[span.start : span.stop + length], (0, length)).astype(np.uint64)
        key, is_open = np.zeros(size, np.uint64), np.ones(size, bool)
        for j in range(length):  # what lies beyond an END does not count
            is_open &= window[j : j + size] != END
            key = key << np.uint64(bits) | window[j : j + size] * is_open
        keys[span] = key << np.uint64(position_bits) | np.arange(
            span.start, span.stop, dtype=np.uint64
        )

    for_each(pack, spans(0, len(codes)))
    middle = len(keys) // 2
    keys.partition(middle)  # so that two threads can sort
    for_each(np.ndarray.sort, [keys[:middle], keys[middle:]])

    def group_start(slot: int) -> int:
        lowest = int(keys[slot]) >> position_bits << position_bits
        return int(keys.searchsorted(np.uint64(lowest)))

    def ties(span: slice) -> _Ties:
        prefixes = keys[span] >> np.uint64(position_bits)
        has_ended = prefixes & np.uint64((1 << bits) - 1) == END  # then the position decides
        slots = np.arange(span.start, span.stop, dtype=np.int32)
        positions = (keys[span] & np.uint64((1 << position_bits) - 1)).astype(np.int32)
        # A suffix that opens a group has its slot as its rank. The others repeat that rank.
        found = _Ties(
            slots, positions, np.maximum.accumulate(slots * (changes(prefixes) | has_ended))
        )
        return _recorded(rank, order, found)

    cuts = sorted({*(group_start(span.start) for span in spans(0, len(keys))), len(keys)})
    return _regrouped(list(pmap(ties, (slice(*ends) for ends in pairwise(cuts))))), length


def _refined(rank: Ints, compared: int, ties: _Ties) -> _Ties:
    """Sort each group of ties by the rank of the suffix that is `compared` codes further on."""
    slots, positions, ranks = ties
    is_one_group = ranks[0] == ranks[-1]  # which may be of any size
    if is_one_group and (period := int(np.diff(positions).min())) <= compared:
        return _unrolled(rank, compared, period, ties)
    keys = rank.take(positions + compared).astype(np.int64)
    if is_one_group:
        keys <<= 32
        keys |= positions
        keys.sort()
        positions = keys.astype(np.int32)
        keys >>= 32
    else:
        keys |= (changes(ranks).astype(np.int64).cumsum() - 1) << 31
        keys <<= BLOCK_BITS
        keys |= np.arange(len(keys))
        keys.sort()
        positions = positions.take(keys & (1 << BLOCK_BITS) - 1)
        keys >>= BLOCK_BITS
    return _Ties(slots, positions, np.maximum.accumulate(slots * changes(keys)))


def _unrolled(rank: Ints, compared: int, period: int, ties: _Ties) -> _Ties:
    """Sort one group of suffixes that lie in repeats such as "abababab", where doubling is slow.

    A repeat breaks off either below or above what would have continued it. Of those that break off
    below, the ones with fewer periods left sort first. Of the others, they sort last.
    """
    slots, positions, ranks = ties
    lasts = np.append(np.diff(positions) != period, True).nonzero()[0]  # of each repeat
    sizes, ends = np.diff(lasts, prepend=-1), positions.take(lasts)
    keys = lasts.repeat(sizes)
    keys -= slots - slots[0]  # how many periods are left
    np.subtract(2 * len(keys), keys, out=keys, where=(rank[ends + period] > ranks[0]).repeat(sizes))
    keys <<= 31
    keys |= rank[ends + compared].repeat(sizes)
    positions = positions.take(keys.argsort(kind="stable"))
    keys.sort(kind="stable")
    return _Ties(slots, positions, np.maximum.accumulate(slots * changes(keys)))


def _recorded(rank: Ints, order: Ints, ties: _Ties) -> _Ties:
    """Write down the new ranks, and return the suffixes that are still tied."""
    slots, positions, ranks = ties
    rank[positions], order[slots] = ranks, positions
    is_later = ranks != slots
    still = (is_later | np.append(is_later[1:], False)).nonzero()[0]
    return _Ties(slots.take(still), positions.take(still), ranks.take(still))


def _regrouped(found: list[_Ties]) -> list[_Ties]:
    """Pack the ties into blocks of up to 2^BLOCK_BITS. A larger group is a block by itself."""
    blocks, held, limit = [], list[_Ties](), 1 << BLOCK_BITS
    for ties in filter(lambda ties: len(ties.ranks), found):
        start = 0
        while start < len(ties.ranks):
            stop = len(ties.ranks)
            if stop - start > limit:  # cut before the group that crosses the limit, or after it
                group = ties.ranks[start + limit]
                is_first = group == ties.ranks[start]
                stop = int(ties.ranks.searchsorted(group, "right" if is_first else "left"))
            if held and sum(len(own.ranks) for own in held) + stop - start > limit:
                blocks.append(_joined(held))
                held = []
            held.append(_Ties(*(field[start:stop] for field in ties)))
            start = stop
    return [*blocks, _joined(held)] if held else blocks


def _joined(blocks: list[_Ties]) -> _Ties:
    return blocks[0] if len(blocks) == 1 else _Ties(*map(np.concatenate, zip(*blocks)))
