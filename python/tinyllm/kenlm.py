"""A stand-in for the `kenlm` module, with its names and its numbers. Scores are log10.

    import sys, tinyllm.kenlm
    sys.modules["kenlm"] = tinyllm.kenlm  # before importing whatever imports kenlm

An ARPA or KenLM file is given words that are already prepared, as it is in KenLM. A model directory
has a tokenizer of its own, and applies it. There, an unknown word gets only its share of <unk>.
"""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, total_ordering
from itertools import repeat, zip_longest
from operator import sub
from typing import Any, NamedTuple, cast

import numpy as np

from tinyllm.arrays.symbols import BREAK, EOS, START, UNK
from tinyllm.arrays.tables import EMPTY
from tinyllm.common.array_types import Ints
from tinyllm.text import TextLM
from tinyllm.text.loading import is_foreign
from tinyllm.text.tokenizer.base import Options
from tinyllm.text.vocabulary import NEWLINE, SPACE_MARKS, Verbatim


class LoadMethod:
    """KenLM's ways to load a file. They are accepted, and change nothing."""

    LAZY, POPULATE_OR_LAZY, POPULATE_OR_READ, READ, PARALLEL_READ = range(5)


class ARPALoadComplain:
    """KenLM's levels of warning. They are accepted, and change nothing."""

    ALL, EXPENSIVE, NONE = range(3)


@dataclass
class Config:
    """KenLM's settings. They are accepted, and change nothing."""

    load_method: int = LoadMethod.POPULATE_OR_READ
    show_progress: bool = True
    arpa_complain: int = ARPALoadComplain.ALL


class FullScoreReturn(NamedTuple):
    """A word's log10 probability, the length of the gram that matched, and if it is unknown."""

    log_prob: float
    ngram_length: int
    oov: bool


@total_ordering
class State:
    """A history, to be filled in by a model. A new one is empty."""

    __slots__ = "rows", "spaced"

    def __init__(self) -> None:
        self.rows = EMPTY
        self.spaced = False  # whether a token spells the space that comes before the next word

    def __eq__(self, other: object) -> bool:
        return isinstance(other, State) and (self.rows, self.spaced) == (other.rows, other.spaced)

    def __lt__(self, other: State) -> bool:
        return (self.rows, self.spaced) < (other.rows, other.spaced)

    def __hash__(self) -> int:
        return hash(self.rows)

    def __copy__(self) -> State:
        twin = State()
        twin.rows, twin.spaced = self.rows, self.spaced
        return twin

    def __deepcopy__(self, memo: object = None) -> State:
        return self.__copy__()


class Model:
    """A model at a path: ARPA, a KenLM binary, or one of our directories."""

    def __init__(self, path: str | bytes | os.PathLike[str], config: Config | None = None) -> None:
        self.path, name = os.path.abspath(os.fsencode(path)), os.fsdecode(path)
        try:
            as_in_kenlm = is_foreign(name)
            model = TextLM.load(name, tokenizer="verbatim" if as_in_kenlm else None)
        except ValueError as error:
            raise OSError(f"Cannot read model {name!r} ({error})") from error
        self._tables = model.tables
        self._tokenizer = model.tokenizer
        self.order = model.lm.n
        self._start = self._tables.state_after(model.tokenizer.opening)
        self._unknown_words = model.unknown_words
        self._shares_unk = not as_in_kenlm and model.unknown_words.class_size > 1
        self._spells_spaces = model.tokenizer.name not in ("words", "verbatim", "letters", "ids")
        self._id_of: dict[bytes, int] | None = None  # for words that need no preparing
        if type(model.tokenizer) is Verbatim and model.tokenizer.options == Options():
            self._id_of = model.tokenizer.id_of | {b"<s>": START, b"</s>": EOS, NEWLINE: UNK}

    def score(self, sentence: str | bytes, bos: bool = True, eos: bool = True) -> float:
        """log10 p of a sentence. `bos` and `eos` say whether it has a start and an end."""
        symbols = self._symbols(sentence, bos, eos)
        nll = self._tables.total_nll(symbols)
        if nll == math.inf:
            return math.fsum(log10 for log10, _, _ in self.full_scores(sentence, bos, eos))
        if self._shares_unk:
            return -nll / math.log(10) - sum(self._unknown_costs(sentence, symbols[self.order :]))
        return -nll / math.log(10)

    def perplexity(self, sentence: str | bytes) -> float:
        """The sentence's perplexity, over its words and its end."""
        return float(10.0 ** (-self.score(sentence) / (len(_utf8(sentence).split()) + 1)))

    def full_scores(
        self, sentence: str | bytes, bos: bool = True, eos: bool = True
    ) -> Iterator[tuple[float, int, bool]]:
        """For each token: log10 p, the length of the gram that matched, and if it is unknown."""
        symbols = self._symbols(sentence, bos, eos)
        lengths = np.maximum(self._tables.matched_orders(symbols), 1).tolist()
        unknown = [token == self._tokenizer.unk for token in symbols[self.order :].tolist()]
        logs = self._log10_of_each(symbols)
        if self._shares_unk:
            logs = map(sub, logs, self._unknown_costs(sentence, symbols[self.order :]))
        return zip(logs, lengths, unknown)

    def BeginSentenceWrite(self, state: State) -> None:
        """Make `state` that of the start of a sentence."""
        state.rows, state.spaced = self._start, False

    def NullContextWrite(self, state: State) -> None:
        """Make `state` that of no history at all."""
        state.rows, state.spaced = EMPTY, False

    def BaseScore(self, in_state: State, word: str, out_state: State) -> float:
        """log10 p of a word after `in_state`. The state after it is written to `out_state`."""
        rows, total, tokens = in_state.rows, 0.0, self._of_word(word, in_state.spaced)
        for token in tokens:
            p, after = self._tables.advance(rows, token)
            total += math.log10(p) if p else self._tables.log10(rows, token)
            rows = after
        if self._shares_unk and self._tokenizer.unk in tokens:
            total -= sum(self._unknown_costs(word, np.array(tokens)))
        out_state.rows, out_state.spaced = rows, self._spells_spaces
        return total

    def BaseFullScore(self, in_state: State, word: str, out_state: State) -> FullScoreReturn:
        """`BaseScore`, with more about the word. Of several tokens, the length is the first's."""
        tokens = self._of_word(word, in_state.spaced)
        length = self._tables.matched_order(in_state.rows, tokens[0]) if tokens else 1
        log10 = self.BaseScore(in_state, word, out_state)
        return FullScoreReturn(log10, max(length, 1), self._tokenizer.unk in tokens)

    def __contains__(self, word: str | bytes) -> bool:
        tokens = self._of_word(word, False)
        return bool(tokens) and self._tokenizer.unk not in tokens

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.path,)

    def __repr__(self) -> str:
        return f"<Model from {os.path.basename(self.path)!r}>"

    def _log10_of_each(self, symbols: Ints) -> Iterator[float]:
        """log10 p of each symbol after the context, even where p is too small for a float."""
        for t, p in enumerate(self._tables.probabilities(symbols).tolist()):
            if p:
                yield math.log10(p)
            else:
                *history, token = symbols[t + 1 : t + 1 + self.order].tolist()
                yield self._tables.log10(self._tables.state_after(history), token)

    def _unknown_costs(self, sentence: str | bytes, tokens: Ints) -> list[float]:
        """For each of the sentence's tokens, log10 of what its probability is divided by."""
        words = [word.decode(errors="replace") for word in _utf8(sentence).split()]
        if self._spells_spaces:
            return [*(self._unknown_words.costs([" ".join(words)], tokens) / math.log(10)).tolist()]
        spelled = [word for word in words for _ in self._of_word(word, False)]
        return [
            math.log10(self._unknown_words.divisor(word)) if token == self._tokenizer.unk else 0.0
            for token, word in zip_longest(tokens.tolist(), spelled)
        ]

    def _of_word(self, word: str | bytes, spaced: bool) -> list[int]:
        """The tokens of one word. If it is `spaced`, a token must spell the space before it."""
        if self._id_of is not None:
            return [self._id_of.get(_utf8(word), UNK)]
        text = _utf8(word).decode(errors="replace")
        if text == "</s>":
            return [] if self._tokenizer.eos is None else [self._tokenizer.eos]
        return [START] if text == "<s>" else self._tokenizer.context(" " + text if spaced else text)

    def _of_text(self, text: str) -> list[int]:
        """The tokens of a sentence. One that a pipeline has cut into pieces is not cut again."""
        if not any(mark in text and mark in self._marks for mark in SPACE_MARKS):
            return self._tokenizer.context(text)
        unk = self._tokenizer.unk
        ids = [self._id_of_piece.get(piece, unk) for piece in text.split(" ")]
        return self._tokenizer.context(text) if None in ids else cast(list[int], ids)

    @cached_property
    def _id_of_piece(self) -> dict[str, int]:
        return {name: token for token, name in enumerate(self._tokenizer.names())}

    @cached_property
    def _marks(self) -> set[str]:
        """The characters with which the model's longer pieces begin."""
        return {name[0] for name in self._id_of_piece if len(name) > 1}

    def _symbols(self, sentence: str | bytes, bos: bool, eos: bool) -> Ints:
        """A sentence's tokens, after as many symbols of context as the model's order."""
        words = _utf8(sentence).split()
        if self._id_of is not None:
            tokens = list(map(self._id_of.get, words, repeat(UNK)))
        elif not self._spells_spaces:
            tokens = [token for word in words for token in self._of_word(word, False)]
        else:
            tokens = self._of_text(b" ".join(words).decode(errors="replace"))
        context = [*repeat(BREAK, self.order), *(self._tokenizer.opening if bos else ())]
        ending = self._of_word("</s>", False) if eos else []
        return np.array(context[-self.order :] + tokens + ending, np.int64)


LanguageModel = Model


def _utf8(text: str | bytes) -> bytes:
    if isinstance(text, str):
        return text.encode()
    if isinstance(text, bytes):
        return text
    raise TypeError(f"Cannot convert {type(text)} to string")
