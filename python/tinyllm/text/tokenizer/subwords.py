"""The two tokenizers that cut text into subwords, or pieces, with a `Segmenter`.

`Subwords` is for a model trained here, and keeps the segmenter's ids. `Pieces` is for a model from
another toolkit, whose words are the names of pieces.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from os.path import commonprefix
from typing import Any

import numpy as np

from tinyllm.arrays.symbols import EOS, START, UNK
from tinyllm.common.arguments import MAX_VOCAB_SIZE, checked_int
from tinyllm.common.array_types import Floats, Ints
from tinyllm.files.inputs import Reading, split_lines
from tinyllm.files.records import Text
from tinyllm.formats.arpa.names import escaped_piece
from tinyllm.formats.directory import Preprocessing
from tinyllm.parallel import pmap
from tinyllm.text.tokenizer import segmenters
from tinyllm.text.tokenizer.base import Batch, Encoded, Options, Tokenizer, utf8, with_lf
from tinyllm.text.tokenizer.segmenters import Segmenter
from tinyllm.text.vocabulary import SPACE_MARKS, Verbatim


class Subwords(Tokenizer):
    """Subwords with the segmenter's own ids, so that the model can draft for a neural one.

    A document is one sequence, and so is a line of a plain file, unless `whole_files`. With
    `lines`, documents are cut into their lines too. Each sequence ends with `eos`, if there is one.
    """

    name = "tokenizer.json"
    has_names = True
    cuts_words = True

    def __init__(
        self, segmenter: Segmenter, options: Options, eos: int | None, vocab_size: int | None
    ) -> None:
        least = segmenter.size if eos is None else max(segmenter.size, eos + 1)
        size = checked_int("`vocab_size=`", vocab_size or least, least, MAX_VOCAB_SIZE)
        super().__init__(size, options)
        self.segmenter, self.eos = segmenter, eos
        # Some files name their end token as the unknown one too. An end is still no unknown word.
        self.unk = None if segmenter.unk == eos else segmenter.unk
        self.newline_ends_sequence = options.lines
        self.reading = Reading(untouched=options.whole_files)

    @classmethod
    def new(
        cls, segmenter: Segmenter, options: Options, eos: str | None, vocab_size: int | None
    ) -> Subwords:
        """A tokenizer for training. `eos` names the end token, which is otherwise guessed."""
        if eos is not None and eos not in segmenter.id_of:
            raise ValueError(
                f"`eos=` must name one of the tokenizer's tokens, such as "
                f"{sorted(segmenter.special)!r:.200}, but it is {eos!r}"
            )
        end = segmenter.end_token(segmenter.special) if eos is None else segmenter.id_of[eos]
        kind = Subwords if segmenter.name == Subwords.name else SentencePieces
        tokenizer = kind(segmenter, options, end, vocab_size)
        tokenizer.context("")  # so that a fault of the file shows now
        return tokenizer

    def _as_data(self) -> Preprocessing:
        description = super()._as_data().description
        description |= {"newlines": not self.options.lines, "eos": self.eos}
        return Preprocessing(description, {self.segmenter.file: self.segmenter.data})

    @classmethod
    def restored(
        cls, options: Options, extra: dict[str, Any], size: int, read: Callable[[str], bytes]
    ) -> Subwords:
        kind = segmenters.BY_NAME[cls.name]
        segmenter = kind(read(kind.file))
        # Release 0.1.0 wrote neither key. Its sequences were lines, and any token could end them.
        options = replace(options, lines=not extra.get("newlines"))
        eos = extra.get("eos", segmenter.end_token(segmenter.id_of))
        if eos is not None:
            checked_int("its eos", eos, 0, size - 1)
        return cls(segmenter, options, eos, size)

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            type(self),
            (self.segmenter, self.options, self.eos, self.vocab_size),
            {"user_clean": self.user_clean},
        )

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

    def for_whole_files(self) -> Tokenizer:
        if self.options.lines:
            return super().for_whole_files()
        options = replace(self.options, whole_files=True)
        whole = type(self)(self.segmenter, options, self.eos, self.vocab_size)
        whole.user_clean = self.user_clean
        return whole

    def context(self, text: Text) -> list[int]:
        text = self._checked_str(text)
        return self._ids([with_lf(text).rpartition("\n")[2] if self.options.lines else text])[0]

    def unknown(self, texts: list[Text], symbols: Ints) -> Floats:
        return unknown_counts(self, [x for text in texts for x in self._sequences(text)], symbols)

    def decode(self, ids: list[int]) -> str:
        spelled = [token for token in ids if token != self.eos and token < self.segmenter.size]
        return self.segmenter.decode(spelled)

    def continuation(self, prompt: Text, ids: list[int]) -> str:
        return continuation(self, prompt, ids)

    def checksum(self) -> int:
        return self.segmenter.checksum

    def labels(self, ids: list[int]) -> list[str]:
        return [
            name if token in (self.eos, self.unk) else self.decode([token]) or name
            for token, name in zip(ids, self.names(ids))
        ]

    @cached_property
    def _name_of(self) -> dict[int | None, str]:
        names: dict[int | None, str] = {token: name for name, token in self.segmenter.id_of.items()}
        return {**names, self.unk: "<unk>", self.eos: "</s>"}

    def _names(self, ids: Sequence[int]) -> list[str]:
        return [self._name_of.get(token) or f"<id{token}>" for token in ids]

    def _sequences(self, text: Text) -> list[str]:
        text = self._checked_str(text)
        return with_lf(text).removesuffix("\n").split("\n") if self.options.lines else [text]

    def _ids(self, sequences: list[str]) -> list[list[int]]:
        return self.segmenter.ids([utf8(self.clean(text)).decode() for text in sequences])

    def _encoded(self, sequences: list[str], line_end: int | None = None) -> Encoded:
        """Encode the sequences. Given `line_end`, also measure them, plus that many bytes each."""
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


class SentencePieces(Subwords):
    """`Subwords` under the name that says that its stored file is a SentencePiece model."""

    name = "sentencepiece"


def continuation(tokenizer: Tokenizer, prompt: Text, ids: list[int]) -> str:
    """The text that the ids add to a prompt. A piece's spelling depends on the one before it."""
    context = tokenizer.context(prompt)
    before, after = tokenizer.decode(context), tokenizer.decode(context + ids)
    return after[len(commonprefix([before, after])) :]  # noqa: RUF071


def unknown_counts(tokenizer: Tokenizer, sequences: list[str], symbols: Ints) -> Floats:
    """`Tokenizer.unknown` for subwords, where each unknown character counts as a word.

    Not every segmenter says where a piece lies, so the <unk> of a sequence share them equally.
    """
    counts: Floats = np.where(symbols == tokenizer.unk, 1.0, 0.0)
    cuts = np.append((symbols[1:] == START).nonzero()[0] + 1, len(symbols))
    for i in set(cuts.searchsorted(counts.nonzero()[0], "right").tolist()):
        own = slice(cuts[i - 1] if i else 0, cuts[i])
        counts[own] *= unknown_characters(tokenizer, sequences[i], symbols[own]) / counts[own].sum()
    return counts


def unknown_characters(tokenizer: Tokenizer, text: str, symbols: Ints) -> int:
    """How many characters of a text are in the <unk> among its `symbols`, and not in subwords."""
    known = tokenizer.decode(symbols[(symbols >= 0) & (symbols != tokenizer.unk)].tolist())
    missing = printed_length(tokenizer.clean(text)) - printed_length(known)
    # Normalising can lengthen the known text, but an unknown subword is still a character.
    return max(missing, int(np.count_nonzero(symbols == tokenizer.unk)))


def printed_length(text: str) -> int:
    """The number of characters other than spaces and SentencePiece's mark for one."""
    return sum(map(len, text.replace(SPACE_MARKS[0], " ").split()))


class Pieces(Verbatim):
    """The tokenizer of another toolkit's model of subwords, whose words are pieces.

    As in KenLM, each line is a sentence, and a piece that the model lacks is <unk>.
    """

    name = "pieces"
    reading = Reading()
    cuts_words = True

    def __init__(self, segmenter: Segmenter, options: Options, words: Sequence[bytes] = ()) -> None:
        super().__init__(options, words)
        self.segmenter = segmenter

    def with_words(self, words: Sequence[bytes]) -> Pieces:
        return Pieces(self.segmenter, self.options, words)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pieces, (self.segmenter, self.options, self.words()), {"user_clean": self.user_clean}

    def _as_data(self) -> Preprocessing:
        description, files = super()._as_data()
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

    def unknown(self, texts: list[Text], symbols: Ints) -> Floats:
        return unknown_counts(self, self._joined(texts)[0].split("\n"), symbols)

    def _words_of(self, chunk: str) -> str:
        lines = utf8(self.clean(chunk)).decode().split("\n")
        return "\n".join(map(" ".join, self.segmenter.pieces(lines)))

    def unmarked(self, text: str) -> str:
        return text

    def typed_markers(self, text: Text) -> tuple[bool, bool]:
        return False, False

    def _check_prepared(self, chunk: str) -> None:
        """Refuse text that is already cut into pieces, since this tokenizer would cut it again."""
        mark = self._space_mark
        if mark and len(re.findall(f" {mark}\\w", chunk)) > max(chunk.count(" ") / 4, 1):
            raise ValueError("the text is already cut into pieces: leave out `tokenizer=`")

    def check_words(self) -> None:
        """Refuse a model whose first words are mostly not pieces of this segmenter."""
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
        """The segmenter's id of each piece, by the name that the model has for it."""
        return {escaped_piece(name): token for name, token in self.segmenter.id_of.items()}
