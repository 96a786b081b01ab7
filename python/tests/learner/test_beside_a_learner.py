"""The installed package beside a learner's tree, each case in an interpreter of its own."""

import json
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tinyllm.lm import ngram

TREE = Path(__file__).with_name("tree")
GRADED = Path(__file__).parents[1] / "l2-1-ngram"

pytestmark = pytest.mark.skipif("MUTANT_UNDER_TEST" in os.environ, reason="it sees no mutant")


def python(*arguments, trees):
    env = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, trees))}
    return subprocess.run(
        [sys.executable, "-B", *arguments], env=env, capture_output=True, text=True
    )


def graded_tests(*trees):
    return python("-m", "pytest", "-q", "-pno:cacheprovider", "--noconftest", GRADED, trees=trees)


@pytest.fixture
def alone():
    """The module's two files and three neighbours. The `__init__.py` hides what is installed."""
    for name in "prob/mle.py", "info/ppl.py", "io/safetensors.py":
        Path("alone/tinyllm", name).parent.mkdir(parents=True)
        shutil.copy(TREE / "tinyllm" / name, Path("alone/tinyllm", name))
    Path("alone/tinyllm/lm").mkdir()
    for name in "ngram.py", "kneser_ney.py":
        shutil.copy(Path(ngram.__file__).with_name(name), "alone/tinyllm/lm")
    Path("alone/tinyllm/__init__.py").touch()
    return "alone"


@pytest.fixture
def stubbed():
    """A learner who has only just started on ngram.py."""
    Path("stubbed/tinyllm/lm").mkdir(parents=True)
    Path("stubbed/tinyllm/lm/ngram.py").write_text("FALLBACK_DISCOUNTS = ()\nclass NGramLM: ...\n")
    return "stubbed"


def test_the_two_files_pass_the_graded_tests_alone(alone):
    loaded = "import sys, tinyllm.lm.ngram; print(*[m for m in sys.modules if m.count('.') > 1])"
    ours = {
        name for name in python("-c", loaded, trees=[alone]).stdout.split() if "tinyllm" in name
    }
    names = "lm.ngram lm.kneser_ney prob.mle info.ppl io.safetensors".split()
    assert ours == {f"tinyllm.{name}" for name in names}
    done = graded_tests(alone)
    assert done.returncode == 0, done.stdout


def test_alone_the_extras_say_what_they_need(alone):
    code = "from tinyllm.lm.ngram import *; m = NGramLM(1); m.fit([[0]]); m.explain([], 0)"
    assert "needs the whole tinyllm-ngram package" in python("-c", code, trees=[alone]).stderr


def test_a_learners_own_ngram_comes_first_and_is_the_one_graded(stubbed):
    done = graded_tests(stubbed)
    assert done.returncode == 1
    assert " failed" in done.stdout.splitlines()[-1]
    assert " passed" not in done.stdout.splitlines()[-1]


def test_the_text_tools_say_when_ngram_is_not_ours(stubbed):
    command = python("-m", "tinyllm", "lm", "info", "--model", "m", trees=[stubbed])
    assert (command.returncode, command.stderr.count("\n")) == (1, 1)
    for said in command.stderr, python("-c", "import tinyllm.text", trees=[stubbed]).stderr:
        assert "need its own lm/ngram.py" in said
        assert os.path.abspath("stubbed/tinyllm/lm/ngram.py") in said
    assert python("-c", "import tinyllm.infer.spec", trees=[stubbed]).returncode == 0


def test_with_a_learners_neighbours_every_module_of_ours_imports():
    root = Path(ngram.__file__).parents[1]
    paths = [path.relative_to(root).with_suffix("") for path in root.rglob("[a-z]*.py")]
    imports = "".join(f"import tinyllm.{'.'.join(path.parts)}\n" for path in paths)
    done = python("-c", imports + "print(tinyllm.prob.mle.__file__)", trees=[TREE])
    assert (done.stderr, done.stdout) == ("", f"{TREE / 'tinyllm/prob/mle.py'}\n")


CALLERS = """
import json, math, numpy as np
from tinyllm.lm import ngram

notebook = ngram.NGramLM(2, 0.5)
notebook.fit([[0, 1, 2], [0, 1, 0, 1], [2, 0, 1, 2]])
trained = ngram.NGramLM(4, vocab_size=256)
trained.fit([np.memmap("train.bin", "uint16", "r", 1024)])
trained.save("model.safetensors")
zoo = ngram.NGramLM.load("model.safetensors")
ids = np.memmap("val.bin", "uint16", "r", 1024)
bpb = zoo.nll(ids).sum() / math.log(2) / len(ids)
print(json.dumps([ngram.accelerator is not None, notebook.prob([1], 2), zoo.vocab_size, bpb]))
"""


@pytest.mark.parametrize("beside", ["nothing", "neighbours", "alone"])
def test_a_notebook_and_the_zoo(beside, alone, prose, write_tokens, exact):
    train, val = ("\n".join(lines).encode() for lines in (prose[:20], prose[20:]))
    write_tokens("train.bin", train, 256)
    write_tokens("val.bin", val, 256)
    trees = {"nothing": [], "neighbours": [TREE], "alone": [alone]}[beside]
    bpb = math.log2(exact([list(train)], 4, "modified", 256).perplexity(list(val)))
    expected = [beside != "alone", pytest.approx(11 / 18, abs=1e-15), 256]
    done = python("-c", CALLERS, trees=trees)
    assert json.loads(done.stdout) == [*expected, pytest.approx(bpb, rel=1e-12, abs=0)]


def test_the_graded_tests_run_both_in_dicts_and_in_arrays():
    listed = python("-m", "pytest", "--co", "-q", "-pno:cacheprovider", GRADED, trees=[]).stdout
    assert listed.count("[dicts") == listed.count("[accelerator") == listed.count("::") / 2 > 0
