"""From documents to the directory of a phrase index, one part in memory at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tinyllm.common.array_types import Ints
from tinyllm.common.memory import INTERPRETER, PER_THREAD, Budget
from tinyllm.files.inputs import File
from tinyllm.files.records import Records, Text
from tinyllm.formats import directory
from tinyllm.parallel import spans
from tinyllm.text.corpus import Corpus
from tinyllm.text.phrases.documents import (
    UNSTATED,
    Documents,
    checked_ids,
    codes_of,
    read_source,
    spans_lines,
)
from tinyllm.text.phrases.file import MAX_CODES, Lines, write_parts
from tinyllm.text.phrases.search import Arrays
from tinyllm.text.phrases.suffix_sort import BYTES_PER_CODE, END
from tinyllm.text.tokenizer.base import Options, Tokenizer
from tinyllm.text.tokenizer.by_name import new_tokenizer
from tinyllm.text.tokenizer.raw_bytes import Bytes

_NONE = np.empty(0, np.int64)


class Stretch(NamedTuple):
    """Some codes, and the lines or records that begin among them."""

    codes: Ints
    starts: Ints = _NONE  # the position in `codes` at which each begins
    numbers: Ints = _NONE  # the number of each in its source, from 1


def index_tokenizer(name: Any, options: Options, corpus: Corpus | None) -> Tokenizer:
    """The tokenizer for a new index. Token files are taken as ids even under the default name."""
    files = corpus.files if corpus else []
    stated = [file.token_header["vocab_size"] for file in files if file.token_header]
    if stated and name in ("letters", "words", "ids"):
        # As in training, token files go under the name `bytes`, and bring their own vocabulary.
        chosen = new_tokenizer("bytes", options, corpus, None if any(stated) else UNSTATED)
    elif name == "ids":
        if corpus:
            raise ValueError('`tokenizer="ids"` is for token files or lists of ids, not for text')
        chosen = Tokenizer(UNSTATED)
    else:
        chosen = new_tokenizer(name, options, corpus, 256 if name == "bytes" else None)
    if chosen.user_clean is not None:
        raise ValueError(
            "no file can hold a `clean=` function, so an index cannot store this `tokenizer=`: "
            "load its model without one, and clean the texts and the phrases yourself"
        )
    if isinstance(chosen, Bytes):
        return Bytes(replace(chosen.options, lines=False, whole_files=False))
    return chosen


def write_index(
    folder: Path, texts: Documents, tokenizer: Tokenizer, whole_files: bool, budget: Budget
) -> None:
    """Write an index's files into `folder`. Each part is sorted before the next is read."""
    learner, sources, length = deepcopy(tokenizer), [], 0

    def stretches() -> Iterator[Stretch]:
        nonlocal length
        for source in texts.files if isinstance(texts, Corpus) else [texts]:
            sources.append([source.path if isinstance(source, File) else None, length])
            ids, batches, is_one = read_source(source, learner, whole_files, learn=True)
            coded = _of_text(batches, learner, is_one) if ids is None else _of_ids(ids, learner)
            for stretch in coded:
                budget.check_vocabulary(learner.nbytes)
                length += len(stretch.codes)
                yield stretch

    def room() -> int:
        """The most codes that a part may have. It falls as the vocabulary grows."""
        free = budget.total - INTERPRETER - budget.threads * PER_THREAD // 2 - learner.nbytes
        return min(free // BYTES_PER_CODE, MAX_CODES)

    n_tokens = 0

    def sort(part: Stretch) -> tuple[Arrays, Lines]:
        nonlocal n_tokens
        n_tokens += int(np.count_nonzero(part.codes))
        return Arrays.of(part.codes), Lines(part.starts, part.numbers)

    crc = write_parts(folder / directory.INDEX_FILE, map(sort, _parts(stretches(), room)))
    if not n_tokens:
        raise ValueError("there is no token to index")
    directory.describe_index(folder, learner.stored(), learner.vocab_size, sources, crc)


def _of_ids(all_documents: Iterable[Iterable[Any]], tokenizer: Tokenizer) -> Iterator[Stretch]:
    """The codes of documents of ids, each of which comes in blocks and is closed by END."""
    for number, blocks in enumerate(all_documents, 1):
        yield Stretch(np.empty(0, np.int32), np.zeros(1, np.int64), np.array([number]))
        for block in blocks:
            ids = checked_ids(block, tokenizer.vocab_size)
            yield from (Stretch(codes_of(ids[span])) for span in spans(0, len(ids)))
        yield Stretch(np.array([END], np.int32))


def _of_text(batches: Iterable[Records], tokenizer: Tokenizer, is_one: bool) -> Iterator[Stretch]:
    """The codes of batches of text. If they are one document (`is_one`), no END divides them."""
    waiting: deque[int] = deque()  # the numbers of lines that the tokenizer has yet to give back

    def numbered() -> Iterator[list[Text]]:
        done = 0
        for numbers, _, texts, *_ in batches:
            waiting.extend(numbers or range(done + 1, done + len(texts) + 1))
            done += len(texts)
            yield texts

    for symbols, _ in tokenizer.stream_documents(numbered(), learn=True):
        codes = codes_of(symbols[symbols != tokenizer.eos])
        starts: Ints = (codes == END).nonzero()[0]
        numbers: Ints = np.array([waiting.popleft() for _ in starts], np.int64)
        if is_one:
            codes, starts = codes[codes != END], starts - np.arange(len(starts))
        if is_one and spans_lines(tokenizer):  # it has given back the whole file as one line
            starts, numbers = _lines_of(codes, tokenizer)
        yield Stretch(codes, starts, numbers)
    yield Stretch(np.array([END], np.int32))


def _lines_of(codes: Ints, tokenizer: Tokenizer) -> tuple[Ints, Ints]:
    """Where the lines begin in one file's codes, and their numbers, by the newlines they spell."""
    distinct, which = np.unique(codes, return_inverse=True)
    newlines = [tokenizer.decode([code - 1]).count("\n") for code in distinct.tolist()]
    in_token = np.array(newlines, np.int64)[which]
    ends = in_token.nonzero()[0]
    return np.append(0, ends + 1), np.append(0, in_token[ends].cumsum()) + 1


def _parts(stretches: Iterable[Stretch], room: Callable[[], int]) -> Iterator[Stretch]:
    """Regroup into parts of at most `room()` codes, cut after an END unless that wastes half."""
    held = [Stretch(np.empty(0, np.int32), np.zeros(1, np.int64), np.zeros(1, np.int64))]
    length = 0
    for codes, starts, numbers in stretches:
        held.append(Stretch(codes, starts + length, numbers))
        length += len(codes)
        while length > (size := room()):
            codes, starts, numbers = map(np.concatenate, zip(*held))
            ends = (codes[size // 2 : size] == END).nonzero()[0]
            cut = size // 2 + int(ends[-1]) + 1 if len(ends) else size
            line = int(starts.searchsorted(cut, "right")) - 1  # the next part begins in this one
            held = [Stretch(codes[cut:].copy(), np.maximum(starts[line:] - cut, 0), numbers[line:])]
            length -= cut
            yield Stretch(codes[:cut], starts[: line + 1], numbers[: line + 1])
    if length:
        last = Stretch(*map(np.concatenate, zip(*held)))
        held.clear()
        yield last
