"""Write an output. A file is replaced all at once or not at all; a stream is written through."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tinyllm.files.errors import StrPath

STDOUT, STDERR = 1, 2
MAX_LINKS = 40  # as in Linux


def links(path: StrPath) -> Iterator[Path]:
    """The path, then each path that its symbolic links lead to in turn."""
    link = Path(path)
    for _ in range(MAX_LINKS):
        yield link
        if not link.is_symlink():
            return
        link = link.parent / link.readlink()


def descriptor(path: StrPath) -> int | None:
    """The descriptor of this process that `path` stands for, as `-` and /dev/stdout do for 1."""
    if os.fspath(path) == "-":
        return STDOUT
    for link in links(path):
        if link.name.isdecimal() and os.path.realpath(link.parent) == os.path.realpath("/dev/fd"):
            return int(link.name)
    # Replacing the file that the shell has opened for us would lose all that we print.
    for standard in STDOUT, STDERR:
        with suppress(OSError):
            if os.path.isfile(path) and os.path.samestat(os.stat(path), os.fstat(standard)):
                return standard
    return None


def is_stdout(path: StrPath) -> bool:
    number = descriptor(path)
    return number is not None and os.path.sameopenfile(number, STDOUT)


def is_stream(path: StrPath) -> bool:
    """Whether the path is a pipe, a device or a descriptor, even another process's."""
    if descriptor(path) is not None or (os.path.exists(path) and not os.path.isfile(path)):
        return True
    return any(re.fullmatch(r"/proc/.+/fd/\d+", str(link)) for link in links(path))


@contextmanager
def scratch_folder(parent: StrPath, serving: StrPath, *, shared: bool = False) -> Iterator[Path]:
    """A temporary folder in `parent`. An OSError about it names the output that it is `serving`.

    It is private, unless it is `shared` with workers. They may run as another user, so then it
    follows the umask.
    """
    folder = Path(parent, f".tinyllm-{os.urandom(6).hex()}.tmp")
    try:
        folder.mkdir(0o777 if shared else 0o700)
        yield folder
    except OSError as error:
        if error.errno and (error.filename is None or folder.name in str(error.filename)):
            error.filename = os.fspath(serving)
        raise
    finally:
        # Under another name, tasks that are still running on a cluster cannot refill it.
        with suppress(OSError):
            folder = folder.rename(folder.with_suffix(".done.tmp"))
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def naming_full_disk(folder: str | None) -> Iterator[None]:
    """Give the folder's name to any OSError in the block, since a temporary file has none."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, folder) from None


@contextmanager
def created_folder(folder: Path) -> Iterator[None]:
    """Make the folder if it is missing, and then remove it again if it stays empty."""
    missing = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        if missing:
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def replacement(path: StrPath, *, shared: bool = False) -> Iterator[Path]:
    """Where to write a file that takes the place of `path` if the block ends without an error."""
    target = Path(os.path.realpath(path))
    with scratch_folder(target.parent, path, shared=shared) as folder:
        yield folder / "new"
        with suppress(FileNotFoundError):
            copy_mode(target, folder / "new")
        os.replace(folder / "new", target)


def copy_mode(old: Path, new: Path) -> None:
    """Give a file in a scratch folder the mode of the one that it is to replace."""
    if os.stat(old).st_mode == os.stat(new).st_mode:
        return
    try:
        shutil.copymode(old, new)
    except PermissionError:  # another user's worker wrote it, and only an owner may change a mode
        copy = shutil.copyfile(new, new.with_name(f"{new.name}.own"))
        shutil.copymode(old, copy)
        os.replace(copy, new)


@contextmanager
def writing(path: StrPath, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Open any output. A `durable` file is on the disk before it replaces the old one."""
    if is_stream(path):
        with _open_stream(path) as stream:
            yield stream
        return
    with replacement(path) as name, open(name, "wb") as file:
        yield file
        if durable:
            file.flush()
            os.fsync(file.fileno())


def _open_stream(path: StrPath) -> BinaryIO:
    number = descriptor(path)
    if number is None:
        return open(path, "ab")
    if sys.stdout:
        sys.stdout.flush()  # what was printed earlier comes first
    try:
        # Opened again by its name, a descriptor would lose its position in the file.
        return open(number, "wb", closefd=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def refuse_overwriting(outputs: Iterable[StrPath], inputs: Iterable[StrPath]) -> None:
    """Refuse an output that is an input, under whatever name, or lies in a folder of inputs."""

    def identity(path: StrPath) -> tuple[int, int]:
        return os.stat(path).st_dev, os.stat(path).st_ino

    inputs = list(inputs)
    sources = set(map(identity, filter(os.path.isfile, inputs)))
    folders = list(map(os.path.realpath, filter(os.path.isdir, inputs)))
    for output in outputs:
        name = "/dev/stdout" if os.fspath(output) == "-" else os.fspath(output)
        if os.path.isfile(name) and identity(name) in sources:
            raise ValueError(f"{name} is also an input; choose another output")
        for folder in folders:
            if Path(os.path.realpath(name)).is_relative_to(folder):
                raise ValueError(
                    f"{name} lies in {folder}, all of whose files are inputs, so the next run "
                    f"would read it: choose an output outside that folder"
                )


def scratch_parent(output: str, for_workers: bool) -> str:
    """The folder for an output's temporary files: beside it, where workers can also see it."""
    import tempfile  # slow to import, and most jobs never need it

    if not is_stream(output):
        return os.path.dirname(os.path.realpath(output))
    return os.getcwd() if for_workers else tempfile.gettempdir()
