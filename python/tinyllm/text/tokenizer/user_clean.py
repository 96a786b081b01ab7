"""A tokenizer behind a function of the caller's, which is given each document first."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from tinyllm.files.records import Text
from tinyllm.lm.kneser_ney import Ints, Mask
from tinyllm.text.tokenizer.base import NEWLINES, Batch, Encoded, Tokenizer
from tinyllm.text.tokenizer.raw_bytes import Bytes

Clean = Callable[[str], str]


class Cleaned(Tokenizer):
    """In a plain file, the function is given each line without its end."""

    def __init__(self, inner: Tokenizer, function: Clean) -> None:
        if not callable(function):
            raise ValueError(f"`clean=` takes a function from str to str, not {function!r:.60}")
        super().__init__(inner.vocab_size, inner.options)
        self.inner, self._function = inner, function
        self._copy_traits()

    def _copy_traits(self) -> None:
        inner = self.inner
        self.vocab_size, self._options = inner.vocab_size, inner.options
        self.name = inner.name
        self.eos = inner.eos
        self.unk = inner.unk
        self.opening = inner.opening
        self.separator = inner.separator
        self.gap = inner.gap
        self.cuts_words = inner.cuts_words
        self.has_names = inner.has_names
        self.reserved = inner.reserved
        self.newline_ends_sequence = inner.newline_ends_sequence
        self.reading = inner.reading

    def _prepared(self, text: Text) -> Text:
        if isinstance(text, bytes) and self.name == Bytes.name:  # which need not be UTF-8
            decoded = text.decode(errors="surrogateescape")
            return self._prepared(decoded).encode(errors="surrogateescape")
        cleaned = self._function(self._checked_str(text))
        if not isinstance(cleaned, str):
            raise ValueError(f"`clean=` must return a str, but it gave {cleaned!r:.60}")
        return cleaned

    def clean(self, text: str) -> str:
        return self.inner.clean(self._prepared(text))

    def encode(self, texts: list[Text]) -> Batch:
        return self.inner.encode(list(map(self._prepared, texts)))

    def stream_documents(self, batches: Iterable[list[Text]], learn: bool) -> Iterator[Encoded]:
        def prepared(texts: list[Text]) -> list[Text]:
            return list(map(self._prepared, texts))

        return _streamed(self.inner.stream_documents, prepared, batches, learn)

    def stream_text(self, chunks: Iterable[Text], learn: bool) -> Iterator[Encoded]:
        return _streamed(self.inner.stream_text, self._prepared_lines, _whole_lines(chunks), learn)

    def _prepared_lines(self, text: Text) -> Text:
        """Each line keeps the end that it has, since that may be tokens."""
        marks: Sequence[Text] = ("", "\r", "\n") if isinstance(text, str) else (b"", b"\r", b"\n")
        empty, cr, lf = marks
        *lines, last = text.split(lf)
        parts: list[Text] = []
        for line in lines:
            parts += self._prepared(line.removesuffix(cr)), cr + lf if line.endswith(cr) else lf
        if last:
            # Where lines are sequences, the last is one even if the function leaves nothing of it.
            parts.append(self._prepared(last) or (empty if self.reading.untouched else lf))
        return empty.join(parts)

    def bytes_in(self, n_tokens: int) -> int | None:
        return self.inner.bytes_in(n_tokens)

    def context(self, text: Text) -> list[int]:
        return self.inner.context(self._prepared(text))

    def context_end(self, text: Text, length: int) -> list[int]:
        return self.inner.context_end(self._prepared(text), length)

    def token(self, word: Text) -> int:
        is_marker = word in ("</s>", "<unk>", *NEWLINES)
        return self.inner.token(word if is_marker else self._prepared(word))

    def typed_markers(self, text: Text) -> tuple[bool, bool]:
        return self.inner.typed_markers(self._prepared(text))

    def is_typed_unk(self, word: Text | int) -> bool:
        is_text = isinstance(word, str)
        return word == "<unk>" or (is_text and self.inner.is_typed_unk(self._prepared(word)))

    def unknown(self, texts: list[Text], symbols: Ints) -> Mask:
        return self.inner.unknown(list(map(self._prepared, texts)), symbols)

    def for_whole_files(self) -> Cleaned:
        return Cleaned(self.inner.for_whole_files(), self._function)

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
        self._copy_traits()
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


def _streamed(
    stream: Callable[[Iterable[Any], bool], Iterator[Encoded]],
    prepare: Callable[[Any], Any],
    blocks: Iterable[Any],
    learn: bool,
) -> Iterator[Encoded]:
    """Stream the prepared blocks. If any has changed, the size of the text is unknown."""
    has_changed = False

    def prepared() -> Iterator[Any]:
        nonlocal has_changed
        for block in blocks:
            cleaned = prepare(block)
            has_changed = has_changed or cleaned != block
            yield cleaned

    yield from stream(prepared(), learn)
    if has_changed:  # the tokens no longer spell the caller's bytes
        yield Encoded(np.empty(0, np.int8), None)


def _whole_lines(chunks: Iterable[Text]) -> Iterator[Text]:
    """The same text, cut only after newlines."""
    held: list[Text] = []
    for chunk in chunks:
        empty, newline = ("", "\n") if isinstance(chunk, str) else (b"", b"\n")
        if cut := chunk.rfind(newline) + 1:
            yield empty.join([*held, chunk[:cut]])
            held = []
        held.append(chunk[cut:])
    if any(held):
        yield empty.join(held)
