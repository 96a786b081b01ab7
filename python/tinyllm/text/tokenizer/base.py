"""The base class `Tokenizer`, its options and its results. A tokenizer opens no file itself."""

import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import asdict, astuple, dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from tinyllm.arrays.symbols import START
from tinyllm.common.array_types import Array, Ints, Mask
from tinyllm.files.errors import StrPath
from tinyllm.files.inputs import Reading
from tinyllm.files.records import Text
from tinyllm.formats.directory import Preprocessing

NEWLINES = "\n", b"\n"
MARKERS = "</s>", "<unk>", *NEWLINES  # words that stand for themselves, whatever the cleaning

Clean = Callable[[str], str]


@dataclass(frozen=True)
class Options:
    """How a tokenizer prepares text. A model stores these, to treat all text as in training.

    `lowercase` lowers the case, and `strip_punctuation` deletes Unicode's punctuation. `lines`
    makes each line a sequence, and `whole_files` each plain file. Those two are for bytes and
    subwords: to the other tokenizers, a line is always a sequence.
    """

    lowercase: bool = False
    strip_punctuation: bool = False
    lines: bool = False
    whole_files: bool = False

    def __or__(self, other: Options) -> Options:
        """The options that are on in either of the two."""
        return Options(*map(any, zip(astuple(self), astuple(other))))

    def described(self, name: str) -> str:
        """A tokenizer's `name`, followed by the options that are on: "words, lowercase"."""
        return ", ".join([name, *(option for option, chosen in vars(self).items() if chosen)])


class Batch(NamedTuple):
    """Some documents, encoded as one array of symbols."""

    symbols: Ints
    firsts: Ints  # where each document begins
    predicted: Mask  # False for markers, and for tokens that are only context


class Encoded(NamedTuple):
    """A stretch of a stream. A token that follows BREAK is only context, and is not predicted."""

    symbols: Ints
    n_bytes: int | None  # the size of its text, if the tokens spell every byte and it was measured


class _Unpunctuated(dict[int, int | None]):
    """A table for `str.translate` that deletes Unicode's punctuation."""

    def __missing__(self, code: int) -> int | None:
        self[code] = None if unicodedata.category(chr(code)).startswith("P") else code
        return self[code]


WITHOUT_PUNCTUATION = _Unpunctuated()


class Tokenizer:
    """The base of all tokenizers. By itself, it stands for ids that were made elsewhere.

    A subclass must provide:
    - `name`, and `eos` and `unk` if it has those tokens;
    - `encode`, `stream_documents`, `stream_text` and `context`, which turn text into ids;
    - `decode` and `_names`, which turn ids into text;
    - `restored`, and `_as_data` if there is more to store than its name and options.

    To be loaded, it must also be listed in `by_name.described_kind`. A tokenizer that learns its
    words gets most of this from `vocabulary.VocabularyTokenizer`.
    """

    name = "ids"  # under which a model stores it
    eos: int | None = None  # the id that ends a sequence
    unk: int | None = None  # the id of whatever is outside the vocabulary
    separator = ""  # what stands between two tokens in text
    gap = " "  # what stands between two tokens' names in a list of grams
    newline_ends_sequence = False
    opening: tuple[int, ...] = (START,)  # the history at the start of a document
    reading = Reading()  # how plain files are to be read for it
    cuts_words = False  # whether its tokens are subwords
    has_names = False  # whether its tokens are text, which ARPA can spell
    reserved: int | None = None  # in a learned vocabulary, pruning may drop the ids from here on
    user_clean: Clean | None = None  # the caller's own function, which `document` applies

    def __init__(self, vocab_size: int, options: Options | None = None) -> None:
        self.vocab_size, self._options = vocab_size, options or Options()

    @property
    def options(self) -> Options:
        return self._options

    # The caller's `clean=` function. Text passes through it once, on its way into the library.
    # So `token` and `is_typed_unk` apply it, but the other methods take text that has been through.

    def with_user_clean(self, function: Clean) -> Tokenizer:
        """A copy that gives each document to this function first."""
        if not callable(function):
            raise ValueError(f"`clean=` takes a function from str to str, not {function!r:.60}")
        twin = copy(self)
        twin.user_clean = function
        return twin

    def document(self, text: Text) -> Text:
        """Check that the caller gave one text, and apply their `clean=` function to it."""
        if self.user_clean is None:
            return one_text(text)
        if isinstance(text, bytes) and self.name == "bytes":  # which need not be UTF-8
            decoded = text.decode(errors="surrogateescape")
            return self.document(decoded).encode(errors="surrogateescape")
        cleaned = self.user_clean(self._checked_str(one_text(text)))
        if not isinstance(cleaned, str):
            raise ValueError(f"`clean=` must return a str, but it gave {cleaned!r:.60}")
        return cleaned

    def documents(self, texts: list[Text]) -> list[Text]:
        """Apply the caller's `clean=` function, if there is one, to each text."""
        return texts if self.user_clean is None else list(map(self.document, texts))

    # From text to ids.

    def clean(self, text: str) -> str:
        """Apply the options to a text before it is split. This is not the `clean=` function."""
        text = self.unmarked(text.lower() if self._options.lowercase else text)
        return text.translate(WITHOUT_PUNCTUATION) if self._options.strip_punctuation else text

    def ignored(self) -> list[str]:
        """The differences between two texts that `clean` removes, by name."""
        chosen = {"case": self._options.lowercase, "punctuation": self._options.strip_punctuation}
        return [name for name, is_on in chosen.items() if is_on]

    def unmarked(self, text: str) -> str:
        """The text without the <s> that follow its newlines, and the </s> that precede them."""
        return text

    def encode(self, texts: list[Text]) -> Batch:
        """The symbols of these documents, for scoring each of them by itself."""
        raise self._no_text()

    def stream_documents(self, batches: Iterable[list[Text]], learn: bool) -> Iterator[Encoded]:
        """Encode batches of documents as a stream. `learn` is for training: it adds new words."""
        raise self._no_text()

    def stream_text(self, chunks: Iterable[Text], learn: bool) -> Iterator[Encoded]:
        """Encode one plain file, whose chunks may be cut anywhere, as a stream."""
        raise self._no_text()

    def for_whole_files(self) -> Tokenizer:
        """The same tokenizer, but taking each plain file as one sequence."""
        if self.newline_ends_sequence:
            raise ValueError(
                f"`whole_files=True` does not suit this model: to {self}, each line is a sequence"
            )
        return self

    def bytes_in(self, n_tokens: int) -> int | None:
        """How many bytes of text that many tokens are, if their number says so."""
        return None

    def context(self, text: Text) -> list[int]:
        """The ids of a text that is to be continued. Here, they are written as numbers."""
        if not all(word.isascii() and word.isdigit() for word in text.split()):
            raise ValueError(f"{self._no_text()}; a prompt is ids, such as '3 1 4'")
        ids = list(map(int, text.split()))
        if max(ids, default=0) >= self.vocab_size:
            raise ValueError(f"token id {max(ids)} is outside 0..{self.vocab_size - 1}")
        return ids

    def sequence(self, text: Text, lead: int) -> Ints | None:
        """A quick `encode` of one plain sequence, after `lead` STARTs. Otherwise None."""
        return None

    def context_end(self, text: Text, length: int) -> list[int]:
        """The end of `context`: at least its last `length` ids, or all if it has fewer."""
        return self.context(text)

    def token(self, word: Text) -> int:
        """The id of a text that is one token, or of "</s>"."""
        ends = word == "</s>" or (self.newline_ends_sequence and word in NEWLINES)
        if ends and self.eos is not None:
            return self.eos
        if word == "<unk>" and self.unk is not None:
            return self.unk
        word = word if word in MARKERS else self.document(word)
        ids = self.context(word)
        breaks = "\n" if isinstance(word, str) else b"\n"
        if (self.newline_ends_sequence and breaks in word) or any(self.typed_markers(word)):
            raise ValueError(f"{word!r} is not one token: a sentence begins with `start()`")
        if len(ids) != 1:
            raise ValueError(f"{word!r} is {len(ids)} tokens, not one; logprob scores longer text")
        return ids[0]

    def typed_markers(self, text: Text) -> tuple[bool, bool]:
        """Whether the text opens with a <s> of its own, and whether it closes with a </s>."""
        return False, False

    def is_typed_unk(self, word: Text | int) -> bool:
        """Whether a word that became <unk> was typed as that, and so is no unknown word."""
        return word == "<unk>"

    def unknown(self, texts: list[Text], symbols: Ints) -> Array:
        """How many unknown words each of the `symbols`, the encoding of these texts, stands for."""
        outside: Mask = symbols == self.unk
        return outside

    # From ids to text.

    def decode(self, ids: list[int]) -> str:
        return " ".join(map(str, ids))

    def continuation(self, prompt: Text, ids: list[int]) -> str:
        """The text of ids that follow a prompt."""
        return self.decode(ids)

    def names(self, ids: Sequence[int] | None = None) -> list[str]:
        """A name for each of these ids, or for every id."""
        return self._names(range(self.vocab_size) if ids is None else ids)

    def checksum(self) -> int:
        """A CRC-32 of the vocabulary, by which an ARPA file's note recognises its tokenizer."""
        return zlib.crc32(utf8("\n".join(self.names())))

    def labels(self, ids: list[int]) -> list[str]:
        """The text to show a reader for each id. For a subword, that is not its name."""
        return self.names(ids)

    def spellings(self, text: Text, ids: list[int]) -> list[str]:
        """`labels` for the ids of this text. A subclass may spell out its unknown words."""
        return self.labels(ids)

    # Storing, and changing the vocabulary.

    def stored(self) -> Preprocessing:
        """The tokenizer as plain data, for a model's directory."""
        if self.user_clean is not None:
            raise ValueError(
                "no file can hold a `clean=` function, so this model cannot be written: load it "
                "without one for that, and give the function again when you load the result"
            )
        return self._as_data()

    def _as_data(self) -> Preprocessing:
        return Preprocessing({"name": self.name, **asdict(self.options)}, {})

    @classmethod
    def restored(
        cls, options: Options, extra: dict[str, Any], size: int, read: Callable[[str], bytes]
    ) -> Tokenizer:
        """Make a tokenizer of `size` ids again from what `stored` gave.

        `extra` is the description without its name and options. `read` gives a file's bytes.
        """
        return Tokenizer(size)

    @property
    def nbytes(self) -> int:
        """The memory that a learned vocabulary takes."""
        return 0

    def identity(self) -> dict[str, object]:
        """What two tokenizers must share for one to `absorb` the other."""
        description, files = self._as_data()
        return {
            "tokenizer": self.options.described(self.name),
            "vocabulary size": self.vocab_size,
            "end token": description.get("eos"),
            "checksum of the tokenizer": [zlib.crc32(data) for data in files.values()],
        }

    def absorb(self, other: Any) -> Ints | None:
        """Take in the other's vocabulary. Returns the new id of each of its ids, if they change."""
        return None

    def only(self, ids: Ints) -> Tokenizer:
        """A tokenizer that knows only these of the ids, in the same order."""
        return self

    def _names(self, ids: Sequence[int]) -> list[str]:
        return list(map(str, ids))

    def _checked_str(self, text: Text) -> str:
        if not isinstance(text, str):
            raise ValueError(f"the {self.name} tokenizer takes a str, but found {text!r:.60}")
        return str(text)

    def _no_text(self) -> ValueError:
        return ValueError(
            "the model or index was made from ids, so it takes token files, not text or raw bytes. "
            "A model of text comes from `tinyllm lm train ngram`, or from TextLM.train"
        )

    def __repr__(self) -> str:
        return f"<{self.options.described(self.name)}>"


def refuse_differences(
    job: str,
    first: tuple[StrPath, dict[str, object]],
    other: tuple[StrPath, dict[str, object]],
    way_out: str = "",
) -> None:
    """Refuse a `job` on two models that differ. Each is given as its name and its `identity`."""
    for what in first[1] | other[1]:
        if first[1].get(what) != other[1].get(what):
            raise ValueError(
                f"cannot {job}: the {what} is {first[1].get(what)} in {first[0]}, "
                f"but {other[1].get(what)} in {other[0]}{way_out}"
            )


def one_text(text: Text) -> Text:
    """The same text, if it is one str or bytes. Otherwise an error says what to call instead."""
    if not isinstance(text, str | bytes):
        raise ValueError(f"expected one string, but found {text!r:.60}{_advice(text)}")
    return text


def _advice(given: object) -> str:
    """What a caller who gave this in place of one string probably needs, to end an error with."""
    if hasattr(given, "portable_files"):  # a Corpus, whose module imports this one
        return " (for a Corpus, call `evaluate` or `scores`)"
    match given.flat[:1].tolist() if isinstance(given, np.ndarray) else given:
        case [str() | bytes(), *_]:
            return " (join the words with spaces, or call `perplexities` for many texts)"
        case [Integral(), *_] | [[Integral(), *_], *_]:
            return " (for ids, use `.lm`)"
        case Integral():
            return " (to generate, the prompt comes first, and the length is `max_tokens=`)"
    return ""


def utf8(text: str) -> bytes:
    return text.encode(errors="replace")  # JSON can hold half of a surrogate pair


def with_lf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
