"""Write a model as ARPA, in the strict form that KenLM requires.

Lines are put together with numpy from cells of eight bytes. A cell's unused bytes hold a filler
that no word contains, and one pass at the end deletes them.
"""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from tinyllm.arrays.symbols import START
from tinyllm.common.array_types import Floats, Hashes, Ints
from tinyllm.files.compression import compressor
from tinyllm.files.errors import StrPath
from tinyllm.files.outputs import writing
from tinyllm.formats.arpa import numbers
from tinyllm.formats.arpa.names import ANY_BYTES, note_line
from tinyllm.formats.arpa.numbers import FILLER, log10_cells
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
    """The names of some tokens as cells, from which lines are put together."""

    def __init__(self, tokens: Ints, names: Iterable[str]) -> None:
        # The entry before the last keeps room for a number, and the last is what START indexes.
        spelled = (b" " + name.encode("utf-8", ANY_BYTES) for name in names)
        words = [*spelled, FILLER * 16, b" <s>"]
        self._room = int(tokens.max(initial=0)) + 1
        self._cells = numbers.cells(words)
        widths = (np.fromiter(map(len, words), np.int64) + 7) // 8
        symbols = np.append(tokens, [self._room, START])
        self._widths, self._firsts = np.zeros((2, self._room + 2), np.int64)
        self._widths[symbols] = widths
        self._firsts[symbols] = widths.cumsum() - widths

    def lines(self, columns: Ints, probs: Floats, gammas: Floats | None) -> bytes:
        """Each gram as a newline, log10 p, a tab, its words, and perhaps a tab and log10 gamma."""
        fields = np.full((len(probs), len(columns) + 1 + (gammas is not None)), self._room)
        fields[:, 1 : len(columns) + 1] = columns.T
        widths = self._widths.take(fields.ravel())
        offsets = widths.cumsum() - widths
        shifts = np.repeat(self._firsts.take(fields.ravel()) - offsets, widths)
        cells: Hashes = self._cells.take(shifts + np.arange(len(shifts)))
        offsets = offsets.reshape(fields.shape)
        cells[offsets[:, 0]], cells[offsets[:, 0] + 1] = log10_cells(probs)
        # The tab before p becomes a newline, and the space before the first word a tab.
        cells[offsets[:, 0]] ^= ord("\t") ^ ord("\n")
        cells[offsets[:, 1]] ^= ord(" ") ^ ord("\t")
        if gammas is not None:
            cells[offsets[:, -1]], cells[offsets[:, -1] + 1] = log10_cells(gammas)
        return cells.tobytes().translate(None, FILLER)
