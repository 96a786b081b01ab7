"""Tune or prune a model of text, and read the held-out text that tuning learns from."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tinyllm.common.array_types import Ints
from tinyllm.estimators.pruning_by_count import prune
from tinyllm.estimators.pruning_by_entropy import shrink, shrink_by_threshold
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


class Shrinking(NamedTuple):
    """The three rules of pruning, as `TextLM.pruned` describes them. One may be given."""

    thresholds: Sequence[int] | None = None
    max_grams: int | None = None
    entropy: float | None = None

    @property
    def n_rules(self) -> int:
        return sum(rule is not None for rule in self)


def pruned(model: Loaded, how: Shrinking) -> Loaded:
    """The model without its rare grams, or without those that predict the least."""
    tables, tokenizer, origin = model
    if how.n_rules != 1:
        raise ValueError("pruning takes thresholds such as [0, 1, 1], `max_grams=` or `entropy=`")
    if how.thresholds is not None:
        counts, reserved = tables.known_counts(), tokenizer.reserved
        tables, tokens = prune(counts, tables.estimated, how.thresholds, reserved=reserved)
        return Loaded(tables, tokenizer.only(tokens), origin.derived())
    if how.entropy is not None:
        tables = shrink_by_threshold(tables, how.entropy, tokenizer.eos)
    else:
        tables = shrink(tables, room_for_grams(how.max_grams, tokenizer), tokenizer.eos)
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
