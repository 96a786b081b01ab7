"""The directory in which a model or a phrase index is saved.

It holds one large file (counts, compiled tables or the index), perhaps a tokenizer's file, and
`config.json`, which describes them and has their checksums. The `write_` and `describe_` functions
fill a folder, and `open_directory` reads one.
"""

import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from tinyllm.arrays.grams import Grams
from tinyllm.arrays.tables import NO_COUNTS, Tables
from tinyllm.common.arguments import MAX_VOCAB_SIZE, checked_int
from tinyllm.files.checksums import CONFIG_FILE, COUNTS_FILE, checksum, checksum_of_map
from tinyllm.files.errors import FileError, StrPath, blame, json_object
from tinyllm.files.folder_swap import settled
from tinyllm.files.outputs import links, writing
from tinyllm.formats.counts_file import CountsFile, Settings, write_model
from tinyllm.formats.tables_file import open_tables, write_tables
from tinyllm.parallel import started

FORMAT = 1
MODEL, INDEX = "ngram", "phrases"  # what a directory holds, as its `tl_arch` says
KINDS = {MODEL: "an n-gram model", INDEX: "a phrase index"}
TABLES_FILE = "model.tables"
INDEX_FILE = "index.phrases"
WORDS_FILE = "model.words.txt"
SUBWORDS_FILE = "model.tokenizer.json"
SENTENCEPIECE_FILE = "model.sentencepiece"
OWN_FILES = (  # Saving replaces these. The config is first, as the key of `folder_swap`.
    CONFIG_FILE,
    COUNTS_FILE,
    TABLES_FILE,
    INDEX_FILE,
    WORDS_FILE,
    SUBWORDS_FILE,
    SENTENCEPIECE_FILE,
)
COURSE_TOKENIZER_FILE = "tokenizer.json"  # which the course's tools may add
LARGE_BYTES = 1 << 24  # above this, a checksum is worth a thread of its own


class Preprocessing(NamedTuple):
    """A tokenizer, as plain data."""

    description: dict[str, Any]
    files: dict[str, bytes]


class LeftOut(NamedTuple):
    """How a limit on the vocabulary turned words of the training text into <unk>."""

    limits: tuple[str, ...] = ()  # those that did so: vocab, max_vocab or min_count
    unk_share: float | None = None  # of the words. It is known only when training.


NOTHING_LEFT_OUT = LeftOut()


class Written(NamedTuple):
    """A summary of a model of counts that has just been written."""

    tokens: int
    grams: list[int]  # of each order
    settings: Settings
    tokenizer: str
    unk_share: float | None = None


def write_counts(
    folder: Path,
    tokenizer: Preprocessing,
    settings: Settings,
    blocks: Iterable[Grams],
    left_out: LeftOut,
) -> Written:
    """Write a model's counts, its tokenizer and its config into `folder`."""
    tokens, sizes = 0, [0] * settings.n

    def measured() -> Iterator[Grams]:
        nonlocal tokens
        for grams in blocks:
            sizes[grams.order - 1] += grams.size
            if grams.order == 1:
                tokens += int(grams.counts.sum(dtype="int64"))
            yield grams

    crc = write_model(folder / COUNTS_FILE, settings, measured())
    describe_counts(folder, tokenizer, settings, crc, left_out)
    return Written(tokens, sizes, settings, tokenizer.description["name"], left_out.unk_share)


def describe_counts(
    folder: Path, tokenizer: Preprocessing, settings: Settings, crc: int, left_out: LeftOut
) -> None:
    """Write the config and the tokenizer beside a file of counts whose checksum is `crc`."""
    model: dict[str, Any] = {
        "vocab_size": settings.vocab_size,
        "n": settings.n,
        "discount": settings.discount,
    }
    if left_out.limits:
        model["limited_by"] = left_out.limits
    _write_config(folder, tokenizer, model, {COUNTS_FILE: crc})


def write_compiled(folder: Path, tokenizer: Preprocessing, tables: Tables) -> None:
    crc = write_tables(folder / TABLES_FILE, tables)
    describe_compiled(folder, tokenizer, tables.vocab_size, tables.order, crc)


def describe_compiled(
    folder: Path, tokenizer: Preprocessing, vocab_size: int, n: int, crc: int
) -> None:
    """Write the config and the tokenizer beside a file of tables whose checksum is `crc`."""
    model = {"vocab_size": vocab_size, "n": n, "compiled": True}
    _write_config(folder, tokenizer, model, {TABLES_FILE: crc})


def describe_index(
    folder: Path, tokenizer: Preprocessing, vocab_size: int, sources: list[Any], crc: int
) -> None:
    """Write the config and the tokenizer beside a phrase index whose checksum is `crc`."""
    entries = {"tl_arch": INDEX, "vocab_size": vocab_size, "sources": sources}
    _write_config(folder, tokenizer, entries, {INDEX_FILE: crc})


def _write_config(
    folder: Path, tokenizer: Preprocessing, model: dict[str, Any], checksums: dict[str, int]
) -> None:
    """Write the tokenizer's files and the config, which also holds the entries of `model`."""
    config = {
        "tl_arch": MODEL,
        "tl_format": FORMAT,
        "tl_tokenizer": "bytes" if tokenizer.description["name"] == "bytes" else "file",
        **model,
        "tokenizer": tokenizer.description,
        "crc32": {name: zlib.crc32(data) for name, data in tokenizer.files.items()} | checksums,
    }
    files = {**tokenizer.files, CONFIG_FILE: (json.dumps(config, indent=2) + "\n").encode()}
    for name, data in files.items():
        with writing(folder / name) as file:
            file.write(data)


def model_directory(path: StrPath) -> Path | None:
    """The directory that `path` names: itself, or by one of its files, or by a link to one."""
    for link in links(path):
        if link.name in OWN_FILES and not link.is_dir():
            with settled(link.parent, OWN_FILES):
                if (link.parent / CONFIG_FILE).exists() and link.is_file():
                    return link.parent
    return Path(path) if os.path.isdir(path) else None


def model_files(path: StrPath) -> list[str]:
    """Every path that may belong to the model at `path`, so that no output overwrites one."""
    folder = model_directory(path)
    names = [*OWN_FILES, COURSE_TOKENIZER_FILE]
    paths = [folder / name for name in names] if folder else [Path(path)]
    return list(map(os.path.abspath, paths))


class Place(NamedTuple):
    """What it takes to open a directory again, and to know that it still holds the same model."""

    folder: str
    arch: str
    config_checksum: int  # the config holds the checksums of the other files
    verify: bool


class Directory:
    """The files of one model, all opened at one moment, so that a later save cannot mix them."""

    def __init__(self, folder: Path, stack: ExitStack, verify: bool, arch: str) -> None:
        self.folder = folder
        with settled(folder, OWN_FILES):
            if not (folder / CONFIG_FILE).exists():
                raise ValueError(f"{folder}: no {CONFIG_FILE}, so not {KINDS[arch]}")
            text = (folder / CONFIG_FILE).read_bytes()
            with blame(folder / CONFIG_FILE):
                self.config = _checked_config(text, arch)
            self._checksums: dict[str, Any] = self.config.get("crc32", {})
            names = {*OWN_FILES, COURSE_TOKENIZER_FILE, *self._checksums}
            self._files = {
                name: stack.enter_context(open(folder / name, "rb"))  # noqa: SIM115
                for name in names
                if (folder / name).is_file()
            }
        self.place = Place(os.path.abspath(folder), arch, zlib.crc32(text), verify)
        self.vocab_size: int = self.config["vocab_size"]
        self.verified = verify  # until a file is used that has no checksum
        self._unchecked = {name: self._begin_check(name) for name in self._checksums if verify}

    def _begin_check(self, name: str) -> Callable[[], int]:
        """A function that gives the file's checksum. A large file's is begun on another thread."""
        file = self._opened(name)
        if os.fstat(file.fileno()).st_size <= LARGE_BYTES:
            return partial(checksum, file)
        is_mapped = name in (TABLES_FILE, INDEX_FILE)  # a map of the counts would exceed a budget
        return started(partial(checksum_of_map if is_mapped else checksum, file))

    def finish_checks(self, *names: str) -> None:
        """Compare the checksums of the named files, or of all that are still unchecked."""
        for name in names or list(self._unchecked):
            if name in self._unchecked and self._unchecked.pop(name)() != self._checksums[name]:
                raise FileError(
                    f"{self.folder / name} fails its checksum in {CONFIG_FILE}: it is damaged, was "
                    f"changed, or is another model's. To use it anyway, pass `verify=False`"
                )

    def has(self, name: str) -> bool:
        return name in self._files

    def read(self, name: str) -> bytes:
        return self.file(name).read()

    def counts_file(self) -> CountsFile:
        if self.is_compiled:
            raise ValueError(f"{self.folder}: {NO_COUNTS}")
        file = CountsFile(self.file(COUNTS_FILE))
        self._check_described(COUNTS_FILE, file.settings.n, file.settings.vocab_size)
        return file

    def load(self) -> Tables:
        """The model's tables: mapped if it is compiled, and otherwise estimated from its counts."""
        if not self.is_compiled:
            return self.counts_file().load()
        tables = MappedTables(self.place, open_tables(self.file(TABLES_FILE)))
        self._check_described(TABLES_FILE, tables.order, tables.vocab_size)
        tables.is_unverified = not self.verified
        return tables

    @property
    def n_bytes(self) -> int:
        return sum(os.fstat(file.fileno()).st_size for file in self._files.values())

    @property
    def left_out(self) -> LeftOut:
        return LeftOut(tuple(self.config.get("limited_by", ())))

    @property
    def is_compiled(self) -> bool:
        return self.config.get("compiled") is True

    def _opened(self, name: str) -> BinaryIO:
        if name not in self._files:
            raise FileError(f"{self.folder}: {name} is missing")
        return self._files[name]

    def file(self, name: str) -> BinaryIO:
        """The open file, at its start, once any check of its checksum has passed."""
        self.finish_checks(name)
        if name not in self._checksums:
            self.verified = False
        self._opened(name).seek(0)
        return self._opened(name)

    def _check_described(self, name: str, n: int, vocab_size: int) -> None:
        if (n, vocab_size) != (self.config.get("n", n), self.vocab_size):
            raise FileError(
                f"{self.folder / name}: with n = {n} and V = {vocab_size}, it is not the model "
                f"that {CONFIG_FILE} describes"
            )


@contextmanager
def open_directory(folder: StrPath, verify: bool, arch: str = MODEL) -> Iterator[Directory]:
    """Open a directory. `verify` checks each file before its use, and unused ones at the end."""
    with ExitStack() as stack:
        directory = Directory(Path(folder), stack, verify, arch)
        yield directory
        directory.finish_checks()


def reopened[T](place: Place, read: Callable[[Directory], T]) -> T:
    """Unpickle an object that was pickled as its `Place`. `read` makes it from the directory."""
    with open_directory(place.folder, place.verify, place.arch) as directory:
        if directory.place != place:
            raise ValueError(f"{place.folder} has another checksum than what was pickled")
        return read(directory)


class MappedTables(Tables):
    """A compiled model's tables. They pickle as their `Place`, so that processes share the file."""

    def __init__(self, place: Place, tables: Tables) -> None:
        super().__init__(tables.trie, tables.probs, tables.gammas, tables.estimated)
        self.place = place

    def __reduce__(self) -> tuple[Any, ...]:
        return reopened, (self.place, Directory.load)


def _checked_config(text: bytes, arch: str) -> dict[str, Any]:
    config = json_object(text)
    if config.get("tl_arch") != arch:
        raise ValueError(f"not {KINDS[arch]}: its tl_arch is {config.get('tl_arch')!r}")
    if config.get("tl_format", 1) != FORMAT:
        raise ValueError(f"its tl_format is {config['tl_format']!r}; this release reads {FORMAT}")
    checked_int("vocab_size", config.get("vocab_size"), 1, MAX_VOCAB_SIZE)
    checksums = config.get("crc32", {})
    if not isinstance(checksums, dict) or any(Path(name).name != name for name in checksums):
        raise ValueError(f"its crc32 must give checksums of files beside it, not {checksums!r:.60}")
    limits = config.get("limited_by", [])
    if not isinstance(limits, list) or not all(isinstance(name, str) for name in limits):
        raise ValueError(f"its limited_by must be a list of names, not {limits!r:.60}")
    return config
