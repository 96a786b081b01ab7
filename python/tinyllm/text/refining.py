"""Tune or prune a model of text, and read the held-out text that tuning learns from."""

import os
from collections.abc import Iterable, Sequence

from tinyllm.common.array_types import Ints
from tinyllm.estimators.pruning_by_count import prune
from tinyllm.estimators.pruning_by_entropy import shrink
from tinyllm.estimators.tuning import tune
from tinyllm.text.corpus import Texts, paths_of, stream
from tinyllm.text.foreign_models import room_for_grams
from tinyllm.text.loading import Loaded
from tinyllm.text.tokenizer.base import Tokenizer

MAX_SYMBOLS = 5_000_000  # tuning a 5-gram takes about 250 bytes for each


def tuned(model: Loaded, texts: Texts, budget: int | None = None) -> Loaded:
    """The model with the discounts that suit these texts best, within a `budget` of bytes."""
    tables, tokenizer, origin = model
    tables.known_counts()  # refused before a pipe is read
    refuse_reuse(texts, origin.texts, "made from")
    tables = tune(tables, held_out_symbols(texts, tokenizer), tokenizer.unk, budget)
    return Loaded(tables, tokenizer, origin.derived(*paths_of(texts)))


def pruned(model: Loaded, thresholds: Sequence[int] | None, max_grams: int | None) -> Loaded:
    """The model without its rare grams, or with only the `max_grams` that predict the most."""
    tables, tokenizer, origin = model
    if (thresholds is None) == (max_grams is None):
        raise ValueError("pruning takes either thresholds, such as [0, 1, 1], or `max_grams=`")
    if thresholds is not None:
        tables, tokens = prune(tables, thresholds, reserved=tokenizer.reserved)
        return Loaded(tables, tokenizer.only(tokens), origin.derived())
    tables = shrink(tables, room_for_grams(max_grams, tokenizer), tokenizer.eos)
    return Loaded(tables, tokenizer, origin.derived())


def refuse_reuse(texts: Texts, others: Iterable[str], use: str) -> None:
    """Refuse to tune on one of the `others`, files that the model is made from or judged on.

    `use` says which of those, in the words of the error.
    """
    files = [path for path in others if os.path.isfile(path)]
    for path in paths_of(texts):
        if os.path.isfile(path) and any(os.path.samefile(path, other) for other in files):
            raise ValueError(f"the model is {use} {path}, so tuning needs another text")


def held_out_symbols(texts: Texts, tokenizer: Tokenizer) -> list[Ints]:
    """A text to tune on, as symbols in memory. One that is too long is refused."""
    blocks, length = [], 0
    for block in stream(texts, tokenizer):
        blocks.append(block.symbols)
        length += len(block.symbols)
        if length > MAX_SYMBOLS:
            raise ValueError(
                f"the text to tune on may have {MAX_SYMBOLS:,} tokens, but it has more: give a "
                f"sample, since a few thousand lines are enough"
            )
    return blocks
