"""Write the file of quantized tables from a model in shards.

A packed trie's grams ascend by band first, so each order is sorted again, by an exchange (see
`job.py`). Every shard sorts itself, and samples of the keys show where to cut the whole into about
equal stretches. A task merges each stretch, and answers with each gram's new position, which the
order above needs for its parents. Then the values are rounded.
"""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tinyllm.arrays import packed_trie
from tinyllm.arrays.bits import PADDING, packed_stream
from tinyllm.arrays.grams import links_of
from tinyllm.arrays.rounding import EXACT_ORDERS, Rounding, table_of
from tinyllm.common.array_types import Array, Floats, Ints
from tinyllm.formats.tables_file import RoundedArrays, quantized_layout, write_arrays
from tinyllm.ondisk.estimation import ShardedModel, ShardedOrder
from tinyllm.ondisk.job import Files, Job, Routes, Shards, cuts_of, stretch_ends, unsorted
from tinyllm.parallel import pmap


class _Moved(NamedTuple):
    """One order, sorted as a packed trie has it."""

    band_sizes: list[int]
    keys: Shards
    values: list[Shards]  # the probabilities, and the gammas unless it is the top order


class _Coded(NamedTuple):
    """One order's probabilities or gammas, as codes of the levels of `rounding`."""

    rounding: Rounding
    codes: Files


def write_quantized(path: Path, model: ShardedModel, bits: int, job: Job) -> int:
    """Write the file, and return its CRC-32."""
    orders, new_parents = [], None
    for k, order in enumerate(model.orders, 1):
        moved, new_parents = _moved(order, new_parents, model.vocab_size, k, job)
        orders.append(moved)
    probs = [order.values[0] for order in orders[EXACT_ORDERS - 1 :]]
    gammas = [order.values[1] for order in orders[EXACT_ORDERS - 1 : -1]]
    coded = job.map(partial(_code, bits), probs + gammas)
    by_kind = [coded[: len(probs)], coded[len(probs) :]]
    return job.run(partial(_write, path, model, bits, orders, by_kind))


def _moved(
    order: ShardedOrder, new_parents: Shards | None, vocab_size: int, k: int, job: Job
) -> tuple[_Moved, Shards]:
    """Sort order k across all its shards. Returns it, and each gram's new position."""
    numbers = order.places.numbers
    types = [np.int64, *(float for _ in order.values)]  # the keys, and the values
    sent = [job.files(f"sent{k}-{j}", dtype) for j, dtype in enumerate(types)]
    ranking = job.files(f"ranks{k}", np.int32)
    replies = job.files(f"replies{k}", np.int32)
    stride = max(job.rows // 2 // max(len(numbers), 1), 1)
    sort = partial(_sort, order, new_parents, vocab_size, stride, ranking, sent)
    reports = job.map(sort, numbers)
    samples = np.sort(np.concatenate([[0], *(sample for sample, _ in reports)]))
    firsts = samples[:: max(job.rows // 2 // stride, 1)]
    routes = Routes.of(job.map(partial(_ends, sent[0], firsts), numbers), len(firsts))
    cuts = cuts_of(np.diff(routes.ends).sum(0))
    keys, *values = new = [
        job.shards(f"moved{k}-{j}", dtype, cuts) for j, dtype in enumerate(types)
    ]
    job.map(partial(_merge, sent, new, replies), keys.numbers, routes.inboxes())
    positions = job.shards(f"positions{k}", np.int32, order.places.cuts)
    if order.gammas:  # The top order's grams are no one's parents.
        job.map(
            partial(_settle, ranking, replies, positions.files), numbers, routes.back().inboxes()
        )
    for used in *sent, ranking, replies:
        used.remove()
    for old in order.places, *order.values:
        old.files.remove()
    band_sizes = sum(
        (sizes for _, sizes in reports), np.zeros(packed_trie.n_bands(vocab_size), np.int64)
    )
    return _Moved(band_sizes.tolist(), keys, values), positions


def _sort(
    order: ShardedOrder,
    new_parents: Shards | None,
    vocab_size: int,
    stride: int,
    ranking: Files,
    sent: list[Files],
    i: int,
) -> tuple[Ints, Ints]:
    """Sort shard i by its packed keys. Returns a sample of them, and the size of each band."""
    parents, tokens = links_of(order.places.files.get(i))
    parents = new_parents.take(parents) if new_parents else parents
    keys = packed_trie.band_keys(parents + 1, tokens)  # as nodes, which count ABSENT
    ranks = keys.argsort()
    keys = keys.take(ranks)
    ranking.put(i, ranks)
    sent[0].put(i, keys)
    for values, files in zip(order.values, sent[1:]):
        files.put(i, values.read(order.places.span(i)).take(ranks))
    return keys[stride::stride].copy(), packed_trie.band_sizes(keys, vocab_size)


def _ends(keys: Files, firsts: Ints, i: int) -> Ints:
    """Shard i's row of `Routes`."""
    return stretch_ends(keys.get(i), firsts)


def _merge(sent: list[Files], new: list[Shards], replies: Files, i: int, inbox: Ints) -> None:
    """Sort stretch i of the keys and values, and answer with each gram's new position."""
    ranks = sent[0].all_received(inbox).argsort()
    for files, shards in zip(sent, new):
        shards.files.put(i, files.all_received(inbox).take(ranks))
    replies.put(i, unsorted(np.arange(new[0].cuts[i], new[0].cuts[i + 1]), ranks))


def _settle(ranking: Files, replies: Files, positions: Files, i: int, inbox: Ints) -> None:
    """Write the new positions of shard i's grams, in the order that they had before."""
    positions.put(i, unsorted(replies.all_received(inbox), ranking.get(i)))


def _code(bits: int, values: Shards) -> _Coded:
    """Choose 2^bits levels for the values, and write each value's code."""
    rounding = Rounding.fitted(values.blocks, bits)
    codes = Files(f"{values.files.stem} codes", np.dtype(np.uint16))
    codes.put(0, pmap(rounding.codes, values.blocks()))
    return _Coded(rounding, codes)


def _write(
    path: Path, model: ShardedModel, bits: int, orders: list[_Moved], coded: list[list[_Coded]]
) -> int:
    """Write the file, and return its CRC-32. `coded` has the probabilities, then the gammas."""

    def all_codes(absent: float, by_order: list[_Coded]) -> Iterator[Ints]:
        for rounding, codes in by_order:
            yield rounding.codes(np.array([absent]))
            yield from codes.blocks(0)

    def values(
        absent: float, root: float, unigrams: list[Shards], by_order: list[_Coded]
    ) -> RoundedArrays:
        exact: list[Floats] = [np.array([absent, root])]
        for shards in unigrams:  # there are no gammas of order 1 in a unigram model
            exact += [np.array([absent]), *shards.blocks()]
        errors = [0.0] * (1 + len(unigrams)) + [rounding.error for rounding, _ in by_order]
        codes = chain(packed_stream(all_codes(absent, by_order), bits), [PADDING])
        return RoundedArrays(exact, table_of([rounding for rounding, _ in by_order]), codes, errors)

    packed: list[tuple[list[int], Iterator[Array], Iterator[Array]]] = []
    for (band_sizes, keys, _), n_parents in zip(
        orders, [2, *(order.keys.size + 1 for order in orders)]
    ):
        layout = packed_trie.BandLayout.of(band_sizes, n_parents)
        packed.append((band_sizes, layout.table(keys.read), layout.lows(keys.read)))
    probs = values(0.0, 1 / model.vocab_size, orders[0].values[:1], coded[0])
    gammas = values(1.0, model.root_gamma, orders[0].values[1:], coded[1])
    return write_arrays(
        path, quantized_layout(packed, bits, True, probs, gammas), model.vocab_size, model.estimated
    )
