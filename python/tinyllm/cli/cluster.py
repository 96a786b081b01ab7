"""The Dask client behind `--scheduler`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from tinyllm.extras import require

if TYPE_CHECKING:
    from concurrent.futures import Executor


@contextmanager
def dask_executor(address: str | None) -> Iterator[Executor | None]:
    """The workers of a running Dask scheduler, which retries the tasks of any that die."""
    if address is None:
        yield None
        return
    from concurrent.futures import CancelledError

    distributed = require("distributed")
    with distributed.Client(address, set_as_default=False) as client:
        try:
            yield client.get_executor(pure=False)
        except (distributed.KilledWorker, CancelledError) as error:
            raise OSError(f"the cluster at {address} gave up on a task: {error}") from None
