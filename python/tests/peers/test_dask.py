"""On a real cluster of two worker processes, on loopback."""

import json
import logging
import os
from pathlib import Path

import dask
import pytest
from distributed import LocalCluster

from tinyllm.cli.main import main

# Run in each worker: the first that is about to finish each kind of file is killed, as in a crash.
DIE_ONCE = """
import contextlib, os, re

def dask_setup(worker):
    def replace_or_die(source, target, replace=os.replace):
        with contextlib.suppress(FileExistsError, FileNotFoundError):
            kind = re.sub(r"[^a-z]", "", os.path.basename(target)) or "part"
            os.mkdir(os.path.join({deaths!r}, kind))
            os.kill(os.getpid(), 9)
        replace(source, target)

    os.replace = replace_or_die
"""


@pytest.fixture
def cluster():
    how = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.ERROR}
    script = DIE_ONCE.format(deaths=os.path.abspath("deaths"))
    settings = {
        "scheduler.allowed-failures": 20,
        "deploy.lost-worker-timeout": "1h",  # or a worker that is killed twice is given up for good
        "scheduler.no-workers-timeout": "60s",  # so that no test can hang
    }
    with (
        dask.config.set({f"distributed.{key}": x for key, x in settings.items()}),
        LocalCluster(n_workers=2, threads_per_worker=1, preload=[script], **how) as local,
    ):
        yield local


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("kill", [False, True])
def test_a_cluster_gives_the_same_output(kill, cluster, train, capsys, monkeypatch):
    monkeypatch.setattr("tinyllm.text.cluster_training.MIN_RANGE_BYTES", 30_000)
    monkeypatch.setattr("tinyllm.common.memory.SHARD_ROWS", 5000)
    if kill:
        os.mkdir("deaths")
    os.mkdir("elsewhere")
    os.chdir("elsewhere")  # the workers stay where they were started
    names = [f"{part}.jsonl" for part in range(3)]
    for part, name in enumerate(names):
        Path(name).write_text("".join(json.dumps({"text": t}) + "\n" for t in train[part::3]))

    for command in (
        "lm train ngram --n 3 --tokenizer words --train ../train.txt 0.jsonl --out model{}",
        "lm merge model model2 --out merged{}",
        "lm compile --model model --out exact{}",
        "lm compile --model model --prune 0 1 --quantize 8 --out small{}",
        "lm export --model model --out arpa{}/m.arpa",
        "lm train ngram --n 3 --tokenizer words --train ../train.txt --out binary{}/m.bin",
        f"lm filter --model model --data {' '.join(names)} --buckets --out kept{{}}/",
    ):
        alone, shared = (command.format(mark).split() for mark in ("", "2"))
        folders = [arguments[-1].partition("/")[0] for arguments in (alone, shared)]
        for folder in folders:
            os.mkdir(folder)
        assert main(alone) == main([*shared, "--scheduler", cluster.scheduler_address]) == 0
        results = [json.loads(line) | {"out": ""} for line in capsys.readouterr().out.splitlines()]
        assert results[0] == results[1]
        assert files(folders[0]) == files(folders[1])
    if kill:
        phases = "symbols runs sumordergrams places adjusted suffix lent p keys slots kept moved"
        phases += " text part"
        assert {*phases.split(), "modeltables"} <= set(os.listdir("../deaths"))
    assert not list(Path().rglob(".tinyllm-*"))
