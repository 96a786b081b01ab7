"""From phrases and documents to the codes of an index. What it cannot match becomes END."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import chain, count, islice
from typing import Any, NamedTuple

import numpy as np

from tinyllm.arrays.symbols import START
from tinyllm.common.arguments import MAX_VOCAB_SIZE
from tinyllm.common.array_types import Ints, Mask
from tinyllm.files import inputs
from tinyllm.files.inputs import File
from tinyllm.files.records import Records, Text
from tinyllm.text.corpus import Texts, checked_iterable, documents
from tinyllm.text.phrases.suffix_sort import END
from tinyllm.text.tokenizer.base import Tokenizer
from tinyllm.text.tokenizer.subwords import Subwords
from tinyllm.text.vocabulary import VocabularyTokenizer

Phrase = Text | Sequence[int]
Documents = Texts | Iterable[Sequence[int]]

UNSTATED = MAX_VOCAB_SIZE  # the vocabulary size of an index of ids that came without one


class Contents(NamedTuple):
    """The documents of one source, which are either ids or text."""

    ids: Iterable[Iterable[Any]] | None = None  # each document in blocks, for the caller to check
    batches: Iterable[Records] = ()  # of text
    is_one_document: bool = False  # whether all the texts together are a single document


def read_source(
    source: Any, tokenizer: Tokenizer, whole_files: bool, others: Sequence[str] = (), *, learn: bool
) -> Contents:
    """Read a `File`, or an iterable of documents: for indexing if `learn`, or else for a query."""
    is_one = False
    if isinstance(source, File):
        if source.header:
            return Contents(ids=[_ids_in(source, tokenizer)])
        is_one = whole_files and source.field is None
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
        # Indexing streams a whole file by lines, unless a token may span two of them.
        if is_one and (not learn or isinstance(tokenizer, Subwords)):
            chunks = list(source.chunks(tokenizer.reading._replace(untouched=False)))
            text = b"".join(chunks) if chunks and isinstance(chunks[0], bytes) else "".join(chunks)
            yield Records([1], [text], [_one_line(text, tokenizer)], [])
            return
        for records in documents(source, tokenizer, others=others):
            texts = records.texts
            if is_one:
                texts = [text + ("\n" if isinstance(text, str) else b"\n") for text in texts]
            yield records._replace(texts=[_one_line(text, tokenizer) for text in texts])

    return Contents(batches=batches(), is_one_document=is_one)


class Coded(NamedTuple):
    """A batch of documents, each led by END."""

    records: Records
    codes: Ints
    starts: Ints


def checked_ids(given: Any, vocab_size: int) -> Ints:
    """A caller's sequence of ids, as an array."""
    is_listed = isinstance(given, Iterable) and not isinstance(given, str | Set | Mapping)
    ids = np.asarray(given if hasattr(given, "__array__") or not is_listed else list(given))
    if not is_listed or ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        raise ValueError(f"expected integer token ids, such as [1, 2, 3], but found {given!r:.60}")
    for token in ids.min(initial=0), ids.max(initial=0):
        if not 0 <= token < vocab_size:
            raise ValueError(f"token id {token} is outside 0..{vocab_size - 1}, the vocabulary")
    return ids


def codes_of(symbols: Ints) -> Ints:
    """Each id plus 1, so that START becomes END."""
    return symbols.astype(np.int32) + 1


def _one_line(text: Text, tokenizer: Tokenizer) -> Text:
    """To a tokenizer of lines, a line break inside a document is a space."""
    if not tokenizer.newline_ends_sequence or not isinstance(text, str):
        return text
    return text.replace("\r\n", " ").replace("\n", " ").replace("\r", " ")


def _ids_in(file: File, tokenizer: Tokenizer) -> Iterator[Ints]:
    """Of a token file, which must not have been made by another tokenizer, as far as that shows."""
    assert file.header
    if isinstance(tokenizer, VocabularyTokenizer):
        raise ValueError(f"{file.path}: an index of {tokenizer.name} takes text, not a token file")
    if tokenizer.vocab_size == UNSTATED:
        return file.ids(file.header["vocab_size"] or UNSTATED)
    return file.ids(tokenizer.vocab_size)


class Coder:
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

    def batches(
        self, source: File | Documents, whole_files: bool, others: Sequence[str]
    ) -> Iterator[Coded]:
        """`others` is as for `File.records`."""
        ids, batches, _ = read_source(source, self._tokenizer, whole_files, others, learn=False)
        return map(self._of_texts, batches) if ids is None else self._of_ids(ids)

    def _of_ids(self, all_documents: Iterable[Iterable[Any]]) -> Iterator[Coded]:
        codes = (chain([END], chain.from_iterable(map(self.phrase, ids))) for ids in all_documents)
        numbers, size = count(1), inputs.MAX_DOCUMENTS // 8
        while batch := [np.fromiter(document, np.int32) for document in islice(codes, size)]:
            records = Records(list(islice(numbers, len(batch))), [], [], [])
            yield Coded(records, np.concatenate(batch), np.cumsum([0, *map(len, batch)])[:-1])

    def _of_texts(self, records: Records) -> Coded:
        symbols = self._tokenizer.encode(records.texts).symbols
        symbols = symbols[symbols != self._tokenizer.eos]
        codes, places = codes_of(symbols), (symbols != START).nonzero()[0]
        codes[places[self._unknown(records.texts, symbols[places])]] = END
        return Coded(records, codes, (symbols == START).nonzero()[0])

    def _unknown(self, texts: list[Text], tokens: Ints) -> Mask:
        """Which of the texts' tokens the index lacks. It may have <unk>, as WikiText does."""
        tokenizer = self._tokenizer
        unknown: Mask = tokens == tokenizer.unk
        if self._index_has_unk and isinstance(tokenizer, VocabularyTokenizer) and unknown.any():
            # To a vocabulary that is made from these texts, only a typed <unk> is <unk>.
            learned = tokenizer.with_words([]).stream_documents([texts], learn=True)
            own = np.concatenate([part.symbols for part in learned])
            unknown &= own[(own != START) & (own != tokenizer.eos)] != tokenizer.unk
        return unknown
