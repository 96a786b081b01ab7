"""Write a model as ARPA, in the strict form that KenLM requires.

Lines are put together with numpy from cells of eight bytes. A cell's unused bytes hold a filler
that UTF-8 never contains, and one pass at the end deletes them.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from tinyllm.arpa import numbers
from tinyllm.arpa.numbers import FILLER, log10_cells
from tinyllm.io.files import StrPath, replacing
from tinyllm.lm.tables import Tables
from tinyllm.lm.trie import ROOT
from tinyllm.parallel import pmap, spans
from tinyllm.symbols import START, Floats, Hashes, Ints
from tinyllm.text import sniff
from tinyllm.text.lines import LineTokenizer
from tinyllm.text.tokenizer import Tokenizer
from tinyllm.text.vocabulary import Verbatim

BLOCK_LINES = 1 << 14


def write_arpa(path: StrPath, tables: Tables, tokenizer: Tokenizer, ids: bool) -> None:
    names = _arpa_names(tokenizer, ids)
    compress = sniff.compressor(os.fspath(path))
    with replacing(path) as file:
        file.writelines(pmap(lambda make: compress(make()), _parts(tables, names)))


def _arpa_names(tokenizer: Tokenizer, ids: bool) -> list[str]:
    """A name for each id, then for whichever of </s> and <unk> the model lacks."""
    if ids:
        names = [str(token) for token in range(tokenizer.vocab_size)]
    elif isinstance(tokenizer, LineTokenizer):
        # KenLM would take a word <UNK> for <unk>, and so misjudge every unknown word.
        unsafe = r"^<(?=UNK>$)" if isinstance(tokenizer, Verbatim) else r"\s|\0|^<(?=(s|UNK)>$)"
        escape = partial(re.compile(unsafe).sub, lambda found: f"<U+{ord(found[0]):04X}>")
        names = list(map(escape, tokenizer.names()))
        if len(set(names)) < len(names):
            raise ValueError("two tokens would share a name in ARPA; pass --ids to number them")
    else:
        raise ValueError(
            f"ARPA is for words, but this is a model of {tokenizer.name}: train with "
            f"--tokenizer verbatim, or pass --ids to name the tokens by number"
        )
    return names + [marker for marker in ("</s>", "<unk>") if marker not in names]


def _parts(tables: Tables, names: list[str]) -> Iterator[partial[bytes]]:
    """The file, as functions that each return a part of it."""
    trie, n = tables.trie, tables.order
    spelling = _Spelling(names)

    def unigrams(span: slice) -> bytes:
        tokens = np.arange(span.start, span.stop)
        known = tokens < trie.vocab_size
        nodes = trie.child(1, np.full(len(tokens), ROOT), tokens) * known
        unseen = tables.gammas[0][ROOT] * tables.probs[0][ROOT]
        probs = np.where(nodes, tables.probs[1][nodes], unseen) * (known & (tokens != START))
        gammas = tables.gammas[1][nodes] if n > 1 else np.ones(len(tokens))
        return spelling.lines(tokens[None], probs, gammas)

    def grams(k: int, span: slice) -> bytes:
        gammas = tables.gammas[k][span] if k < n else None
        return spelling.lines(trie.columns(k, span), tables.probs[k][span], gammas)

    sizes = [len(names) + 1, *(tables.sizes[1:] or [0])]  # KenLM loads no file without order 2
    yield partial(bytes, b"\\data\\" + b"".join(b"\nngram %d=%d" % x for x in enumerate(sizes, 1)))
    for k, size in enumerate(sizes, 1):
        yield partial(bytes, b"\n\n\\%d-grams:" % k)
        if k == 1:
            yield from (partial(unigrams, span) for span in spans(START, len(names), BLOCK_LINES))
        else:
            yield from (partial(grams, k, span) for span in spans(1, size + 1, BLOCK_LINES))
    yield partial(bytes, b"\n\n\\end\\\n")


class _Spelling:
    def __init__(self, names: list[str]) -> None:
        # The entry before the last keeps room for a number, and the last is what START indexes.
        words = [*(b" " + name.encode() for name in names), FILLER * 16, b" <s>"]
        self._room = len(names)
        self._cells = numbers.cells(words)
        self._widths = (np.fromiter(map(len, words), np.int64) + 7) // 8
        self._firsts = self._widths.cumsum() - self._widths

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
