"""`TextLM`: an n-gram model and its tokenizer, as one model of text."""

import math
import os
import sys
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice, takewhile
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from tinyllm.arrays.estimation import estimate
from tinyllm.arrays.explain import Explanation
from tinyllm.arrays.rounding import Rounded
from tinyllm.arrays.sampling import Sampler, likeliest
from tinyllm.arrays.symbols import BREAK, START
from tinyllm.arrays.tables import Discount, RecentStates, State, Tables
from tinyllm.common.arguments import checked_discount, checked_int, checked_order, is_integer
from tinyllm.common.array_types import Floats
from tinyllm.common.memory import Budget
from tinyllm.files.errors import StrPath
from tinyllm.files.records import Records, Text
from tinyllm.formats import directory
from tinyllm.formats.counts_file import Settings
from tinyllm.formats.guards import replacing_model
from tinyllm.lm.ngram import NGramLM
from tinyllm.parallel import BLOCK, pmap
from tinyllm.text import gram_counts, scoring
from tinyllm.text.corpus import Corpus, Texts, checked_iterable, documents, paths_of
from tinyllm.text.explain import Surprises
from tinyllm.text.loading import (
    Loaded,
    LoadOptions,
    Mixture,
    Origin,
    load_directory,
    tokenizer_paths,
)
from tinyllm.text.prediction import Completions, last_symbols
from tinyllm.text.scoring import Scored, Scores
from tinyllm.text.tokenizer.base import NEWLINES, Clean, Options, Tokenizer, one_text, utf8
from tinyllm.text.tokenizer.by_name import new_tokenizer
from tinyllm.text.unknown_words import UnknownWords

# What makes or writes a model is imported on first use, so that a short job of scoring starts fast.
if TYPE_CHECKING:
    from tinyllm.estimators.mixing import Method
    from tinyllm.text.tokenizer.fixed_vocabulary import WordList

_TEXT, _LISTED = (str, bytes), (list, tuple)  # as unions, they would be built on every call

StampedState = tuple[int, State]  # with the stamp of the model that it belongs to


class TextLM:
    """An n-gram model of text, which prepares whatever it scores as it did its training text.

    Make one with `train`, `load` or `mix`. A document is a string of one or more lines. An argument
    `texts` is an iterable of documents, or a `Corpus` of files. Logs are natural.

    >>> model = TextLM.train(["the cat sat", "the cat ran", "the dog sat"], 2)
    >>> model.perplexity("the cat sat") < model.perplexity("sat cat the")
    True
    """

    def __init__(self, lm: NGramLM, tokenizer: Tokenizer, origin: Origin | None = None) -> None:
        """Join a model of ids to the tokenizer that makes those ids."""
        if lm.vocab_size != tokenizer.vocab_size:
            raise ValueError(f"{lm} does not have the {tokenizer.vocab_size} ids of {tokenizer}")
        self._lm, self._tokenizer = lm, tokenizer
        self.origin = origin or Origin()
        self._derived = _Derived(lm.tables, tokenizer)

    @classmethod
    def _of(cls, model: Loaded) -> TextLM:
        return cls(NGramLM.from_tables(model.tables), model.tokenizer, model.origin)

    def _loaded(self) -> Loaded:
        return Loaded(self.tables, self._tokenizer, self.origin)

    def _current(self) -> _Derived:
        if self._derived.tables is not self._lm.tables:  # `lm` has been fitted again
            self._derived = _Derived(self._lm.tables, self._tokenizer)
        return self._derived

    # Making a model.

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
        vocab: WordList | None = None,
        max_vocab: int | None = None,
        min_count: int | None = None,
        memory: int | str | None = None,
        temp_dir: StrPath | None = None,
    ) -> TextLM:
        """Learn a model of order n, which predicts each token from the n - 1 before it.

        `tokenizer` is "words", "verbatim", "letters", "chars" or "bytes". For subwords it is the
        path of a tokenizer.json or of a SentencePiece model, or one of those loaded. `lines` makes
        each line a sequence of bytes or subwords, and `whole_files` each file. `eos` names the end
        token of subwords, and `vocab_size` pads their vocabulary.

        A word counts as <unk> if it is not in `vocab` (a list, or a file with a word on each line),
        is not among the `max_vocab` most frequent, or occurs less than `min_count` times.

        With `memory` or `temp_dir`, counting keeps to that budget and spills to that folder.
        """
        from tinyllm.text.tokenizer.fixed_vocabulary import Limits
        from tinyllm.text.training import count_texts

        n, discount = checked_order(n), checked_discount(discount)
        corpus = texts if isinstance(texts, Corpus) else None
        if tokenizer == "bytes" and not lines and not isinstance(texts, Corpus):
            rest = iter(checked_iterable(texts))
            first = list(islice(rest, 2))
            texts = chain(first, rest)
            whole_files = whole_files or len(first) == 1  # a single string stands for a file
        options = Options(bool(lowercase), bool(strip_punctuation), bool(lines), bool(whole_files))
        chosen = new_tokenizer(tokenizer, options, corpus, vocab_size, eos)
        budget = None
        if memory is not None or temp_dir is not None:
            budget = Budget.of(memory, temp_dir)
        limits = Limits(vocab, max_vocab, min_count)
        counts, learned, left_out = count_texts(texts, n, chosen, budget, limits)
        sources = *paths_of(texts), *limits.paths
        origin = Origin(tuple(tokenizer_paths(tokenizer)), sources, left_out=left_out)
        return cls._of(Loaded(estimate(counts, discount), learned, origin))

    @classmethod
    def load(
        cls,
        path: StrPath,
        *,
        verify: bool = True,
        tokenizer: Any = None,
        lowercase: bool = False,
        strip_punctuation: bool = False,
        clean: Clean | None = None,
    ) -> TextLM:
        """Open a trained or compiled directory, a `.safetensors` file, ARPA, or a KenLM binary.

        `verify` checks every file that has a checksum. If the file stores no tokenizer, pass
        `tokenizer`, `lowercase` and `strip_punctuation` as to `train`, or a model's directory as
        `tokenizer`. The function `clean` is given each document before the tokenizer is. No file
        can hold a function, so a model that has one cannot be written.
        """
        tables, chosen, origin = LoadOptions(verify, tokenizer, lowercase, strip_punctuation).load(
            path
        )
        if clean is not None:
            chosen, origin = chosen.with_user_clean(clean), origin._replace(compiled=None)
        return cls._of(Loaded(tables, chosen, origin))

    @classmethod
    def mix(
        cls,
        models: Iterable[TextLM | StrPath],
        *,
        tune: Texts | None = None,
        weights: Iterable[float] | None = None,
        method: Method = "linear",
    ) -> TextLM:
        """Make one model from several, or from their paths. Its `mixture` says how that went.

        Give `weights`, or a held-out text to `tune` them on. `method` is "linear" or "bayes".
        """
        from tinyllm.text import mixing

        listed = list(models) if isinstance(models, Iterable) and type(models) is not str else []
        if not listed or not all(isinstance(x, TextLM | str | os.PathLike) for x in listed):
            raise ValueError(f"expected a list of TextLMs or paths, but found {models!r:.60}")
        parts = [x._loaded() if isinstance(x, TextLM) else x for x in listed]
        return cls._of(mixing.mixed(parts, LoadOptions(), tune, weights, method))

    def tuned(self, texts: Texts) -> TextLM:
        """The model with the discounts that suit these texts best, which must be held out."""
        from tinyllm.text import refining

        return self._of(refining.tuned(self._loaded(), texts))

    def pruned(
        self,
        thresholds: Sequence[int] | None = None,
        *,
        max_grams: int | None = None,
        entropy: float | None = None,
    ) -> TextLM:
        """A smaller model, by one of three rules.

        With `thresholds`, a k-gram goes if it was seen at most `thresholds[k - 1]` times, and the
        last threshold repeats. With `max_grams`, the grams that predict the most stay, up to that
        number as an ARPA header counts them. With `entropy`, such as 1e-7, a gram goes if that
        raises the perplexity by a smaller share, as in SRILM's `-prune`.
        """
        from tinyllm.text.refining import Shrinking, pruned

        return self._of(pruned(self._loaded(), Shrinking(thresholds, max_grams, entropy)))

    # Writing it.

    def save(self, folder: StrPath) -> None:
        """Write the counts as a model directory. Only a model's own files there are replaced."""
        tables = self.tables
        blocks = tables.counts_to_save().blocks()
        settings = Settings(tables.order, self._lm.discount, tables.vocab_size)
        with replacing_model(folder, with_counts=True, sources=self.origin.texts) as staging:
            stored = self._tokenizer.stored()
            directory.write_counts(staging, stored, settings, blocks, self.origin.left_out)

    def compile(self, folder: StrPath, *, quantize: int | None = None) -> None:
        """Write a directory that opens by memory map, with the same scores but no counts.

        `quantize` rounds each value to that many bits, and packs the grams: a far smaller model.
        """
        from tinyllm.text.writing import compiled_output

        with compiled_output(folder, self.origin.paths, quantize) as writer:
            writer.write(self.tables, self._tokenizer)

    def export(self, path: StrPath, *, ids: bool = False) -> None:
        """Write one file for KenLM and other toolkits. With `ids`, tokens are named by number.

        A name that ends in .binary, .bin or .klm gets KenLM's probing format, and any other ARPA.
        """
        from tinyllm.text.writing import exported_output

        with exported_output(path, self.origin.paths, ids) as writer:
            writer.write(self.tables, self._tokenizer)

    # What it is.

    @property
    def lm(self) -> NGramLM:
        """The model of ids behind this model of text."""
        return self._lm

    @property
    def tables(self) -> Tables:
        """The model's numbers, in arrays."""
        return self._lm.tables

    @property
    def tokenizer(self) -> Tokenizer:
        """What turns text into this model's ids."""
        return self._tokenizer

    @property
    def unknown_words(self) -> UnknownWords:
        """What a word outside the vocabulary costs."""
        return self._current().unknown_words

    @property
    def mixture(self) -> Mixture | None:
        """How `mix` made this model, or None if it did not."""
        return self.origin.mixture

    @cached_property
    def words(self) -> tuple[str, ...]:
        """The name of each id. A subword's or a byte's name is not its text: advance by the id."""
        return tuple(self._tokenizer.names())

    def __contains__(self, word: Text | int) -> bool:
        """Whether the id, or the word once it is prepared, is one token that the model knows."""
        if is_integer(word):
            return bool(0 <= word < self._tokenizer.vocab_size and word != self._tokenizer.unk)
        try:
            return self._tokenizer.token(word) != self._tokenizer.unk
        except ValueError:
            return False

    def ids(self, text: Text) -> list[int]:
        """The ids of a text, without the </s> that would end it."""
        batch = self._tokenizer.encode([self._tokenizer.document(text)])
        ids: list[int] = batch.symbols[batch.predicted].tolist()
        return ids[:-1] if self._tokenizer.eos is not None else ids

    def info(self) -> dict[str, Any]:
        """The settings, and for each order its number of grams and its discounts."""
        tables, n_bytes, orders = self.tables, self.origin.n_bytes, []
        for k, grams in enumerate(tables.sizes, 1):
            discounts = list(tables.discounts(k)) if tables.estimated else None
            fallback = tables.estimated[k - 1] is None if tables.estimated else None
            orders.append(
                {"order": k, "grams": grams, "discounts": discounts, "fallback": fallback}
            )
        return {
            "n": tables.order,
            "vocab_size": tables.vocab_size,
            "tokenizer": self._tokenizer.name,
            **vars(self._tokenizer.options),
            "orders": orders,
            "bytes_per_gram": n_bytes and n_bytes / max(sum(tables.sizes), 1),
            "bits": tables.probs.bits if isinstance(tables.probs, Rounded) else None,
            "worst_rounding": tables.worst_rounding,
            "verified": self.origin.verified,
        }

    def count(self, gram: Text | Sequence[str]) -> int:
        """How often the training text held these tokens in a row.

        <s> and </s> may be typed among words, or be in a list of any tokens.
        """
        return gram_counts.count(self.tables.known_counts(), self._tokenizer, gram)

    def most_common(self, order: int = 1, top: int | None = 10) -> list[tuple[str, int]]:
        """The most frequent grams of one order, with their counts. A `top` of None gives all."""
        order = checked_int("order", order, 1, self._lm.n)
        grams = gram_counts.commonest(self.tables.known_counts().blocks(order), order, top)
        return list(
            chain.from_iterable(gram_counts.spelled(grams, self.words, self._tokenizer.gap))
        )

    def __repr__(self) -> str:
        return f"TextLM({self._tokenizer}, {self._lm})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A compiled model pickles as its path and checksum, so that processes share its file."""
        if self.origin.compiled and isinstance(self.tables, directory.MappedTables):
            return directory.reopened, (self.origin.compiled, self._of_directory)
        return type(self), (self._lm, self._tokenizer, self.origin)

    @classmethod
    def _of_directory(cls, stored: directory.Directory) -> TextLM:
        return cls._of(load_directory(stored))

    # Scoring documents.

    def perplexity(self, text: Text) -> float:
        """The perplexity of one document, pooled over its lines. Without tokens, it is inf."""
        text = self._tokenizer.document(text)
        if found := self._of_one_sentence(text):
            return scoring.perplexity(*found)
        _, _, batch, nll = self._scored([text])
        total = np.add.reduceat(nll, batch.firsts).item()
        return scoring.perplexity(total, int(np.count_nonzero(batch.predicted)))

    def _of_one_sentence(self, text: Text) -> tuple[float, int] | None:
        """The NLL and the number of tokens of one short line, quickly. None for any other text."""
        derived = self._current()
        tables, unknown = derived.tables, derived.unknown_words
        symbols = self._tokenizer.sequence(text, tables.order)
        if symbols is None or len(symbols) >= BLOCK:
            return None
        total = tables.total_nll(symbols)
        if unknown.class_size > 1:
            total += float(unknown.costs([text], symbols[tables.order - 1 :]).sum())
        return total, len(symbols) - tables.order

    def perplexities(self, texts: Texts) -> Floats:
        """`perplexity` of each document. In a corpus, each line or record is one."""
        return self.scores(texts).ppl

    def scores(self, texts: Texts, *, per_token: bool = False) -> Scores:
        """Arrays with each document's NLL, log probability, tokens and unknown words.

        With `per_token`, `token_nll` has an array for each document, with the NLL of each token.
        """

        def score(records: Records) -> Scores:
            return self.scored(records.texts).scores(per_token)

        return scoring.joined_scores(
            list(pmap(score, documents(texts, self._tokenizer))), per_token
        )

    def scored(self, texts: list[Text]) -> Scored:
        """One batch of documents, with the NLL of every token. The batch scores all start here."""
        return self._scored(self._tokenizer.documents(texts))

    def _scored(self, texts: list[Text]) -> Scored:
        derived, batch = self._current(), self._tokenizer.encode(texts)
        nll = derived.tables.nll_of_stream([batch.symbols])
        nll[~batch.predicted] = 0
        if derived.unknown_words.class_size > 1:
            nll += derived.unknown_words.costs(texts, batch.symbols)
        return Scored(derived.tables, self._tokenizer, batch, nll)

    def logprob(self, text: Text, bos: bool = True, eos: bool = True) -> float:
        """ln p of a sentence. Without `bos` it has no history; without `eos` it may go on."""
        text, end = self._tokenizer.document(text), self._tokenizer.eos
        if bos and eos and (found := self._of_one_sentence(text)):
            return 0.0 - found[0]
        symbols, _, predicted = self._tokenizer.encode([text])
        typed_start, typed_end = self._tokenizer.typed_markers(text)
        unknown_cost = self.unknown_words.costs([text], symbols).sum()
        if not predicted.any():  # blank lines are skipped, but not for free
            if end is None:
                return 0.0
            symbols, predicted = np.array([START, end]), np.array([False, True])
        scored = predicted.nonzero()[0]
        start = 0 if bos or typed_start else scored[0]
        stop = scored[-1] + 1 if eos or typed_end or end is None else scored[-1]
        nll = self.tables.nll_of_stream([symbols[start:stop]])
        nll[~predicted[start:stop]] = 0
        return 0.0 - float(nll.sum() + unknown_cost)

    def evaluate(self, texts: Texts, *, whole_files: bool = False) -> dict[str, Any]:
        """The perplexity of a whole corpus, in which an unknown word costs what <unk> does.

        With `whole_files`, a model of subwords scores each plain file as one sequence.
        """
        tokenizer = self._tokenizer.for_whole_files() if whole_files else self._tokenizer
        found = scoring.evaluate(self.tables, tokenizer, texts)
        if worst := self.tables.worst_rounding:
            found["worst_rounding"] = worst
        return found

    @overload
    def explain(self, text: Text) -> Surprises: ...

    @overload
    def explain(self, text: Text | Sequence[str], word: Text) -> Explanation: ...

    def explain(self, text: Any, word: Text | None = None) -> Surprises | Explanation:
        """Show where a score comes from, as a table in a terminal and as HTML in a notebook.

        `explain(text)` gives each token's surprise. `explain(context, word)` gives the worked table
        behind `prob(context, word)`, with a row for each order. That needs a model with counts.
        """
        if word is None:
            text = self._tokenizer.document(text)
            return Surprises(text, self._scored([text]))
        derived, token = self._current(), self._tokenizer.token(word)
        history = tuple(symbol for symbol in derived.history(text) if symbol != BREAK)
        divisor = derived.unknown_words.divisor(word) if token == self._tokenizer.unk else 1.0
        return Explanation(derived.tables, history, token, self.words, divisor)

    # One word at a time.

    def prob(self, context: Text | Sequence[str], word: Text, bos: bool = True) -> float:
        """p(word | context), where `context` is the sentence so far. `word` may be "</s>".

        Without `bos`, the context is all that is known, so a short one asks a lower order.
        """
        derived, token = self._derived, self._tokenizer.token(word)
        if derived.tables is not self._lm.tables:  # as in `advance`
            derived = self._current()
        if bos and isinstance(context, _LISTED) and word not in NEWLINES:  # those start a line
            p = derived.recent.prob(context, word, token)
        else:
            p = derived.tables.prob(derived.history(context, bos), token)
        return p / derived.unknown_words.divisor(word) if token == self._tokenizer.unk else p

    def start(self, bos: bool = True) -> StampedState:
        """The state at the start of a sentence, or without `bos`, with no history at all."""
        derived = self._current()
        return derived.stamp, derived.tables.state_after(self._tokenizer.opening if bos else ())

    def advance(self, state: StampedState, word: Text | int) -> tuple[float, StampedState]:
        """ln p of the next word, which may be an id or "</s>", and the state after it.

        A state keeps only the history that can still matter, so equal states have equal futures.
        Another model refuses it. After "</s>", the next sentence needs `start` again.
        """
        derived, tokenizer = self._derived, self._tokenizer
        if derived.tables is not self._lm.tables:  # calling only then saves a thirtieth
            derived = self._current()
        if isinstance(word, _TEXT):
            token = tokenizer.token(word)
        elif type(word) is int and 0 <= word < tokenizer.vocab_size:
            token = word
        else:
            token = checked_int("a word's id", word, 0, tokenizer.vocab_size - 1)
        try:
            stamp, rows = state
        except TypeError, ValueError:
            raise _foreign(state) from None
        if stamp != derived.stamp:
            raise _foreign(state)
        p, rows = derived.tables.advance(rows, token)
        if token == tokenizer.unk:
            p /= derived.unknown_words.divisor(word)
        return math.log(p) if p else -math.inf, (stamp, rows)

    # What comes next.

    def predict(
        self, prompt: Text = "", top: int = 10, *, starts_with: str = ""
    ) -> list[tuple[str, float]]:
        """The likeliest next tokens other than <unk>, with their probabilities.

        `starts_with` completes a word: it is what has been typed of it, after the prompt.
        """
        top, derived = checked_int("top", top, 1, sys.maxsize), self._current()
        p = derived.tables.distribution(derived.history(one_text(prompt)))
        if starts_with == "":
            ranked = likeliest(p, top + 1)
        else:
            fitting = derived.completions.of(starts_with)
            ranked = fitting[likeliest(p[fitting], top)] if len(fitting) else fitting
        possible = ranked[p[ranked] > 0].tolist()
        ids = [token for token in possible if token != self._tokenizer.unk][:top]
        return list(zip(self._tokenizer.labels(ids), p[ids].tolist()))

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
        """Text that follows the prompt, up to </s> or `max_tokens`.

        A `temperature` of 0 always takes the likeliest token. `top_k` draws from only that many,
        and `top_p` from the fewest that sum to it. A `seed` of None differs each time.
        """
        return self.generate_ids(prompt, max_tokens, Sampler(temperature, top_k, top_p), seed)[1]

    def generate_ids(
        self, prompt: Text, max_tokens: int, sampler: Sampler, seed: int | None
    ) -> tuple[list[int], str]:
        """The ids that `generate` draws, and their text."""
        tokenizer = self._tokenizer
        prompt = tokenizer.document(prompt)
        history = [START, *tokenizer.context_end(prompt, self._lm.n - 1)]
        tokens = replace(sampler, never=tokenizer.unk).tokens(self.tables, history, seed)
        sentence = takewhile(lambda token: token != tokenizer.eos, tokens)
        ids = list(islice(sentence, checked_int("max_tokens", max_tokens, 0, sys.maxsize)))
        return ids, tokenizer.continuation(prompt, ids)


class _Derived:
    """What a `TextLM` works out once from its tables and its tokenizer, and then keeps."""

    def __init__(self, tables: Tables, tokenizer: Tokenizer) -> None:
        self.tables, self._tokenizer = tables, tokenizer
        self.unknown_words = UnknownWords(tables, tokenizer)
        self.history = partial(last_symbols, tokenizer, tables.order - 1)
        self.recent = RecentStates(tables, self.history)

    @cached_property
    def stamp(self) -> int:
        """The number by which the model knows its own states: a checksum of tables and words."""
        size = self._tokenizer.vocab_size
        names = self._tokenizer.names(range(0, size, size // 64 + 1))
        return zlib.crc32(utf8(" ".join(names)), self.tables.fingerprint())

    @cached_property
    def completions(self) -> Completions:
        return Completions(self._tokenizer)


def _foreign(state: object) -> ValueError:
    return ValueError(f"{state!r:.60} is no state of this model: its own `start()` gives one")
