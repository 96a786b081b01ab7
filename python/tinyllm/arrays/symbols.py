"""Streams of symbols: the form in which ids travel to the counter and the scorer.

A stream is a series of arrays, cut anywhere, in which START opens each sequence:

    [0, 1], [2]   becomes   START 0 1 START 2
"""

from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np

from tinyllm.common.array_types import Ints, Mask
from tinyllm.parallel import BLOCK, spans

Ids = tuple[int, ...] | Ints

EOS, UNK = 0, 1  # the ids of </s> and <unk>, which come before those of any list of words
START = -1  # <s>, as a model's file has it
BREAK = -2  # cuts the history like START, but without saying that a sequence begins
SHORT = 256  # shorter sequences are gathered in a list, to share the cost of a numpy call


@cache
def no_history(length: int) -> Ints:
    """The BREAKs that stand before a stream, in place of a history."""
    return np.full(length, BREAK, np.int8)


def narrowed(ids: Ints) -> Ints:
    """A copy of ids in the narrower of int16 and int32 that holds them, which is the faster."""
    return ids.astype(np.int16 if ids.max(initial=0) < 1 << 15 else np.int32)


def symbol_stream(sequences: Iterable[Ids]) -> Iterator[Ints]:
    """Join sequences of valid ids into a stream. Each is copied, as its buffer may be reused."""
    gathered: list[int] = []

    def flush() -> Ints:
        symbols = np.fromiter(gathered, np.int32, len(gathered))
        gathered.clear()
        return narrowed(symbols)

    for ids in sequences:
        gathered.append(START)
        if isinstance(ids, tuple):
            gathered += ids
        elif len(ids) < SHORT:
            gathered += ids.tolist()
        else:
            yield flush()
            yield from (narrowed(ids[span]) for span in spans(0, len(ids)))
        if len(gathered) >= BLOCK:
            yield flush()
    if gathered:
        yield flush()


def sequence_spans(blocks: Iterable[Ints]) -> list[slice]:
    """Where the tokens of each sequence are, in the stream as a whole."""
    starts, length = [], 0
    for symbols in blocks:
        starts += ((symbols == START).nonzero()[0] + length).tolist()
        length += len(symbols)
    return [slice(start + 1, stop) for start, stop in zip(starts, [*starts[1:], length])]


def predicted(block: Ints, lead: int) -> Mask:
    """Which symbols after the first `lead` are scored: the tokens that do not follow a BREAK."""
    wanted: Mask = (block[lead:] >= 0) & (block[lead - 1 : -1] != BREAK)
    return wanted


def overlapping(
    stream: Iterable[Ints], size: int, overlap: int, lead: Ints | None = None
) -> Iterator[Ints]:
    """Cut a stream into blocks of `size` symbols, each led by the `overlap` symbols before it.

    The first block is led by `lead`, or by `no_history` if that is None.
    """
    held, length = [no_history(overlap) if lead is None else lead], overlap
    for symbols in stream:
        held.append(symbols)
        length += len(symbols)
        if length >= overlap + size:
            joined = np.concatenate(held)
            whole = (length - overlap) // size * size
            yield from (joined[first : first + overlap + size] for first in range(0, whole, size))
            held, length = [joined[whole:]], length - whole
    if length > overlap:
        yield np.concatenate(held)


def tallied(counts: Ints, symbols: Ints, vocab_size: int) -> Ints:
    """Add these symbols to the `counts` of each id. Returns the counts, grown if need be."""
    if vocab_size > len(counts):
        counts = np.pad(counts, (0, vocab_size))
    np.add.at(counts, symbols[symbols != START], 1)
    return counts
