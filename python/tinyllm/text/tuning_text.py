"""Held-out text that parameters are learned from. It is kept in memory, as symbols."""

from __future__ import annotations

import os
from collections.abc import Iterable

from tinyllm.lm.kneser_ney import Ints
from tinyllm.text.corpus import Texts, paths_of, stream
from tinyllm.text.tokenizer.base import Tokenizer

MAX_SYMBOLS = 5_000_000  # tuning a 5-gram takes about 250 bytes for each


def refuse_reuse(texts: Texts, others: Iterable[str], use: str) -> None:
    """`others` are the files that the model is made from or judged on, as `use` says."""
    files = [path for path in others if os.path.isfile(path)]
    for path in paths_of(texts):
        if os.path.isfile(path) and any(os.path.samefile(path, other) for other in files):
            raise ValueError(f"the model is {use} {path}, so tuning needs another text")


def held_out_symbols(texts: Texts, tokenizer: Tokenizer) -> list[Ints]:
    blocks, length = [], 0
    for part in stream(texts, tokenizer):
        blocks.append(part.symbols)
        length += len(part.symbols)
        if length > MAX_SYMBOLS:
            raise ValueError(
                f"the text to tune on may have {MAX_SYMBOLS:,} tokens, but it has more: give a "
                f"sample, since a few thousand lines are enough"
            )
    return blocks
