"""Replace several files of a folder as one, despite other processes, failures and kills.

`names` lists the files that belong together. The first is the key: it leaves first and arrives
last, so a mixture never has one. The new files wait in SWAP, and the old ones move to SWAP/leaving,
which becomes SWAP/left once they are all there. A swap is over when the key has left SWAP. Until
then it can be undone, by whoever next takes the lock.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tinyllm.files.outputs import copy_mode

SWAP = ".tinyllm-swap"


@contextmanager
def settled(folder: Path, names: Sequence[str]) -> Iterator[None]:
    """Lock the folder for the block, and undo any unfinished swap, so that it holds one set."""
    with ExitStack() as stack:
        # Windows and some network file systems have no such lock. Checksums still catch a mixture.
        with suppress(ImportError, OSError):
            import fcntl

            handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, handle)
            fcntl.flock(handle, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, handle, fcntl.LOCK_UN)  # a forked child may hold a copy
        _settle(folder, names)
        yield


def swap(staging: Path, folder: Path, names: Sequence[str]) -> None:
    """Replace the files of `folder` with those of `staging`. The folder must be `settled`."""
    old = [name for name in names if (folder / name).is_file()]
    new = [name for name in names if (staging / name).is_file()]
    if old:
        for name in new:
            copy_mode(folder / (name if name in old else old[0]), staging / name)
    (staging / "leaving").mkdir()
    pending = folder / SWAP
    try:
        os.replace(staging, pending)
        for name in old:
            os.replace(folder / name, pending / "leaving" / name)
        os.replace(pending / "leaving", pending / "left")
        for name in reversed(new):
            os.replace(pending / name, folder / name)
    finally:
        _settle(folder, names)


def _settle(folder: Path, names: Sequence[str]) -> None:
    """Undo a swap that is not over, and clear up. It may itself be killed and run again."""
    pending = folder / SWAP
    if (pending / names[0]).exists():
        if (pending / "left").exists():
            for name in names:
                (folder / name).unlink(missing_ok=True)
            os.replace(pending / "left", pending / "leaving")
        for name in reversed(names):
            if os.path.lexists(pending / "leaving" / name):
                os.replace(pending / "leaving" / name, folder / name)
        (pending / names[0]).unlink()
    shutil.rmtree(pending, ignore_errors=True)
