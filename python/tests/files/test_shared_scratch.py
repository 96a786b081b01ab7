"""Workers may run as another user, so the folders that they write in follow the umask."""

import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tinyllm.files.outputs import writing
from tinyllm.text import Corpus, TextLM
from tinyllm.text.converting import compile_model, export_model
from tinyllm.text.filter import Rules, filter_corpus
from tinyllm.text.merging import merge
from tinyllm.text.training import train_to_directory
from tinyllm.text.vocabulary import Words

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs modes")


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def scratch_modes():
    return {mode(folder) for folder in Path().rglob(".tinyllm-*")}


class Watching(ThreadPoolExecutor):
    """It notes the modes of the scratch folders whenever it is given a task."""

    def __init__(self):
        super().__init__(1)
        self.modes = set()

    def submit(self, *task):
        self.modes |= scratch_modes()
        future = super().submit(*task)
        future.exception()  # a task's own folders are gone before the next look
        return future


@pytest.fixture(autouse=True)
def group_umask(write):
    before = os.umask(0o007)
    TextLM.train(Corpus(write("a.txt", ["a b"])), 2).save("m")
    yield
    os.umask(before)


JOBS = {
    "filter": lambda **how: filter_corpus("m", Corpus("a.txt"), "out", Rules(), **how),
    "train": lambda **how: train_to_directory(Corpus("a.txt"), "out", 2, Words(), **how),
    "merge": lambda **how: merge(["m", "m"], "out", **how),
    "compile": lambda **how: compile_model("m", "out", **how),
    "export": lambda **how: export_model("m", "out", **how),
}


@pytest.mark.parametrize("job", JOBS)
def test_with_workers_scratch_folders_follow_the_umask(job):
    with Watching() as executor:
        JOBS[job](executor=executor)
    # An export is joined by this process alone, in a folder that stays private.
    assert executor.modes == ({0o770, 0o700} if job == "export" else {0o770})


@pytest.mark.parametrize("job", JOBS)
def test_without_workers_they_are_private(job, monkeypatch):
    modes, replace = set(), os.replace

    def watching(source, target):
        modes.update(scratch_modes())
        replace(source, target)

    monkeypatch.setattr(os, "replace", watching)
    JOBS[job]()
    assert modes == {0o700}


def test_an_output_keeps_its_mode_though_another_user_wrote_the_new_file(monkeypatch, write):
    copymode, refused = shutil.copymode, set()

    def only_of_a_copy(old, new):
        """The first file under each name is the worker's, whose mode only it may change."""
        if Path(new).name in ("new", *os.listdir("m")):
            refused.add(new)
            raise PermissionError
        copymode(old, new)

    outputs = [write("out", "old"), "m/model.safetensors"]
    for path in outputs:
        os.chmod(path, 0o600)
    monkeypatch.setattr(shutil, "copymode", only_of_a_copy)
    with writing("out") as file:
        file.write(b"new")
    TextLM.train(["c"], 2).save("m")
    assert refused
    assert list(map(mode, outputs)) == [0o600, 0o600]
    assert (Path("out").read_text(), TextLM.load("m").words[2:]) == ("new", ("c",))
