"""Where text comes from, and the walk that takes it through a tokenizer."""

import codecs
import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np

from tinyllm.arrays.symbols import START, narrowed
from tinyllm.common.array_types import Ints
from tinyllm.common.memory import Budget
from tinyllm.files import inputs
from tinyllm.files.errors import StrPath, blame
from tinyllm.files.folders import files_of
from tinyllm.files.inputs import File
from tinyllm.files.records import Records, Text
from tinyllm.parallel import thread_count
from tinyllm.text.tokenizer.base import Encoded, Tokenizer

_SUFFIX = re.compile(r"\.\w+")


class Corpus:
    """Files to read in place of a list of texts. Each is checked at once, and streamed later.

    A file is plain text, JSON Lines, Parquet, CSV, TSV or a token file, and may be compressed. A
    folder, or a pattern such as "web/**/*.jsonl", stands for its files. `-` is standard input.

    `field` says that the files hold records, and which field has their text. The texts of a list of
    fields are joined by newlines. `plain` says that the files hold plain text, even if they look
    like records. `encoding` is UTF-8 by default.
    """

    def __init__(
        self,
        *paths: StrPath,
        field: str | Sequence[str] | None = None,
        encoding: str | None = None,
        plain: bool = False,
    ) -> None:
        if plain and field is not None:
            raise ValueError("files hold records or plain text: choose `field=` or `plain=True`")
        if encoding is not None:
            try:
                b"a".decode(encoding, "replace")
            except LookupError:
                raise ValueError(f"{encoding!r} is not the name of a text encoding") from None
            encoding = codecs.lookup(encoding).name
        if not all(isinstance(path, str | os.PathLike) for path in paths):
            raise ValueError(f"expected paths, as in Corpus(a, b) or Corpus(*paths): {paths!r:.60}")
        if paths.count("-") > 1:
            raise ValueError("standard input can be read only once, but `-` is given twice")
        fields = [field] if isinstance(field, str) else field or []
        if not isinstance(fields, Sequence) or not all(isinstance(x, str) for x in fields):
            raise ValueError(f"`field=` takes a name or a list of names, not {field!r:.60}")
        given = [os.fspath(path) for path in paths]
        self._folders = [os.path.abspath(x) for x in given if x != "-" and os.path.isdir(x)]
        listed = (file for path in given for file in files_of(path, plain=plain))
        self.files = [File(path, fields, encoding, plain) for path in listed]

    def relative_paths(self) -> list[str]:
        """Each file's path below the deepest folder that holds all the files and given folders."""
        paths = [os.path.abspath(file.path) for file in self.files]
        top = os.path.commonpath([*self._folders, *map(os.path.dirname, paths)])
        return [os.path.relpath(path, top) for path in paths]

    @property
    def paths(self) -> list[str]:
        """The absolute paths of its files and of the given folders, where no output may go."""
        files = ["/dev/stdin" if f.path == "-" else os.path.abspath(f.path) for f in self.files]
        return files + self._folders  # standard input can be a file

    def __repr__(self) -> str:
        paths = [repr(file.path) for file in self.files]
        more = [f"and {len(paths) - 3} more"] if len(paths) > 3 else []
        return f"Corpus({', '.join(paths[:3] + more)})"

    def portable_files(self) -> list[File]:
        """The files, in a form that another process can open."""
        for file in self.files:
            if file.path == "-" or not os.path.isfile(file.path):
                raise ValueError(f"{file.path}: workers cannot read a pipe; give them files")
        return [
            File(os.path.abspath(file.path), file.fields, file.encoding, file.plain)
            for file in self.files
        ]


Texts = Corpus | Iterable[Text]


def paths_of(texts: Texts | None) -> list[str]:
    """The files behind an argument `texts`, if it is a corpus."""
    return texts.paths if isinstance(texts, Corpus) else []


def stream(texts: Texts | File, tokenizer: Tokenizer, *, learn: bool = False) -> Iterator[Encoded]:
    """The texts as one stream of symbols, for training or for a corpus's perplexity.

    With `learn`, new words join the tokenizer's vocabulary.
    """
    for source in _sources(texts):
        if not isinstance(source, File) or source.fields:
            batches = (records.texts for records in documents(source, tokenizer))
            yield from _cleaned(tokenizer.stream_documents, tokenizer.documents, batches, learn)
        elif source.token_header:
            yield Encoded(np.array([START], np.int8), 0)
            for ids in source.ids(tokenizer.vocab_size):
                yield Encoded(narrowed(ids), tokenizer.bytes_in(len(ids)))
        else:
            with blame(source.path):
                yield from _plain_stream(source.chunks(tokenizer.reading), tokenizer, learn)


def learned_symbols(
    texts: Texts | File, learner: Tokenizer, budget: Budget | None
) -> Iterator[Ints]:
    """The stream for training. It stops if the vocabulary outgrows its share of the budget."""
    for block in stream(texts, learner, learn=True):
        if budget:
            budget.check_vocabulary(learner.nbytes)
        yield block.symbols


def documents(
    texts: Texts | File,
    tokenizer: Tokenizer,
    *,
    lenient: bool = False,
    others: Sequence[str] | None = (),
) -> Iterator[Records]:
    """Each string, line or record by itself, in batches. See `File.records` for the options."""
    for source in _sources(texts):
        if isinstance(source, File):
            yield from source.records(tokenizer.reading, lenient=lenient, others=others)
        else:
            yield from (Records((), batch, batch, []) for batch in _batches(source))


def _sources(texts: Texts | File) -> Iterable[File | Iterable[Text]]:
    return texts.files if isinstance(texts, Corpus) else [texts]


def checked_iterable(texts: Iterable[Text]) -> Iterable[Text]:
    """The same texts, unless they are one string, a table or names of files.

    Use the result in place of an iterator, which has been read from.
    """
    if columns := _columns(texts):
        raise ValueError(
            f"expected a list of strings, but found a table with the columns {columns!r:.100}: "
            f'pass the column of the text, as in table["text"], or Corpus(path) for its file'
        )
    if isinstance(texts, str | bytes | os.PathLike) or not isinstance(texts, Iterable):
        raise _not_texts(texts)
    seen, rest = [], iter(texts)
    for text in rest:
        seen.append(text)
        if not _names_a_file(text):
            return chain(seen, rest)
    if seen:
        raise ValueError(
            f"expected texts, but each is the name of a file, such as {seen[0]!r}: "
            f"pass Corpus(*paths) to read the files"
        )
    return []


def _columns(texts: Any) -> list[Any]:
    """The names of the columns of `texts` if it is a table, and otherwise none."""
    if isinstance(texts, Mapping):
        values = texts.values()
        if not all(isinstance(x, Sized) and not isinstance(x, str | bytes) for x in values):
            return []
        # The lists of a lexicon differ in length. A dataset's splits are tables themselves.
        is_table = len(set(map(len, values))) == 1 or all(map(_columns, values))
        return list(texts) if is_table else []
    for attribute in "column_names", "columns":  # of Arrow and datasets; of pandas and Polars
        if hasattr(type(texts), attribute):
            names = getattr(texts, attribute)
            return [] if names is None else list(names)
    return []


def _names_a_file(text: object) -> bool:
    if not isinstance(text, str):
        return False
    return bool(_SUFFIX.fullmatch(text, max(text.rfind("."), 0))) and os.path.isfile(text)


def _batches(texts: Iterable[Text]) -> Iterator[list[Text]]:
    """The strings in batches of about half a CHUNK of characters."""
    limit, least = inputs.CHUNK // 2, inputs.CHUNK // inputs.MAX_DOCUMENTS
    if type(texts) is list and set(map(type, texts)) == {str} and not _names_a_file(texts[0]):
        # With the sizes known, each thread can get an equal share.
        ends = (np.fromiter(map(len, texts), np.int64, len(texts)) + least).cumsum()
        threads = thread_count() if ends[-1] > limit // 4 else 1
        count = threads * math.ceil(ends[-1] / limit / threads)
        cuts = sorted(
            {*ends.searchsorted(np.arange(count) * ends[-1] // count).tolist(), len(ends)}
        )
        yield from (texts[start:stop] for start, stop in pairwise(cuts))
        return
    batch, size = [], 0
    for text in checked_iterable(texts):
        if not isinstance(text, (str, bytes)):
            raise _not_texts(text)
        batch.append(text)
        size += len(text) + least
        if size >= limit:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _not_texts(found: object) -> ValueError:
    return ValueError(
        f"expected a list of strings, but found {found!r:.60}: pass [text] for one string, "
        f"or Corpus(path) for a file, and join a list of words with spaces"
    )


# Streams under a caller's `clean=` function.


def _plain_stream(chunks: Iterable[Text], tokenizer: Tokenizer, learn: bool) -> Iterator[Encoded]:
    """The symbols of a plain file. A `clean=` function is given each line without its end."""
    if tokenizer.user_clean is None:
        return tokenizer.stream_text(chunks, learn)
    clean_lines = partial(_cleaned_lines, tokenizer)
    return _cleaned(tokenizer.stream_text, clean_lines, _whole_lines(chunks), learn)


def _cleaned_lines(tokenizer: Tokenizer, text: Text) -> Text:
    """Clean each line. It keeps the end that it has, since that may be tokens."""
    marks: Sequence[Text] = ("", "\r", "\n") if isinstance(text, str) else (b"", b"\r", b"\n")
    empty, cr, lf = marks
    *lines, last = text.split(lf)
    cleaned: list[Text] = []
    for line in lines:
        cleaned += tokenizer.document(line.removesuffix(cr)), cr + lf if line.endswith(cr) else lf
    if last:
        # Where lines are sequences, the last is one even if the function leaves nothing of it.
        cleaned.append(tokenizer.document(last) or (empty if tokenizer.reading.untouched else lf))
    return empty.join(cleaned)


def _cleaned(
    stream: Callable[[Iterable[Any], bool], Iterator[Encoded]],
    prepare: Callable[[Any], Any],
    blocks: Iterable[Any],
    learn: bool,
) -> Iterator[Encoded]:
    """Stream the blocks once `prepare` has cleaned them.

    If that changes any, the tokens no longer spell the caller's text, so its size is unknown.
    """
    has_changed = False

    def prepared() -> Iterator[Any]:
        nonlocal has_changed
        for block in blocks:
            cleaned = prepare(block)
            has_changed = has_changed or (cleaned is not block and cleaned != block)
            yield cleaned

    yield from stream(prepared(), learn)
    if has_changed:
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
