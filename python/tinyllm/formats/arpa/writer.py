"""Write a model as ARPA, in the strict form that KenLM requires.

Lines are put together with numpy from cells of eight bytes. A cell's unused bytes hold a filler
that UTF-8 never contains, and one pass at the end deletes them.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from tinyllm.arrays.index import Hashes
from tinyllm.arrays.packed import PackedTrie
from tinyllm.arrays.tables import Tables
from tinyllm.arrays.trie import ROOT, START_NODE, Trie, reporting_damage
from tinyllm.files.compression import compressor
from tinyllm.files.errors import StrPath
from tinyllm.files.outputs import writing
from tinyllm.formats.arpa import numbers
from tinyllm.formats.arpa.names import note_line
from tinyllm.formats.arpa.numbers import FILLER, log10_cells
from tinyllm.lm.kneser_ney import START, Floats, Ints
from tinyllm.parallel import pmap, spans

BLOCK_LINES = 1 << 14


def write_arpa(
    path: StrPath, tables: Tables, names: Sequence[str] | None, note: dict[str, Any] | None
) -> None:
    """Without `names`, tokens are named by their numbers. `note` goes into a comment."""
    compress, trie = compressor(os.fspath(path)), tables.listed_trie()
    with writing(path) as file, reporting_damage():
        file.writelines(pmap(lambda make: compress(make()), _parts(tables, trie, names, note)))


def _parts(
    tables: Tables,
    trie: Trie | PackedTrie,
    names: Sequence[str] | None,
    note: dict[str, Any] | None,
) -> Iterator[Callable[[], bytes]]:
    """The file, as functions that each return a part of it."""
    n, size = tables.order, tables.vocab_size
    lacking = [marker for marker in ("</s>", "<unk>") if marker not in (names or ())]

    def name(token: int) -> str:
        if 0 <= token < size:
            return names[token] if names else str(token)
        return "<s>" if token == START else lacking[token - size]

    # Longer grams hold only tokens that were seen, which may be few of a large vocabulary.
    _, seen = trie.links(1, slice(START_NODE, trie.starts[2] - trie.starts[1]))
    spelling = _Spelling(seen[1:], list(map(name, seen[1:].tolist())))
    unseen = tables.gammas.take(np.array([ROOT])) * tables.probs.take(np.array([ROOT]))

    def unigrams(span: slice) -> bytes:
        tokens = np.arange(span.start, span.stop)
        nodes = seen.searchsorted(tokens)
        found = (nodes + trie.starts[1] + START_NODE) * (seen.take(nodes, mode="clip") == tokens)
        probs = np.where(found, tables.probs.take(found), unseen)
        probs[(tokens == START) | (tokens >= size)] = 0
        gammas = tables.gammas.take(found) if n > 1 else np.ones(len(tokens))
        rows = np.arange(len(tokens))
        return _Spelling(rows, list(map(name, tokens.tolist()))).lines(rows[None], probs, gammas)

    def grams(k: int, span: slice) -> bytes:
        rows = slice(trie.starts[k] + span.start, trie.starts[k] + span.stop)
        gammas = tables.gammas.at(rows) if k < n else None
        return spelling.lines(trie.columns(k, span), tables.probs.at(rows), gammas)

    listed = size + len(lacking)
    sizes = [listed + 1, *(tables.sizes[1:] or [0])]  # KenLM loads no file without order 2
    header = b"\\data\\" + b"".join(b"\nngram %d=%d" % x for x in enumerate(sizes, 1))
    yield partial(bytes, note_line(note) + header if note else header)
    for k, count in enumerate(sizes, 1):
        yield partial(bytes, b"\n\n\\%d-grams:" % k)
        if k == 1:
            yield from (partial(unigrams, span) for span in spans(START, listed, BLOCK_LINES))
        else:
            yield from (partial(grams, k, span) for span in spans(1, count + 1, BLOCK_LINES))
    yield partial(bytes, b"\n\n\\end\\\n")


class _Spelling:
    def __init__(self, tokens: Ints, names: list[str]) -> None:
        # The entry before the last keeps room for a number, and the last is what START indexes.
        words = [*(b" " + name.encode() for name in names), FILLER * 16, b" <s>"]
        self._room = int(tokens.max(initial=0)) + 1
        self._cells = numbers.cells(words)
        widths = (np.fromiter(map(len, words), np.int64) + 7) // 8
        places = np.append(tokens, [self._room, START])
        self._widths, self._firsts = np.zeros((2, self._room + 2), np.int64)
        self._widths[places], self._firsts[places] = widths, widths.cumsum() - widths

    def lines(self, columns: Ints, probs: Floats, gammas: Floats | None) -> bytes:
        """Each gram as a newline, log10 p, a tab, its words, and perhaps a tab and log10 gamma."""
        fields = np.full((len(probs), len(columns) + 1 + (gammas is not None)), self._room)
        fields[:, 1 : len(columns) + 1] = columns.T
        widths = self._widths.take(fields.ravel())
        offsets = widths.cumsum() - widths
        places = np.repeat(self._firsts.take(fields.ravel()) - offsets, widths)
        cells: Hashes = self._cells.take(places + np.arange(len(places)))
        offsets = offsets.reshape(fields.shape)
        cells[offsets[:, 0]], cells[offsets[:, 0] + 1] = log10_cells(probs)
        cells[offsets[:, 0]] ^= ord("\t") ^ ord("\n")
        cells[offsets[:, 1]] ^= ord(" ") ^ ord("\t")
        if gammas is not None:
            cells[offsets[:, -1]], cells[offsets[:, -1] + 1] = log10_cells(gammas)
        return cells.tobytes().translate(None, FILLER)
