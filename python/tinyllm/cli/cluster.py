"""The Dask client behind `--scheduler`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from tinyllm.common.extras import require

if TYPE_CHECKING:
    from concurrent.futures import Executor

M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3  # as in malloc.h


@contextmanager
def dask_executor(address: str | None) -> Iterator[Executor | None]:
    """An executor on the workers of a running Dask scheduler, or None without an address."""
    if address is None:
        yield None
        return
    from concurrent.futures import CancelledError

    distributed = require("distributed")
    with distributed.Client(address, set_as_default=False) as client:
        # The job goes on regardless: an adaptive cluster starts workers only once it has tasks.
        if not client.nthreads():
            print(f"tinyllm: waiting for a worker to join {address}", file=sys.stderr)
        client.run(_reuse_freed_memory, True, on_error="ignore")
        try:
            yield client.get_executor(pure=False)
        except (distributed.KilledWorker, CancelledError) as error:
            raise OSError(f"the cluster at {address} gave up on a task: {error}") from None
        finally:
            with suppress(OSError):  # the cluster may be gone
                client.run(_reuse_freed_memory, False, on_error="ignore")


def _reuse_freed_memory(reuse: bool) -> None:
    """Let a worker's malloc keep freed memory for the length of our job, or stop that again.

    Dask has glibc hand every freed array back to the system, which halves numpy's speed.
    """
    import ctypes

    if setting := os.environ.get("MALLOC_TRIM_THRESHOLD_"):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, 256 << 20 if reuse else int(setting))
        mallopt(M_TOP_PAD, 64 << 20 if reuse else 128 << 10)  # or a thread's spare heaps would go
        mallopt(M_MMAP_THRESHOLD, 32 << 20 if reuse else 128 << 10)
