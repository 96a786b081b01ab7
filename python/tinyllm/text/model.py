"""TextLM: a tokenizer and an NGramLM, as one model of text. `queries.py` has its other half."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any

from tinyllm.arrays.estimation import estimate
from tinyllm.arrays.rounding import MAX_BITS, MIN_BITS, Rounded
from tinyllm.common.memory import Budget, require_memory
from tinyllm.estimators.mixing import Method
from tinyllm.estimators.pruning_by_count import prune
from tinyllm.estimators.pruning_by_entropy import shrink
from tinyllm.estimators.quantizing import quantized
from tinyllm.estimators.tuning import tune
from tinyllm.files.errors import StrPath
from tinyllm.formats import directory
from tinyllm.formats.counts_file import Settings
from tinyllm.formats.guards import check_outputs, replacing_model
from tinyllm.lm.ngram import Discount, NGramLM, checked_int, checked_settings
from tinyllm.text.corpus import Corpus, Texts, checked_iterable, paths_of
from tinyllm.text.foreign_models import export_arpa, room_for_grams
from tinyllm.text.loading import (
    Mixture,
    Origin,
    Preparing,
    load_directory,
    open_model,
    tokenizer_paths,
)
from tinyllm.text.mixing import checked_choices, mixed
from tinyllm.text.queries import Queries
from tinyllm.text.tokenizer.base import Options, Tokenizer
from tinyllm.text.tokenizer.by_name import new_tokenizer
from tinyllm.text.tokenizer.fixed_vocabulary import Limits, Listing
from tinyllm.text.tokenizer.user_clean import Clean, Cleaned
from tinyllm.text.training import count_texts
from tinyllm.text.tuning_text import held_out_symbols, refuse_reuse


class TextLM(Queries):
    """`texts` is an iterable of documents, each a string of one or more lines, or a `Corpus`.

    >>> lm = TextLM.train(["the cat sat", "the cat ran", "the dog sat"], 2)
    >>> lm.perplexity("the cat sat") < lm.perplexity("sat cat the")
    True
    """

    def __init__(self, lm: NGramLM, tokenizer: Tokenizer, origin: Origin | None = None) -> None:
        super().__init__(lm, tokenizer)
        self.origin = origin or Origin()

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
        vocab: Listing | None = None,
        max_vocab: int | None = None,
        min_count: int | None = None,
        memory: int | str | None = None,
        temp_dir: StrPath | None = None,
    ) -> TextLM:
        """`tokenizer` is words, verbatim, chars, bytes, or subwords: a file, or one loaded.

        Words that are not in `vocab` (words, or a file whose lines each begin with one), not among
        the `max_vocab` most frequent, or seen less than `min_count` times, count as <unk>.
        With `memory` or `temp_dir`, counting keeps to that budget and spills to that folder.
        """
        n, discount, _ = checked_settings(n, discount, None)
        corpus = texts if isinstance(texts, Corpus) else None
        if tokenizer == "bytes" and not lines and not isinstance(texts, Corpus):
            rest = iter(checked_iterable(texts))
            first = list(islice(rest, 2))
            texts, whole_files = chain(first, rest), whole_files or len(first) == 1  # as one file
        options = Options(bool(lowercase), bool(strip_punctuation), bool(lines), bool(whole_files))
        chosen = new_tokenizer(tokenizer, options, corpus, vocab_size, eos)
        budget = None
        if memory is not None or temp_dir is not None:
            budget = Budget.of(memory, temp_dir)
        limits = Limits(vocab, max_vocab, min_count)
        counts, learned, left_out = count_texts(texts, n, chosen, budget, limits)
        origin = Origin(
            tuple(tokenizer_paths(tokenizer)), (*paths_of(texts), *limits.paths), left_out=left_out
        )
        return cls(NGramLM.from_tables(estimate(counts, discount)), learned, origin)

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

        `verify` checks every file that has a checksum. The next three say how to prepare text for
        a file that does not; `tokenizer` is as in `train`, or a model's directory. `clean` is given
        each document before all that. No file can hold it, so such a model cannot be written.
        """
        with open_model(path, verify, Preparing(tokenizer, lowercase, strip_punctuation)) as opened:
            lm, chosen, origin = opened.load()
        if clean is None:
            return cls(lm, chosen, origin)
        return cls(lm, Cleaned(chosen, clean), origin._replace(compiled=None))

    @classmethod
    def mix(
        cls,
        models: Iterable[TextLM | StrPath],
        *,
        tune: Texts | None = None,
        weights: Iterable[float] | None = None,
        method: Method = "linear",
    ) -> TextLM:
        """One model from several, or from their paths. Its `mixture` says how it went.

        Give `weights`, or a text to learn them from. `method` is linear or bayes.
        """
        listed = list(models) if isinstance(models, Iterable) and type(models) is not str else []
        if not listed or not all(isinstance(x, TextLM | str | os.PathLike) for x in listed):
            raise ValueError(f"expected a list of TextLMs or paths, but found {models!r:.60}")
        given = checked_choices(len(listed), tune, weights, method)
        opened = [x if isinstance(x, TextLM) else cls.load(x) for x in listed]
        names = [f"model {i}" if isinstance(x, TextLM) else str(x) for i, x in enumerate(listed, 1)]
        parts = [(model.lm, model.tokenizer, model.origin) for model in opened]
        return cls(*mixed(parts, names, tune, given, method))

    @property
    def mixture(self) -> Mixture | None:
        return self.origin.mixture

    def tuned(self, texts: Texts) -> TextLM:
        """With the discounts that suit these texts best. They must not have been trained on."""
        self.lm.tables.known_counts()  # refused before a pipe is read
        refuse_reuse(texts, self.origin.texts, "made from")
        lm = tune(self.lm, held_out_symbols(texts, self.tokenizer), self.tokenizer.unk)
        return TextLM(lm, self.tokenizer, self.origin.derived(*paths_of(texts)))

    def pruned(
        self,
        thresholds: Sequence[int] | None = None,
        *,
        max_grams: int | None = None,
    ) -> TextLM:
        """Without the k-grams seen at most `thresholds[k - 1]` times. The last one repeats.

        Or the best model whose ARPA header would count at most `max_grams`.
        """
        if (thresholds is None) == (max_grams is None):
            raise ValueError("pruning takes either thresholds, such as [0, 1, 1], or `max_grams=`")
        if thresholds is not None:
            lm, tokens = prune(self.lm, thresholds, reserved=self.tokenizer.reserved)
            return TextLM(lm, self.tokenizer.only(tokens), self.origin.derived())
        lm = shrink(self.lm, room_for_grams(max_grams, self.tokenizer), self.tokenizer.eos)
        return TextLM(lm, self.tokenizer, self.origin.derived())

    def save(self, folder: StrPath) -> None:
        """Write a model directory. Only the model's own files are replaced, and all at once."""
        lm, blocks = self.lm, self.lm.counts.blocks()
        settings = Settings(lm.n, lm.discount, lm.vocab_size)
        with replacing_model(folder, with_counts=True, sources=self.origin.texts) as staging:
            directory.write_counts(
                staging, self.tokenizer.stored(), settings, blocks, self.origin.left_out
            )

    def compile(self, folder: StrPath, *, quantize: int | None = None) -> None:
        """Write a directory that opens by memory map, with the same scores but no counts.

        `quantize` rounds each value to that many bits, and packs the grams: a far smaller model.
        """
        stored = self.tokenizer.stored()
        self.lm.tables.listed_trie()  # these two may refuse, and so come before the work
        if quantize is not None:
            quantize = checked_bits(quantize)
            require_memory("quantize", self.lm.tables.sizes, "the model's")
        with replacing_model(folder, with_counts=False, sources=self.origin.paths) as staging:
            tables = quantized(self.lm.tables, quantize) if quantize else self.lm.tables
            directory.write_compiled(staging, stored, tables)

    def export(self, path: StrPath, *, ids: bool = False) -> None:
        """Write an ARPA file. With `ids`, tokens are named by their numbers."""
        check_outputs([path], self.origin.paths)
        export_arpa(path, self.lm.tables, self.tokenizer, ids)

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


def checked_bits(quantize: object) -> int:
    return checked_int("`quantize=`", quantize, MIN_BITS, MAX_BITS)


def _reopened(kind: type[TextLM], place: directory.Place) -> TextLM:
    with directory.reopen(place) as stored:
        return kind(*load_directory(stored))
