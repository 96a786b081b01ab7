"""TextLM: a tokenizer and an NGramLM, as one model of text."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice, takewhile
from typing import Any

import numpy as np

from tinyllm.arrays.estimation import estimate
from tinyllm.arrays.quantized import quantized
from tinyllm.arrays.rounded import MAX_BITS, MIN_BITS, Rounded
from tinyllm.arrays.scorer import RecentStates, Scorer, State, state_after, total_nll
from tinyllm.files.errors import StrPath
from tinyllm.files.records import Records, Text
from tinyllm.formats import directory
from tinyllm.formats.guards import check_outputs, replacing_model
from tinyllm.formats.model_file import Settings
from tinyllm.lm.kneser_ney import START, Floats
from tinyllm.lm.ngram import Discount, NGramLM, checked_int, checked_settings, is_integer
from tinyllm.lm.pruning import prune
from tinyllm.lm.sampling import Sampler, likeliest
from tinyllm.memory import Budget, require_memory
from tinyllm.parallel import BLOCK, pmap
from tinyllm.text import scoring
from tinyllm.text.choosing import new_tokenizer
from tinyllm.text.corpus import Corpus, Texts, checked_strings, documents
from tinyllm.text.history import last_symbols
from tinyllm.text.loading import Origin, load_directory, open_model, tokenizer_paths
from tinyllm.text.surprise import Surprises
from tinyllm.text.tokenizer import Batch, Options, Tokenizer, one_text
from tinyllm.text.training import count_texts

_TEXT, _LISTED = (str, bytes), (list, tuple)  # as unions, they would be built on every call


class TextLM:
    """`texts` is an iterable of documents, each a string of one or more lines, or a `Corpus`.

    >>> lm = TextLM.train(["the cat sat", "the cat ran", "the dog sat"], 2)
    >>> lm.perplexity("the cat sat") < lm.perplexity("sat cat the")
    True
    """

    def __init__(self, lm: NGramLM, tokenizer: Tokenizer, origin: Origin | None = None) -> None:
        if lm.vocab_size != tokenizer.vocab_size:
            raise ValueError(f"{lm} does not have the {tokenizer.vocab_size} ids of {tokenizer}")
        self._lm, self._tokenizer, self.origin = lm, tokenizer, origin or Origin()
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

    @classmethod
    def train(
        cls,
        texts: Texts,
        n: int,
        *,
        tokenizer: Any = "words",
        discount: Discount = "modified",
        lines: bool = False,
        whole_files: bool = False,
        lowercase: bool = False,
        strip_punctuation: bool = False,
        eos: str | None = None,
        vocab_size: int | None = None,
        memory: int | str | None = None,
        temp_dir: StrPath | None = None,
    ) -> TextLM:
        """`tokenizer` is words, verbatim, chars, bytes, a tokenizer.json or a tokenizer object.

        With `memory` or `temp_dir`, counting keeps to that budget and spills to that folder.
        """
        n, discount, _ = checked_settings(n, discount, None)
        corpus = texts if isinstance(texts, Corpus) else None
        if tokenizer == "bytes" and not lines and not isinstance(texts, Corpus):
            rest = iter(checked_strings(texts))
            first = list(islice(rest, 2))
            texts, whole_files = chain(first, rest), whole_files or len(first) == 1  # as one file
        options = Options(bool(lowercase), bool(strip_punctuation), bool(lines), bool(whole_files))
        chosen = new_tokenizer(tokenizer, options, corpus, vocab_size, eos)
        budget = None
        if memory is not None or temp_dir is not None:
            budget = Budget.of(memory, temp_dir)
        counts, learned = count_texts(texts, n, chosen, budget)
        origin = Origin(tuple(tokenizer_paths(tokenizer)), tuple(corpus.paths) if corpus else ())
        return cls(NGramLM.from_tables(estimate(counts, discount)), learned, origin)

    @classmethod
    def load(cls, path: StrPath, *, verify: bool = True, tokenizer: Any = None) -> TextLM:
        """Open a trained or compiled directory, a bare `.safetensors` file, or an ARPA file.

        `verify` checks every file that has a checksum. `tokenizer` is for a file that cannot hold
        its own: a name, a tokenizer.json, or a model's directory.
        """
        with open_model(path, verify, tokenizer) as opened:
            return cls(*opened.load())

    def save(self, folder: StrPath) -> None:
        """Write a model directory. Only the model's own files are replaced, and all at once."""
        lm, blocks = self.lm, self.lm.counts.blocks()
        settings = Settings(lm.n, lm.discount, lm.vocab_size)
        with replacing_model(folder, with_counts=True, sources=self.origin.texts) as staging:
            directory.write_counts(staging, self.tokenizer.stored(), settings, blocks)

    def compile(self, folder: StrPath, *, quantize: int | None = None) -> None:
        """Write a directory that opens by memory map, with the same scores but no counts.

        `quantize` rounds each value to that many bits, and packs the grams: a far smaller model.
        """
        if quantize is not None:
            quantize = checked_int("`quantize=`", quantize, MIN_BITS, MAX_BITS)
            require_memory("quantize", self.lm.tables.sizes, "the model's")
        with replacing_model(folder, with_counts=False, sources=self.origin.paths) as staging:
            tables = quantized(self.lm.tables, quantize) if quantize else self.lm.tables
            directory.write_compiled(staging, self.tokenizer.stored(), tables)

    def export(self, path: StrPath, *, ids: bool = False) -> None:
        """Write an ARPA file. With `ids`, tokens are named by their numbers."""
        from tinyllm.text.exchange import export_arpa  # slow to import, and most jobs never need it

        check_outputs([path], self.origin.paths)
        export_arpa(path, self.lm.tables, self.tokenizer, ids)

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

    def prob(self, context: Text | Sequence[str], word: Text) -> float:
        """p(word | context), where `context` is the sentence so far. `word` may be "</s>"."""
        scorer, token = self._lm.tables, self._tokenizer.token(word)
        if not isinstance(context, _LISTED) or word == "\n":  # in a context, it starts a line
            return scorer.prob(self._history(context), token)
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

    def predict(self, prompt: Text = "", top: int = 10) -> list[tuple[str, float]]:
        """The likeliest next tokens other than <unk>, with their probabilities."""
        top = checked_int("top", top, 1, sys.maxsize)
        p = self.scorer.distribution(self._history(one_text(prompt)))
        ranked = likeliest(p, top + 1).tolist()
        ids = [token for token in ranked if token != self.tokenizer.unk][:top]
        return list(zip(self.tokenizer.labels(ids), p[ids].tolist()))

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
        history = [START, *self.tokenizer.context(one_text(prompt))]
        tokens = replace(sampler, never=self.tokenizer.unk).tokens(self.scorer, history, seed)
        sentence = takewhile(lambda token: token != self.tokenizer.eos, tokens)
        return list(islice(sentence, checked_int("max_tokens", max_tokens, 0, sys.maxsize)))

    def explain(self, text: Text) -> Surprises:
        """Each token's surprise, as a table in a terminal and as shaded text in a notebook."""
        return Surprises(self.scorer, self.tokenizer, one_text(text))

    def pruned(self, thresholds: Sequence[int]) -> TextLM:
        """Without the k-grams seen at most `thresholds[k - 1]` times. The last one repeats."""
        lm, ids = prune(self.lm, thresholds, reserved=self.tokenizer.reserved)
        return TextLM(lm, self.tokenizer.only(ids), Origin(self.origin.files, self.origin.texts))

    def info(self) -> dict[str, Any]:
        """The settings, and for each order its grams and discounts."""
        tables, n_bytes, orders = self.lm.tables, self.origin.n_bytes, []
        for k, grams in enumerate(tables.sizes, 1):
            order: dict[str, Any] = {
                "order": k,
                "grams": grams,
                "discounts": None,
                "fallback": None,
            }
            if tables.estimated:
                order["discounts"] = list(tables.discounts(k))
                order["fallback"] = tables.estimated[k - 1] is None
            orders.append(order)
        return {
            "n": tables.order,
            "vocab_size": tables.vocab_size,
            "tokenizer": self.tokenizer.name,
            **vars(self.tokenizer.options),
            "orders": orders,
            "bytes_per_gram": n_bytes and n_bytes / max(sum(tables.sizes), 1),
            "bits": tables.probs.bits if isinstance(tables.probs, Rounded) else None,
            "worst_rounding": tables.worst_rounding,
            "verified": self.origin.verified,
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """A compiled model pickles as its path and checksum."""
        if self.origin.compiled and isinstance(self.lm.tables, directory.MappedTables):
            return _reopened, (type(self), self.origin.compiled)
        return type(self), (self.lm, self.tokenizer, self.origin)

    def __repr__(self) -> str:
        return f"TextLM({self.tokenizer}, {self.lm})"


def _reopened(kind: type[TextLM], place: directory.Place) -> TextLM:
    with directory.reopen(place) as stored:
        return kind(*load_directory(stored))
