"""Find keys in a sorted array without searching it.

An index maps each key to its position, and anything else to position 0. It never loops and clips
every access, so even a damaged index cannot hang or crash a query.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from tinyllm.parallel import for_each, spans
from tinyllm.symbols import Ints

Hashes = np.ndarray[Any, np.dtype[np.uint64]]

SHARD = 1 << 12  # a key stays among these slots, so shards can be filled apart, in the cache
FILL_SLOTS = 64 * SHARD
DENSE_SLOTS = 1 << 23

# As arrays, because converting a Python int costs more than a short multiplication.
_ODD, _HALF, _TO_SHARD = (np.array(x, np.uint64) for x in (0x9E3779B97F4A7C15, 32, 52))


def scramble(keys: np.ndarray[Any, Any]) -> Hashes:
    """A one-to-one hash of 64-bit integers, whose high bits depend on every bit of the key."""
    hashes: Hashes = keys.view(np.uint64) * _ODD
    hashes ^= hashes >> _HALF
    hashes *= _ODD
    return hashes


MULTIPLIERS: Hashes = scramble(np.arange(1, 1 + (1 << 13), dtype=np.int64)) | np.uint64(1)


class DenseIndex(NamedTuple):
    """A slot for every possible key."""

    slots: Ints

    def find(self, keys: Ints, wanted: Ints) -> Ints:
        return self.slots.take(wanted, mode="clip").astype(np.int64)


class PerfectHash(NamedTuple):
    """Keys fall into buckets, and each bucket's pilot picks a multiplier that sends them to slots
    of their own. A look-up reads one slot and compares the whole key, so it is never wrong."""

    slots: Ints
    pilots: Ints

    def find(self, keys: Ints, wanted: Ints) -> Ints:
        hashes = scramble(wanted)
        buckets = _buckets(hashes, len(self.slots))
        multipliers = MULTIPLIERS.take(self.pilots.take(buckets), mode="clip")
        found = self.slots.take(_slots(hashes, buckets, multipliers)).astype(np.int64)
        found *= keys.take(found, mode="clip") == wanted
        return found


Index = DenseIndex | PerfectHash


def build_index(keys: Ints, key_limit: int) -> Index:
    """An index of `keys[1:]`, which are distinct and below `key_limit`."""
    if key_limit <= max(4 * len(keys), min(256 * len(keys), DENSE_SLOTS)):
        slots = np.zeros(key_limit, np.int32)
        slots[keys] = np.arange(len(keys), dtype=np.int32)
        return DenseIndex(slots)
    for slots_per_key in 2, 3, 4:  # the first fails about once in 10^10 keys
        if index := _perfect_hash(keys, (slots_per_key * len(keys) // SHARD + 1) * SHARD):
            return index
    raise ValueError(f"its {len(keys) - 1} grams cannot be indexed: too many share a hash")


def _buckets(hashes: Hashes, size: int) -> Ints:
    buckets = hashes >> _HALF
    buckets *= size
    buckets >>= _HALF
    return buckets.view(np.int64)


def _slots(hashes: Hashes, buckets: Ints, multipliers: Hashes) -> Ints:
    offsets = hashes * multipliers
    offsets >>= _TO_SHARD
    return offsets.view(np.int64) ^ buckets


def _perfect_hash(keys: Ints, size: int) -> PerfectHash | None:
    slots, pilots = np.zeros(size, np.int32), np.zeros(size, np.int16)
    by_bucket = np.zeros(len(keys), np.int64)  # the bucket in the high half, the position below

    def label(span: slice) -> None:
        buckets = _buckets(scramble(keys[span]), size)
        by_bucket[span] = buckets << 31 | np.arange(span.start, span.stop)

    def fill(span: slice) -> None:
        first, stop = by_bucket.searchsorted([span.start << 31 | 1, span.stop << 31])
        positions, buckets = by_bucket[first:stop] & (2**31 - 1), by_bucket[first:stop] >> 31
        hashes = scramble(keys.take(positions))
        for pilot, multiplier in enumerate(MULTIPLIERS[:, None]):
            # Every waiting key claims its slot. A bucket in which any claim fails withdraws.
            claimed = _slots(hashes, buckets, multiplier)
            owners = slots.take(claimed)
            slots[claimed] = owners + positions * (owners == 0)
            pilots[buckets[(slots.take(claimed) != positions).nonzero()]] = pilot + 1
            waiting = (pilots.take(buckets) > pilot).nonzero()
            if not len(waiting[0]):
                return
            positions, buckets, hashes = positions[waiting], buckets[waiting], hashes[waiting]
            claimed = claimed[waiting]
            slots[claimed[(slots.take(claimed) == positions).nonzero()]] = 0

    for_each(label, spans(1, len(keys)))
    by_bucket.sort()
    for_each(fill, spans(0, size, FILL_SLOTS))
    return PerfectHash(slots, pilots) if pilots.max() < len(MULTIPLIERS) else None
