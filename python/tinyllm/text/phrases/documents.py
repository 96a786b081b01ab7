"""Read documents, for indexing and for queries alike, and turn a query into an index's codes."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from tinyllm.arrays.symbols import START
from tinyllm.common.arguments import MAX_VOCAB_SIZE
from tinyllm.common.array_types import Ints, Mask
from tinyllm.files import inputs
from tinyllm.files.inputs import File
from tinyllm.files.records import Records, Text
from tinyllm.parallel import pmap
from tinyllm.text.corpus import Texts, checked_iterable, documents
from tinyllm.text.phrases.search import ANYWHERE, Anchors
from tinyllm.text.phrases.suffix_sort import END
from tinyllm.text.tokenizer.base import Tokenizer, with_lf
from tinyllm.text.tokenizer.subwords import Subwords
from tinyllm.text.vocabulary import VocabularyTokenizer

Phrase = Text | Sequence[int]
Documents = Texts | Iterable[Sequence[int]]

UNSTATED = MAX_VOCAB_SIZE  # the vocabulary size of an index of ids that came without one


class Contents(NamedTuple):
    """The documents of one source, which are either ids or text."""

    ids: Iterable[Iterable[Any]] | None = None  # each document in blocks, for the caller to check
    batches: Iterable[Records] = ()  # the documents, if `ids` is None
    is_one_document: bool = False  # whether all the texts together are a single document


def read_source(
    source: Any,
    tokenizer: Tokenizer,
    whole_files: bool,
    *,
    learn: bool,
    lenient: bool = False,
    others: Sequence[str] | None = (),
) -> Contents:
    """Read a `File`, or an iterable of documents: for indexing if `learn`, or else for a query.

    `lenient` and `others` are as for `File.records`.
    """
    is_one = False
    if isinstance(source, File):
        if source.token_header:
            return Contents(ids=[_ids_in(source, tokenizer)])
        is_one = whole_files and not source.fields
    else:
        are_ids = tokenizer.name == Tokenizer.name
        if not learn:  # any index can be asked in ids, so the first document decides
            rest = iter(checked_iterable(source))
            first = list(islice(rest, 1))
            source = chain(first, rest)
            are_ids = bool(first) and not isinstance(first[0], str | bytes)
        if are_ids:
            return Contents(ids=([ids] for ids in checked_iterable(source)))

    def batches() -> Iterator[Records]:
        # A query takes a whole file at once. Indexing streams it, unless a token may span lines.
        if is_one and (not learn or spans_lines(tokenizer)):
            chunks = list(source.chunks(tokenizer.reading._replace(untouched=False)))
            is_raw = bool(chunks) and isinstance(chunks[0], bytes)
            text: Text = b"".join(chunks) if is_raw else "".join(chunks)
            line = text.removesuffix(b"\n" if is_raw else "\n")
            yield Records([1], [line], [_one_line(text, tokenizer)], [])
            return
        for records in documents(source, tokenizer, lenient=lenient, others=others):
            texts = records.texts
            if is_one:
                texts = [text + ("\n" if isinstance(text, str) else b"\n") for text in texts]
            yield records._replace(texts=[_one_line(text, tokenizer) for text in texts])

    return Contents(batches=batches(), is_one_document=is_one)


def spans_lines(tokenizer: Tokenizer) -> bool:
    """Whether a token may hold a line break along with other text, as some subwords do."""
    if not isinstance(tokenizer, Subwords) or tokenizer.newline_ends_sequence:
        return False
    return "\n" in tokenizer.decode(tokenizer.context("a\nb"))


def checked_ids(given: Any, vocab_size: int) -> Ints:
    """A caller's sequence of ids, as an array."""
    is_listed = _is_listed(given)
    ids = np.asarray(given if hasattr(given, "__array__") or not is_listed else list(given))
    if not is_listed or ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise ValueError(f"expected integer token ids, such as [1, 2, 3], but found {given!r:.60}")
    for token in ids.min(initial=0), ids.max(initial=0):
        if not 0 <= token < vocab_size:
            raise ValueError(f"token id {token} is outside 0..{vocab_size - 1}, the vocabulary")
    return ids


def _is_listed(given: object) -> bool:
    """Whether this could be a sequence of ids, going by its type."""
    return isinstance(given, Iterable) and not isinstance(given, str | Set | Mapping)


def codes_of(symbols: Ints) -> Ints:
    """The code of each symbol: its id plus 1, so that START becomes END."""
    return symbols.astype(np.int32) + 1


def _one_line(text: Text, tokenizer: Tokenizer) -> Text:
    """The text with spaces for line breaks, if the tokenizer would end a sequence at each."""
    if not (tokenizer.newline_ends_sequence and isinstance(text, str)):
        return text
    text = with_lf(text)
    # Once lines are joined, a marker that ended one would be a word.
    if "\n" in text and ">" in text:
        text = tokenizer.unmarked(f"\n{text}\n")[1:-1]
    return text.replace("\n", " ")


def _ids_in(file: File, tokenizer: Tokenizer) -> Iterator[Ints]:
    """A token file's ids in blocks. A file that plainly has another vocabulary is refused."""
    assert file.token_header
    if isinstance(tokenizer, VocabularyTokenizer):
        raise ValueError(f"{file.path}: an index of {tokenizer.name} takes text, not a token file")
    if tokenizer.vocab_size == UNSTATED:
        return file.ids(file.token_header["vocab_size"] or UNSTATED)
    return file.ids(tokenizer.vocab_size)


class Coded(NamedTuple):
    """A batch of documents, each led by END."""

    records: Records
    codes: Ints
    starts: Ints  # the position of each document's END


class Coder:
    """Turns queries into codes. A token that is unknown becomes END, which matches nothing."""

    def __init__(self, tokenizer: Tokenizer, index_has_unk: bool) -> None:
        self._tokenizer, self._index_has_unk = tokenizer, index_has_unk

    def phrase(self, phrase: Phrase) -> list[int]:
        if not isinstance(phrase, (str, bytes)):
            if isinstance(phrase, list | tuple) and phrase and isinstance(phrase[0], str):
                raise ValueError(f"a phrase is one string, or a list of ids, not {phrase!r:.60}")
            if type(phrase) is list and all(type(x) is int and 0 <= x < UNSTATED for x in phrase):
                return [token + 1 for token in phrase]  # the usual case, without numpy
            return [*codes_of(checked_ids(phrase, UNSTATED)).tolist()]
        text = _one_line(phrase, self._tokenizer)
        tokens = self._tokenizer.context(text)
        if self._tokenizer.unk not in tokens:
            return [token + 1 for token in tokens]
        unknown = self._unknown([text], np.array(tokens)).tolist()
        return [END if is_unknown else token + 1 for token, is_unknown in zip(tokens, unknown)]

    def anchors(self, phrase: Phrase) -> Anchors:
        """Whether the phrase is typed with <s> before it, and with </s> after it."""
        if type(phrase) is not str or ">" not in phrase:
            return ANYWHERE
        return Anchors(*self._tokenizer.typed_markers(phrase))

    def map[T](self, function: Callable[[Coded], T], contents: Contents) -> Iterator[T]:
        """Code each batch of documents and give it to the function, both on the thread pool."""
        if contents.ids is not None:
            return pmap(function, self._of_ids(contents.ids))
        return pmap(lambda records: function(self._of_texts(records)), contents.batches)

    def _of_ids(self, all_documents: Iterable[Iterable[Any]]) -> Iterator[Coded]:
        """The codes of documents of ids, each of which comes in blocks."""
        numbered = enumerate(all_documents, 1)
        while True:
            numbers, starts, codes = [], [], array("i")
            for number, blocks in islice(numbered, inputs.MAX_DOCUMENTS // 8):
                numbers.append(number)
                starts.append(len(codes))
                codes.append(END)
                for block in blocks:
                    self._extend(codes, block)
            if not numbers:
                return
            yield Coded(Records(numbers, [], [], []), np.asarray(codes), np.array(starts))

    def _extend(self, codes: array[int], block: Any) -> None:
        """Append the codes of a caller's document, or of a block of a token file."""
        if isinstance(block, np.ndarray):  # it may be large, so it never becomes a list
            codes.frombytes(codes_of(checked_ids(block, UNSTATED)).tobytes())
        elif isinstance(block, (list, str)) or _is_listed(block):
            codes.fromlist(self.phrase(block))
        else:
            raise ValueError(
                f"`overlap` takes strings, lists of ids or a Corpus, but a document is "
                f'{block!r:.60}: pass [record["text"], ...] for records, or [ids] for one document'
            )

    def _of_texts(self, records: Records) -> Coded:
        symbols = self._tokenizer.encode(records.texts).symbols
        symbols = symbols[symbols != self._tokenizer.eos]
        codes, is_token = codes_of(symbols), symbols != START
        codes[is_token] *= ~self._unknown(records.texts, symbols[is_token])  # END is 0
        return Coded(records, codes, (~is_token).nonzero()[0])

    def _unknown(self, texts: list[Text], tokens: Ints) -> Mask:
        """Which of the texts' tokens the index lacks. It may have <unk>, as WikiText does."""
        tokenizer = self._tokenizer
        unknown: Mask = tokens == tokenizer.unk
        if self._index_has_unk and isinstance(tokenizer, VocabularyTokenizer) and unknown.any():
            # To a vocabulary that is made from these texts, only a typed <unk> is <unk>.
            learned = tokenizer.with_words([]).stream_documents([texts], learn=True)
            own = np.concatenate([block.symbols for block in learned])
            unknown &= own[(own != START) & (own != tokenizer.eos)] != tokenizer.unk
        return unknown
