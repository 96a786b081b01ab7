"""A pytest plugin for `mutate.py`, which bounds the time that one mutant can take.

Most mutants fail a test at once, and most of the time would go to those that never do. So one that
has passed every test for PATIENCE seconds counts as a survivor. That can only lower the score.
"""

import os
import signal
import time
from collections import Counter
from collections.abc import Iterator
from itertools import chain

import pytest

PATIENCE = 1.5
ENDLESS = 20  # seconds of CPU time in one test. Without a mutant, none may need even half of that.


def is_mutant() -> bool:
    return "__mutmut_" in os.environ.get("MUTANT_UNDER_TEST", "")


def pytest_collection_modifyitems(session: pytest.Session, items: list[pytest.Function]) -> None:
    """mutmut has put the quickest first. They take turns with one case of each slower test."""
    seen, case = Counter(), {}
    for item in items:
        seen[item.function] += 1
        case[item] = seen[item.function]
    if is_mutant():
        varied = sorted(items, key=case.get)
        items[:] = dict.fromkeys(chain.from_iterable(zip(items, varied)))
    session.began = time.monotonic()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Function) -> Iterator[None]:
    if is_mutant() and time.monotonic() - item.session.began > PATIENCE:
        pytest.exit("it survives", returncode=0)
    signal.signal(signal.SIGPROF, lambda *_: pytest.fail("it takes too long"))
    signal.setitimer(signal.ITIMER_PROF, ENDLESS if is_mutant() else ENDLESS / 2)
    try:
        return (yield)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
