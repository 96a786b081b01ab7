import runpy
import subprocess
from pathlib import Path
from pydoc_data.topics import topics

import pytest


@pytest.fixture
def train(in_a_scratch_folder):
    """Lines of Python's reference manual, which are also in train.txt."""
    lines = "\n".join(topics.values()).split("\n")[:3000]
    Path("train.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return lines


@pytest.fixture
def kenlm_program(course):
    """Run one of KenLM's programs, which the benchmark's recipe builds, and return its output."""
    built = runpy.run_path(course.parent / "python/benchmarks/peers.py")["kenlm_program"]

    def run(command, stdin=""):
        name, *arguments = command.split()
        how = {"input": stdin, "check": True, "capture_output": True, "encoding": "utf-8"}
        return subprocess.run([built(name), *arguments], **how).stdout

    return run


@pytest.fixture
def held_out():
    return "\n".join(topics.values()).split("\n")[2950:3300]


@pytest.fixture
def typed():
    """A line with its unknown words typed as <unk>, which a `TextLM` then scores as KenLM does."""
    return lambda model, line: " ".join(w if w in model else "<unk>" for w in line.split())
