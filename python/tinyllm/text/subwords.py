"""The tokenizer of a `tokenizer.json` (BPE and the like), through the `tokenizers` package."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from os.path import commonprefix
from typing import Any

import numpy as np

from tinyllm.extras import require
from tinyllm.files.errors import json_object
from tinyllm.files.inputs import Reading, split_lines
from tinyllm.files.records import Text
from tinyllm.formats.directory import SUBWORDS_FILE, Preprocessing
from tinyllm.lm.kneser_ney import START
from tinyllm.lm.ngram import MAX_VOCAB_SIZE, checked_int
from tinyllm.parallel import pmap
from tinyllm.text.tokenizer import Batch, Encoded, Options, Tokenizer, utf8, with_lf

EOS_NAMES = "</s>", "<|endoftext|>", "<|end_of_text|>", "<eos>", "[SEP]"
_UNTYPEABLE = "\U0010ffff"  # Unicode sets this code aside for a program's own use


class Definition:
    """What a tokenizer.json says of its tokens. Reading it needs no package."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        try:
            fields = json_object(data)
            model, added = fields["model"], fields.get("added_tokens") or []
            listed = model["vocab"]
            if isinstance(listed, list):  # a Unigram model has [piece, score] in the order of ids
                listed = {piece: token for token, (piece, _) in enumerate(listed)}
            self.id_of: dict[str, int] = listed | {entry["content"]: entry["id"] for entry in added}
            self.special: set[str] = {entry["content"] for entry in added if entry["special"]}
            self.unk: int | None = model.get("unk_id", self.id_of.get(model.get("unk_token")))
            self.size: int = max(self.id_of.values(), default=-1) + 1
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"not a usable tokenizer.json: {error}") from None

    def end_token(self, among: Iterable[str]) -> int:
        """The end-of-text token, if one of these is. Otherwise the next free id."""
        return next((self.id_of[name] for name in EOS_NAMES if name in among), self.size)

    def engine(self) -> tuple[Any, dict[str, Any]]:
        """An encoder that never pads, cuts, varies or makes a special token; and its options."""
        package = require("tokenizers", "tokenizers")
        fields = json.loads(self.data) | {"padding": None, "truncation": None}
        model = fields["model"]
        if "dropout" in model:
            model["dropout"] = None
        if "merges" not in model:
            self._hide_special_tokens(fields)
        try:
            loaded = package.Tokenizer.from_str(json.dumps(fields))
            if hasattr(loaded, "compile"):  # version 1, which Python 3.10 cannot install
                return loaded.compile(), {"encode_special_tokens": True}
        except Exception as error:  # the package raises plain Exception
            raise ValueError(f"not a usable tokenizer.json: {error}") from None
        loaded.encode_special_tokens = True
        return loaded, {}

    def _hide_special_tokens(self, fields: dict[str, Any]) -> None:
        """All models but BPE match their whole vocabulary against text, special tokens included."""
        hidden = {name for name in self.special if self.id_of[name] != self.unk}

        def renamed(name: str) -> str:
            return _UNTYPEABLE + name if name in hidden else name

        model = fields["model"]
        if isinstance(model["vocab"], list):
            model["vocab"] = [[renamed(piece), score] for piece, score in model["vocab"]]
        else:
            model["vocab"] = {renamed(name): token for name, token in model["vocab"].items()}
        for entry in fields.get("added_tokens") or []:
            entry["content"] = renamed(entry["content"])


class Subwords(Tokenizer):
    """The ids are the tokenizer's own, so that the model can draft for a neural one.

    A document is one sequence, and so is a line of a plain file, unless `whole_files`. With
    `lines`, documents are cut into their lines too. Each sequence ends with `eos`, if there is one.
    """

    name = "tokenizer.json"
    has_names = True

    def __init__(
        self, definition: Definition, options: Options, eos: int | None, vocab_size: int | None
    ) -> None:
        least = definition.size if eos is None else max(definition.size, eos + 1)
        size = checked_int("`vocab_size=`", vocab_size or least, least, MAX_VOCAB_SIZE)
        super().__init__(size, options)
        self._definition, self.eos, self.unk = definition, eos, definition.unk
        self.newline_ends_sequence = options.lines
        self.reading = Reading(untouched=options.whole_files)

    @classmethod
    def new(
        cls, data: bytes, options: Options, eos: str | None, vocab_size: int | None
    ) -> Subwords:
        """`eos` names the end token. By default it is guessed among the special tokens."""
        require("tokenizers", "tokenizers")
        definition = Definition(data)
        if eos is not None and eos not in definition.id_of:
            raise ValueError(
                f"`eos=` must name one of the tokenizer's tokens, such as "
                f"{sorted(definition.special)!r:.200}, but it is {eos!r}"
            )
        end = definition.end_token(definition.special) if eos is None else definition.id_of[eos]
        tokenizer = cls(definition, options, end, vocab_size)
        tokenizer.context("")  # so that a fault of the file shows now
        return tokenizer

    def stored(self) -> Preprocessing:
        description = super().stored().description
        description |= {"newlines": not self.options.lines, "eos": self.eos}
        return Preprocessing(description, {SUBWORDS_FILE: self._definition.data})

    @classmethod
    def restored(
        cls, options: Options, extra: dict[str, Any], size: int, read: Callable[[str], bytes]
    ) -> Subwords:
        definition = Definition(read(SUBWORDS_FILE))
        # Release 0.1.0 wrote neither key. Its sequences were lines, and any token could end them.
        options = replace(options, lines=not extra.get("newlines"))
        eos = extra.get("eos", definition.end_token(definition.id_of))
        if eos is not None:
            checked_int("its eos", eos, 0, size - 1)
        return cls(definition, options, eos, size)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._definition.data, self.options, self.eos, self.vocab_size)

    def encode(self, texts: list[Text]) -> Batch:
        documents = list(map(self._sequences, texts))
        symbols = self._encoded(list(chain.from_iterable(documents))).symbols
        counts = np.array(list(map(len, documents)))
        firsts = (symbols == START).nonzero()[0][counts.cumsum() - counts]
        return Batch(symbols, firsts, symbols >= 0)

    def stream_documents(self, batches: Iterable[list[Text]], learn: bool) -> Iterator[Encoded]:
        sequences = ([s for text in texts for s in self._sequences(text)] for texts in batches)
        return self._stream(sequences, learn, are_lines=self.options.lines)

    def stream_text(self, chunks: Iterable[Text], learn: bool) -> Iterator[Encoded]:
        if self.options.whole_files:
            return self._stream([["".join(chunks)]], learn, are_lines=False)
        return self._stream(split_lines(chunks), learn, are_lines=True)

    def context(self, text: Text) -> list[int]:
        text = self._checked_str(text)
        return self._ids([with_lf(text).rpartition("\n")[2] if self.options.lines else text])[0]

    def decode(self, ids: list[int]) -> str:
        spelled = [token for token in ids if token != self.eos and token < self._definition.size]
        return str(self._engine[0].decode(spelled))

    def continuation(self, prompt: Text, ids: list[int]) -> str:
        """How a token is spelled, and whether a space comes first, depends on the one before it."""
        context = self.context(prompt)
        before, after = self.decode(context), self.decode(context + ids)
        return after[len(commonprefix([before, after])) :]  # noqa: RUF071

    def own_names(self) -> list[str]:
        return [f"{token} {name}" for name, token in sorted(self._definition.id_of.items())]

    def labels(self, ids: list[int]) -> list[str]:
        return [
            name if token in (self.eos, self.unk) else self.decode([token]) or name
            for token, name in zip(ids, self.names(ids))
        ]

    @cached_property
    def _engine(self) -> tuple[Any, dict[str, Any]]:
        """Made only for text, so that scoring token files needs no extra package."""
        return self._definition.engine()

    @cached_property
    def _name_of(self) -> dict[int | None, str]:
        names: dict[int | None, str] = {
            token: name for name, token in self._definition.id_of.items()
        }
        return {**names, self.unk: "<unk>", self.eos: "</s>"}

    def _names(self, ids: Sequence[int]) -> list[str]:
        return [self._name_of.get(token) or f"<id{token}>" for token in ids]

    def _sequences(self, text: Text) -> list[str]:
        text = self._checked_str(text)
        return with_lf(text).removesuffix("\n").split("\n") if self.options.lines else [text]

    def _ids(self, sequences: list[str]) -> list[list[int]]:
        engine, how = self._engine
        cleaned = [utf8(self.clean(text)).decode() for text in sequences]
        return [
            found.ids for found in engine.encode_batch(cleaned, add_special_tokens=False, **how)
        ]

    def _encoded(self, sequences: list[str], line_end: int | None = None) -> Encoded:
        """With `line_end`, the bytes that follow each sequence, it also measures the text."""
        all_ids, end = self._ids(sequences), [] if self.eos is None else [self.eos]
        symbols = np.fromiter(chain.from_iterable([START, *ids, *end] for ids in all_ids), np.int32)
        if line_end is None or list(map(self.decode, all_ids)) != sequences:
            return Encoded(symbols, None)
        return Encoded(symbols, sum(len(utf8(text)) + line_end for text in sequences))

    def _stream(
        self, batches: Iterable[list[str]], learn: bool, are_lines: bool
    ) -> Iterator[Encoded]:
        line_end = None if learn else int(are_lines)
        return pmap(lambda sequences: self._encoded(sequences, line_end), batches)


def _unpickled(data: bytes, options: Options, eos: int | None, vocab_size: int) -> Subwords:
    return Subwords(Definition(data), options, eos, vocab_size)
