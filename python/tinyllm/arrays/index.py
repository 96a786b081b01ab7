"""Find keys in a sorted array without searching it.

An index maps each key to its position, and anything else to position 0. It never loops and clips
every access, so even a damaged index cannot hang or crash a query.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tinyllm.lm.kneser_ney import Ints
from tinyllm.parallel import for_each, pmap, spans

Hashes = np.ndarray[Any, np.dtype[np.uint64]]

SHARD = 1 << 12  # a key stays among these slots, so shards can be filled apart, in the cache
FILL_SLOTS = 64 * SHARD
MAX_BUCKET = 12  # more keys than this would hardly ever find free slots all at once
SEEDS = 16

# Scalars are kept as arrays, because converting a Python int takes as long as a short operation.
_TO_SHARD = np.array(64 - 12, np.uint64)


def _odd_numbers(count: int) -> Hashes:
    """Fixed, but as good as random."""
    numbers = np.arange(1, count + 1, dtype=np.uint64)
    for _ in range(3):
        numbers = (numbers ^ (numbers >> 32)) * 0x9E3779B97F4A7C15
    return numbers | np.uint64(1)


MULTIPLIERS = _odd_numbers(1 << 13)


class DenseIndex:
    """A slot for every possible key."""

    def __init__(self, slots: Ints) -> None:
        self.slots = slots

    def find(self, keys: Ints, wanted: Ints) -> Ints:
        return self.slots.take(wanted, mode="clip").astype(np.int64)


class PerfectHash:
    """Keys fall into buckets, and each bucket's pilot picks a multiplier that sends them to slots
    of their own. A look-up reads one slot and compares the whole key, so it is never wrong."""

    def __init__(self, slots: Ints, pilots: Ints, seed: int) -> None:
        self.slots, self.pilots, self.seed = slots, pilots, seed
        self._multiplier = np.array(MULTIPLIERS[-1 - seed])
        self._bucket_width = np.array(2**64 // len(slots) + 1, np.uint64)

    def hash(self, keys: Ints) -> tuple[Hashes, Ints]:
        """Each key's hash, and its bucket."""
        hashes = keys.view(np.uint64) * self._multiplier
        return hashes, (hashes // self._bucket_width).view(np.int64)

    def find(self, keys: Ints, wanted: Ints) -> Ints:
        hashes, buckets = self.hash(wanted)
        multipliers = MULTIPLIERS.take(self.pilots.take(buckets), mode="clip")
        found = self.slots.take(_slots(hashes, buckets, multipliers)).astype(np.int64)
        found *= keys.take(found, mode="clip") == wanted
        return found


Index = DenseIndex | PerfectHash


def _slots(hashes: Hashes, buckets: Ints, multipliers: np.ndarray[Any, Any]) -> Ints:
    offsets = hashes * multipliers
    offsets >>= _TO_SHARD
    slots: Ints = offsets.view(np.int64)
    slots ^= buckets
    return slots


def build_index(keys: Ints, key_limit: int, spare_slots: int) -> Index:
    """An index of `keys[1:]`, which are distinct and below `key_limit`.

    A dense index is three times as fast, so it may take `spare_slots` unless it is nearly empty.
    """
    if key_limit <= max(4 * len(keys), min(64 * len(keys), spare_slots)):
        slots = np.zeros(key_limit, np.int32)
        slots[keys] = np.arange(len(keys), dtype=np.int32)
        return DenseIndex(slots)
    size = (2 * len(keys) // SHARD + 1) * SHARD
    for seed in range(SEEDS):  # evenly spaced keys can crowd together under one multiplier
        index = PerfectHash(np.zeros(size, np.int32), np.zeros(size, np.int16), seed)
        if _filled(index, keys):
            return index
    raise ValueError(f"its {len(keys) - 1} grams cannot be indexed: too many share a hash")


def _filled(index: PerfectHash, keys: Ints) -> bool:
    slots, pilots = index.slots, index.pilots
    by_bucket = np.zeros(len(keys), np.int64)  # the bucket in the high bits, the position below

    def label(span: slice) -> None:
        by_bucket[span] = index.hash(keys[span])[1] << 31 | np.arange(span.start, span.stop)

    def fill(span: slice) -> bool:
        first, stop = by_bucket.searchsorted([span.start << 31 | 1, span.stop << 31])
        positions = by_bucket[first:stop] & (2**31 - 1)
        hashes, buckets = index.hash(keys.take(positions))
        if (buckets[MAX_BUCKET:] == buckets[:-MAX_BUCKET]).any():
            return False
        for pilot, multiplier in enumerate(MULTIPLIERS[:, None]):
            # Every waiting key claims its slot. A bucket in which any claim fails withdraws.
            claimed = _slots(hashes, buckets, multiplier)
            owners = slots.take(claimed)
            slots[claimed] = owners + positions * (owners == 0)
            pilots[buckets[(slots.take(claimed) != positions).nonzero()]] = pilot + 1
            waiting = (pilots.take(buckets) > pilot).nonzero()
            if not len(waiting[0]):
                return True
            positions, buckets, hashes = positions[waiting], buckets[waiting], hashes[waiting]
            claimed = claimed[waiting]
            slots[claimed[(slots.take(claimed) == positions).nonzero()]] = 0
        return False

    for_each(label, spans(1, len(keys)))
    by_bucket.sort()
    return all(pmap(fill, spans(0, len(slots), FILL_SLOTS)))
