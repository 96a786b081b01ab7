"""Write the file of exact tables from a model in shards.

The work is in each order's perfect hash, which is filled by an exchange without answers (see
`job.py`): `_send` sorts a shard's keys by the stretch of slots that they fall in, and `_fill` fills
one stretch.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tinyllm.arrays import perfect_hash
from tinyllm.arrays.grams import links_of, parents_of, running_ends
from tinyllm.arrays.trie import MULTIPLIERS, ROOT_KEY, Trie, extended
from tinyllm.common.array_types import Array, Ints
from tinyllm.formats.tables_file import exact_layout, write_arrays
from tinyllm.ondisk.estimation import ShardedModel
from tinyllm.ondisk.job import Files, Job, Routes, Shards, cuts_of


class _Hash(NamedTuple):
    """One order's keys, and the perfect hash that finds them."""

    keys: Shards
    modulus: int
    pilots: Shards
    slots: Shards


def write_exact(path: Path, model: ShardedModel, job: Job) -> int:
    """Write the file, and return its CRC-32."""
    root = job.shards("keys0", np.uint64, cuts_of([1]))
    root.files.put(0, np.array([ROOT_KEY], np.uint64))
    for seed, multiplier in enumerate(MULTIPLIERS):
        hashes, keys, first_row = [], root, 3  # after order 0's two rows and order 1's ABSENT
        for k, order in enumerate(model.orders, 1):
            below, keys = keys, job.shards(f"keys{k}", np.uint64, order.places.cuts)
            job.map(
                partial(_write_keys, order.places.files, below, multiplier, keys.files),
                keys.numbers,
            )
            if (hashed := _hashed(keys, first_row, k, job)) is None:
                break
            hashes.append(hashed)
            first_row += keys.size + 1
        else:
            return job.run(partial(_write, path, model, hashes, seed))
    raise ValueError(f"its grams of order {k} share keys under every hash")


def _write_keys(places: Files, below: Shards, multiplier: int, keys: Files, i: int) -> None:
    """Write the keys of shard i. Each is its parent's key, extended by its last token."""
    parents, tokens = links_of(places.get(i))
    keys.put(i, extended(below.take(parents), tokens, multiplier))


def _hashed(keys: Shards, first_row: int, k: int, job: Job) -> _Hash | None:
    """Build the perfect hash of order k. None if two keys are equal, or no modulus works."""
    n_slots = perfect_hash.slots_for(keys.size)
    stretch = (job.rows // perfect_hash.PAGE + 1) * perfect_hash.PAGE
    cuts = np.append(np.arange(0, n_slots, stretch, dtype=np.int64), n_slots)
    pilots = job.shards(f"pilots{k}", np.uint8, cuts)
    slots = job.shards(f"slots{k}", np.int32, cuts)
    sent = job.files(f"sent keys{k}", np.uint64), job.files(f"sent rows{k}", np.int32)
    for modulus in perfect_hash.moduli(n_slots):
        ends = job.map(partial(_send, keys, first_row, modulus, cuts, *sent), keys.numbers)
        inboxes = Routes.of(ends, len(slots.numbers)).inboxes()
        outcomes = job.map(partial(_fill, *sent, modulus, pilots, slots), slots.numbers, inboxes)
        for used in sent:
            used.remove()
        if set(outcomes) == {"filled"}:
            return _Hash(keys, modulus, pilots, slots)
        if "repeated" in outcomes:
            break
    return None


def _send(
    keys: Shards, first_row: int, modulus: int, cuts: Ints, sent: Files, rows: Files, i: int
) -> Ints:
    """Sort shard i's keys and rows by their stretch of slots. Returns its row of `Routes`."""
    shard = keys.files.get(i)
    stretches = perfect_hash.remainder(shard, modulus).view(np.int64) // cuts[1]
    # Stable, since which key wins a slot depends on their order. A narrow type sorts by radix.
    ranking = stretches.astype(np.min_scalar_type(len(cuts))).argsort(kind="stable")
    sent.put(i, shard.take(ranking))
    rows.put(i, ranking + (first_row + keys.cuts[i]))
    return cuts_of(np.bincount(stretches, minlength=len(cuts) - 1))


def _fill(
    sent: Files, rows: Files, modulus: int, pilots: Shards, slots: Shards, i: int, inbox: Ints
) -> str:
    """Try to fill stretch i. Returns "filled", or why not: "repeated" keys, or "crowded" slots."""
    keys, span = sent.all_received(inbox), slots.span(i)
    arrays = [np.empty(span.stop - span.start, shards.files.dtype) for shards in (pilots, slots)]
    if not perfect_hash.filled(keys, rows.all_received(inbox).take, modulus, span.start, *arrays):
        return "repeated" if perfect_hash.has_repeats(keys) else "crowded"
    pilots.files.put(i, arrays[0])
    slots.files.put(i, arrays[1])
    return "filled"


def _write(path: Path, model: ShardedModel, hashes: list[_Hash], seed: int) -> int:
    """Join the shards into the file, each order after its ABSENT node. Returns the CRC-32."""
    root = Trie.rooted(model.vocab_size)
    sizes = [order.places.size for order in model.orders]

    def with_absent(value: int, orders: Iterable[Shards | None]) -> Iterator[Array]:
        for shards in filter(None, orders):
            yield np.array([value], shards.files.dtype)
            yield from shards.blocks()

    def ends() -> Iterator[Array]:
        for order, n_parents in zip(model.orders, [1, *sizes]):
            yield np.ones(1, np.int32)
            yield from running_ends(map(parents_of, order.places.blocks()), n_parents)

    _, probs, gammas = zip(*model.orders)
    layout = exact_layout(
        sizes=[size + 1 for size in sizes],
        moduli=[*root.moduli, *(hashed.modulus for hashed in hashes)],
        seed=seed,
        has_suffixes=True,
        keys=chain([root.keys.used], with_absent(0, (hashed.keys for hashed in hashes))),
        ends=ends(),
        pilots=chain([root.pilots.used], *(hashed.pilots.blocks() for hashed in hashes)),
        slots=chain([root.slots.used], *(hashed.slots.blocks() for hashed in hashes)),
        probs=chain([np.array([0, 1 / model.vocab_size])], with_absent(0, probs)),
        gammas=chain([np.array([1, model.root_gamma])], with_absent(1, gammas)),
    )
    return write_arrays(path, layout, model.vocab_size, model.estimated)
