"""What the readers of other toolkits' files, ARPA and KenLM's binaries, have in common.

Such a file names tokens by words, and a `ForeignFile` gives those ids. Its reader lists the grams
as `Entries`, unsorted and perhaps pruned, and an `Assembly` turns them into tables.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinyllm.arrays.by_order import ByOrder
from tinyllm.arrays.grams import parents_of, place_of, sorted_values, tally, tokens_of
from tinyllm.arrays.probing_table import LN_10
from tinyllm.arrays.symbols import EOS, START, UNK
from tinyllm.arrays.tables import Tables
from tinyllm.arrays.trie import ABSENT, Trie
from tinyllm.common.array_types import Floats, Ints, Mask
from tinyllm.parallel import for_each, spans

# The id of a word that no text reaches: </s> or <unk> in a model that has no such token, or a copy
# of a repeated word. It also stands for the first word of a gram that no text reaches.
UNUSED = -4

Repeat = Callable[[Ints, Ints], ValueError]  # makes the error for a gram that two lines both have


class ForeignFile:
    """Another toolkit's model file. It can be read once, by `with_own_words` or `with_ids`."""

    sizes: list[int]  # how many grams of each order its header promises
    note: dict[str, Any] | None = None  # how text was prepared, if the file says so

    def _words(self) -> Collection[bytes]:
        raise NotImplementedError

    def _tables(self, id_of: dict[bytes, int], vocab_size: int) -> Tables:
        raise NotImplementedError

    def with_own_words(self, *, as_exported: bool) -> tuple[Tables, list[bytes]]:
        """The model, and the words that follow </s> and <unk> in its vocabulary.

        To KenLM, <UNK> is <unk>. With `as_exported`, which is for a file that this library wrote,
        they stay two words if the file has both.
        """
        listed, markers = self._words(), {b"<s>": START, b"</s>": EOS, b"<unk>": UNK}
        if not (as_exported and b"<unk>" in listed):
            markers[b"<UNK>"] = UNK
        id_of, shift = dict(markers), UNK + 1 - len(markers)
        for word in listed:  # which may repeat
            id_of.setdefault(word, len(id_of) + shift)
        words = list(id_of)[len(markers) :]
        return self._tables(id_of, len(words) + UNK + 1), words

    def with_ids(
        self, token: Callable[[bytes], int | None], vocab_size: int, markers: dict[int, str]
    ) -> Tables:
        """The model, over a vocabulary that was fixed elsewhere. `token` gives a word's id.

        </s> and <unk> stand for the tokens in `markers`, unless the file has other names for
        those. Release 0.2.0 wrote their numbers.
        """
        id_of = {b"<s>": START, b"</s>": UNUSED, b"<unk>": UNUSED, b"<UNK>": UNUSED}
        for word in self._words():
            if (word_id := token(word)) is not None:
                id_of[word] = word_id
            elif word not in id_of:
                raise ValueError(
                    f"its word {shown(word)} is no token of the tokenizer: leave out `tokenizer=`"
                )
        for marked, name in markers.items():
            if marked not in id_of.values():
                id_of[name.encode()] = marked
        id_of[b"<UNK>"] = id_of[b"<unk>"]
        return self._tables(id_of, vocab_size)


def shown(data: bytes) -> str:
    """The beginning of some bytes, quoted for an error message."""
    return f"'{data[:60].decode(errors='backslashreplace')}'"


# From entries to tables.


class Entries(NamedTuple):
    """Grams of one order as a file lists them, one in each column, with their values."""

    columns: Ints
    probs: Floats
    gammas: Floats
    lines: Ints  # each gram's line in the file, for errors, or 0

    @classmethod
    def added(cls, columns: Ints, probs: float | Floats) -> Entries:
        """Entries that no line of the file has. Their gammas are 1."""
        size = columns.shape[1]
        return cls(columns, np.full(size, probs), np.ones(size), np.zeros(size, np.int64))

    @property
    def size(self) -> int:
        return len(self.probs)

    def reachable(self) -> Entries:
        """The entries without grams that no sentence contains, such as `<s> <s>` and `</s> <s>`."""
        unreachable = (self.columns[1:] < 0).any(0) | (self.columns[0] == UNUSED)
        return self.at((~unreachable).nonzero()[0]) if unreachable.any() else self

    def at(self, chosen: Ints | Mask) -> Entries:
        return Entries._make(field[..., chosen] for field in self)


def concatenated(k: int, blocks: Iterable[Entries]) -> Entries:
    blocks = [Entries.added(np.empty((k, 0), np.int32), 0.0), *blocks]
    return Entries._make(np.concatenate(field, -1) for field in zip(*blocks))


class Block(NamedTuple):
    """Entries, with each gram as its place."""

    places: Ints
    orphans: Ints  # the whole grams of those whose parent is ABSENT
    probs: Floats
    gammas: Floats
    lines: Ints


class Assembly:
    """Builds tables one order after another, in as little memory as lets each be sorted."""

    def __init__(
        self, vocab_size: int, sizes: Sequence[int], repeat: Repeat, *, has_suffixes: bool = False
    ) -> None:
        """If the file is known to have the suffix of every gram, those are not looked for."""
        self._repeat, self._order, self._may_lack_suffixes = repeat, len(sizes), not has_suffixes
        self.trie = Trie.rooted(vocab_size, sizes)
        # Every token is a unigram, so order 0 is never reached.
        self._probs = ByOrder(np.zeros(len(self.trie.keys.flat)), [2])
        self._gammas = ByOrder(np.zeros(len(self.trie.ends.flat)), [2])
        self._gammas[0][:] = 1
        self._logs_of_zero: set[float] = set()

    def tables(self) -> Tables:
        tables = Tables(self.trie, self._probs, self._gammas)
        tables.log_zero = min(self._logs_of_zero, default=tables.log_zero)
        return tables

    def from_log10(self, logs: Floats) -> Floats:
        """10 to each power. If one underflows, as -999 does, it is kept for `Tables.log_zero`."""
        values: Floats = np.exp(logs * LN_10)  # several times as fast as a power
        if not values.all():
            self._logs_of_zero.add(float(logs.min()))
        return values

    def block(self, entries: Entries) -> Block:
        """Turn entries into a block for `add`, by finding their parents. Any thread may call it."""
        k = len(entries.columns)
        parents = self.trie.find(entries.columns[:-1])
        is_in_doubt = self._may_lack_suffixes and self.trie.has_suffixes
        if is_in_doubt and not self.trie.find(entries.columns[1:]).all():
            self.trie.has_suffixes = False
        gammas = entries.gammas if k < self._order else np.empty(0)
        orphans = entries.columns[:, parents == ABSENT]
        places = place_of(parents, entries.columns[-1])
        return Block(places, orphans, entries.probs, gammas, entries.lines.astype(np.uint32))

    def add(self, blocks: list[Block]) -> None:
        """Sort the blocks' grams and add them as the next order. It empties `blocks`."""
        k = self.trie.order + 1
        blocks.append(self.block(concatenated(k, [])))
        fields = dict(zip(Block._fields, map(list, zip(*blocks))))
        blocks.clear()

        def joined(field: str) -> Any:
            return np.concatenate(fields.pop(field), axis=-1)

        places, orphans = joined("places"), joined("orphans")
        if orphans.size:
            self._adopt(places, orphans)
        ranking, places = sorted_values(places)
        if (repeated := places[1:] == places[:-1]).any():
            first = repeated.argmax()
            self._refuse_repeat(places[first:][:1], joined("lines")[ranking[first:][:2]])
        _ranked(joined("probs"), ranking, self._probs.append(len(places) + 1)[1:])
        if k < self._order:
            gammas = self._gammas.append(len(places) + 1)
            gammas[ABSENT] = 1
            _ranked(joined("gammas"), ranking, gammas[1:])
        fields.clear()
        del ranking
        parents, tokens = parents_of(places).astype(np.int32), tokens_of(places)
        del places
        self.trie.add_order(parents, tokens)

    def _refuse_repeat(self, place: Ints, lines: Ints) -> None:
        k, parent = self.trie.order, parents_of(place).item()
        prefix = self.trie.columns(k, slice(parent, parent + 1)).ravel().tolist() if k else []
        raise self._repeat(np.array([*prefix, tokens_of(place).item()]), lines)

    def _adopt(self, places: Ints, orphans: Ints) -> None:
        """Rebuild the last order with the parents that `orphans` lack, and correct `places`.

        The trie needs every gram's parent. A new one gets the probability that backing off gave it.
        """
        trie, k = self.trie, self.trie.order
        missing = tally(orphans[:-1]).columns
        probs = np.exp(-self.tables().nll_of_stream([missing.T.ravel()])[k - 1 :: k])
        known = Entries.added(trie.columns(k, slice(1, None)), self._probs.pop()[1:])
        known = known._replace(gammas=self._gammas.pop()[1:])
        trie.drop_order()
        self.add([self.block(known), self.block(Entries.added(missing, probs))])
        parents = np.append(ABSENT, trie.find(known.columns)).take(parents_of(places))
        parents[parents == ABSENT] = trie.find(orphans[:-1])
        places[:] = place_of(parents, tokens_of(places))


def _ranked(values: Floats, ranking: Ints, out: Floats) -> None:
    """Fill `out` with `values[ranking]`, on all threads."""
    for_each(lambda s: values.take(ranking[s], out=out[s], mode="clip"), spans(0, len(ranking)))
