"""All that a model of text can be asked: scores, next words and counts."""

from __future__ import annotations

import math
import sys
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice, takewhile
from typing import Any

import numpy as np

from tinyllm.arrays.sampling import Sampler, likeliest
from tinyllm.arrays.scoring import RecentStates, Scorer, state_after, total_nll
from tinyllm.files.records import Records, Text
from tinyllm.lm.kneser_ney import START, Floats
from tinyllm.lm.ngram import NGramLM, checked_int, is_integer
from tinyllm.parallel import BLOCK, pmap
from tinyllm.text import gram_counts, scoring
from tinyllm.text.corpus import Texts, documents
from tinyllm.text.explain import Surprises
from tinyllm.text.prediction import Completions, last_symbols
from tinyllm.text.tokenizer.base import NEWLINES, Batch, Tokenizer, one_text, utf8
from tinyllm.text.unknown_words import UnknownWords

_TEXT, _LISTED = (str, bytes), (list, tuple)  # as unions, they would be built on every call

State = tuple[int, tuple[int, ...]]  # with the stamp of the model that it belongs to


class Queries:
    """The half of `TextLM` that neither makes a model nor writes one."""

    def __init__(self, lm: NGramLM, tokenizer: Tokenizer) -> None:
        if lm.vocab_size != tokenizer.vocab_size:
            raise ValueError(f"{lm} does not have the {tokenizer.vocab_size} ids of {tokenizer}")
        self._lm, self._tokenizer = lm, tokenizer
        self._history = partial(last_symbols, tokenizer, lm.n - 1)
        self._recent: RecentStates | None = None
        self._unknown_words: UnknownWords | None = None
        self._stamp: int | None = None
        self._stamped: Scorer | None = None

    @property
    def lm(self) -> NGramLM:
        return self._lm

    @property
    def tokenizer(self) -> Tokenizer:
        return self._tokenizer

    @property
    def scorer(self) -> Scorer:
        return self._lm.tables

    @property
    def unknown_words(self) -> UnknownWords:
        """What a word outside the vocabulary costs."""
        found = self._unknown_words
        if found is None or found.tables is not self._lm.tables:  # `lm` may have been fitted again
            found = self._unknown_words = UnknownWords(self._lm.tables, self._tokenizer)
        return found

    def symbol_nll(self, texts: list[Text]) -> tuple[Batch, Floats]:
        """The texts encoded, and the NLL of each symbol, which is 0 unless it is predicted."""
        batch, unknown = self._tokenizer.encode(texts), self.unknown_words
        nll = scoring.symbol_nll(self.scorer, batch)
        if unknown.class_size > 1:
            nll += unknown.costs(texts, batch.symbols)
        return batch, nll

    def perplexity(self, text: Text) -> float:
        """Pooled over the document's lines. A document without tokens has perplexity inf."""
        unknown = self.unknown_words
        scorer = unknown.tables
        symbols = self._tokenizer.sequence(text, scorer.order)
        if symbols is not None and len(symbols) < BLOCK:
            total = total_nll(scorer, symbols)
            if unknown.class_size > 1:
                total += unknown.costs([text], symbols[scorer.order - 1 :]).sum()
            return scoring.perplexity(total, len(symbols) - scorer.order)
        batch, nll = self.symbol_nll([one_text(text)])
        total = np.add.reduceat(nll, batch.firsts).item()
        return scoring.perplexity(total, int(np.count_nonzero(batch.predicted)))

    def perplexities(self, texts: Texts) -> Floats:
        """`perplexity` of each document. In a corpus, each line or record is one."""
        return self.scores(texts).ppl

    def scores(self, texts: Texts, *, per_token: bool = False) -> scoring.Scores:
        """The NLL, log probability, tokens and unknown words of each document.

        With `per_token`, `token_nll` has an array for each document, with the NLL of each token.
        """
        score = partial(self.score_records, per_token=per_token)
        return scoring.joined(list(pmap(score, documents(texts, self.tokenizer))), per_token)

    def score_records(self, records: Records, per_token: bool = False) -> scoring.Scores:
        batch, nll = self.symbol_nll(records.texts)
        scores = scoring.score_documents(self.scorer, self.tokenizer, batch, nll)
        if not per_token:
            return scores
        return scores._replace(
            token_nll=np.split(nll[batch.predicted], scores.tokens.cumsum()[:-1])
        )

    def evaluate(self, texts: Texts, *, whole_files: bool = False) -> dict[str, Any]:
        """The perplexity of a whole corpus, in which an unknown word costs what <unk> does.

        With `whole_files`, a model of subwords scores each plain file as one sequence.
        """
        tokenizer = self._tokenizer.for_whole_files() if whole_files else self._tokenizer
        found = scoring.evaluate(self.scorer, tokenizer, texts)
        if worst := self._lm.tables.worst_rounding:
            found["worst_rounding"] = worst
        return found

    def start(self, bos: bool = True) -> State:
        """The state at the start of a sentence, or without `bos`, with no history at all."""
        opening = self._tokenizer.opening if bos else ()
        return self._renewed_stamp(), state_after(self.scorer, opening)

    def advance(self, state: State, word: Text | int) -> tuple[float, State]:
        """ln p of the next word, which may be an id or "</s>", and the state after it.

        A state keeps only the history that can still matter. Equal states have equal futures.
        Another model refuses it. After "</s>" the next sentence needs `start` again.
        """
        if isinstance(word, _TEXT):
            token = self._tokenizer.token(word)
        elif type(word) is int and 0 <= word < self._tokenizer.vocab_size:
            token = word
        else:
            token = checked_int("a word's id", word, 0, self._tokenizer.vocab_size - 1)
        try:
            stamp, rows = state
        except (TypeError, ValueError):
            raise _foreign(state) from None
        if stamp != self._stamp and stamp != self._renewed_stamp():
            raise _foreign(state)
        p, rows = self._lm.tables.advance(rows, token)
        if token == self._tokenizer.unk:
            p /= self.unknown_words.divisor(word)
        return math.log(p) if p else -math.inf, (stamp, rows)

    def _renewed_stamp(self) -> int:
        """The number by which this model knows its states: a checksum of tables and words."""
        tables, size = self._lm.tables, self._tokenizer.vocab_size
        if self._stamp is None or self._stamped is not tables:
            names = self._tokenizer.names(range(0, size, size // 64 + 1))
            self._stamp = zlib.crc32(utf8(" ".join(names)), tables.fingerprint())
            self._stamped = tables
        return self._stamp

    def __contains__(self, word: Text | int) -> bool:
        """Whether the id, or the word once it is prepared, is one token that the model knows."""
        if is_integer(word):
            return bool(0 <= word < self._tokenizer.vocab_size and word != self._tokenizer.unk)
        try:
            return self._tokenizer.token(word) != self._tokenizer.unk
        except ValueError:
            return False

    @cached_property
    def words(self) -> tuple[str, ...]:
        """The name of each id. A subword's or a byte's name is not its text: advance by the id."""
        return tuple(self.tokenizer.names())

    def ids(self, text: Text) -> list[int]:
        """The ids of a text, without the </s> that would end it."""
        batch = self.tokenizer.encode([one_text(text)])
        ids: list[int] = batch.symbols[batch.predicted].tolist()
        return ids[:-1] if self.tokenizer.eos is not None else ids

    def prob(self, context: Text | Sequence[str], word: Text, bos: bool = True) -> float:
        """p(word | context), where `context` is the sentence so far. `word` may be "</s>".

        Without `bos`, the context is all that is known, so a short one asks a lower order.
        """
        scorer, token = self._lm.tables, self._tokenizer.token(word)
        if not bos or not isinstance(context, _LISTED) or word in NEWLINES:  # which start a line
            p = scorer.prob(self._history(context, bos), token)
        else:
            recent = self._recent
            if recent is None or recent.scorer is not scorer:  # `lm` may have been fitted again
                recent = self._recent = RecentStates(scorer, self._history)
            p = recent.prob(context, word, token)
        return p / self.unknown_words.divisor(word) if token == self._tokenizer.unk else p

    def logprob(self, text: Text, bos: bool = True, eos: bool = True) -> float:
        """ln p of a sentence. Without `bos` it has no history; without `eos` it may go on."""
        symbols, firsts, predicted = self.tokenizer.encode([one_text(text)])
        typed_start, typed_end = self.tokenizer.typed_markers(text)
        end, unknown_cost = self.tokenizer.eos, self.unknown_words.costs([text], symbols).sum()
        if not predicted.any():  # blank lines are skipped, but not for free
            if end is None:
                return 0.0
            symbols, predicted = np.array([START, end]), np.array([False, True])
        scored = predicted.nonzero()[0]
        start = 0 if bos or typed_start else scored[0]
        stop = scored[-1] + 1 if eos or typed_end or end is None else scored[-1]
        batch = Batch(symbols[start:stop], firsts, predicted[start:stop])
        return 0.0 - float(scoring.symbol_nll(self.scorer, batch).sum() + unknown_cost)

    def predict(
        self, prompt: Text = "", top: int = 10, *, starts_with: str = ""
    ) -> list[tuple[str, float]]:
        """The likeliest next tokens other than <unk>, with their probabilities.

        `starts_with` completes a word: it is what has been typed of it, after the prompt.
        """
        top = checked_int("top", top, 1, sys.maxsize)
        p = self.scorer.distribution(self._history(one_text(prompt)))
        if starts_with == "":
            ranked = likeliest(p, top + 1)
        else:
            fitting = self._completions.of(starts_with)
            ranked = fitting[likeliest(p[fitting], top)] if len(fitting) else fitting
        possible = ranked[p[ranked] > 0].tolist()
        ids = [token for token in possible if token != self.tokenizer.unk][:top]
        return list(zip(self.tokenizer.labels(ids), p[ids].tolist()))

    @cached_property
    def _completions(self) -> Completions:
        return Completions(self.tokenizer)

    def generate(
        self,
        prompt: Text = "",
        max_tokens: int = 16,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int | None = 0,
    ) -> str:
        """What follows the prompt, up to </s>. Temperature 0 is greedy; seed None is fresh."""
        ids = self.generate_ids(prompt, max_tokens, Sampler(temperature, top_k, top_p), seed)
        return self.tokenizer.continuation(prompt, ids)

    def generate_ids(
        self, prompt: Text, max_tokens: int, sampler: Sampler, seed: int | None
    ) -> list[int]:
        history = [START, *self.tokenizer.context_end(one_text(prompt), self.lm.n - 1)]
        tokens = replace(sampler, never=self.tokenizer.unk).tokens(self.scorer, history, seed)
        sentence = takewhile(lambda token: token != self.tokenizer.eos, tokens)
        return list(islice(sentence, checked_int("max_tokens", max_tokens, 0, sys.maxsize)))

    def explain(self, text: Text) -> Surprises:
        """Each token's surprise, as a table in a terminal and as shaded text in a notebook."""
        return Surprises(self.scorer, self.tokenizer, text, *self.symbol_nll([one_text(text)]))

    def count(self, gram: Text | Sequence[str]) -> int:
        """How often the training text held these tokens in a row.

        <s> and </s> may be typed among words, or be in a list of any tokens.
        """
        return gram_counts.count(self.lm.tables.known_counts(), self.tokenizer, gram)

    def most_common(self, order: int = 1, top: int | None = 10) -> list[tuple[str, int]]:
        """The most frequent grams of one order, with their counts. A `top` of None gives all."""
        order = checked_int("order", order, 1, self.lm.n)
        grams = gram_counts.commonest(self.lm.tables.known_counts().blocks(order), order, top)
        return list(chain.from_iterable(gram_counts.spelled(grams, self.words, self.tokenizer.gap)))


def _foreign(state: object) -> ValueError:
    return ValueError(f"{state!r:.60} is no state of this model: its own `start()` gives one")
