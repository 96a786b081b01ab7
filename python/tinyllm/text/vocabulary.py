"""Tokenizers that learn their vocabulary from the training text: words, verbatim and chars."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from itertools import count, islice, repeat

import numpy as np

from tinyllm.symbols import MAX_VOCAB_SIZE, START, Ints
from tinyllm.text.corpus import Text
from tinyllm.text.lines import LineTokenizer
from tinyllm.text.tokenizer import Options, utf8
from tinyllm.text.words import Fields, Lexicon, Split, joined, split_characters

EOS, UNK = 0, 1
WORDS_FILE = "model.words.txt"
NEWLINE = b"\xff"  # UTF-8 never holds this byte, so no word can be mistaken for it
RESERVED = {NEWLINE: START, b"<s>": UNK, b"</s>": UNK, b"<unk>": UNK}
MIN_BYTES, MAX_BYTES = 1 << 13, 1 << 24  # outside these, `bytes.split` is faster or leaner
SEARCHES = 100  # words looked up in the stored text, before the dict is worth building

# What `str.split` splits on and `bytes.split` does not.
_ASCII_SPACES = "\x1c\x1d\x1e\x1f"
_OTHER_SPACES = "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_OPENING_MARKER = re.compile(r"\n[^\S\n]*<s>(?!\S)", re.ASCII)
_CLOSING_MARKER = re.compile(r"</s>(?<=\s</s>)[^\S\n]*(?=\n)", re.ASCII)


def bytes_for(words: Collection[bytes]) -> int:
    """The memory that words take, with the lexicon and the copies made while it is built."""
    return 180 * len(words) + 4 * sum(map(len, words))


class VocabularyTokenizer(LineTokenizer[Split]):
    """</s> is 0, <unk> is 1, and the words follow in order of first appearance."""

    eos, unk = EOS, UNK

    def __init__(self, options: Options | None = None, stored: bytes = b"") -> None:
        """`stored` is a vocabulary after </s> and <unk>, with a newline after each word."""
        self._stored = b"\n" + stored
        self._first_learned = UNK + 1 + stored.count(b"\n")
        super().__init__(self._first_learned, options)
        self._searches_left = SEARCHES
        self._names: list[str] = []
        self._lexicon: Lexicon | None = None
        self._misses = 0
        self._measured, self._nbytes = 0, 0
        if not stored:  # about to learn, when threads must not each build a dict of their own
            self._id_of = defaultdict(None, RESERVED)

    @cached_property
    def _id_of(self) -> defaultdict[bytes, int]:
        id_of = defaultdict(None, RESERVED)
        id_of.update(zip(self._stored.split(b"\n")[1:-1], count(UNK + 1)))
        return id_of

    def _search(self, word: bytes) -> int:
        """An id without the dict, which takes longer to build than a line takes to score."""
        if word in RESERVED:
            return RESERVED[word]
        place = self._stored.find(b"\n" + word + b"\n")
        return UNK if place < 0 else UNK + 1 + self._stored.count(b"\n", 0, place)

    @property
    def nbytes(self) -> int:
        newest = islice(reversed(self._id_of), len(self._id_of) - self._measured)
        self._nbytes, self._measured = self._nbytes + bytes_for(list(newest)), len(self._id_of)
        return self._nbytes

    def words(self) -> list[bytes]:
        """The vocabulary after </s> and <unk>."""
        words = self._stored.split(b"\n")[1:-1]
        if learned := self.vocab_size - self._first_learned:  # otherwise the dict is not needed
            words += list(islice(reversed(self._id_of), learned))[::-1]
        return words

    def names(self) -> list[str]:
        if len(self._names) != self.vocab_size:
            self._names = ["</s>", "<unk>", *joined(self.words(), b"\n").decode().split("\n")[:-1]]
        return self._names

    def decode(self, ids: list[int]) -> str:
        names = self.names()
        return self.separator.join(names[token] for token in ids if token != EOS)

    def files(self) -> dict[str, bytes]:
        return {WORDS_FILE: joined(self.words(), b"\n")}

    def only(self, ids: Ints) -> VocabularyTokenizer:
        """A tokenizer that knows only these of the words, in the same order."""
        words = self.words()
        return type(self)(self.options, joined((words[i - UNK - 1] for i in ids[ids > UNK]), b"\n"))

    def learn(self, split: Split) -> Ints:
        """The ids of a text, whose new words join the vocabulary."""
        new_ids, self._searches_left = count(self.vocab_size), 0
        self._id_of.default_factory = new_ids.__next__
        try:
            ids = split.ids(map(self._id_of.__getitem__, split.words))
        finally:
            self._id_of.default_factory = None  # a counter cannot be pickled
            self.vocab_size = next(new_ids)
        if self.vocab_size > MAX_VOCAB_SIZE:
            raise ValueError(f"the text has more than {MAX_VOCAB_SIZE} distinct tokens, the limit")
        # A new lexicon is worth its cost once the dict has done about as much work without it.
        self._misses += len(split.words)
        if self._misses > self.vocab_size and self._lexicon:
            self._lexicon, self._misses = Lexicon(self._id_of), 0
        return ids

    def forget(self, vocab_size: int) -> list[bytes]:
        """Take back the words that were learned since the vocabulary had this size."""
        words = [self._id_of.popitem()[0] for _ in range(self.vocab_size - vocab_size)]
        self.vocab_size, self._misses = vocab_size, 0
        return words

    def spellings(self, text: Text, ids: list[int]) -> list[str]:
        """Unknown words too, which a vocabulary made from this text alone does know."""
        own = type(self)(self.options)
        own_ids = np.concatenate(list(own.stream([text], learn=True)))
        return [own.names()[token] for token in own_ids[own_ids >= 0]]

    def _ids(self, parts: Split, learn: bool) -> Ints:
        if learn:
            return self.learn(parts)
        if len(parts.words) < self._searches_left:
            self._searches_left -= len(parts.words)
            return parts.ids(map(self._search, parts.words))
        self._searches_left = 0
        return parts.ids(map(self._id_of.get, parts.words, repeat(UNK)))

    def _look_up(self, fields: Fields) -> Split:
        if self._lexicon is None:
            self._lexicon = Lexicon(self._id_of.copy())  # another thread may be learning
        return self._lexicon.split(fields)


class Verbatim(VocabularyTokenizer):
    """As KenLM: words between ASCII whitespace, unchanged. A blank line is a sentence."""

    name = "verbatim"
    separator = " "
    cr_ends_line = False

    def _unmarked(self, text: str) -> str:
        if ">" in text:
            text = _CLOSING_MARKER.sub("", _OPENING_MARKER.sub("\n", text))
        return text

    def _split(self, piece: str) -> Split:
        data = utf8(self.clean(piece)).replace(b"\n", b" " + NEWLINE + b" ")
        if MIN_BYTES <= len(data) <= MAX_BYTES:
            return self._look_up(Fields.of(data))
        return Split(data.split())


class Words(Verbatim):
    """NFC words between Unicode whitespace. Blank lines are skipped."""

    name = "words"
    cr_ends_line = True
    skips_blank_lines = True

    def clean(self, text: str) -> str:
        # A search for each space in turn is many times as fast as one regular expression.
        for space in _ASCII_SPACES if text.isascii() else _ASCII_SPACES + _OTHER_SPACES:
            if space in text:
                text = text.replace(space, " ")
        # Joining files, or reading them with `open`, leaves byte-order marks in the text.
        return unicodedata.normalize("NFC", super().clean(text.replace("\ufeff", "")))


class Chars(VocabularyTokenizer):
    """NFC characters."""

    name = "chars"
    # ASCII and Chinese characters never combine with what precedes them. Sigma's case looks ahead.
    before_cut = re.compile(".*[^Σ](?=[ -~\u4e00-\u9fff])")

    def clean(self, text: str) -> str:
        return unicodedata.normalize("NFC", super().clean(text))

    def _spells(self, piece: str) -> bool:
        return self.clean(piece) == piece

    def _split(self, piece: str) -> Split:
        return split_characters(self.clean(piece), NEWLINE)


BY_NAME: dict[str, type[VocabularyTokenizer]] = {
    kind.name: kind for kind in (Words, Verbatim, Chars)
}
