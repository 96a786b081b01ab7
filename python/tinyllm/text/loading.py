"""The one way to open a model: a directory, a bare safetensors file, ARPA, or a KenLM binary."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, NamedTuple, NoReturn

from tinyllm.arrays.tables import NO_COUNTS, ONLY_SCORES, Tables
from tinyllm.files import file_kinds
from tinyllm.files.checksums import CONFIG_FILE
from tinyllm.files.compression import HEAD_BYTES, open_bytes
from tinyllm.files.errors import StrPath, blame
from tinyllm.formats import directory
from tinyllm.formats.counts_file import CountsFile
from tinyllm.formats.directory import (
    COURSE_TOKENIZER_FILE,
    NOTHING_LEFT_OUT,
    Directory,
    LeftOut,
    Place,
)
from tinyllm.text.tokenizer.base import Options, Tokenizer
from tinyllm.text.tokenizer.by_name import default_tokenizer, new_tokenizer, restored_tokenizer
from tinyllm.text.tokenizer.segmenters import TokenizerJson
from tinyllm.text.tokenizer.subwords import Subwords
from tinyllm.text.vocabulary import BY_NAME

COURSE_CHARACTERS_FILE = "tinyllm_char.json"


class Mixture(NamedTuple):
    """How a model was mixed. `part_ppl`, `ppl` and `tokens` are of the text it was tuned on."""

    method: str
    weights: list[float]
    part_ppl: list[float] | None = None
    ppl: float | None = None
    tokens: int | None = None  # all but <unk>. The perplexities are over these.


class Origin(NamedTuple):
    """Where a model came from, so that no output replaces its sources."""

    files: tuple[str, ...] = ()  # of the model and its tokenizer
    texts: tuple[str, ...] = ()  # that it was trained or tuned on
    verified: bool = False  # whether every file of it was checked against a checksum
    compiled: Place | None = None
    n_bytes: int | None = None  # on disk
    mixture: Mixture | None = None
    left_out: LeftOut = NOTHING_LEFT_OUT

    @property
    def paths(self) -> tuple[str, ...]:
        """The files that nothing which is made from the model may replace."""
        return self.files + self.texts

    def derived(self, *texts: str) -> Origin:
        """The origin of a model that is made from this one, and perhaps from more texts."""
        return Origin(self.files, self.texts + texts)


class Loaded(NamedTuple):
    """A model of text, as the toolkit passes it around."""

    tables: Tables
    tokenizer: Tokenizer
    origin: Origin


class LoadOptions(NamedTuple):
    """How to open a model. All but `verify` are for a file that does not store its tokenizer."""

    verify: bool = True
    tokenizer: Any = None  # as for training, or a model's directory
    lowercase: bool = False
    strip_punctuation: bool = False

    def load(self, path: StrPath) -> Loaded:
        with open_model(path, self) as opened:
            return opened.load()

    def files_of(self, *models: StrPath) -> list[str]:
        """Every file that opening these models reads, and that no output may replace."""
        files = [path for model in models for path in directory.model_files(model)]
        return [*files, *tokenizer_paths(self.tokenizer)]

    def tokenizer_source(self, model: StrPath) -> StrPath | None:
        """What another file can be given as `tokenizer=` to prepare text as this model does."""
        if directory.model_directory(model):
            return model
        return self.tokenizer if isinstance(self.tokenizer, str | os.PathLike) else None

    def for_each(self, models: Sequence[object]) -> list[LoadOptions]:
        """How to open each of several models. The tokenizer is for those that are files.

        If none is a file, every model gets it, and so will refuse it.
        """
        are_files = [
            isinstance(x, str | os.PathLike) and not directory.model_directory(x) for x in models
        ]
        as_stored = LoadOptions(self.verify)
        return [self if is_file or not any(are_files) else as_stored for is_file in are_files]


class Opened:
    """A model whose kind is known, but of which nothing large is read until a method asks."""

    has_counts = True
    loading_job: str | None = "load"  # its name in `BYTES_PER_GRAM`, or None if it is only mapped
    left_out = NOTHING_LEFT_OUT

    def sizes(self) -> list[int]:
        """The number of grams of each order."""
        return self.counts_file().sizes

    def load(self) -> Loaded:
        raise NotImplementedError

    def counts_file(self) -> CountsFile:
        """Its file of counts. A model that has none is refused."""
        raise NotImplementedError

    def tokenizer(self) -> Tokenizer:
        """The tokenizer that goes with its counts."""
        raise NotImplementedError


@contextmanager
def open_model(path: StrPath, how: LoadOptions) -> Iterator[Opened]:
    """Find out what kind of model the path holds, and keep its files open for the block."""
    if folder := directory.model_directory(path):
        if how != LoadOptions(how.verify):
            raise ValueError(
                f"{folder} has its own tokenizer, so it takes no `tokenizer=`, `lowercase=True` or "
                f"`strip_punctuation=True`"
            )
        with directory.open_directory(folder, how.verify) as stored:
            yield _OpenedDirectory(stored)
        return
    options = Options(bool(how.lowercase), bool(how.strip_punctuation))
    path = os.fspath(path)
    given = _given_tokenizer(how.tokenizer, options, how.verify)
    n_bytes = os.path.getsize(path) if os.path.isfile(path) else None
    origin = Origin((os.path.abspath(path), *tokenizer_paths(how.tokenizer)), n_bytes=n_bytes)
    with file_kinds.reading(path), open_bytes(path) as stream:
        kind = _kind(path, stream.peek())
        if kind in (file_kinds.TABLES, file_kinds.INDEX):
            raise ValueError(f"this is {kind}; give the model's directory instead")
        if kind == file_kinds.SAFETENSORS:
            if given is None and options != Options():
                raise ValueError("a file of counts needs a `tokenizer=` to go with those options")
            with open(path, "rb") as file:
                yield _OpenedCounts(CountsFile(file), given, origin)
        else:
            file_kinds.refuse_packed_input(path, stream.peek())
            source = path if kind == file_kinds.KENLM else stream
            yield _OpenedForeign(source, given, options, origin)


class _OpenedDirectory(Opened):
    def __init__(self, stored: Directory) -> None:
        self._stored = stored
        self.has_counts = not stored.is_compiled
        self.loading_job = "load" if self.has_counts else None
        self.left_out = stored.left_out

    def sizes(self) -> list[int]:
        return self.counts_file().sizes if self.has_counts else self._stored.load().sizes

    def load(self) -> Loaded:
        return load_directory(self._stored)

    def counts_file(self) -> CountsFile:
        return self._stored.counts_file()

    def tokenizer(self) -> Tokenizer:
        return stored_tokenizer(self._stored)


class _OpenedCounts(Opened):
    """A bare safetensors file."""

    def __init__(self, file: CountsFile, given: Tokenizer | None, origin: Origin) -> None:
        size = file.settings.vocab_size
        if given is not None and given.vocab_size != size:
            raise ValueError(
                f"it has {size} ids, but {given} has {given.vocab_size}: give `tokenizer=` the "
                f"path of the one that made it, or of its model's directory, such as ./words"
            )
        self._file, self._tokenizer, self._origin = file, given or default_tokenizer(size), origin

    def load(self) -> Loaded:
        return Loaded(self._file.load(), self._tokenizer, self._origin)

    def counts_file(self) -> CountsFile:
        return self._file

    def tokenizer(self) -> Tokenizer:
        return self._tokenizer


class _OpenedForeign(Opened):
    """A KenLM binary at a path, or ARPA in a stream. Their readers are imported only now."""

    has_counts = False

    def __init__(
        self, source: str | IO[bytes], given: Tokenizer | None, options: Options, origin: Origin
    ) -> None:
        from tinyllm.formats.arpa.reader import ArpaFile
        from tinyllm.formats.kenlm.binary import KenlmFile

        self._file = file = KenlmFile(source) if isinstance(source, str) else ArpaFile(source)
        self._given, self._options, self._origin = given, options, origin
        self._is_probing = isinstance(file, KenlmFile) and file.is_probing
        self.loading_job = None if self._is_probing else "import"

    def sizes(self) -> list[int]:
        return self._file.sizes

    def load(self) -> Loaded:
        from tinyllm.text.foreign_models import imported

        return Loaded(*imported(self._file, self._given, self._options), self._origin)

    def counts_file(self) -> NoReturn:
        raise ValueError(ONLY_SCORES if self._is_probing else NO_COUNTS)


def is_foreign(path: str) -> bool:
    """Whether a path holds another toolkit's kind of model: ARPA, or a KenLM binary."""
    if directory.model_directory(path):
        return False
    if not os.path.isfile(path):  # a pipe must not be read twice
        return True
    with open(path, "rb") as file:
        return _kind(path, file.read(HEAD_BYTES)) != file_kinds.SAFETENSORS


def _kind(path: str, head: bytes) -> str:
    """The kind of a model's file, by its first bytes or else by its name."""
    by_name = file_kinds.SAFETENSORS if path.endswith(".safetensors") else file_kinds.ARPA
    return file_kinds.model_kind(head) or by_name


def load_directory(stored: Directory) -> Loaded:
    tokenizer, tables = stored_tokenizer(stored), stored.load()
    files = tuple(directory.model_files(stored.folder))
    place = stored.place if stored.is_compiled else None
    origin = Origin(files, (), stored.verified, place, stored.n_bytes, left_out=stored.left_out)
    return Loaded(tables, tokenizer, origin)


def tokenizer_paths(tokenizer: Any) -> list[str]:
    """The files behind an argument `tokenizer`."""
    names = "bytes", "ids", *BY_NAME
    is_path = isinstance(tokenizer, str | os.PathLike) and tokenizer not in names
    return directory.model_files(tokenizer) if is_path else []


def _given_tokenizer(tokenizer: Any, options: Options, verify: bool) -> Tokenizer | None:
    """The tokenizer that an argument `tokenizer` stands for, if it is not None."""
    if tokenizer is None:
        return None
    if tokenizer_paths(tokenizer) and (folder := directory.model_directory(tokenizer)):
        with directory.open_directory(folder, verify) as stored:
            found = stored_tokenizer(stored)
        if found.options | options != found.options:
            raise ValueError(
                f"the tokenizer of {folder} has its own options, so it takes no others"
            )
        return found
    return new_tokenizer(tokenizer, options)


def stored_tokenizer(stored: Directory) -> Tokenizer:
    """The tokenizer of a directory, whether we or the course's own tools wrote it."""
    description, size = stored.config.get("tokenizer"), stored.vocab_size
    with blame(stored.folder / CONFIG_FILE):
        if description is None:
            description = _course_description(stored.config.get("tl_tokenizer", "file"), size)
        tokenizer = restored_tokenizer(description, size, stored.read)
    if tokenizer.name != Tokenizer.name:
        return tokenizer
    if not stored.has(COURSE_TOKENIZER_FILE):
        has_characters = (stored.folder / COURSE_CHARACTERS_FILE).is_file()
        return _CourseCharacters(size) if has_characters else tokenizer
    with blame(stored.folder / COURSE_TOKENIZER_FILE):
        segmenter = TokenizerJson(stored.read(COURSE_TOKENIZER_FILE))
        return Subwords(segmenter, Options(whole_files=True), None, size)


def _course_description(kind: object, vocab_size: int) -> dict[str, Any]:
    """Our description of a tokenizer that the course's tools call only "bytes" or "file"."""
    if kind not in ("bytes", "file"):
        raise ValueError(f'its tl_tokenizer is {kind!r:.60}, not "bytes" or "file"')
    tokenizer = default_tokenizer(256) if kind == "bytes" else Tokenizer(vocab_size)
    return tokenizer.stored().description


class _CourseCharacters(Tokenizer):
    """The ids of the course's own tokenizer of characters, whose file is not read."""

    def _no_text(self) -> ValueError:
        return ValueError(
            f"the model's tokenizer is {COURSE_CHARACTERS_FILE}, which only the course's own tools "
            f"read: encode the text with those, and give the token file"
        )
