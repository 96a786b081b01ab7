"""Find a key's row with no search: a perfect hash.

    bucket = key % modulus        slot = bucket ^ (key % pilots[bucket])        row = slots[slot]

Each bucket's pilot is chosen so that its keys get slots of their own. A key that was never stored
leads to some other key's row, or to row 0, so the caller compares keys. A pilot is one byte, so a
key stays in its bucket's **page** of 256 slots, and any stretch of pages can be filled by itself.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np

from tinyllm.common.array_types import Hashes, Ints
from tinyllm.parallel import for_each, pmap, spans

PAGE = 256  # the slots among which a pilot can move a key
FILL_SLOTS = 1024 * PAGE  # a stretch that is filled within the cache
MODULI = 32  # how many are tried, since evenly spaced keys can crowd together under one
_PILOTS = list(range(PAGE - 1, -1, -1))  # in the order tried. The last, 0, stands for failure.


def slots_for(n_keys: int) -> int:
    """The number of slots, in whole pages: 8 for 5 keys. With far fewer, a page would overflow."""
    return (n_keys * 8 // 5 // PAGE + 1) * PAGE


def remainder(keys: Hashes, divisor: int) -> Hashes:
    """`keys % divisor`, by way of a division, which numpy does much faster."""
    multiples: Hashes = keys // np.uint64(divisor)
    multiples *= np.uint64(divisor)
    return np.subtract(keys, multiples, out=multiples)


def look_up(keys: Hashes, buckets: Hashes, pilots: Ints, slots: Ints) -> Ints:
    """The only row that each key can have. It overwrites `buckets`."""
    positions = buckets.view(np.int64)
    buckets ^= keys % pilots.take(positions).astype(np.uint64)
    return slots.take(positions).astype(np.int64)


def build_hash(keys: Hashes, first_row: int, pilots: Ints, slots: Ints) -> int | None:
    """Fill `pilots` and `slots`, so that `keys[i]` leads to `first_row + i`.

    Returns the modulus, or None if no modulus will do, as when two keys are equal.
    """
    for modulus in moduli(len(slots)):
        if filled(keys, partial(np.add, first_row), modulus, 0, pilots, slots):
            return modulus
        if has_repeats(keys):
            break
    return None


def moduli(n_slots: int) -> range:
    """The moduli to try, in turn: the largest odd numbers below `n_slots`."""
    return range(n_slots - 1, n_slots - 1 - 2 * MODULI, -2)


def has_repeats(keys: Hashes) -> bool:
    return len(np.unique(keys)) < len(keys)


def filled(
    keys: Hashes,
    rows_at: Callable[[Ints], Ints],
    modulus: int,
    first_slot: int,
    pilots: Ints,
    slots: Ints,
) -> bool:
    """Try to fill the stretch of slots from `first_slot` on, which has all these keys' buckets.

    `rows_at` gives the rows of positions in `keys`. Returns whether every key got a slot.
    """
    by_bucket = np.empty(len(keys), np.int64)  # the bucket in the high bits, the position below

    def label(span: slice) -> None:
        buckets = remainder(keys[span], modulus).view(np.int64) - first_slot
        by_bucket[span] = buckets << 31 | np.arange(span.start, span.stop)

    def fill(span: slice) -> bool:
        pilots[span], slots[span] = 1, 0
        first, stop = by_bucket.searchsorted([span.start << 31, span.stop << 31])
        positions = by_bucket[first:stop] & (2**31 - 1)
        buckets = by_bucket[first:stop] >> 31
        buckets -= span.start
        sizes = np.bincount(buckets).take(buckets)
        # Large buckets are the hardest to place, so they go first, while most slots are free.
        for group, candidates in (
            (sizes > 2, _PILOTS),
            (sizes == 2, _PILOTS),
            (sizes == 1, [1, *_PILOTS]),
        ):
            members = group.nonzero()[0]
            chosen = positions.take(members)
            rows = rows_at(chosen).astype(np.int32)
            claimants = keys.take(chosen), rows, buckets.take(members)
            if not _placed(*claimants, candidates, pilots[span], slots[span]):
                return False
        return True

    for_each(label, spans(0, len(keys)))
    by_bucket.sort()
    return all(list(pmap(fill, spans(0, len(slots), FILL_SLOTS))))  # let every thread finish


def _placed(
    keys: Hashes, rows: Ints, buckets: Ints, candidates: list[int], pilots: Ints, slots: Ints
) -> bool:
    """Give each of these buckets a pilot from `candidates`. Returns whether all of them got one.

    Under each pilot in turn, every waiting key claims its slot. A bucket in which any claim fails
    gives up all its slots, and waits for the next pilot.
    """
    pilots[buckets] = candidates[0]
    for pilot, next_pilot in pairwise(candidates):
        claimed = buckets ^ remainder(keys, pilot).view(np.int64)
        owners = slots.take(claimed)
        slots[claimed] = owners + rows * (owners == 0)  # a slot that has an owner keeps it
        pilots[buckets.take((slots.take(claimed) != rows).nonzero()[0])] = next_pilot
        waiting = (pilots.take(buckets) == next_pilot).nonzero()[0]
        if not len(waiting):
            return True
        keys = keys.take(waiting)
        rows, buckets, claimed = (x.take(waiting) for x in (rows, buckets, claimed))
        slots[claimed.take((slots.take(claimed) == rows).nonzero()[0])] = 0
    return False
