"""Write a model as ARPA, in the strict form that KenLM requires.

Lines are put together with numpy from cells of 16 bytes, one for each word or number. Each cell is
written where its text begins, and so overwrites the unused end of the cell before it.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from tinyllm.arrays.lexicon import joined_words
from tinyllm.arrays.symbols import START
from tinyllm.common.array_types import Array, Floats, Ints
from tinyllm.files.compression import compressor
from tinyllm.files.errors import StrPath
from tinyllm.files.outputs import writing
from tinyllm.formats.arpa.names import ANY_BYTES, note_line
from tinyllm.formats.arpa.numbers import CELL, log10_cells
from tinyllm.formats.listing import Listing, Unigrams, higher_sizes
from tinyllm.parallel import pmap, spans

BLOCK_LINES = 1 << 14

Portion = Callable[[], bytes]  # makes a stretch of the file, on whichever thread or worker


def write_arpa(
    path: StrPath, model: Listing, names: Sequence[str] | None, note: dict[str, Any] | None
) -> None:
    """Write the file. Without `names`, tokens are named by number. `note` goes into a comment."""
    compress = compressor(os.fspath(path))
    with writing(path) as file:
        portions = chain(opening(model, names, note), Longer(model, names).portions())
        file.writelines(pmap(lambda make: compress(make()), portions))


def opening(
    model: Listing, names: Sequence[str] | None, note: dict[str, Any] | None
) -> list[Portion]:
    """The portions that open the file: the header, and a unigram for every token and marker."""
    unigrams = Unigrams(model, names)

    def lines(span: slice) -> bytes:
        rows = np.arange(span.stop - span.start)
        return _Spelling(rows, unigrams.names(span)).lines(rows[None], *unigrams.values(span))

    sizes = unigrams.header_sizes
    header = b"\\data\\" + b"".join(b"\nngram %d=%d" % pair for pair in enumerate(sizes, 1))
    portions: list[Portion] = [
        partial(bytes, note_line(note) + header if note else header),
        _heading(1),
    ]
    portions += (partial(lines, span) for span in spans(START, unigrams.stop, BLOCK_LINES))
    return portions


class Longer:
    """The portions that follow `opening`: the grams of order 2 and up, and the closing line."""

    def __init__(self, model: Listing, names: Sequence[str] | None) -> None:
        # These grams hold only tokens that were seen, which may be few of a large vocabulary.
        (seen,), _, _ = model.grams(1, slice(1, model.sizes[0] + 1))
        spelled = map(names.__getitem__ if names else str, map(int, seen))
        self._model, self._spelling = model, _Spelling(seen, spelled)

    def portions(self) -> list[Portion]:
        portions: list[Portion] = []
        for k, size in enumerate(higher_sizes(self._model), 2):
            portions.append(_heading(k))
            portions += (partial(self._lines, k, span) for span in spans(0, size, BLOCK_LINES))
        return [*portions, partial(bytes, b"\n\n\\end\\\n")]

    def _lines(self, k: int, span: slice) -> bytes:
        return self._spelling.lines(*self._model.grams(k, span))


def _heading(k: int) -> Portion:
    return partial(bytes, b"\n\n\\%d-grams:" % k)


class _Spelling:
    """The names of some tokens, each after a space, from which lines are put together."""

    def __init__(self, tokens: Ints, names: Iterable[str]) -> None:
        words = [*(name.encode("utf-8", ANY_BYTES) for name in names), b"<s>"]
        self._text = b" " + joined_words(words, b" ") + bytes(CELL.itemsize)
        widths = np.fromiter(map(len, words), np.int64) + 1
        symbols = np.append(tokens, [START])  # the last entry of each array is what START indexes
        self._widths, self._starts = np.zeros((2, int(tokens.max(initial=0)) + 2), np.int64)
        self._widths[symbols], self._starts[symbols] = widths, widths.cumsum() - widths
        self._cells = _at_every_byte(self._text)[self._starts]

    def lines(self, columns: Ints, probs: Floats, gammas: Floats | None) -> bytes:
        """Each gram as a newline, log10 p, a tab, its words, and perhaps a tab and log10 gamma."""
        symbols = np.zeros((len(probs), len(columns) + 1 + (gammas is not None)), np.int64)
        symbols[:, 1 : len(columns) + 1] = columns.T
        cells, widths = self._cells.take(symbols), self._widths.take(symbols)
        cells[:, 0], widths[:, 0] = log10_cells(probs)
        if gammas is not None:
            cells[:, -1], widths[:, -1] = log10_cells(gammas)
        as_bytes = cells.view(np.uint8)
        as_bytes[:, 0], as_bytes[:, CELL.itemsize] = ord("\n"), ord("\t")
        return self._joined(symbols.ravel(), cells.ravel(), widths.ravel())

    def _joined(self, symbols: Ints, cells: Array, widths: Ints) -> bytes:
        """The first `widths` bytes of the cells, end to end. Words wider than a cell are whole."""
        stops = widths.cumsum()
        starts, text = stops - widths, np.empty(stops[-1] + CELL.itemsize, np.uint8)
        _at_every_byte(text)[starts] = cells
        assert text[stops[0]] == ord("\t"), "numpy must write the cells in their order"
        # A longer word needs further cells. Its last one ends where the word does.
        long, done = (widths > CELL.itemsize).nonzero()[0], CELL.itemsize
        while len(long):
            offsets = np.minimum(widths[long] - CELL.itemsize, done)
            more = _at_every_byte(self._text)[self._starts[symbols[long]] + offsets]
            _at_every_byte(text)[starts[long] + offsets] = more
            done += CELL.itemsize
            long = long[widths[long] > done]
        return text[: stops[-1]].tobytes()


def _at_every_byte(data: Any) -> Array:
    """A view with the cell that begins at each byte of the data."""
    return np.ndarray(len(data) - CELL.itemsize + 1, CELL, data, strides=(1,))
