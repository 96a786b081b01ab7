"""Streams of symbols: the form in which ids travel to the counter and the scorer.

A stream is a series of arrays, cut anywhere, in which START opens each sequence:

    [0, 1], [2]   becomes   START 0 1 START 2
"""

from __future__ import annotations

import reprlib
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

import numpy as np

from tinyllm.parallel import BLOCK, spans

Ints = np.ndarray[Any, np.dtype[np.signedinteger[Any]]]
Floats = np.ndarray[Any, np.dtype[np.float64]]
Hashes = np.ndarray[Any, np.dtype[np.uint64]]
Mask = np.ndarray[Any, np.dtype[np.bool_]]

START = -1  # <s>
BREAK = -2  # cuts the history like START, but without saying that a sequence begins
MAX_ORDER = 64
MAX_VOCAB_SIZE = 1 << 26
NO_HISTORY: Ints = np.full(MAX_ORDER, BREAK, np.int8)  # what comes before a stream
SHORT = 256  # shorter sequences are gathered in a list, to share the cost of a numpy call


def is_integer(value: object) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def bounded_int(name: str, value: Any, low: int, high: int) -> int:
    if not is_integer(value) or not low <= value <= high:
        raise ValueError(f"{name} must be an integer from {low} to {high}, but it is {value!r}")
    return int(value)


def as_ids(sequence: Any, vocab_size: int) -> Ints:
    """The sequence as an array, once it is known to hold only ids below `vocab_size`."""
    ids = _sliceable(sequence)
    if not len(ids):
        return np.empty(0, np.int16)
    if isinstance(ids, list):
        for example in dict(zip(map(type, ids), ids)).values():
            if not is_integer(example):
                raise _not_ids(example)
        try:
            ids = np.array(ids, np.int64)
        except OverflowError:
            ids = np.array(ids, object)  # only to name the id below
    low, high = int(ids.min()), int(ids.max())
    if low < 0 or high >= vocab_size:
        limit = "the largest vocabulary" if vocab_size == MAX_VOCAB_SIZE else "vocab_size"
        raise ValueError(
            f"token id {low if low < 0 else high} is outside 0..{vocab_size - 1} "
            f"({limit} is {vocab_size})"
        )
    return ids.astype(np.int16 if high < 1 << 15 else np.int32)


def id_tuple(sequence: Any, vocab_size: int) -> tuple[int, ...]:
    """`as_ids` as a tuple. A list of plain ids in range never has to visit numpy."""
    if type(sequence) is list or type(sequence) is tuple:
        for token in sequence:
            if type(token) is not int or not 0 <= token < vocab_size:
                break
        else:
            return tuple(sequence)
    return tuple(as_ids(sequence, vocab_size).tolist())


def _sliceable(sequence: Any) -> list[Any] | Ints:
    """A list, or a 1-D array of integers that shares the caller's memory."""
    if type(sequence) is list:
        return sequence
    if isinstance(sequence, bytes | bytearray):
        return np.frombuffer(sequence, np.uint8)
    if hasattr(sequence, "__array__"):
        array = np.asarray(sequence)
        if array.ndim == 1:
            return array if array.dtype.kind in "iu" else list(array)
    elif isinstance(sequence, Iterable) and not isinstance(sequence, str | Set | Mapping):
        return list(sequence)
    raise _not_ids(sequence)


def _not_ids(found: object) -> ValueError:
    return ValueError(
        f"found {reprlib.repr(found)} in place of integer token ids: call fit([[1, 2, 3], [4]]) "
        f"with many sequences and nll([1, 2, 3]) with one; for text, pass text.encode()"
    )


def symbol_stream(sequences: Iterable[Any], vocab_size: int) -> Iterator[Ints]:
    """Check and join sequences. Each is copied at once, since a generator may reuse its buffer."""
    if isinstance(sequences, str) or not isinstance(sequences, Iterable):
        raise _not_ids(sequences)
    gathered: list[Any] = []
    starts: list[int] = []

    def flush() -> Ints:
        symbols = as_ids(gathered, vocab_size)
        symbols[starts] = START
        gathered.clear()
        starts.clear()
        return symbols

    for sequence in map(_sliceable, sequences):
        starts.append(len(gathered))
        gathered.append(0)  # a valid id, which holds START's place during the check
        if len(sequence) >= SHORT:
            yield flush()
            yield from (as_ids(sequence[span], vocab_size) for span in spans(0, len(sequence)))
        else:
            gathered += sequence if isinstance(sequence, list) else sequence.tolist()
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


def overlapping(stream: Iterable[Ints], size: int, overlap: int) -> Iterator[Ints]:
    """Cut a stream into blocks of `size` symbols, each led by the `overlap` symbols before it."""
    held, length = [NO_HISTORY[:overlap]], overlap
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
