"""Tokenizers that learn their vocabulary from the training text: words, verbatim, letters, chars.

`LineTokenizer` makes each line a sequence that ends in </s>. `VocabularyTokenizer` adds the words
and their ids. `Verbatim`, `Words`, `Letters` and `Chars` say how text is cleaned and split.

Text is worked on in chunks. A chunk begins with a newline if it begins a line, and ends with one if
it ends a line. `_split` and `_ids` turn a chunk into ids, with START for each newline.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count, islice, repeat
from typing import Any

import numpy as np

from tinyllm.arrays.lexicon import Fields, Lexicon, Split, joined_words, split_characters
from tinyllm.arrays.symbols import EOS, START, UNK
from tinyllm.common.arguments import MAX_VOCAB_SIZE
from tinyllm.common.array_types import Array, Ints
from tinyllm.files import inputs
from tinyllm.files.inputs import Reading
from tinyllm.files.records import Text
from tinyllm.formats.directory import WORDS_FILE, Preprocessing
from tinyllm.parallel import pmap, spans
from tinyllm.text.tokenizer.base import MARKERS, Batch, Encoded, Options, Tokenizer, utf8, with_lf
from tinyllm.text.tokenizer.letters import HAN, PHONETIC, letters_of

_FIRST = np.zeros(1, np.int64)  # `Batch.firsts` of a single document

# The word that stands for a newline. No UTF-8 holds its first byte, and no KenLM word its second.
NEWLINE = b"\xff\0"
RESERVED = {NEWLINE: START, b"<s>": UNK, b"</s>": UNK, b"<unk>": UNK}
SPACE_MARKS = "▁", "Ġ"  # how SentencePiece and byte-level BPE write a space
MIN_BYTES, MAX_BYTES = 1 << 13, 1 << 24  # only chunks of these sizes repay a `Lexicon`

# What `str.split` splits on and `bytes.split` does not.
_ASCII_SPACES = "\x1c\x1d\x1e\x1f"
_OTHER_SPACES = "\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_PROSE = re.compile(r"(?:(?<!\S)[a-z]{2,} ){8}")  # eight lower-case words in a row
# NLTK pads a sentence with n - 1 markers at each end.
_OPENING_MARKERS = re.compile(r"\n(?:[^\S\n]*<s>(?!\S))+", re.ASCII)
# This is matched on reversed text. Forward, each </s> of a long run would seek the line's end.
_CLOSING_MARKERS = re.compile(r"\n(?:[^\S\n]*>s/<(?=\s))+", re.ASCII)
_MARKER = re.compile(r"(?<!\S)(</?s>|<unk>)(?!\S)")

LONGEST_WORD = 6  # Few words have this many HAN characters, but most sentences do.


class LineTokenizer(Tokenizer):
    """A tokenizer for which every line is a sequence. A subclass provides `_split` and `_ids`."""

    eos: int
    newline_ends_sequence = True
    has_names = True
    skips_blank_lines = False
    # Matches up to the last position at which a long line can be cut without changing a token.
    before_cut = r".*\S(?=[ \t]+\S)"

    def _split(self, chunk: str) -> Split:
        """Clean a chunk and split it into words. This may run on any thread, in any order."""
        raise NotImplementedError

    def _ids(self, split: Split, learn: bool) -> Ints:
        """The ids of a split chunk. When learning, chunks must come in the text's order."""
        raise NotImplementedError

    def _spells(self, chunk: str) -> bool:
        """Whether the chunk's tokens, if they are all known, give it back exactly."""
        return False

    def _check_prepared(self, chunk: str) -> None:
        """Refuse to score text that is plainly not of the kind that the model was made from."""

    def encode(self, texts: list[Text]) -> Batch:
        text, line_counts = self._joined(texts)
        if len(text) < 2 * inputs.CHUNK:
            self._check_prepared("\n" + text)
            symbols = self._closed(self._ids(self._split("\n" + text), False), True, True)
        else:
            symbols = np.concatenate([block.symbols for block in self.stream_text([text], False)])
        firsts = _FIRST if len(texts) == 1 else (symbols == START).nonzero()[0]
        if line_counts and len(texts) > 1:
            firsts = firsts[np.cumsum(line_counts) - line_counts]
        return Batch(symbols, firsts, symbols >= 0)

    def stream_documents(self, batches: Iterable[list[Text]], learn: bool) -> Iterator[Encoded]:
        return self.stream_text((self._joined(texts)[0] for texts in batches), learn)

    def stream_text(self, chunks: Iterable[Text], learn: bool) -> Iterator[Encoded]:
        def prepare(chunk: str) -> tuple[Split, bool, bool, int | None]:
            if not learn:
                self._check_prepared(chunk)
            spelled = not learn and self._spells(chunk)
            n_bytes = len(utf8(chunk.removeprefix("\n"))) if spelled else None
            return self._split(chunk), chunk[0] == "\n", chunk[-1] == "\n", n_bytes

        for split, opens, closes, n_bytes in pmap(prepare, self._recut(chunks)):
            yield Encoded(self._closed(self._ids(split, learn), opens, closes), n_bytes)

    def context(self, text: Text) -> list[int]:
        return self._listed_ids(f"\n{self._last_line(text)}\n")[1:-1]

    def context_end(self, text: Text, length: int) -> list[int]:
        line, size = self._last_line(text), 16 * (length + 1)
        while 2 * size < len(line):
            cut = re.compile(self.before_cut).match(line, len(line) - 2 * size, len(line) - size)
            if cut and len(ids := self._listed_ids(line[cut.end() :])) >= length:
                return ids
            size *= 2
        return self.context(line)

    def sequence(self, text: Text, lead: int) -> Ints | None:
        if type(text) is not str or "\n" in text or "\r" in text:
            return None
        self._check_prepared(chunk := "\n" * lead + text + "\n")
        symbols = self._ids(self._split(chunk), False)
        symbols[-1] = self.eos
        return symbols if len(symbols) > lead + 1 else None

    def _listed_ids(self, chunk: str) -> list[int]:
        return [*self._ids(self._split(chunk), False).tolist()]

    def _last_line(self, text: Text) -> str:
        return self._plain_newlines(text).rpartition("\n")[2]

    def _plain_newlines(self, text: Text) -> str:
        text = self._checked_str(text)
        return with_lf(text) if self.reading.cr_ends_line else str(text)

    def _joined(self, texts: list[Text]) -> tuple[str, list[int]]:
        """The documents as whole lines, and the number of lines in each, unless all have one."""
        if set(map(type, texts)) == {str}:
            text = "\n".join(texts) + "\n"
            if "\r" not in text and text.count("\n") == len(texts):
                return text, []
        texts = [self._plain_newlines(text).removesuffix("\n") for text in texts]
        return "\n".join(texts) + "\n", [text.count("\n") + 1 for text in texts]

    def _recut(self, chunks: Iterable[str]) -> Iterator[str]:
        """Cut the text again, after a newline if possible, and never where a token would change."""
        held = ["\n"]
        for text in (c[span] for c in chunks for span in spans(0, len(c), 2 * inputs.CHUNK)):
            if cut := text.rfind("\n") + 1:
                yield "".join([*held, text[:cut]])
                held = ["\n", text[cut:]]
            elif before := re.match(self.before_cut, text):
                yield "".join([*held, before[0]])
                held = [text[before.end() :]]
            else:
                held.append(text)
        if (rest := "".join(held)) != "\n":
            yield rest + "\n"

    def _closed(self, ids: Ints, opens_line: bool, closes_line: bool) -> Ints:
        """Insert </s> at the end of each line in a chunk's ids."""
        ends = (ids == START).nonzero()[0]
        if opens_line:
            ends = ends[1:]
        if self.skips_blank_lines:
            ends = ends[(ids[ends - 1] != START) | (ends == 0)]
        symbols = np.insert(ids, ends, self.eos)
        return symbols[:-1] if closes_line else symbols  # the next chunk opens the next line


def bytes_for(words: Collection[bytes]) -> int:
    """An estimate of the memory that words take, with a `Lexicon` and the copies that build it."""
    return 180 * len(words) + 4 * sum(map(len, words))


class VocabularyTokenizer(LineTokenizer):
    """A tokenizer that learns its words. A subclass provides `name` and `_split`.

    </s> is 0, <unk> is 1, and the words follow in order of first appearance. A dict gives each word
    its id. For long texts, a `Lexicon` answers first.
    """

    eos, unk = EOS, UNK
    reserved = UNK + 1

    def __init__(
        self,
        options: Options | None = None,
        words: Sequence[bytes] = (),
        allowed: Iterable[bytes] = (),
    ) -> None:
        """Begin with `words`, after </s> and <unk>. If any are `allowed`, learn only those."""
        super().__init__(UNK + 1 + len(words), options)
        self.allowed = dict.fromkeys(allowed)
        self.id_of = defaultdict(None, RESERVED)
        self.id_of.update(zip(words, count(UNK + 1)))
        if len(self.id_of) != len(RESERVED) + len(words):
            raise ValueError("a word of the vocabulary is repeated, or is a marker")
        self._listed: list[bytes] = []
        self._lexicon: Lexicon | None = None
        self._learning, self._misses = False, 0
        self._measured, self._nbytes = 0, bytes_for(self.allowed)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle without the caches, so that no query changes a pickle's bytes."""
        words = joined_words(self.words(), b"\n")
        made_from = type(self), self.options, words, list(self.allowed)
        return _from_stored, made_from, {"user_clean": self.user_clean}

    def _as_data(self) -> Preprocessing:
        return super()._as_data()._replace(files={WORDS_FILE: joined_words(self.words(), b"\n")})

    @classmethod
    def restored(
        cls, options: Options, extra: dict[str, Any], size: int, read: Callable[[str], bytes]
    ) -> VocabularyTokenizer:
        data = read(WORDS_FILE)
        gaps = [b"\n\n", b" ", b"\t", b"\r"] if cls.separator else [b"\n\n"]
        if data.startswith(b"\n") or any(gap in data for gap in gaps):
            raise ValueError(f"{WORDS_FILE} must have one word on each line")
        return _from_stored(cls, options, data)

    @property
    def nbytes(self) -> int:
        newest = islice(reversed(self.id_of), len(self.id_of) - self._measured)
        self._nbytes, self._measured = self._nbytes + bytes_for(list(newest)), len(self.id_of)
        return self._nbytes

    def words(self) -> list[bytes]:
        """The vocabulary after </s> and <unk>."""
        return list(islice(self.id_of, len(RESERVED), None))

    def decode(self, ids: list[int]) -> str:
        return self.separator.join(self.names([token for token in ids if token != EOS]))

    def spellings(self, text: Text, ids: list[int]) -> list[str]:
        """The text's tokens, unknown ones too, from a vocabulary learned on this text alone."""
        own = self.with_words([])
        symbols = np.concatenate([x.symbols for x in own.stream_documents([[text]], True)])
        return own.names(symbols[symbols >= 0].tolist())

    def identity(self) -> dict[str, object]:
        return {"tokenizer": self.options.described(self.name)}

    def absorb(self, other: VocabularyTokenizer) -> Ints:
        """Append the other's new words, in its order. Returns the new id of each of its ids."""
        return np.concatenate([[EOS, UNK], self.learn(Split(other.words()))], dtype=np.int32)

    def with_words(self, words: Sequence[bytes]) -> VocabularyTokenizer:
        """A tokenizer of the same kind and options that knows these words. It has no `clean=`."""
        return type(self)(self.options, words)

    def only(self, ids: Ints) -> VocabularyTokenizer:
        words = self.words()
        smaller = self.with_words([words[i - UNK - 1] for i in ids[ids > UNK].tolist()])
        smaller.user_clean = self.user_clean
        return smaller

    def stream_text(self, chunks: Iterable[Text], learn: bool) -> Iterator[Encoded]:
        self._learning = learn
        yield from super().stream_text(chunks, learn)
        self._learning = False

    def learn(self, split: Split) -> Ints:
        """The ids of a text, whose new words join the vocabulary."""
        new_ids, words = count(self.vocab_size), split.words
        if self.allowed:
            words = [w if w in self.allowed or w in RESERVED else b"<unk>" for w in words]
        self.id_of.default_factory = new_ids.__next__
        try:
            ids = split.ids(map(self.id_of.__getitem__, words))
        finally:
            self.id_of.default_factory = None
            self.vocab_size = next(new_ids)
        if self.vocab_size > MAX_VOCAB_SIZE:
            raise ValueError(f"the text has more than {MAX_VOCAB_SIZE} distinct tokens, the limit")
        # A new lexicon is worth its cost once the dict has done about as much work without it.
        self._misses += len(split.words)
        if self._misses > self.vocab_size and self._lexicon:
            self._lexicon, self._misses = Lexicon(self.id_of), 0
        return ids

    def _names(self, ids: Sequence[int]) -> list[str]:
        if len(self._listed) != self.vocab_size:
            self._listed = [b"</s>", b"<unk>", *self.words()]
        # The words of another toolkit's file are bytes, in any encoding.
        return [self._listed[token].decode("utf-8", "backslashreplace") for token in ids]

    def _ids(self, split: Split, learn: bool) -> Ints:
        if learn:
            return self.learn(split)
        return split.ids(map(self.id_of.get, split.words, repeat(UNK)))

    def _listed_ids(self, chunk: str) -> list[int]:
        split = self._split(chunk)
        ids = map(self.id_of.get, split.words, repeat(UNK))
        return split.ids(ids).tolist() if split.complete else list(ids)  # a few need no numpy

    def _look_up(self, fields: Fields) -> Split:
        """Find words in the `Lexicon`. Unless learning, a stale one is first made again."""
        lexicon = self._lexicon
        if lexicon is None or (not self._learning and len(lexicon) < len(self.id_of)):
            lexicon = self._lexicon = Lexicon(self.id_of.copy())  # another thread may be learning
        return lexicon.split(fields, None if self._learning else UNK)


def _from_stored(
    kind: type[VocabularyTokenizer], options: Options, data: bytes, allowed: Iterable[bytes] = ()
) -> VocabularyTokenizer:
    return kind(options, data.split(b"\n")[:-1], allowed)


class Verbatim(VocabularyTokenizer):
    """Words between ASCII whitespace, unchanged, as in KenLM. A blank line is a sentence."""

    name = "verbatim"
    separator = " "
    reading = Reading(cr_ends_line=False, drops_later_boms=False)
    # A cut never follows <s> or </s>, since `unmarked` knows them only beside a newline.
    before_cut = r".*(?:[^\s>]|[^sS]>)(?=[ \t]+\S)"

    @cached_property
    def _alters(self) -> bool:
        """Whether `clean` can turn a word of the vocabulary into another."""
        is_plain = self.options == Options() and type(self) in (Verbatim, Words)
        return self.user_clean is not None or not is_plain

    def _altered(self, word: str) -> str:
        """The word after the caller's `clean=` function and this tokenizer's own cleaning."""
        return self.clean(word if word in MARKERS else self.document(word))

    def token(self, word: Text) -> int:
        """The id of one word. A word of the vocabulary is found without splitting it."""
        try:
            typed = self._altered(word) if self._alters else word
            token = self.id_of.get(typed.encode(), UNK)
        except AttributeError, TypeError, UnicodeError:
            token = UNK
        return token if token > UNK else super().token(word)

    def typed_markers(self, text: Text) -> tuple[bool, bool]:
        if ">" not in self._checked_str(text):
            return False, False
        words = utf8(self._spaced(text.lower() if self.options.lowercase else text)).split()
        return words[0] == b"<s>", words[-1] == b"</s>"

    def is_typed_unk(self, word: Text | int) -> bool:
        return isinstance(word, str) and self._altered(word).strip() == "<unk>"

    def unknown(self, texts: list[Text], symbols: Ints) -> Array:
        outside = super().unknown(texts, symbols)
        if outside.any() and "<unk>" in self.clean("\n".join(texts)):
            # The same texts again, with a tokenizer to which <unk> alone is a word.
            finder = self.with_words([])
            finder.id_of[b"<unk>"] = UNK + 1
            outside &= finder.encode(texts).symbols == UNK
        return outside

    def context_end(self, text: Text, length: int) -> list[int]:
        _, closed = self.typed_markers(self._last_line(text).rstrip()[-len(" </s>") :])
        return [*self.context(text), EOS] if closed else super().context_end(text, length)

    def _spaced(self, text: str) -> str:
        """The text with ASCII whitespace wherever words are to be split."""
        return text

    def unmarked(self, text: str) -> str:
        if ">" in text and "s>" in text:  # each search is much faster than the next
            text = _OPENING_MARKERS.sub("\n", text)
            text = _CLOSING_MARKERS.sub("\n", text[::-1])[::-1]
        return text

    def _words_of(self, chunk: str) -> str:
        """The cleaned chunk, with whitespace between its words."""
        return self.clean(chunk)

    @cached_property
    def _space_mark(self) -> str | None:
        """The sign that the words have for a space, if they are plainly pieces, or else None."""
        sample = list(islice(self.id_of, len(RESERVED), 5000))
        for mark in SPACE_MARKS:
            marked = sum(word.startswith(mark.encode()) for word in sample)
            if marked >= max(len(sample) / 4, 10):
                return mark
        return None

    def _check_prepared(self, chunk: str) -> None:
        if (mark := self._space_mark) is None:
            return
        for line in chunk.split("\n")[1:-1]:  # the two ends may be cut from long lines
            # SentencePiece marks even a line's first word. Under BPE, a URL has no mark at all.
            if mark in line or not (
                line.strip() if mark == SPACE_MARKS[0] else _PROSE.search(line)
            ):
                continue
            needed = "SentencePiece .model" if mark == SPACE_MARKS[0] else "tokenizer.json"
            raise ValueError(
                f"this is a model of pieces, which begin words with {mark}, but the text is not "
                f"cut into them: {line.strip()[:40]!r}. Cut it, or open the model's ARPA or KenLM "
                f"file with its {needed} as `tokenizer=`"
            )

    def _split(self, chunk: str) -> Split:
        data = utf8(self._words_of(chunk)).replace(b"\n", b" " + NEWLINE + b" ")
        if MIN_BYTES <= len(data) <= MAX_BYTES:
            return self._look_up(Fields.of(data.replace(b"\v", b" ").replace(b"\f", b" ")))
        return Split(data.split())


class Words(Verbatim):
    """Words between Unicode whitespace, normalised to NFC. Blank lines are skipped."""

    name = "words"
    reading = Reading()
    skips_blank_lines = True

    def clean(self, text: str) -> str:
        return unicodedata.normalize("NFC", super().clean(self._spaced(text)))

    def _spaced(self, text: str) -> str:
        # A search for each space in turn is many times as fast as one regular expression.
        for space in _ASCII_SPACES if text.isascii() else _ASCII_SPACES + _OTHER_SPACES:
            if space in text:
                text = text.replace(space, " ")
        # Joining files, or reading them with `open`, leaves byte-order marks in the text.
        return text.replace("\ufeff", "")


class Letters(Words):
    """Words without case, punctuation or symbols. In scripts without spaces, characters."""

    name = "letters"
    before_cut = f"{Words.before_cut}|.*[\u4e00-\u9fff](?=[\u4e00-\u9fff])"

    def clean(self, text: str) -> str:
        if "<" not in text or not re.search("(?ai)<(?:/?s|unk)>", text):
            return letters_of(text)
        stretches = _MARKER.split(super().clean(text))  # every second one is a marker, and stays
        stretches[::2] = map(letters_of, stretches[::2])
        return "".join(stretches)

    def ignored(self) -> list[str]:
        return ["case", "punctuation", "symbols", "compatibility forms"]


class Chars(VocabularyTokenizer):
    """A token for each character, once the text is normalised to NFC."""

    name = "chars"
    gap = ""
    # ASCII and Chinese characters never combine with what precedes them. Sigma's case looks ahead.
    before_cut = ".*[^Σ](?=[ -~\u4e00-\u9fff])"

    def clean(self, text: str) -> str:
        return unicodedata.normalize("NFC", super().clean(text))

    def _spells(self, chunk: str) -> bool:
        return self.clean(chunk) == chunk

    def _split(self, chunk: str) -> Split:
        return split_characters(self.clean(chunk), NEWLINE)


BY_NAME: dict[str, type[VocabularyTokenizer]] = {
    kind.name: kind for kind in (Words, Verbatim, Letters, Chars)
}


def refuse_unsegmented(learned: Tokenizer, n_words: int) -> None:
    """Refuse to train `words` on a text that is mostly sentences without spaces."""
    if not isinstance(learned, Words):
        return
    han, phonetic = re.compile(f"[{HAN}]"), re.compile(f"(?=\\w)[{PHONETIC}]")  # letters only
    long = (word for word in learned.words() if len(word) >= 3 * LONGEST_WORD)
    lengths = {
        word: len(han.findall(word)) + len(phonetic.findall(word)) / 2
        for word in map(bytes.decode, long)
        if not word.isascii()
    }
    sentences = [word for word, length in lengths.items() if length >= LONGEST_WORD]
    if sum(lengths[word] for word in sentences) > n_words:
        raise ValueError(
            f"the text has no spaces between its words, so whole sentences such as "
            f'{sentences[0][:20]!r} would be taken for words. Pass `tokenizer="chars"` or '
            f'`tokenizer="bytes"`, or put spaces between the words'
        )
