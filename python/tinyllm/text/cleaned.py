"""A tokenizer behind a function of the caller's, which is given each document first."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

from tinyllm.files.inputs import split_lines
from tinyllm.files.records import Text
from tinyllm.lm.kneser_ney import Ints
from tinyllm.text.tokenizer import NEWLINES, Batch, Encoded, Tokenizer

Clean = Callable[[str], str]


class Cleaned(Tokenizer):
    """In a plain file, each line is a document."""

    def __init__(self, inner: Tokenizer, function: Clean) -> None:
        if not callable(function):
            raise ValueError(f"`clean=` takes a function from str to str, not {function!r:.60}")
        super().__init__(inner.vocab_size, inner.options)
        self.inner, self._function = inner, function
        self.name = inner.name
        self.eos = inner.eos
        self.unk = inner.unk
        self.opening = inner.opening
        self.separator = inner.separator
        self.gap = inner.gap
        self.has_names = inner.has_names
        self.reserved = inner.reserved
        self.newline_ends_sequence = inner.newline_ends_sequence
        self.reading = inner.reading._replace(raw=False, untouched=False)

    def _prepared(self, text: Text) -> str:
        cleaned = self._function(self._checked_str(text))
        if not isinstance(cleaned, str):
            raise ValueError(f"`clean=` must return a str, but it gave {cleaned!r:.60}")
        return cleaned

    def clean(self, text: str) -> str:
        return self.inner.clean(self._prepared(text))

    def encode(self, texts: list[Text]) -> Batch:
        return self.inner.encode(list(map(self._prepared, texts)))

    def stream_documents(self, batches: Iterable[list[Text]], learn: bool) -> Iterator[Encoded]:
        cleaned = (list(map(self._prepared, texts)) for texts in batches)
        return map(_unmeasured, self.inner.stream_documents(cleaned, learn))

    def stream_text(self, chunks: Iterable[Text], learn: bool) -> Iterator[Encoded]:
        cleaned = ("\n".join(map(self._prepared, lines)) + "\n" for lines in split_lines(chunks))
        return map(_unmeasured, self.inner.stream_text(cleaned, learn))

    def context(self, text: Text) -> list[int]:
        return self.inner.context(self._prepared(text))

    def context_end(self, text: Text, length: int) -> list[int]:
        return self.inner.context_end(self._prepared(text), length)

    def token(self, word: Text) -> int:
        is_marker = word in ("</s>", "<unk>", *NEWLINES)
        return self.inner.token(word if is_marker else self._prepared(word))

    def typed_markers(self, text: Text) -> tuple[bool, bool]:
        return self.inner.typed_markers(self._prepared(text))

    def spellings(self, text: Text, ids: list[int]) -> list[str]:
        return self.inner.spellings(self._prepared(text), ids)

    def continuation(self, prompt: Text, ids: list[int]) -> str:
        return self.inner.continuation(self._prepared(prompt), ids)

    def decode(self, ids: list[int]) -> str:
        return self.inner.decode(ids)

    def labels(self, ids: list[int]) -> list[str]:
        return self.inner.labels(ids)

    def _names(self, ids: Sequence[int]) -> list[str]:
        return self.inner.names(ids)

    def only(self, ids: Ints) -> Cleaned:
        return Cleaned(self.inner.only(ids), self._function)

    def absorb(self, other: Cleaned) -> Ints | None:
        new_ids = self.inner.absorb(other.inner)
        self.vocab_size = self.inner.vocab_size
        return new_ids

    def identity(self) -> dict[str, object]:
        return {"clean function": self._function, **self.inner.identity()}

    def stored(self) -> NoReturn:
        raise ValueError(
            "no file can hold a `clean=` function, so this model cannot be written: "
            "load it without one for that, and give the function again when you load the result"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Cleaned, (self.inner, self._function)


def _unmeasured(part: Encoded) -> Encoded:
    """The tokens no longer spell the caller's bytes."""
    return part._replace(n_bytes=None)
