"""Write a model as KenLM's probing file, a stretch of each hash table at a time.

It goes from the top order down, by exchanges without answers (see `job.py`). `_send` sorts some
grams' entries by the stretch of buckets that is their home. It also sends the keys of their
suffixes and histories to the order below. `_sort` orders one stretch's entries, and marks those.

A model in memory is written in the same way, since that takes little more time and far less room.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tinyllm.arrays.grams import changes
from tinyllm.arrays.perfect_hash import remainder
from tinyllm.arrays.probing_table import prefixed
from tinyllm.common.array_types import Array, Hashes, Ints
from tinyllm.files.outputs import writing
from tinyllm.formats.kenlm import probing
from tinyllm.formats.kenlm.binary import n_buckets
from tinyllm.formats.listing import Listing, Unigrams
from tinyllm.ondisk.job import Files, Job, Routes, Shards, cuts_of
from tinyllm.parallel import spans


class _Post(NamedTuple):
    """Files in which senders leave values for the stretches of one table."""

    files: Files
    buckets: int
    stretch: int  # the number of buckets in each

    @property
    def n_stretches(self) -> int:
        return -(-self.buckets // self.stretch)

    def send(self, i: int, values: Array, keys: Hashes) -> Ints:
        """Write sender i's values by the stretches of their keys. Returns its row of `Routes`."""
        stretches = remainder(keys, self.buckets).view(np.int64) // self.stretch
        # Stable, so that the file does not depend on the cuts. A narrow type sorts by radix.
        ranking = stretches.astype(np.min_scalar_type(self.n_stretches)).argsort(kind="stable")
        self.files.put(i, values.take(ranking))
        return cuts_of(np.bincount(stretches, minlength=self.n_stretches))


class _Posts(NamedTuple):
    """What one table receives: its own entries, and two kinds of key from the order above."""

    entries: _Post
    suffixes: _Post
    histories: _Post


def write_probing(path: str, model: Listing, names: Sequence[str] | None, job: Job) -> None:
    """Write the file. Every gram's suffix must be a gram too."""
    unigrams = Unigrams(model, names)
    vocabulary, sizes = probing.Vocabulary(unigrams), unigrams.header_sizes
    id_of = job.files("word ids", np.int64)
    id_of.put(0, vocabulary.id_of)
    posts = [_posts(k, sizes, job) for k in range(1, len(sizes) + 1)]
    tables: list[Iterator[Array]] = []
    # The rows of `Routes` of the keys that the order above has sent.
    suffixes: list[Ints] = []
    histories: list[Ints] = []
    for k in range(len(sizes), 1, -1):
        own, shares = posts[k - 1], spans(0, sizes[k - 1], job.rows)
        send = partial(_send, model, k, id_of, own.entries, posts[k - 2])
        sent = job.map(send, range(len(shares)), shares)
        entries, n_stretches = [ends[0] for ends in sent], own.entries.n_stretches
        inboxes = [Routes.of(x, n_stretches).inboxes() for x in (entries, suffixes, histories)]
        by_home = job.files(f"by home{k}", own.entries.files.dtype)
        reaches = job.map(partial(_sort, own, by_home), range(n_stretches), *inboxes)
        tables.insert(0, _table(by_home, reaches, own.entries.buckets))
        suffixes, histories = [ends[1] for ends in sent], [ends[2] for ends in sent]
        for post in own:
            post.files.remove()
    senders, (_, last_words, first_words) = range(len(suffixes)), posts[0]
    values = vocabulary.unigrams(
        map(last_words.files.get, senders), map(first_words.files.get, senders)
    )
    with writing(path) as file:
        file.write(probing.header(sizes))
        for section in vocabulary.table(), [values], *tables:
            file.writelines(block.view(np.uint8).data for block in section)
        file.write(vocabulary.text)


def _posts(k: int, sizes: list[int], job: Job) -> _Posts:
    buckets = n_buckets(sizes[k - 1], probing.MULTIPLIER)
    stretch = buckets if k == 1 else job.rows  # unigrams are in no hash table
    entry = probing.ENTRY if k < len(sizes) else probing.TOP_ENTRY
    kinds = zip(_Posts._fields, [entry, np.uint64, np.uint64])
    return _Posts(*(_Post(job.files(f"{name}{k}", x), buckets, stretch) for name, x in kinds))


def _send(
    model: Listing, k: int, id_of: Files, own: _Post, below: _Posts, i: int, share: slice
) -> list[Ints]:
    """Send a share of order k's grams. Returns a row of `Routes` for each of the three posts."""
    word_ids, blocks = id_of.get(0), []
    for span in spans(share.start, share.stop):
        columns, probs, gammas = model.grams(k, span)
        ids = word_ids.take(columns)
        suffixes = probing.keys_of(ids[1:])
        histories = probing.keys_of(ids[:-1])
        entries = probing.entries_of(prefixed(suffixes, ids[0]), probs, gammas)
        blocks.append((entries, suffixes, histories.compress(changes(histories))))
    entries, suffixes, histories = map(np.concatenate, zip(*blocks))
    del blocks
    return [
        own.send(i, entries, entries["key"]),
        below.suffixes.send(i, suffixes, suffixes),
        below.histories.send(i, histories, histories),
    ]


def _sort(
    posts: _Posts, by_home: Files, i: int, inbox: Ints, suffixes: Ints, histories: Ints
) -> tuple[int, int]:
    """Write stretch i's entries, sorted by home and marked. Returns their `reach`."""
    buckets, stretch = posts.entries.buckets, posts.entries.stretch
    entries = posts.entries.files.all_received(inbox)
    homes = probing.homes_of(entries, buckets) - i * stretch
    # Sorting values is faster than argsort, so each home carries its position in its low bits.
    entries = entries.take(np.sort(homes << 32 | np.arange(len(homes))) & 0xFFFFFFFF)
    keys = np.ascontiguousarray(entries["key"])
    firsts = np.append(0, np.bincount(homes, minlength=stretch).cumsum())

    def positions(wanted: Hashes) -> Ints:
        """Where each key lies. Few entries share a home, so few searches take a second step."""
        found: Ints = firsts.take(remainder(wanted, buckets).view(np.int64) - i * stretch)
        going = (keys.take(found) != wanted).nonzero()[0]
        while len(going):
            found[going] += 1
            going = going.compress(keys.take(found.take(going)) != wanted.take(going))
        return found

    if len(suffixes):  # the top order has no order above it
        probing.mark_suffixes(entries, positions(posts.suffixes.files.all_received(suffixes)))
        probing.mark_histories(entries, positions(posts.histories.files.all_received(histories)))
    by_home.put(i, entries)
    return probing.reach(entries, buckets)


def _table(by_home: Files, reaches: list[tuple[int, int]], buckets: int) -> Iterator[Array]:
    """One order's hash table, in blocks."""
    entries = Shards(by_home, cuts_of(size for size, _ in reaches))
    first_wrapping = entries.size - probing.n_wrapping(reaches, buckets)
    wrapping = entries.read(slice(first_wrapping, entries.size))
    yield from probing.hash_table(entries.blocks(), wrapping, buckets)
    by_home.remove()
