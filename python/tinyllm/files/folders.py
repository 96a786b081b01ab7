"""The files that a folder or a pattern stands for."""

import glob
import os
from collections import Counter
from collections.abc import Iterator

from tinyllm.files.compression import suffixes
from tinyllm.files.file_kinds import names_records


def files_of(path: str, *, plain: bool) -> list[str]:
    """The files of a folder or a pattern, sorted and without hidden ones; or else the path itself.

    A folder may not mix records with other files, unless all are to be read as `plain` text.
    """
    if path != "-" and os.path.isdir(path):
        found = sorted(_below(path, ()))
        if not found:
            raise ValueError(f"{path} is a folder with no files in it")
        if not plain:
            _refuse_mixture(path, found)
        return found
    if os.path.lexists(path) or glob.escape(path) == path:
        return [path]
    matches = glob.glob(path, recursive=True)
    found = [file for x in matches for file in (_below(x, ()) if os.path.isdir(x) else [x])]
    if not found:
        raise ValueError(f"{path} is no file, and no file matches it as a pattern")
    return sorted(set(found))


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
    endings = Counter("".join(suffixes(path)) for path in paths if names_records(path))
    if 0 < endings.total() < len(paths):
        other = next(path for path in paths if not names_records(path))
        pattern = os.path.join(glob.escape(folder), "**", "*" + endings.most_common(1)[0][0])
        raise ValueError(
            f"{folder} holds records, but also other files, such as {other}. "
            f"To read only the records, give the pattern '{pattern}', with its quotes"
        )
