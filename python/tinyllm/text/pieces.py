"""The tokenizer of another toolkit's model of subwords: it cuts text into pieces, its words."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from tinyllm.arrays.symbols import EOS, UNK
from tinyllm.files.inputs import Reading
from tinyllm.files.records import Text
from tinyllm.formats.arpa.names import escaped_piece
from tinyllm.formats.directory import Preprocessing
from tinyllm.lm.kneser_ney import Ints, Mask
from tinyllm.text import segmenters
from tinyllm.text.segmenters import Segmenter
from tinyllm.text.subwords import continuation
from tinyllm.text.tokenizer import Options, Tokenizer, utf8
from tinyllm.text.vocabulary import Verbatim


class Pieces(Verbatim):
    """As in KenLM, each line is a sentence, and a piece that the model lacks is <unk>."""

    name = "pieces"
    reading = Reading()
    cuts_words = True

    def __init__(self, segmenter: Segmenter, options: Options, words: Sequence[bytes] = ()) -> None:
        super().__init__(options, words)
        self.segmenter = segmenter

    def with_words(self, words: Sequence[bytes]) -> Pieces:
        return Pieces(self.segmenter, self.options, words)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pieces, (self.segmenter, self.options, self.words())

    def stored(self) -> Preprocessing:
        description, files = super().stored()
        description["segmenter"] = self.segmenter.name
        return Preprocessing(description, {**files, self.segmenter.file: self.segmenter.data})

    @classmethod
    def restored(
        cls, options: Options, extra: dict[str, Any], size: int, read: Callable[[str], bytes]
    ) -> Pieces:
        kind = segmenters.BY_NAME.get(str(extra.get("segmenter")))
        if kind is None:
            raise ValueError(f"its tokenizer is unknown: {extra!r:.80}")
        words = Verbatim.restored(options, {}, size, read).words()
        return cls(kind(read(kind.file)), options, words)

    def identity(self) -> dict[str, object]:
        return {**super().identity(), "checksum of the tokenizer": self.segmenter.checksum}

    def checksum(self) -> int:
        return self.segmenter.checksum

    def token(self, word: Text) -> int:
        return Tokenizer.token(self, word)  # a word of the text need not be a word of the model

    def unknown(self, texts: list[Text], symbols: Ints) -> Mask:
        return Tokenizer.unknown(self, texts, symbols)  # a typed <unk> is cut up like any text

    def _words_of(self, piece: str) -> str:
        lines = utf8(self.clean(piece)).decode().split("\n")
        return "\n".join(map(" ".join, self.segmenter.pieces(lines)))

    def _unmarked(self, text: str) -> str:
        return text

    def typed_markers(self, text: Text) -> tuple[bool, bool]:
        return False, False

    def _check_prepared(self, piece: str) -> None:
        """Here it is this tokenizer that makes the pieces."""
        mark = self._space_mark
        if mark and len(re.findall(f" {mark}\\w", piece)) > max(piece.count(" ") / 4, 1):
            raise ValueError("the text is already cut into pieces: leave out `tokenizer=`")

    def check_words(self) -> None:
        sample = self.names(range(UNK + 1, min(self.vocab_size, 1000)))
        if sum(name in self._own_id for name in sample) < len(sample) / 2:
            raise ValueError("most of its words are no pieces of this `tokenizer=`")

    def decode(self, ids: list[int]) -> str:
        names = self.names([token for token in ids if token != EOS])
        return self.segmenter.decode([self._own_id[name] for name in names if name in self._own_id])

    def continuation(self, prompt: Text, ids: list[int]) -> str:
        return continuation(self, prompt, ids)

    @cached_property
    def _own_id(self) -> dict[str, int]:
        return {escaped_piece(name): token for name, token in self.segmenter.id_of.items()}
