import itertools
import os
import threading
import time

import pytest

from tinyllm import parallel
from tinyllm.parallel import max_threads, pmap, spans, thread_count


def test_spans():
    assert spans(1, 6, 2) == [slice(1, 3), slice(3, 5), slice(5, 6)]
    assert spans(0, parallel.BLOCK + 1)[1] == slice(parallel.BLOCK, parallel.BLOCK + 1)


def test_pmap_keeps_order_reads_little_ahead_and_nests(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1, 2}, raising=False)
    numbers = itertools.count()
    nested = pmap(lambda x: (sum(pmap(abs, [x, -x])), thread_count()), numbers)
    assert list(itertools.islice(nested, 9)) == [(2 * x, 1) for x in range(9)]
    assert next(numbers) == 9 + 3
    with pytest.raises(ZeroDivisionError):
        list(pmap(lambda x: 1 / x, [1, 0, 1]))


def test_no_task_outlives_an_error(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1}, raising=False)
    second_began, begun, ended = threading.Event(), [], []

    def task(i):
        if i == 0:
            second_began.wait(5)
            raise ValueError("the first")
        begun.append(i)
        second_began.set()
        time.sleep(0.05)
        ended.append(i)

    with pytest.raises(ValueError, match="the first"):
        list(pmap(task, range(9)))
    assert sorted(ended) == sorted(begun) != []


def test_the_cap_on_threads(monkeypatch):
    def threads_used(count):
        return set(pmap(lambda _: threading.current_thread(), range(count)))

    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    for cap, expected in (None, 4), (9, 4), (3, 3):
        with max_threads(cap):
            assert thread_count() == expected
    assert threading.current_thread() not in threads_used(2)
    with max_threads(1):
        assert threads_used(5) == {threading.current_thread()}
    assert threads_used(1) == {threading.current_thread()}
    with pytest.raises(ValueError, match="at least 1"), max_threads(0):
        pass


@pytest.mark.parametrize("cores", [1, 2])
def test_work_is_started_early_only_if_a_core_is_free(cores, monkeypatch):
    monkeypatch.setattr("tinyllm.common.machine.cores", lambda: cores)
    thread = parallel.started(threading.current_thread)()
    assert (thread is threading.current_thread()) == (cores == 1)
