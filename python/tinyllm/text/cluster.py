"""What counting and filtering need to run on an executor, whose workers see the same storage."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from tinyllm.extras import require
from tinyllm.io.files import StrPath
from tinyllm.text.model import TextLM

if TYPE_CHECKING:
    from concurrent.futures import Executor

Opener = Callable[[], TextLM]

_opening = threading.Lock()


@contextmanager
def dask_executor(address: str | None) -> Iterator[Executor | None]:
    """The workers of a running Dask scheduler, which retries the tasks of any that die."""
    if address is None:
        yield None
        return
    from concurrent.futures import CancelledError

    distributed = require("distributed", "cluster")
    with distributed.Client(address, set_as_default=False) as client:
        try:
            yield client.get_executor(pure=False)
        except (distributed.KilledWorker, CancelledError) as error:
            raise OSError(f"the cluster at {address} gave up on a file: {error}") from None


def local_model(model: TextLM | StrPath) -> Opener:
    opened = model if isinstance(model, TextLM) else TextLM.load(model)
    return lambda: opened


def shared_model(model: TextLM | StrPath) -> Opener:
    """Opens the model once in each worker process, however many tasks and threads that runs."""
    if isinstance(model, TextLM):
        raise ValueError("workers open the model themselves: save it, and pass its path")
    return partial(_open_once, os.path.abspath(model), os.urandom(8))


def _open_once(path: str, job: bytes) -> TextLM:
    with _opening:
        return _open(path, job)


@lru_cache(maxsize=1)
def _open(path: str, job: bytes) -> TextLM:
    """`job` is only for the cache: a later job may find another model at the same path."""
    return TextLM.load(path)
