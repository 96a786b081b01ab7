"""On a real cluster of two worker processes, on loopback."""

import json
import os
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

from tinyllm.cli.main import main

# Run in each worker: the first that is about to finish a file is killed, as in a crash.
DIE_ONCE = """
import contextlib, os

def replace_or_die(source, target, replace=os.replace):
    with contextlib.suppress(FileExistsError):
        os.mkdir(marker)
        os.kill(os.getpid(), 9)
    replace(source, target)

os.replace = replace_or_die
"""


@pytest.fixture
def cluster():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as local,
        Client(local) as client,
    ):
        yield client


def files(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.mark.parametrize("kill", [False, True])
def test_a_cluster_gives_the_same_output(kill, cluster, train, capsys):
    os.mkdir("elsewhere")
    os.chdir("elsewhere")  # the workers stay where they were started
    names = [f"{part}.jsonl" for part in range(6)]
    for part, name in enumerate(names):
        Path(name).write_text("".join(json.dumps({"text": t}) + "\n" for t in train[part::6]))

    for command in (
        f"lm train ngram --n 4 --tokenizer words --train {' '.join(names)} --out model",
        f"lm filter --model model/ --data {' '.join(names)} --buckets --out kept",
    ):
        out = command.split()[-1]
        marker = Path(f"died in {out}").absolute()
        if kill:
            cluster.wait_for_workers(2)
            cluster.run(exec, DIE_ONCE, {"marker": str(marker)})
        assert main(f"{command}/".split()) == 0
        assert main(f"{command}2/ --scheduler {cluster.scheduler.address}".split()) == 0
        alone, shared = map(json.loads, capsys.readouterr().out.splitlines())
        assert alone == shared | {"out": f"{out}/"}
        assert files(out) == files(f"{out}2")
        assert marker.exists() == kill
