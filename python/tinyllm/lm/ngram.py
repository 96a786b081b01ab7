"""Module L2.1: an n-gram language model over token ids, with interpolated Kneser-Ney smoothing.

    sequences --count_grams--> raw counts --estimate--> p and gamma --> prob

This file and `kneser_ney.py`, which has the formulas and a worked example, are the whole model.
Read from the top to the line that says "The lesson ends here". Numbers in brackets are sections of
the course's chapter.
"""

import os
import reprlib
from bisect import bisect
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from tinyllm.info.ppl import NLLAccumulator
from tinyllm.io.safetensors import load_safetensors, save_safetensors
from tinyllm.lm import kneser_ney as kn
from tinyllm.lm.kneser_ney import FALLBACK_DISCOUNTS, Discounts, Floats, Ints
from tinyllm.prob.mle import ney_discount

START = -1  # <s>, which comes before every sequence and is never predicted

Gram = tuple[int, ...]  # a run of symbols. A symbol is a token's id, or START.
RawCounts = Mapping[int, Mapping[Gram, int]]  # counts[k][gram], for each order k from 1 to n
Discount = float | Literal["modified"]


def count_grams(sequences: Iterable[Gram], n: int) -> RawCounts:
    """For each order k, how often each run of k symbols that ends at a token occurs (2.2)."""
    counts = {k: Counter[Gram]() for k in range(1, n + 1)}
    for tokens in sequences:
        padded = (START, *tokens)
        shifted = [padded[shift:] for shift in range(n)]
        for k in counts:  # zipping k copies, each shifted by one more, gives the runs of k
            counts[k].update(zip(*shifted[:k]))
    del counts[1][(START,)]  # <s> is never predicted
    return counts


def continuation_counts(grams: list[Gram], longer_grams: Iterable[Gram]) -> Ints:
    """For each gram, how many distinct symbols were seen right before it (2.4)."""
    before = Counter([longer[1:] for longer in longer_grams])
    return np.array([before.get(gram, 0) for gram in grams], np.int64)


def choose_discounts(adjusted: Ints, discount: Discount) -> Discounts:
    """One order's D1, D2 and D3, from the adjusted counts of its grams (2.5)."""
    if discount != "modified":
        return discount, discount, discount
    n = kn.counts_of_counts(adjusted)
    if not kn.formulas_hold(n):
        return FALLBACK_DISCOUNTS
    y = ney_discount(dict(enumerate(adjusted.tolist())))  # it takes any mapping to counts
    return kn.modified_discounts(n, y)


def estimate(counts: RawCounts, discount: Discount, vocab_size: int) -> Estimate:
    """From the uniform distribution up, interpolate each order with the one below it (2.4)."""
    n = len(counts)
    model = Estimate(n, vocab_size, counts, grams={}, p={(): 1 / vocab_size}, gamma={}, d={})
    for k in range(1, n + 1):
        # The formulas take arrays, with an entry for each gram in this ascending order.
        grams = model.grams[k] = sorted(counts[k])
        raw = np.fromiter(map(counts[k].get, grams), np.int64)
        continuation = continuation_counts(grams, counts[k + 1]) if k < n else None
        begins_with_start = np.array([gram[0] == START for gram in grams], bool)
        adjusted = kn.adjusted_counts(raw, continuation, begins_with_start)

        model.d[k] = choose_discounts(adjusted, discount)
        taken = kn.discount_taken(adjusted, model.d[k])

        # Number the histories. The six bigrams of the hand example get 0, 0, 1, 2, 2 and 3.
        grams_per_history = Counter([gram[:-1] for gram in grams])
        history = np.arange(len(grams_per_history)).repeat(list(grams_per_history.values()))
        p_lower = np.array([model.p[gram[1:]] for gram in grams])  # at order 1, p[()] = 1 / V
        p, gamma = kn.interpolate(adjusted, taken, history, p_lower)

        model.p.update(zip(grams, p.tolist()))
        model.gamma.update(zip(grams_per_history, gamma.tolist()))
    return model


def history_of(context: Gram, n: int) -> Gram:
    """The last n - 1 symbols. A shorter context is the start of a sequence (2.2)."""
    extra = len(context) - (n - 1)
    return context[extra:] if extra >= 0 else (START, *context)


def endings(history: Gram) -> list[Gram]:
    """h, then h' (which is h without its first symbol), and so on, down to the empty history."""
    return [history[start:] for start in range(len(history) + 1)]


@dataclass
class Estimate:
    """What Kneser-Ney makes of the counts. The comments quote the chapter's hand example (3)."""

    n: int
    vocab_size: int
    counts: RawCounts
    grams: dict[int, list[Gram]]  # the seen grams of each order, ascending
    p: dict[Gram, float]  # p(w | h) of each seen gram hw: p[b, c] is 11/18, and p[()] is 1 / V
    gamma: dict[Gram, float]  # of each seen history: gamma[b,] is 1/3
    d: dict[int, Discounts]  # D1, D2 and D3 of each order

    def prob(self, history: Gram, token: int) -> float:
        """p(w | h), by the chapter's recursion (2.4).

        If hw was seen, its stored p already includes every lower order. If not, a(hw) is 0, so all
        that is left of the formula is gamma(h) p(w | h'). If h itself was never seen, it is just
        p(w | h'). So p(c | b) is stored, and p(b | b) is gamma(b) p(b) = 1/3 * 1/6.
        """
        weight = 1.0
        for h in endings(history):
            if (*h, token) in self.p:
                return weight * self.p[(*h, token)]
            weight *= self.gamma.get(h, 1.0)
        return weight * self.p[()]

    def grams_after(self, history: Gram) -> list[Gram]:
        """The seen grams hw of one history h. Sorted, they lie between h and hV.

        In the hand example, those of b are ba and bc, and (1,) < (1, 0) < (1, 2) < (1, 3).
        """
        grams = self.grams[len(history) + 1]
        return grams[bisect(grams, history) : bisect(grams, (*history, self.vocab_size))]

    def logprobs(self, history: Gram) -> Floats:
        """ln p(w | h) of every token w at once."""
        seen = []
        for h in endings(history):
            if h in self.gamma:
                grams = self.grams_after(h)
                tokens, p = [gram[-1] for gram in grams], [self.p[gram] for gram in grams]
                seen.append(kn.Successors(np.array(tokens), np.array(p), self.gamma[h]))
        return np.log(kn.distribution(seen, p_below=np.full(self.vocab_size, self.p[()])))

    def nll(self, ids: Gram | Ints) -> Floats:
        """-ln p of each token of one sequence, the first from <s> (2.6)."""
        tokens, p = as_tuple(ids), []
        for t in range(len(tokens)):
            context = tokens[max(t - self.n, 0) : t]  # what came earlier cannot matter
            p.append(self.prob(history_of(context, self.n), tokens[t]))
        return 0.0 - np.log(p)  # plain negation would turn a 0 into -0

    def discounts(self, order: int) -> Discounts:
        return self.d[order]

    def raw_counts(self, k: int) -> tuple[Ints, Ints]:
        """The grams of order k, ascending with one in each row, and how often each occurred."""
        grams = self.grams[k]
        raw = np.array([self.counts[k][gram] for gram in grams], np.int64)
        return np.array(grams, np.int32).reshape(len(grams), k), raw


def fit_in_dicts(sequences: list[Gram], n: int, discount: Discount, vocab_size: int) -> Estimate:
    """Count and estimate. A `vocab_size` of 0 stands for one more than the largest id."""
    if not sequences:
        raise ValueError(f"there is no token to train the {n}-gram model on")
    vocab_size = vocab_size or max(map(max, sequences)) + 1
    return estimate(count_grams(sequences, n), discount, vocab_size)


# The class checks its arguments, and then asks its `Model`. That is an `Estimate`, or for a large
# text a faster twin with the same numbers. So read `fit_anywhere` as `fit_in_dicts`, `_keep` as an
# assignment, and `_fastest_for` as `_fitted`. They, and the `checked_` functions, come later.


class NGramLM:
    """A model that predicts each token from the n - 1 before it. Tokens are ids from 0 to V - 1.

    `n` is the order: 2 makes a bigram model. `discount` is "modified", for three discounts per
    order that are estimated from the data, or one number in (0, 1]. `vocab_size` is V. Without it,
    `fit` takes one more than the largest id. Numbers are float64, and logs are natural.

    >>> lm = NGramLM(2, discount=0.5)
    >>> lm.fit([[0, 1, 2], [0, 1, 0, 1], [2, 0, 1, 2]])
    >>> round(lm.prob([1], 2) * 18, 9)
    11.0
    """

    def __init__(
        self,
        n: int,
        discount: float | Literal["modified"] = "modified",
        vocab_size: int | None = None,
    ) -> None:
        self._n, self._discount, self._given_vocab_size = checked_settings(n, discount, vocab_size)
        self._model: Model | None = None

    @property
    def n(self) -> int:
        """The order: a prediction depends on the n - 1 tokens before it."""
        return self._n

    @property
    def discount(self) -> Discount:
        """The word "modified", or the one discount of every count and order."""
        return self._discount

    @property
    def vocab_size(self) -> int:
        """V, the number of ids. It is 0 before `fit`, unless it was given."""
        return self._model.vocab_size if self._model else self._given_vocab_size

    def fit(self, sequences: Iterable[Sequence[int]]) -> None:
        """Learn from sequences of ids, as in fit([[1, 2, 3], [4]]). Earlier counts are dropped."""
        checked = checked_sequences(sequences, self._given_vocab_size)
        self._keep(fit_anywhere(checked, self._n, self._discount, self._given_vocab_size))

    def discounts(self, order: int) -> tuple[float, float, float]:
        """What is taken from adjusted counts of 1, 2, and 3 or more at this order."""
        return self._fitted().discounts(checked_int("order", order, 1, self._n))

    def prob(self, context: Sequence[int], token: int) -> float:
        """p(token | context), where `context` is what came before it in the same sequence."""
        model = self._fitted()
        return model.prob(self._history(context), checked_token(token, model.vocab_size))

    def logprobs(self, context: Sequence[int]) -> Floats:
        """ln p(token | context) of every token, as an array of V numbers."""
        return self._fitted().logprobs(self._history(context))

    def nll(self, ids: Sequence[int]) -> Floats:
        """The negative log-likelihood, -ln p, of each token of one sequence."""
        checked = checked_ids(ids, self._fitted().vocab_size, SEQUENCE)
        return self._fastest_for(checked).nll(checked)

    def perplexity(self, ids: Sequence[int]) -> float:
        """exp of the mean NLL of one sequence (2.6). Lower is better, and V is a blind guess."""
        total = NLLAccumulator()
        total.add(self.nll(ids))
        return total.result()["ppl"]

    def save(self, path: str) -> None:
        """Write the raw counts as one safetensors file (2.6). `load` derives the rest again."""
        tensors = {}
        for k in range(1, self._n + 1):
            tensors.update(as_tensors(*self._fitted().raw_counts(k)))
        save_safetensors(path, tensors, as_metadata(self._n, self._discount, self.vocab_size))

    @classmethod
    def load(cls, path: str) -> NGramLM:
        """The model in a file that `save` wrote, with its own n, discount and V."""
        tensors, meta = load_safetensors(checked_file(path))
        try:
            return cls.from_tensors(tensors, *stored_settings(tensors, meta))
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None

    def _fitted(self) -> Model:
        if self._model is None:
            raise ValueError("the model has learned nothing yet: call fit first")
        return self._model

    def _history(self, context: Sequence[int]) -> Gram:
        return history_of(checked_context(context, self._fitted().vocab_size, self._n), self._n)

    # The lesson ends here. What follows hands large work to the accelerator, and checks input.
    #
    # The accelerator is `tinyllm.arrays`, if that is installed. It keeps a model in arrays, called
    # tables, which answer the same questions as an `Estimate` with the same numbers.

    def _keep(self, model: Model) -> None:
        self._model = model
        self.__dict__.pop("tables", None)  # those of the model that it replaces

    def _fastest_for(self, ids: Gram | Ints) -> Model:
        is_long = accelerator is not None and len(ids) > accelerator.MAX_LOOPED_TOKENS
        return self.tables if is_long else self._fitted()

    @cached_property
    def tables(self) -> accelerator.Tables:
        """The model in arrays. A model in dicts hands its numbers over when they are needed."""
        model = self._fitted()
        if not isinstance(model, Estimate):
            return model
        if not accelerator:
            raise ImportError("this needs the whole tinyllm-ngram package, not only ngram.py")
        orders = [model.raw_counts(k) for k in model.counts]
        return accelerator.tables_of(orders, model.p, model.gamma, model.d, model.vocab_size)

    @classmethod
    def from_tensors(
        cls, tensors: dict[str, Any], n: int, discount: Discount, vocab_size: int
    ) -> NGramLM:
        """The model of a file's tensors, which are taken out of `tensors` as they are used."""
        lm = cls(n, discount, vocab_size)
        lm._keep(load_anywhere(tensors, n, discount, vocab_size))
        return lm

    @classmethod
    def from_tables(cls, tables: accelerator.Tables) -> NGramLM:
        """A model that was estimated elsewhere."""
        lm = cls(tables.order, tables.discount, tables.vocab_size)
        lm._keep(tables)
        return lm

    @property
    def counts(self) -> accelerator.Counts:
        """The raw counts in arrays, from which the baselines and other smoothers are made."""
        return self.tables.known_counts()

    def nll_batch(self, sequences: Iterable[Sequence[int]]) -> list[Floats]:
        """`nll` of each sequence, in one pass."""
        return self.tables.nll_of_each(checked_sequences(sequences, self.vocab_size))

    def explain(
        self, context: Sequence[int], token: int, names: Sequence[str] | None = None
    ) -> accelerator.Explanation:
        """The worked table behind `prob`, with a row for each order. `names` spell the ids."""
        tables, history = self.tables, self._history(context)
        return accelerator.Explanation(
            tables, history, checked_token(token, self.vocab_size), names
        )

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out the cached tables, so that no query changes its bytes."""
        return {name: value for name, value in self.__dict__.items() if name != "tables"}

    def __repr__(self) -> str:
        model, discount, grams = self._model, f"discount={self._discount!r}", "not fitted"
        if isinstance(model, Estimate):
            grams = f"grams={[len(counts) for counts in model.counts.values()]}"
        elif model is not None:
            discount, grams = discount if model.counts else "no counts", f"grams={model.sizes}"
        return f"NGramLM(n={self._n}, {discount}, vocab_size={self.vocab_size}, {grams})"


# Handing a model over.

try:
    from tinyllm.arrays import accelerator

    Model = Estimate | accelerator.Tables
except ModuleNotFoundError:
    accelerator = None  # type: ignore[assignment]


def fit_anywhere(
    sequences: Iterable[Gram | Ints], n: int, discount: Discount, vocab_size: int
) -> Model:
    """`fit_in_dicts`, unless the accelerator finds the sequences too large for dicts."""
    if accelerator:
        tables, sequences = accelerator.fit_if_large(sequences, n, discount, vocab_size)
        if tables:
            return tables
    return fit_in_dicts([as_tuple(ids) for ids in sequences if len(ids)], n, discount, vocab_size)


def load_anywhere(tensors: dict[str, Any], n: int, discount: Discount, vocab_size: int) -> Model:
    """Estimate from a file's tensors: in dicts, unless the accelerator finds them too large."""
    sizes = [len(tensors[f"order{k}.counts"]) for k in range(1, n + 1)]
    orders = (  # each leaves `tensors` as it is used, so that its memory can be freed
        checked_grams(tensors.pop(f"order{k}.grams"), tensors.pop(f"order{k}.counts"), vocab_size)
        for k in range(1, n + 1)
    )
    if accelerator and accelerator.is_large(sizes):
        return accelerator.load(orders, sizes, discount, vocab_size)
    return estimate(as_dicts(orders), discount, vocab_size)


# The model's file, and its checks.


def as_tensors(grams: Ints, counts: Ints) -> dict[str, Ints]:
    """The two tensors of one order, by their names in the file."""
    if counts.max(initial=0) >= 2**31:
        raise ValueError(f"a gram occurs {counts.max()} times, but a file holds counts below 2^31")
    name = f"order{grams.shape[1]}"
    return {f"{name}.grams": np.asarray(grams, np.int32), f"{name}.counts": counts.astype(np.int32)}


def as_metadata(n: int, discount: Discount, size: int) -> dict[str, str]:
    return {"tl_arch": "ngram", "n": str(n), "discount": str(discount), "vocab_size": str(size)}


def checked_file(path: str) -> str:
    if os.path.isdir(path):
        inside = os.path.join(path, "model.safetensors")
        raise ValueError(f"{path} is a directory, but this loads one file, such as {inside}")
    return path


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
    """One order of a file, once each of its rows is known to be a possible gram."""
    for symbol in grams.min(initial=0), grams.max(initial=0):
        if not START <= symbol < vocab_size:
            raise ValueError(f"a gram holds the id {symbol}, which is outside 0..{vocab_size - 1}")
    if grams[:, -1].min(initial=0) == START or counts.min(initial=1) < 1:
        raise ValueError(f"a gram of order {grams.shape[1]} ends in <s>, or has a count below 1")
    return grams, counts


def as_dicts(orders: Iterable[tuple[Ints, Ints]]) -> RawCounts:
    """A file's counts, once the grams of each order are known to fit those of the order below."""
    counts: dict[int, dict[Gram, int]] = {}
    for k, (array, raw) in enumerate(orders, 1):
        grams, below = list(map(tuple, array.tolist())), counts.get(k - 1, {(): 1})
        for before, gram in zip([(), *grams], grams):
            if gram <= before:
                raise ValueError(f"the gram {list(gram)} is repeated or out of order")
            if gram[1:] not in below or (gram[:-1] not in below and gram[:-1] != (START,)):
                raise ValueError(f"the gram {list(gram)} lacks its prefix or its suffix")
        if k > 1 and any(gram[0] != START for gram in below.keys() - {g[1:] for g in grams}):
            raise ValueError("a gram neither begins with <s> nor ends a longer gram")
        counts[k] = dict(zip(grams, raw.tolist()))
    return counts


# Checks of callers' arguments.

MAX_ORDER = 64
MAX_VOCAB_SIZE = 2**26

# What each call takes, for its errors.
SEQUENCES = 'many sequences of integer ids, as in fit([[1, 2, 3], [4]]) or fit([b"hello"])'
SEQUENCE = 'one sequence of integer ids, as in nll([1, 2, 3]) or nll(b"hello")'
CONTEXT = "a context that is a list of integer ids, as in logprobs([1, 2]) or prob([1, 2], 3)"
TOKEN = "a token that is one integer id, as in prob([1, 2], 3)"


def checked_settings(n: Any, discount: Any, vocab_size: Any) -> tuple[int, Discount, int]:
    """The three settings as plain Python values. A `vocab_size` of None becomes 0."""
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


def checked_sequences(sequences: Any, vocab_size: int) -> Iterator[Gram | Ints]:
    """Each sequence, checked as it is read. A `vocab_size` of 0 allows any id."""
    if isinstance(sequences, str | bytes) or not isinstance(sequences, Iterable):
        raise not_ids(sequences, SEQUENCES)
    return (checked_ids(ids, vocab_size or MAX_VOCAB_SIZE, SEQUENCES) for ids in sequences)


def checked_context(context: Any, vocab_size: int, n: int) -> Gram:
    """The context as a tuple. Of an array, which may be huge, that has only the last n ids."""
    ids = checked_ids(context, vocab_size, CONTEXT)
    return ids if isinstance(ids, tuple) else as_tuple(ids[-n:])


def checked_token(token: Any, vocab_size: int) -> int:
    if type(token) is int and 0 <= token < vocab_size:  # the usual case, checked without numpy
        return token
    return int(checked_ids([token], vocab_size, TOKEN)[0])


def checked_ids(sequence: Any, vocab_size: int, expected: str) -> Gram | Ints:
    """A tuple of ids below `vocab_size`; or, for an array or bytes, a view that copies nothing."""
    if type(sequence) is list or type(sequence) is tuple:  # the usual case, checked without numpy
        for token in sequence:
            if type(token) is not int or not 0 <= token < vocab_size:
                break
        else:
            return tuple(sequence)
    if isinstance(sequence, str | Set | Mapping) or not isinstance(sequence, Iterable):
        raise not_ids(sequence, expected)
    if isinstance(sequence, bytes | bytearray):
        sequence = np.frombuffer(sequence, np.uint8)
    ids = np.asarray(sequence) if hasattr(sequence, "__array__") else np.fromiter(sequence, object)
    if ids.ndim != 1:
        raise not_ids(sequence, expected)
    if ids.dtype.kind not in "iu":
        for example in {type(token): token for token in ids[::-1]}.values():
            if not is_integer(example):
                raise not_ids(example, expected)
    for token in ids.min(initial=0), ids.max(initial=0):
        if not 0 <= int(token) < vocab_size:
            advice = ". For bytes, make the model with vocab_size=256" if 0 < token < 256 else ""
            raise ValueError(
                f"token id {token} is outside 0..{vocab_size - 1}, the vocabulary{advice}"
            )
    return ids if ids.dtype.kind in "iu" else tuple(map(int, ids))


def as_tuple(ids: Gram | Ints) -> Gram:
    return ids if isinstance(ids, tuple) else tuple(ids.tolist())


def is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def not_ids(found: object, expected: str) -> ValueError:
    return ValueError(f"found {reprlib.repr(found)}, but this call takes {expected}")
