"""Module L2.1: an n-gram language model over token ids, with interpolated Kneser-Ney smoothing.

    sequences --count_grams--> raw counts --link--> orders --estimate--> p and gamma --> queries

This file and `kneser_ney.py`, which has the formulas and a worked example, are the whole model.
Numbers in brackets are the chapter's sections. On a first reading, skip whatever mentions the
`accelerator` or its `tables`: where it is installed, it keeps a large model in arrays instead of
dicts, and gives the same numbers.
"""

from __future__ import annotations

import reprlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple

import numpy as np

from tinyllm.info.ppl import NLLAccumulator
from tinyllm.io.safetensors import load_safetensors, save_safetensors
from tinyllm.lm import kneser_ney as kn
from tinyllm.lm.kneser_ney import FALLBACK_DISCOUNTS, START, Discounts, Floats, Ints
from tinyllm.prob.mle import ney_discount

try:
    from tinyllm.arrays import accelerator
except ModuleNotFoundError:
    accelerator = None  # type: ignore[assignment]

Gram = tuple[int, ...]
Discount = float | Literal["modified"]

MAX_ORDER = 64
MAX_VOCAB_SIZE = 2**26
MAX_DICT_SYMBOLS = 50_000  # if the grams could hold more symbols, the accelerator takes them
MAX_LOOPED_TOKENS = 50  # it also scores any sequence longer than this


class Order(NamedTuple):
    """The grams of one order. The arrays are indexed by row."""

    rows: dict[Gram, int]  # each gram's row, in ascending order
    histories: dict[Gram, int]  # each history's number
    raw: Ints
    token: Ints  # the gram's last symbol
    history: Ints  # the number of the gram without its last symbol
    suffix: Ints  # the row, one order lower, of the gram without its first symbol


class Estimate(NamedTuple):
    """What Kneser-Ney makes of one order."""

    discounts: Discounts
    p: Floats  # by row
    gamma: Floats  # by the number of the history


def count_grams(sequences: Iterable[Gram], n: int) -> dict[int, Counter[Gram]]:
    """For each order k, how often each run of k symbols that ends at a token occurs (2.2)."""
    counts = {k: Counter[Gram]() for k in range(1, n + 1)}
    for tokens in sequences:
        padded = (START, *tokens)
        for k in counts:  # zipping k copies, each shifted by one more, gives the runs of k
            counts[k].update(zip(*[padded[shift:] for shift in range(k)]))
    del counts[1][(START,)]  # <s> is never predicted
    return counts


def link(counts: Mapping[int, Mapping[Gram, int]]) -> dict[int, Order]:
    """Give each gram a row, and find its history and its suffix."""
    orders = {}
    below: dict[Gram, int] = {(): 0}  # order 0 has one gram, the empty one
    for k, count_of in counts.items():
        grams = sorted(count_of)
        rows = {gram: row for row, gram in enumerate(grams)}
        histories = {h: number for number, h in enumerate(dict.fromkeys(g[:-1] for g in grams))}
        history = [histories[gram[:-1]] for gram in grams]
        suffix = [below[gram[1:]] for gram in grams]
        raw = [count_of[gram] for gram in grams]
        token = [gram[-1] for gram in grams]
        orders[k] = Order(rows, histories, *np.array([raw, token, history, suffix], np.int64))
        below = rows
    return orders


def choose_discounts(adjusted: Ints, discount: Discount) -> Discounts:
    """One order's D1, D2 and D3 (2.5)."""
    if discount != "modified":
        return discount, discount, discount
    n = kn.counts_of_counts(adjusted)
    if not kn.formulas_hold(n):
        return FALLBACK_DISCOUNTS
    count_of_row = dict(enumerate(adjusted.tolist()))
    return kn.modified_discounts(n, y=ney_discount(count_of_row))


def estimate(orders: dict[int, Order], discount: Discount, vocab_size: int) -> dict[int, Estimate]:
    """From the uniform distribution up, interpolate each order with the one below it (2.4)."""
    estimates = {}
    p = np.array([1 / vocab_size])
    for k, order in orders.items():
        n_initial = [gram[0] for gram in order.rows].count(START)  # they sort first
        suffixes_above = orders[k + 1].suffix if k + 1 in orders else None
        adjusted = kn.adjusted_counts(order.raw, n_initial, suffixes_above)
        discounts = choose_discounts(adjusted, discount)
        taken = kn.discount_taken(adjusted, discounts)
        p, gamma = kn.interpolate(adjusted, taken, order.history, p_lower=p[order.suffix])
        estimates[k] = Estimate(discounts, p, gamma)
    return estimates


def endings(history: Gram) -> list[Gram]:
    """h, h', h'' and so on, down to the empty history."""
    return [history[start:] for start in range(len(history) + 1)]


class NGramLM:
    """Predicts each token from the n - 1 before it. Numbers are float64 and logs are natural.

    `discount` is "modified" (three discounts per order, estimated from the data) or one number in
    (0, 1]. Without a `vocab_size`, `fit` takes one more than the largest id.
    """

    def __init__(
        self,
        n: int,
        discount: float | Literal["modified"] = "modified",
        vocab_size: int | None = None,
    ) -> None:
        self.n, self.discount, self.vocab_size = checked_settings(n, discount, vocab_size)
        self._given_vocab_size = self.vocab_size
        self._orders: dict[int, Order] = {}  # stays empty if the accelerator holds the model
        self._estimates: dict[int, Estimate] = {}

    def fit(self, sequences: Iterable[Sequence[int]]) -> None:
        """Learn from sequences of ids, in place of anything learned before."""
        if isinstance(sequences, str) or not isinstance(sequences, Iterable):
            raise not_ids(sequences)
        given = self._given_vocab_size
        checked: Iterable[Gram | Ints] = (
            checked_ids(s, given or MAX_VOCAB_SIZE) for s in sequences
        )
        if accelerator:
            checked, is_large = accelerator.sized_up(checked, self.n, MAX_DICT_SYMBOLS)
            if is_large:
                counts = accelerator.count(checked, self.n, given)
                return self._adopt(accelerator.estimate(counts, self.discount))
        nonempty = [tuple(map(int, ids)) for ids in checked if len(ids)]
        if not nonempty:
            raise ValueError(f"there is no token to train the {self.n}-gram model on")
        self._learn(count_grams(nonempty, self.n), given or max(map(max, nonempty)) + 1)

    def _learn(self, counts: Mapping[int, Mapping[Gram, int]], vocab_size: int) -> None:
        orders = link(counts)
        estimates = estimate(orders, self.discount, vocab_size)
        # Through `vars`, because `__setattr__` below keeps callers from changing `vocab_size`.
        vars(self).update(vocab_size=vocab_size, _orders=orders, _estimates=estimates)
        vars(self).pop("tables", None)

    def discounts(self, order: int) -> tuple[float, float, float]:
        """What is taken from adjusted counts of 1, 2, and 3 or more at this order."""
        order = checked_int("order", order, 1, self.n)
        return self._estimates[order].discounts if self._orders else self.tables.discounts(order)

    def history(self, context: Sequence[int]) -> Gram:
        """The last n - 1 symbols. A shorter context is the start of a sequence (2.2)."""
        ids = checked_ids(context, self.vocab_size)
        if not isinstance(ids, tuple):
            ids = tuple(ids[-self.n :].tolist())
        extra = len(ids) - (self.n - 1)
        return ids[extra:] if extra >= 0 else (START, *ids)

    def prob(self, context: Sequence[int], token: int) -> float:
        """p(token | context), where `context` is what came before it in the same sequence.

        Backing off like this equals the chapter's recursion (2.4). If hw was seen, its stored p
        already includes every lower order. If not, a(hw) is 0, so all that is left of the formula
        is gamma(h) p_{k-1}(w | h'). And if h itself was never seen, p_k is p_{k-1}. In the
        hand example, p(c | b) is stored, and p(b | b) is gamma(b) p_1(b) = 1/3 * 1/6.
        """
        history = self.history(context)
        if type(token) is not int or not 0 <= token < self.vocab_size:
            token = int(checked_ids([token], self.vocab_size)[0])
        if not self._orders:
            return self.tables.prob(history, token)
        weight = 1.0
        for h in endings(history):
            order, found = self._orders[len(h) + 1], self._estimates[len(h) + 1]
            if (*h, token) in order.rows:
                return weight * float(found.p[order.rows[(*h, token)]])
            if h in order.histories:
                weight *= float(found.gamma[order.histories[h]])
        return weight * (1 / self.vocab_size)

    def logprobs(self, context: Sequence[int]) -> Floats:
        """ln p(token | context) for every token."""
        history = self.history(context)
        if not self._orders:
            return self.tables.logprobs(history)
        seen = []
        for h in endings(history):
            order, found = self._orders[len(h) + 1], self._estimates[len(h) + 1]
            if h in order.histories:
                rows = order.history == order.histories[h]
                gamma = found.gamma[order.histories[h]]
                seen.append(kn.Successors(order.token[rows], found.p[rows], gamma))
        return np.log(kn.distribution(seen, p_below=np.full(self.vocab_size, 1 / self.vocab_size)))

    def nll(self, ids: Sequence[int]) -> Floats:
        """-ln p of each token of one sequence, the first from <s> (2.6)."""
        checked = checked_ids(ids, self.vocab_size)
        if not self._orders or (accelerator and len(checked) > MAX_LOOPED_TOKENS):
            return self.tables.nll_of_sequences([checked])[0]
        tokens = list(map(int, checked))
        p = [self.prob(tokens[max(t - self.n, 0) : t], tokens[t]) for t in range(len(tokens))]
        return 0.0 - np.log(p)  # plain negation would turn a 0 into -0

    def perplexity(self, ids: Sequence[int]) -> float:
        """exp of the mean NLL of one sequence (2.6)."""
        total = NLLAccumulator()
        total.add(self.nll(ids))
        return total.result()["ppl"]

    def save(self, path: str) -> None:
        """Write the raw counts as safetensors (2.6). `load` derives everything else again."""
        tensors = {}
        for k in range(1, self.n + 1):
            tensors.update(as_tensors(*self._counted(k)))
        save_safetensors(path, tensors, as_metadata(self.n, self.discount, self.vocab_size))

    def _counted(self, k: int) -> tuple[Ints, Ints]:
        """The grams of order k, one in each row, and their raw counts."""
        if not self._orders:
            return self.counts.of_order(k)
        return np.array(list(self._orders[k].rows), np.int32).reshape(-1, k), self._orders[k].raw

    @classmethod
    def load(cls, path: str) -> NGramLM:
        tensors, meta = load_safetensors(path)
        try:
            return cls.from_tensors(tensors, meta)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    @classmethod
    def from_tensors(cls, tensors: dict[str, Any], meta: dict[str, str]) -> NGramLM:
        """The model that a file holds. Each order leaves `tensors` when it is used, to be freed."""
        lm = cls(*stored_settings(tensors, meta))
        sizes = {k: len(tensors[f"order{k}.counts"]) for k in range(1, lm.n + 1)}
        orders = (
            checked_grams(
                tensors.pop(f"order{k}.grams"), tensors.pop(f"order{k}.counts"), lm.vocab_size
            )
            for k in sizes
        )
        if accelerator and sum(k * size for k, size in sizes.items()) > MAX_DICT_SYMBOLS:
            linked = accelerator.link(orders, list(sizes.values()), lm.vocab_size)
            lm._adopt(accelerator.estimate(linked, lm.discount))
        else:
            lm._learn(as_dicts(orders), lm.vocab_size)
        return lm

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("n", "discount", "vocab_size") and hasattr(self, name):
            raise AttributeError(f"{name} cannot be changed: make a new NGramLM, and fit that")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        sizes = [len(order.rows) for order in self._orders.values()]
        discount = f"discount={self.discount!r}"
        if "tables" in vars(self):
            sizes = self.tables.sizes
            discount = discount if self.tables.counts else "no counts"
        grams = f"grams={sizes}" if sizes else "not fitted"
        return f"NGramLM(n={self.n}, {discount}, vocab_size={self.vocab_size}, {grams})"

    # The rest of the class is the way to the accelerator.

    @cached_property
    def tables(self) -> accelerator.Tables:
        """The model in arrays. A model in dicts makes them when they are first needed."""
        if not self._orders:
            raise ValueError(NOT_FITTED)
        if not accelerator:
            raise ImportError("this needs the whole tinyllm-ngram package, not only ngram.py")
        sizes = [len(order.rows) for order in self._orders.values()]
        linked = accelerator.link(map(self._counted, self._orders), sizes, self.vocab_size)
        return accelerator.estimate(linked, self.discount)

    @classmethod
    def from_tables(cls, tables: accelerator.Tables) -> NGramLM:
        """A model that was estimated elsewhere."""
        lm = cls(tables.order, tables.discount, tables.vocab_size)
        lm._adopt(tables)
        return lm

    def _adopt(self, tables: accelerator.Tables) -> None:
        vars(self).update(vocab_size=tables.vocab_size, _orders={}, _estimates={}, tables=tables)

    @property
    def counts(self) -> accelerator.Counts:
        return self.tables.required_counts()

    def nll_batch(self, sequences: Iterable[Sequence[int]]) -> list[Floats]:
        """`nll` of each sequence, in one pass."""
        return self.tables.nll_of_sequences(checked_ids(ids, self.vocab_size) for ids in sequences)

    def explain(
        self, context: Sequence[int], token: int, names: Sequence[str] | None = None
    ) -> accelerator.Explanation:
        """The worked table behind `prob`. `names` spell the ids."""
        tables, token = self.tables, int(checked_ids([token], self.vocab_size)[0])
        return accelerator.Explanation(tables, self.history(context), token, names)

    def __getstate__(self) -> dict[str, Any]:
        """Without tables that can be made again, so that no query changes a pickle's bytes."""
        return {name: x for name, x in vars(self).items() if name != "tables" or not self._orders}


# The model file.


def as_tensors(grams: Ints, counts: Ints) -> dict[str, Ints]:
    if counts.max(initial=0) >= 2**31:
        raise ValueError(f"a gram occurs {counts.max()} times, but a file holds counts below 2^31")
    name = f"order{grams.shape[1]}"
    return {f"{name}.grams": np.asarray(grams, np.int32), f"{name}.counts": counts.astype(np.int32)}


def as_metadata(n: int, discount: Discount, size: int) -> dict[str, str]:
    return {"tl_arch": "ngram", "n": str(n), "discount": str(discount), "vocab_size": str(size)}


def stored_settings(tensors: dict[str, Any], meta: dict[str, str]) -> tuple[int, Discount, int]:
    """n, the discount and V of a file, once its tensors are known to fit them."""
    if meta.get("tl_arch") != "ngram" or meta.keys() != {"tl_arch", "n", "discount", "vocab_size"}:
        raise ValueError(f"not an n-gram model: its metadata is {meta!r:.200}")
    discount = meta["discount"] if meta["discount"] == "modified" else float(meta["discount"])
    n, discount, size = checked_settings(int(meta["n"]), discount, int(meta["vocab_size"]))
    shapes = {name: tensor.shape for name, tensor in tensors.items() if tensor.dtype == np.int32}
    for k in range(1, n + 1):
        grams = shapes.get(f"order{k}.grams")
        counts = shapes.get(f"order{k}.counts", ())
        if len(counts) != 1 or grams != (*counts, k):
            raise ValueError(
                f"it needs I32 tensors order{k}.grams [N, {k}] and order{k}.counts [N]"
            )
    if len(tensors) > 2 * n or shapes["order1.counts"] == (0,):
        raise ValueError(f"it must hold a unigram, and no tensor but those of orders 1 to {n}")
    return n, discount, size


def checked_grams(grams: Ints, counts: Ints, vocab_size: int) -> tuple[Ints, Ints]:
    for symbol in grams.min(initial=0), grams.max(initial=0):
        if not START <= symbol < vocab_size:
            raise ValueError(f"a gram holds the id {symbol}, which is outside 0..{vocab_size - 1}")
    if grams[:, -1].min(initial=0) == START or counts.min(initial=1) < 1:
        raise ValueError(f"a gram of order {grams.shape[1]} ends in <s>, or has a count below 1")
    return grams, counts


def as_dicts(orders: Iterable[tuple[Ints, Ints]]) -> dict[int, dict[Gram, int]]:
    counts: dict[int, dict[Gram, int]] = {}
    for k, (array, raw) in enumerate(orders, 1):
        grams, below = list(map(tuple, array.tolist())), counts.get(k - 1, {(): 1})
        for before, gram in zip([(), *grams], grams):
            if gram <= before:
                raise ValueError(f"the gram {list(gram)} is repeated or out of order")
            if gram[1:] not in below or (gram[:-1] not in below and gram[:-1] != (START,)):
                raise ValueError(f"the gram {list(gram)} lacks its prefix or its suffix")
        counts[k] = dict(zip(grams, raw.tolist()))
    return counts


# Callers' arguments.

NOT_FITTED = "the model has learned nothing yet: call fit first"


def checked_settings(n: Any, discount: Any, vocab_size: Any) -> tuple[int, Discount, int]:
    """A `vocab_size` of None becomes 0."""
    n = checked_int("the order n", n, 1, MAX_ORDER)
    if isinstance(discount, Real) and not isinstance(discount, bool) and 0 < float(discount) <= 1:
        discount = float(discount)
    elif not isinstance(discount, str) or discount != "modified":
        raise ValueError(f'the discount must be "modified" or in (0, 1], but it is {discount!r}')
    size = 0 if vocab_size is None else checked_int("vocab_size", vocab_size, 1, MAX_VOCAB_SIZE)
    return n, discount, size


def checked_int(name: str, value: Any, low: int, high: int) -> int:
    if not is_integer(value) or not low <= value <= high:
        raise ValueError(f"{name} must be an integer from {low} to {high}, but it is {value!r}")
    return int(value)


def checked_ids(sequence: Any, vocab_size: int) -> Gram | Ints:
    """A tuple of ids below `vocab_size`; or, for an array or bytes, a view that copies nothing."""
    if type(sequence) is list or type(sequence) is tuple:  # the usual case, checked without numpy
        for token in sequence:
            if type(token) is not int or not 0 <= token < vocab_size:
                break
        else:
            return tuple(sequence)
    if not vocab_size:
        raise ValueError(NOT_FITTED)
    if isinstance(sequence, str | Set | Mapping) or not isinstance(sequence, Iterable):
        raise not_ids(sequence)
    if isinstance(sequence, bytes | bytearray):
        sequence = np.frombuffer(sequence, np.uint8)
    ids = np.asarray(sequence) if hasattr(sequence, "__array__") else np.fromiter(sequence, object)
    if ids.ndim != 1:
        raise not_ids(sequence)
    if ids.dtype.kind not in "iu":
        for example in {type(token): token for token in ids}.values():
            if not is_integer(example):
                raise not_ids(example)
    for token in ids.min(initial=0), ids.max(initial=0):
        if not 0 <= int(token) < vocab_size:
            raise ValueError(f"token id {token} is outside 0..{vocab_size - 1}, the vocabulary")
    return ids if ids.dtype.kind in "iu" else tuple(map(int, ids))


def is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def not_ids(found: object) -> ValueError:
    return ValueError(
        f"found {reprlib.repr(found)} in place of integer token ids: call fit([[1, 2, 3], [4]]) "
        f"with many sequences and nll([1, 2, 3]) with one; for text, pass text.encode()"
    )
