"""The files that a folder or a pattern stands for."""

import glob
import os
import shlex
from collections.abc import Iterator

from tinyllm.files.checksums import CONFIG_FILE
from tinyllm.files.compression import suffixes
from tinyllm.files.file_kinds import names_records


def files_of(path: str, *, plain: bool) -> list[str]:
    """The files of a folder or a pattern, sorted and without hidden ones; or else the path itself.

    A folder may not mix records with other files, unless all are to be read as `plain` text.
    """
    is_folder = path != "-" and os.path.isdir(path)
    if not is_folder and (os.path.lexists(path) or glob.escape(path) == path):
        return [path]
    found = set()
    for match in [path] if is_folder else glob.glob(path, recursive=True):
        if not os.path.isdir(match):
            found.add(match)
        else:
            below = sorted(_below(match, ()))
            if not plain:
                _refuse_mixture(match, below)
            found.update(below)
    if not found:
        what = "a folder with no files" if is_folder else "no file, and no file matches it"
        raise ValueError(f"{path} is {what}")
    return sorted(found)


def _below(folder: str, around: tuple[str, ...]) -> Iterator[str]:
    """The files below a folder. `around` has the folders that hold it, to stop a loop of links."""
    if (real := os.path.realpath(folder)) in around:
        return
    for name in os.listdir(folder):
        if not name.startswith("."):
            path = os.path.join(folder, name)
            yield from _below(path, (*around, real)) if os.path.isdir(path) else [path]


def _refuse_mixture(folder: str, paths: list[str]) -> None:
    """Refuse a data set's folder whose README, say, would be taken for some of its documents."""
    others = [path for path in paths if not names_records(path)]
    if not 0 < len(others) < len(paths):
        return
    if os.path.exists(os.path.join(folder, CONFIG_FILE)):
        raise ValueError(f"{folder} seems to hold a model or an index, not text")
    endings = sorted({x[-len("".join(suffixes(x))) :] for x in paths if names_records(x)})
    patterns = (os.path.join(glob.escape(folder), "**", "*" + ending) for ending in endings)
    raise ValueError(
        f"{folder} holds records, but also other files, such as {others[0]}. To read only the "
        f"records, give {' '.join(map(shlex.quote, patterns))}, with the quotes"
    )
