"""What a job on a real cluster, on loopback, leaves on the disk and sends to stdout."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

from tinyllm.cli.cluster import dask_executor

# Run in the worker: the bad file is read only once the good one's task is under way, and slow.
SLOW_GOOD_FILE = """
import sys, threading, time

under_way = threading.Event()

def on_open(event, arguments):
    if event == "open" and str(arguments[0]).endswith("good.jsonl") and not under_way.is_set():
        under_way.set()
        time.sleep(0.5)
    elif event == "open" and str(arguments[0]).endswith("bad.jsonl"):
        under_way.wait(5)

sys.addaudithook(on_open)
"""


@pytest.fixture(scope="module")
def cluster():
    with (
        LocalCluster(
            n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None
        ) as local,
        Client(local) as client,
    ):
        yield client


@pytest.mark.parametrize(
    "command", ["lm train ngram --n 2 --train", "lm filter --model m --buckets --data"]
)
def test_a_job_that_fails_while_other_tasks_run_leaves_nothing(
    command, cluster, prose, tinyllm, write
):
    tinyllm.train(write("good.jsonl", [json.dumps({"text": line}) for line in prose]))
    write("bad.jsonl", ["{broken"])
    cluster.run(exec, SLOW_GOOD_FILE, {})
    address = cluster.scheduler.address
    assert "line 1" in tinyllm.fails(
        f"{command} bad.jsonl good.jsonl --out out/ --scheduler {address}"
    )
    while any(cluster.run(lambda dask_worker: len(dask_worker.active_threads)).values()):
        time.sleep(0.01)
    assert [*Path().rglob(".tinyllm-*"), *Path().glob("out/*")] == []


@pytest.mark.skipif(os.name != "posix", reason="needs /dev/stdout")
@pytest.mark.skipif("MUTANT_UNDER_TEST" in os.environ, reason="a subprocess sees no mutant")
@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
def test_documents_reach_the_callers_stdout(name, cluster, prose, tinyllm, write):
    log = Path(write("worker.log", "")).absolute()
    cluster.run(lambda: os.dup2(os.open(log, os.O_WRONLY), 1))
    tinyllm.train(write("a.txt", prose[:12]))
    command = f"lm filter --model m --data a.txt {write('b.txt', prose[12:])} --buckets --out"
    summary = tinyllm(f"{command} expected")
    arguments = f"-m tinyllm {command} {name} --scheduler {cluster.scheduler.address}".split()
    done = subprocess.run([sys.executable, *arguments], capture_output=True)
    assert (done.returncode, done.stdout) == (0, Path("expected").read_bytes())
    assert json.loads(done.stderr.splitlines()[-1]) == summary | {"out": name}
    assert log.read_bytes() == b""


def test_a_cluster_with_no_worker_says_what_it_waits_for(cluster, capsys):
    with dask_executor(cluster.scheduler.address):
        assert capsys.readouterr().err == ""
    how = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    with (
        LocalCluster(n_workers=0, protocol="tcp", **how) as empty,
        dask_executor(empty.scheduler_address) as executor,
    ):
        assert f"waiting for a worker to join {empty.scheduler_address}" in capsys.readouterr().err
        task = executor.submit(abs, -1)
        empty.scale(1)
        assert task.result() == 1
