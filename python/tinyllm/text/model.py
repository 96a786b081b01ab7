"""TextLM: a tokenizer and an NGramLM, as one model of text."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence, Sized
from dataclasses import replace
from functools import partial
from itertools import islice, takewhile
from typing import Any

import numpy as np

from tinyllm.io.files import StrPath
from tinyllm.lm.compiled import write_tables
from tinyllm.lm.model_file import Discount, Settings, checked_settings
from tinyllm.lm.ngram import NGramLM
from tinyllm.lm.pruning import prune
from tinyllm.lm.sampling import Sampler, likeliest
from tinyllm.parallel import pmap
from tinyllm.symbols import START, Floats, bounded_int
from tinyllm.text import directory, scoring
from tinyllm.text.corpus import Corpus, Text, batches
from tinyllm.text.loading import load_model
from tinyllm.text.surprise import Surprises
from tinyllm.text.tokenizer import Batch, Options, Tokenizer
from tinyllm.text.training import count_texts, new_tokenizer
from tinyllm.text.vocabulary import UNK, VocabularyTokenizer

Texts = Corpus | Iterable[Text]


class TextLM:
    """`texts` is an iterable of documents, each a string of one or more lines, or a `Corpus`.

    >>> lm = TextLM.train(["the cat sat", "the cat ran", "the dog sat"], 2)
    >>> lm.perplexity("the cat sat") < lm.perplexity("sat cat the")
    True
    """

    def __init__(self, lm: NGramLM, tokenizer: Tokenizer) -> None:
        if lm.vocab_size != tokenizer.vocab_size:
            raise ValueError(f"{lm} does not have the {tokenizer.vocab_size} ids of {tokenizer}")
        self.lm, self.tokenizer = lm, tokenizer

    @classmethod
    def train(
        cls,
        texts: Texts,
        n: int,
        *,
        tokenizer: StrPath = "words",
        discount: Discount = "modified",
        lines: bool = False,
        lowercase: bool = False,
        strip_punctuation: bool = False,
    ) -> TextLM:
        """`tokenizer` is words, verbatim, chars, bytes, or the path of a tokenizer.json."""
        n, discount, _ = checked_settings(n, discount, None)
        one_text = tokenizer == "bytes" and isinstance(texts, Sized) and len(texts) == 1
        options = Options(bool(lowercase), bool(strip_punctuation), bool(lines), one_text)
        chosen = new_tokenizer(tokenizer, options, texts if isinstance(texts, Corpus) else None)
        return cls(NGramLM.from_counts(count_texts(texts, n, chosen), discount), chosen)

    @classmethod
    def load(cls, path: StrPath) -> TextLM:
        """Open a trained or compiled directory, a bare `.safetensors` file, or an ARPA file."""
        return cls(*load_model(path))

    def save(self, folder: StrPath) -> None:
        """Write a model directory. Only the model's own files are replaced, and all at once."""
        lm, blocks = self.lm, self.lm.counts.blocks()
        with directory.replacing_model(folder) as staging:
            directory.write_counts(
                staging, self.tokenizer, Settings(lm.n, lm.discount, lm.vocab_size), blocks
            )

    def compile(self, folder: StrPath) -> None:
        """Write a directory that opens at once and gives the same scores, but holds no counts."""
        lm, name = self.lm, directory.TABLES_FILE
        with directory.replacing_model(folder) as staging:
            checksums = {name: write_tables(staging / name, lm.tables, lm.estimated_discounts)}
            directory.write_config(
                staging, self.tokenizer, {"n": lm.n, "compiled": True}, **checksums
            )

    def export(self, path: StrPath, *, ids: bool = False) -> None:
        """Write an ARPA file. With `ids`, tokens are named by their numbers."""
        from tinyllm.arpa.writer import write_arpa

        write_arpa(path, self.lm.tables, self.tokenizer, ids)

    def perplexity(self, text: Text) -> float:
        """Pooled over the document's lines. A document without tokens has perplexity inf."""
        batch = self._encode(text)
        nll = np.add.reduceat(scoring.symbol_nll(self.lm.tables, batch), batch.firsts).item()
        return scoring.perplexity(nll, int(np.count_nonzero(batch.predicted)))

    def perplexities(self, texts: Texts) -> Floats:
        """`perplexity` of each document. In a corpus, each line or record is one."""
        return self.scores(texts).ppl

    def scores(self, texts: Texts) -> scoring.Scores:
        """The NLL, tokens and unknown words of each document."""
        groups = (
            batches(texts)
            if not isinstance(texts, Corpus)
            else (group for file in texts.files for group in self.tokenizer.documents(file))
        )
        parts = pmap(partial(scoring.score_documents, self.lm.tables, self.tokenizer), groups)
        return scoring.Scores._make(map(np.concatenate, zip(scoring.NO_SCORES, *parts)))

    def evaluate(self, texts: Texts) -> dict[str, Any]:
        """`ppl`, `nll_mean`, `bpb`, `tokens`, `bytes`, `oov` and `ppl_known` of a whole corpus."""
        return scoring.evaluate(self.lm.tables, self.tokenizer, texts)

    def prob(self, context: Text | Sequence[str], word: Text) -> float:
        """p(word | context), where `context` is the sentence so far. `word` may be "</s>"."""
        if isinstance(context, list | tuple):
            ids = [self._token(token) for token in context[context[:1] in (["<s>"], ("<s>",)) :]]
            return self.lm.prob(ids, self._token(word))
        return self.lm.prob(self._context(context), self._token(word))

    def logprob(self, text: Text, bos: bool = True, eos: bool = True) -> float:
        """ln p of a sentence. Without `bos` it has no history; without `eos` it may go on."""
        symbols, firsts, predicted = self._encode(text)
        end = self.tokenizer.eos
        if end is not None and len(symbols) == 1:  # blank lines are skipped, but not for free
            symbols, predicted = np.array([START, end]), np.array([False, True])
        scored = predicted.nonzero()[0]
        if not len(scored):
            return 0.0
        part = slice(0 if bos else scored[0], scored[-1] + (eos or end is None))
        batch = Batch(symbols[part], firsts, predicted[part])
        return 0.0 - float(scoring.symbol_nll(self.lm.tables, batch).sum())

    def predict(self, prompt: Text = "", top: int = 10) -> list[tuple[str, float]]:
        """The likeliest next tokens, with their probabilities."""
        p = self.lm.tables.distribution(self.lm.history(self._context(prompt)))
        ids = likeliest(p, bounded_int("top", top, 1, sys.maxsize))
        return list(zip(self.tokenizer.labels(ids.tolist()), p[ids].tolist()))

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
        sampler = Sampler(temperature, top_k, top_p)
        return self.tokenizer.decode(self.generate_ids(prompt, max_tokens, sampler, seed))

    def generate_ids(
        self, prompt: Text, max_tokens: int, sampler: Sampler, seed: int | None
    ) -> list[int]:
        sampler = replace(sampler, never=self.tokenizer.unk)
        tokens = sampler.tokens(self.lm, self._context(prompt), seed)
        sentence = takewhile(lambda token: token != self.tokenizer.eos, tokens)
        return list(islice(sentence, bounded_int("max_tokens", max_tokens, 0, sys.maxsize)))

    def explain(self, text: Text) -> Surprises:
        """Each token's surprise, as a table in a terminal and as shaded text in a notebook."""
        return Surprises(self.lm.tables, self.tokenizer, _one_text(text))

    def pruned(self, thresholds: Sequence[int]) -> TextLM:
        """Without the k-grams seen at most `thresholds[k - 1]` times. The last one repeats."""
        if not isinstance(self.tokenizer, VocabularyTokenizer):
            return TextLM(prune(self.lm, thresholds)[0], self.tokenizer)
        lm, ids = prune(self.lm, thresholds, reserved=UNK + 1)
        return TextLM(lm, self.tokenizer.only(ids))

    def info(self) -> dict[str, Any]:
        """The settings, and for each order its grams and discounts."""
        lm, orders = self.lm, []
        for k, grams in enumerate(lm.tables.sizes, 1):
            known = bool(lm.estimated_discounts)
            discounts = list(lm.discounts(k)) if known else None
            fallback = lm.estimated_discounts[k - 1] is None if known else None
            orders.append(
                {"order": k, "grams": grams, "discounts": discounts, "fallback": fallback}
            )
        tokenizer = {"tokenizer": self.tokenizer.name, **vars(self.tokenizer.options)}
        return {"n": lm.n, "vocab_size": lm.vocab_size, **tokenizer, "orders": orders}

    def _encode(self, text: Text) -> Batch:
        return self.tokenizer.encode([_one_text(text)])

    def _context(self, text: Text) -> list[int]:
        return self.tokenizer.context(_one_text(text))

    def _token(self, word: Text) -> int:
        if word in ("</s>", "\n") and self.tokenizer.eos is not None:
            return self.tokenizer.eos
        ids = self._context(word)
        if len(ids) != 1:
            raise ValueError(f"{word!r} is {len(ids)} tokens, not one; logprob scores longer text")
        return ids[0]

    def __repr__(self) -> str:
        return f"TextLM({self.tokenizer}, {self.lm})"


def _one_text(text: Text) -> Text:
    if not isinstance(text, str | bytes):
        raise ValueError(f"expected one string, but found {text!r:.60} (for ids, use `.lm`)")
    return text
