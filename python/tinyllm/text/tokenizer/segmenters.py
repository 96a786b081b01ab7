"""Other packages' ways of cutting text into subwords: a tokenizer.json, or SentencePiece."""

import json
import re
import zlib
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from tinyllm.common.extras import require
from tinyllm.files.errors import json_object
from tinyllm.formats.arpa.names import escaped_piece
from tinyllm.formats.directory import SENTENCEPIECE_FILE, SUBWORDS_FILE
from tinyllm.text.tokenizer.base import utf8

EOS_NAMES = "</s>", "<|endoftext|>", "<|end_of_text|>", "<eos>", "[SEP]"
_UNTYPEABLE = "\U0010ffff"  # Unicode sets this code aside for a program's own use
_BYTE_NAMES = [f"<0x{byte:02X}>" for byte in range(256)]


class Segmenter:
    """Another package's tokenizer, set never to pad, truncate, sample or add a special token."""

    name: str
    file: str  # the name under which a model directory keeps `data`
    data: bytes  # the package's own file
    id_of: dict[str, int]
    special: set[str]
    unk: int | None
    size: int

    @property
    def checksum(self) -> int:
        """A CRC-32 of the tokens and their ids, which does not depend on the file's layout."""
        return zlib.crc32(
            utf8("\n".join(f"{token} {name}" for name, token in sorted(self.id_of.items())))
        )

    def end_token(self, among: Iterable[str]) -> int:
        """The id of the first of EOS_NAMES that is `among` these, or else the next free id."""
        return next((self.id_of[name] for name in EOS_NAMES if name in among), self.size)

    def ids(self, texts: list[str]) -> list[list[int]]:
        raise NotImplementedError

    def pieces(self, texts: list[str]) -> list[list[str]]:
        """Each text's pieces by name, as they are spelled in a model from another toolkit."""
        raise NotImplementedError

    def decode(self, ids: list[int]) -> str:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.data,)


def segmenter_of(data: bytes) -> Segmenter:
    """The segmenter for the bytes of a SentencePiece model or of a tokenizer.json."""
    # A model opens with its first piece: protobuf field 1, whose own field 1 is the piece's text.
    is_model = re.match(rb"(?s)\n.\n", data) and not data.lstrip().startswith(b"{")
    return SentencePiece(data) if is_model else TokenizerJson(data)


class SentencePiece(Segmenter):
    """A SentencePiece model, run by the `sentencepiece` package."""

    name, file = "sentencepiece", SENTENCEPIECE_FILE

    def __init__(self, data: bytes) -> None:
        self.data, package = data, require("sentencepiece")
        try:
            # This package's own threads would not keep to `max_threads`.
            self._engine = engine = package.SentencePieceProcessor(model_proto=data, num_threads=1)
            names = engine.id_to_piece(list(range(engine.get_piece_size())))
        except (RuntimeError, OSError, ValueError) as error:
            raise ValueError(f"not a usable SentencePiece model: {error}") from None
        self.id_of = {name: token for token, name in enumerate(names)}
        self.special = {name for name, token in self.id_of.items() if engine.is_control(token)}
        self.unk, self.size = engine.unk_id(), len(names)

    def end_token(self, among: Iterable[str]) -> int:
        return int(self._engine.eos_id() if self._engine.eos_id() >= 0 else self.size)

    def ids(self, texts: list[str]) -> list[list[int]]:
        return self._each(texts, int)

    def pieces(self, texts: list[str]) -> list[list[str]]:
        return self._each(texts, str)

    def decode(self, ids: list[int]) -> str:
        return str(self._engine.decode(ids))

    def _each(self, texts: list[str], kind: type) -> list[Any]:
        if len(texts) == 1:  # a batch starts a thread
            return [self._engine.encode(texts[0], out_type=kind)]
        return list(self._engine.encode(texts, out_type=kind)) if texts else []


class TokenizerJson(Segmenter):
    """A tokenizer.json. The `tokenizers` package is needed only to encode and decode text."""

    name, file = "tokenizer.json", SUBWORDS_FILE

    def __init__(self, data: bytes) -> None:
        self.data = data
        try:
            fields = json_object(data)
            model, added = fields["model"], fields.get("added_tokens") or []
            listed = model["vocab"]
            if isinstance(listed, list):  # a Unigram model has [piece, score] in the order of ids
                listed = {piece: token for token, (piece, _) in enumerate(listed)}
            self.id_of = listed | {entry["content"]: entry["id"] for entry in added}
            # Tokens for single bytes spell text, even in a file that marks them as special.
            self._bytes = listed.keys() & (_BYTE_NAMES if model.get("byte_fallback") else [])
            self.special = {entry["content"] for entry in added if entry["special"]} - self._bytes
            self.unk = model.get("unk_id", self.id_of.get(model.get("unk_token")))
            self.size = max(self.id_of.values(), default=-1) + 1
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise ValueError(
                f"not a usable tokenizer.json or SentencePiece .model: {error}"
            ) from None

    def ids(self, texts: list[str]) -> list[list[int]]:
        engine, how = self._engine
        return [found.ids for found in engine.encode_batch(texts, add_special_tokens=False, **how)]

    def pieces(self, texts: list[str]) -> list[list[str]]:
        return [list(map(self._piece_of.__getitem__, ids)) for ids in self.ids(texts)]

    def decode(self, ids: list[int]) -> str:
        return str(self._engine[0].decode(ids))

    @cached_property
    def _piece_of(self) -> dict[int, str]:
        return {
            token: "<unk>" if token == self.unk else escaped_piece(name)
            for name, token in self.id_of.items()
        }

    @cached_property
    def _engine(self) -> tuple[Any, dict[str, Any]]:
        """The package's tokenizer and the options to call it with, loaded on first use."""
        package = require("tokenizers")
        fields = json.loads(self.data) | {"padding": None, "truncation": None}
        model = fields["model"]
        if "dropout" in model:
            model["dropout"] = None
        fields["added_tokens"] = [
            entry
            for entry in fields.get("added_tokens") or []
            if not (entry["special"] and entry["content"] in self._bytes)
        ]
        if "merges" not in model:
            self._hide_special_tokens(fields)
        try:
            loaded = package.Tokenizer.from_str(json.dumps(fields))
            if hasattr(loaded, "compile"):  # version 1, which `transformers` does not yet allow
                return loaded.compile(), {"encode_special_tokens": True}
        except Exception as error:  # the package raises plain Exception
            raise ValueError(f"not a usable tokenizer.json: {error}") from None
        loaded.encode_special_tokens = True
        return loaded, {}

    def _hide_special_tokens(self, fields: dict[str, Any]) -> None:
        """Rename the special tokens, which any model but BPE would otherwise match in text."""
        hidden = {name for name in self.special if self.id_of[name] != self.unk}

        def renamed(name: str) -> str:
            return _UNTYPEABLE + name if name in hidden else name

        model = fields["model"]
        if isinstance(model["vocab"], list):
            model["vocab"] = [[renamed(piece), score] for piece, score in model["vocab"]]
        else:
            model["vocab"] = {renamed(name): token for name, token in model["vocab"].items()}
        for entry in fields["added_tokens"]:
            entry["content"] = renamed(entry["content"])


BY_NAME: dict[str, Any] = {kind.name: kind for kind in (TokenizerJson, SentencePiece)}
