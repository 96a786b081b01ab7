"""The tokenizer of a `tokenizer.json` (BPE and the like), through the `tokenizers` package."""

from __future__ import annotations

from itertools import chain
from typing import Any

import numpy as np

from tinyllm.extras import require
from tinyllm.io.files import json_object
from tinyllm.symbols import START, Ints
from tinyllm.text.lines import LineTokenizer
from tinyllm.text.tokenizer import Options, utf8

SUBWORDS_FILE = "model.tokenizer.json"
EOS_NAMES = "</s>", "<|endoftext|>", "<|end_of_text|>", "<eos>", "[SEP]"


class Subwords(LineTokenizer[Ints]):
    """The ids are the tokenizer's own, so that the model can draft for a neural one.

    Its end-of-text token is </s>. If it has none, </s> takes the next free id.
    """

    name = "tokenizer.json"
    before_cut = None

    def __init__(self, definition: bytes, options: Options | None = None) -> None:
        self._definition = definition
        self._engine, self._how = _engine(definition)
        vocabulary: dict[str, int] = self._engine.get_vocab()
        size = max(vocabulary.values(), default=-1) + 1
        self.eos = next((vocabulary[name] for name in EOS_NAMES if name in vocabulary), size)
        model = json_object(definition)["model"]
        self.unk = model.get("unk_id", vocabulary.get(model.get("unk_token")))
        super().__init__(max(size, self.eos + 1), options)

    def __reduce__(self) -> tuple[Any, ...]:
        return Subwords, (self._definition, self.options)

    def decode(self, ids: list[int]) -> str:
        return str(self._engine.decode([token for token in ids if token != self.eos]))

    def names(self) -> list[str]:
        names = [self._engine.id_to_token(i) or f"<id{i}>" for i in range(self.vocab_size)]
        for token, name in (self.eos, "</s>"), (self.unk, "<unk>"):
            if token is not None:
                names[token] = name
        return names

    def labels(self, ids: list[int]) -> list[str]:
        special = {self.unk: "<unk>", self.eos: "</s>"}
        return [special.get(i) or self.decode([i]) or self._engine.id_to_token(i) for i in ids]

    def files(self) -> dict[str, bytes]:
        return {SUBWORDS_FILE: self._definition}

    def _spells(self, piece: str) -> bool:
        return "\n".join(map(self.decode, self._lines(piece[1:-1]))) == piece[1:-1]

    def _lines(self, text: str) -> list[list[int]]:
        lines = utf8(self.clean(text)).decode().split("\n")
        encodings = self._engine.encode_batch(lines, add_special_tokens=False, **self._how)
        return [encoding.ids for encoding in encodings]

    def _split(self, piece: str) -> Ints:
        lines = self._lines(piece[1:-1])
        return np.fromiter(chain([START], *([*ids, START] for ids in lines)), np.int32)

    def _ids(self, parts: Ints, learn: bool) -> Ints:
        return parts


def _engine(definition: bytes) -> tuple[Any, dict[str, Any]]:
    """An encoder that neither pads nor truncates, and reads a special token's name as text."""
    package = require("tokenizers", "tokenizers")
    try:
        loaded = package.Tokenizer.from_str(definition.decode("utf-8-sig"))
        if hasattr(loaded, "compile"):  # version 1, which Python 3.10 cannot install
            how = {"padding": None, "truncation": None, "encode_special_tokens": True}
            return loaded.compile(), how
    except Exception as error:  # the package raises plain Exception
        raise ValueError(f"not a usable tokenizer.json: {error}") from None
    loaded.no_padding()
    loaded.no_truncation()
    loaded.encode_special_tokens = True
    return loaded, {}
