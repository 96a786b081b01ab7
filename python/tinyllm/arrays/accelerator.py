"""The hand-over between `lm/ngram.py` and the arrays: which models are too large for its dicts.

This is all that the module knows of the accelerator. The accelerator knows nothing of the module.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from tinyllm.arrays.counting import count_in_arrays
from tinyllm.arrays.counts import Counts, collect
from tinyllm.arrays.estimation import blank_values, estimate
from tinyllm.arrays.explain import Explanation
from tinyllm.arrays.grams import Grams
from tinyllm.arrays.symbols import START, Ids, symbol_stream
from tinyllm.arrays.tables import Discount, Discounts, Tables
from tinyllm.arrays.trie import ROOT, START_NODE, first_gram
from tinyllm.common.array_types import Ints
from tinyllm.common.memory import require_memory
from tinyllm.lm import kneser_ney as kn

__all__ = ["Counts", "Explanation", "Tables", "fit_if_large", "is_large", "load", "tables_of"]

# Within these limits, a `fit` or a `load` in dicts takes under half a second.
MAX_DICT_SYMBOLS = 50_000  # in all the distinct grams together
MAX_COUNTED_SYMBOLS = 2_000_000  # in all the grams of the text, repeats included
SEQUENCE_COST = 30  # beginning a sequence takes as long as counting this many tokens

MAX_LOOPED_TOKENS = 50  # the arrays score any longer sequence, even of a model in dicts


def is_large(sizes: Sequence[int]) -> bool:
    """Whether a model with this many grams of each order is too large for dicts."""
    return sum(k * size for k, size in enumerate(sizes, 1)) > MAX_DICT_SYMBOLS


def fit_if_large(
    sequences: Iterable[Ids], n: int, discount: Discount, vocab_size: int
) -> tuple[Tables | None, list[Ids]]:
    """The tables of these sequences. If they are small, None and the same sequences instead.

    A `vocab_size` of 0 stands for one more than the largest id.
    """
    symbols_per_token = n * (n + 1) // 2  # a token ends one gram of each order
    unread, read, tokens = iter(sequences), list[Ids](), 0
    for ids in unread:
        tokens += len(ids)
        if (tokens + SEQUENCE_COST * len(read)) * symbols_per_token > MAX_COUNTED_SYMBOLS:
            blocks = count_in_arrays(symbol_stream(chain(read, [ids], unread)), n)
            return estimate(collect(blocks, n, vocab_size), discount), []
        if len(ids):  # a generator may reuse its buffer, so an array is copied
            read.append(ids if isinstance(ids, tuple) else ids.copy())
    if tokens * symbols_per_token > MAX_DICT_SYMBOLS:
        # Only counting shows how many grams are distinct, and arrays count much faster than dicts.
        counted = list(count_in_arrays(symbol_stream(read), n))
        if sum(grams.order * grams.size for grams in counted) > MAX_DICT_SYMBOLS:
            return estimate(collect(counted, n, vocab_size), discount), []
    return None, read


def load(
    orders: Iterable[tuple[Ints, Ints]], sizes: list[int], discount: Discount, vocab_size: int
) -> Tables:
    """The tables of a file, from each order's grams and raw counts. `sizes` says how many."""
    require_memory("load", sizes)
    return estimate(_linked(orders, sizes, vocab_size), discount)


def tables_of(
    orders: Sequence[tuple[Ints, Ints]],
    p: Mapping[tuple[int, ...], float],
    gamma: Mapping[tuple[int, ...], float],
    discounts: Mapping[int, Discounts],
    vocab_size: int,
) -> Tables:
    """A model in dicts, copied into arrays. Nothing is estimated again."""
    counts = _linked(orders, [len(raw) for _, raw in orders], vocab_size)
    probs, gammas = blank_values(counts.trie)
    probs[0][ROOT], gammas[0][ROOT] = p[()], gamma[()]
    for k, (rows, _) in enumerate(orders, 1):
        grams = list(map(tuple, rows.tolist()))
        probs[k][first_gram(k) :] = [p[gram] for gram in grams]
        if k < len(orders):
            gammas[k][first_gram(k) :] = [gamma.get(gram, 1.0) for gram in grams]
    if len(orders) > 1:
        gammas[1][START_NODE] = gamma.get((START,), 1.0)
    estimated = [None if d == kn.FALLBACK_DISCOUNTS else d for d in discounts.values()]
    return Tables(counts.trie, probs, gammas, estimated, counts)


def _linked(orders: Iterable[tuple[Ints, Ints]], sizes: list[int], vocab_size: int) -> Counts:
    return Counts((Grams(grams.T, raw) for grams, raw in orders), sizes, vocab_size)
