"""Work on blocks of an array, on several cores.

numpy releases the GIL, so threads are enough. Results come back in order and no block depends on
another, so no number depends on how many threads there are.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import chain, islice
from typing import TYPE_CHECKING

from tinyllm.common import machine

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future


# A block is large enough to hide the cost of a numpy call, and small enough to stay in the cache.
BLOCK = 1 << 16

_cap: ContextVar[int | None] = ContextVar("thread cap", default=None)


@contextmanager
def max_threads(count: int | None) -> Iterator[None]:
    """Use at most `count` worker threads inside the `with` statement. None means every core."""
    if count is not None and count < 1:
        raise ValueError(f"the number of threads must be at least 1, but it is {count}")
    token = _cap.set(count)
    try:
        yield
    finally:
        _cap.reset(token)


def thread_count() -> int:
    cores = machine.cores()
    return min(cores, _cap.get() or cores)


def spans(start: int, stop: int, size: int | None = None) -> list[slice]:
    """Slices that cut the range from `start` to `stop` into blocks of `size`, or of BLOCK."""
    size = size or BLOCK
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]


def pmap[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Like `map`, on the thread pool. It reads only a few items ahead of its consumer."""
    items = iter(items)
    head = deque(islice(items, 2))
    threads = thread_count() if len(head) > 1 else 1
    # Popping lets go of the first two items as soon as they have been used.
    items = chain((head.popleft() for _ in range(len(head))), items)
    if threads == 1:
        yield from map(function, items)
        return
    pool = _pool(os.getpid(), threads)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except Exception:
        for task in pending:  # so that none is still writing while the caller cleans up
            if not task.cancel():
                task.exception()
        raise


def started[R](function: Callable[[], R]) -> Callable[[], R]:
    """Begin the work on another core, if there is one. Returns a function that gives its result."""
    threads = thread_count()
    return function if threads == 1 else _pool(os.getpid(), threads).submit(function).result


def for_each[T](function: Callable[[T], object], items: Iterable[T]) -> None:
    """Call `function` on every item, on the thread pool, and wait until all are done."""
    deque(pmap(function, items), maxlen=0)


@cache
def _pool(process: int, threads: int) -> Executor:
    """The pool that all stages share. `process` is there so that a forked process gets its own."""
    from concurrent.futures import ThreadPoolExecutor  # slow to import; small jobs never need it

    # A worker that waited on its own pool could deadlock, so nested maps run inline.
    return ThreadPoolExecutor(threads, initializer=_cap.set, initargs=(1,))
