"""All that a model of text can be asked: scores, next words and counts."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice, takewhile
from typing import Any

import numpy as np

from tinyllm.arrays.scorer import RecentStates, Scorer, State, state_after, total_nll
from tinyllm.files.records import Records, Text
from tinyllm.lm.kneser_ney import START, Floats
from tinyllm.lm.ngram import NGramLM, checked_int, is_integer
from tinyllm.lm.sampling import Sampler, likeliest
from tinyllm.parallel import BLOCK, pmap
from tinyllm.text import frequencies, scoring
from tinyllm.text.completion import Completions
from tinyllm.text.corpus import Texts, documents
from tinyllm.text.history import last_symbols
from tinyllm.text.surprise import Surprises
from tinyllm.text.tokenizer import NEWLINES, Batch, Tokenizer, one_text

_TEXT, _LISTED = (str, bytes), (list, tuple)  # as unions, they would be built on every call


class Queries:
    """The half of `TextLM` that neither makes a model nor writes one."""

    def __init__(self, lm: NGramLM, tokenizer: Tokenizer) -> None:
        if lm.vocab_size != tokenizer.vocab_size:
            raise ValueError(f"{lm} does not have the {tokenizer.vocab_size} ids of {tokenizer}")
        self._lm, self._tokenizer = lm, tokenizer
        self._history = partial(last_symbols, tokenizer, lm.n - 1)
        self._recent: RecentStates | None = None

    @property
    def lm(self) -> NGramLM:
        return self._lm

    @property
    def tokenizer(self) -> Tokenizer:
        return self._tokenizer

    @property
    def scorer(self) -> Scorer:
        return self._lm.tables

    def perplexity(self, text: Text) -> float:
        """Pooled over the document's lines. A document without tokens has perplexity inf."""
        scorer = self._lm.tables
        symbols = self._tokenizer.sequence(text, scorer.order)
        if symbols is not None and len(symbols) < BLOCK:
            return scoring.perplexity(total_nll(scorer, symbols), len(symbols) - scorer.order)
        batch = self._tokenizer.encode([one_text(text)])
        nll = np.add.reduceat(scoring.symbol_nll(self.scorer, batch), batch.firsts).item()
        return scoring.perplexity(nll, int(np.count_nonzero(batch.predicted)))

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
        scorer, batch = self.scorer, self.tokenizer.encode(records.texts)
        nll = scoring.symbol_nll(scorer, batch)
        scores = scoring.score_documents(scorer, self.tokenizer, batch, nll)
        if not per_token:
            return scores
        return scores._replace(
            token_nll=np.split(nll[batch.predicted], scores.tokens.cumsum()[:-1])
        )

    def evaluate(self, texts: Texts) -> dict[str, Any]:
        """`ppl`, `nll_mean`, `bpb`, `tokens`, `bytes`, `oov` and `ppl_known` of a whole corpus."""
        return scoring.evaluate(self.scorer, self.tokenizer, texts)

    def start(self, bos: bool = True) -> State:
        """The state at the start of a sentence, or without `bos`, with no history at all."""
        return state_after(self.scorer, self._tokenizer.opening if bos else ())

    def advance(self, state: State, word: Text | int) -> tuple[float, State]:
        """ln p of the next word, which may be an id or "</s>", and the state after it.

        A state keeps only the history that can still matter. Equal states have equal futures.
        It means nothing to another model, and after "</s>" the next sentence needs `start` again.
        """
        if isinstance(word, _TEXT):
            token = self._tokenizer.token(word)
        elif type(word) is int and 0 <= word < self._tokenizer.vocab_size:
            token = word
        else:
            token = checked_int("a word's id", word, 0, self._tokenizer.vocab_size - 1)
        p, state = self._lm.tables.advance(state, token)
        return math.log(p) if p else -math.inf, state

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
            return scorer.prob(self._history(context, bos), token)
        recent = self._recent
        if recent is None or recent.scorer is not scorer:  # `lm` may have been fitted again
            recent = self._recent = RecentStates(scorer, self._history)
        return recent.prob(context, word, token)

    def logprob(self, text: Text, bos: bool = True, eos: bool = True) -> float:
        """ln p of a sentence. Without `bos` it has no history; without `eos` it may go on."""
        symbols, firsts, predicted = self.tokenizer.encode([one_text(text)])
        typed_start, typed_end = self.tokenizer.typed_markers(text)
        end = self.tokenizer.eos
        if not predicted.any():  # blank lines are skipped, but not for free
            if end is None:
                return 0.0
            symbols, predicted = np.array([START, end]), np.array([False, True])
        scored = predicted.nonzero()[0]
        start = 0 if bos or typed_start else scored[0]
        stop = scored[-1] + 1 if eos or typed_end or end is None else scored[-1]
        batch = Batch(symbols[start:stop], firsts, predicted[start:stop])
        return 0.0 - float(scoring.symbol_nll(self.scorer, batch).sum())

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
        ids = [token for token in ranked.tolist() if token != self.tokenizer.unk][:top]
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
        return Surprises(self.scorer, self.tokenizer, one_text(text))

    def count(self, gram: Text | Sequence[str]) -> int:
        """How often the training text held these tokens in a row.

        <s> and </s> may be typed among words, or be in a list of any tokens.
        """
        return frequencies.count(self.lm.tables.known_counts(), self.tokenizer, gram)

    def most_common(self, order: int = 1, top: int | None = 10) -> list[tuple[str, int]]:
        """The most frequent grams of one order, with their counts. A `top` of None gives all."""
        order = checked_int("order", order, 1, self.lm.n)
        grams = frequencies.commonest(self.lm.tables.known_counts().blocks(order), order, top)
        return list(chain.from_iterable(frequencies.spelled(grams, self.words, self.tokenizer.gap)))
