"""Stop each command at every write and rename, while it replaces an earlier output."""

import errno
import io
import itertools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import pytest

from tinyllm.cli.main import main
from tinyllm.files import outputs
from tinyllm.text import PhraseIndex, TextLM

# The two texts have as many words, so that a mixture of their models would fit together.
TEXTS = {"old": ["a b c", "a b"], "new": ["c c b a"]}
COMMANDS = {
    "train": "lm train ngram --n 2 --tokenizer words --train {0}.txt --out out/model",
    "compile": "lm compile --model {0} --out out/model",
    "merge": "lm merge {0} {0} --out out/model",
    "mix": "lm mix old {0} --weights 1 2 --out out/model",
    "limit": "lm train ngram --n 2 --tokenizer words --max-vocab 2 --train {0}.txt --out out/model",
    "pieces": "lm compile --model {0} --memory 200M --out out/model",
    "rounded pieces": "lm compile --model {0} --memory 200M --quantize 8 --prune 0 --out out/model",
    "exported pieces": "lm export --model {0} --memory 200M --out out/file",
    "probing": "lm export --model {0} --out out/m.bin",
    "probing pieces": "lm export --model {0} --memory 200M --out out/m.bin",
    "one command": "lm train ngram --n 2 --tokenizer words --train {0}.txt --out out/m.bin",
    "decontaminate": "lm overlap --index i --length 2 --data {0}.txt --out out/file",
    "index": "lm index --train {0}.txt --out out/model",
    "export": "lm export --model {0} --out out/file",
    "keep": "lm filter --model old --data {0}.txt old.txt --keep 50% --out out/file",
    "filter": "lm filter --model old --data {0}.txt --buckets --out out/file",
}
posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


@pytest.fixture(params=COMMANDS)
def command(request, tinyllm, write, spilling, on_disk):
    """The command to stop. `old.out` and `new.out` hold what it may leave."""
    spilling()
    if "pieces" in request.param:
        on_disk(100)
    PhraseIndex.build(["b c"], "i")
    for name, lines in TEXTS.items():
        tinyllm.train(write(f"{name}.txt", lines) + " --tokenizer words", name, n=2)
        os.mkdir("out")
        tinyllm(COMMANDS[request.param].format(name))
        os.rename("out", f"{name}.out")
    assert contents("old.out") != contents("new.out")
    return COMMANDS[request.param].format("new").split()


def contents(folder, hidden=True):
    paths = {path.relative_to(folder).as_posix(): path for path in Path(folder).rglob("*")}
    return {
        name: path.is_file() and path.read_bytes()
        for name, path in paths.items()
        if hidden or ".tinyllm-" not in name
    }


def stopped(command, step, stop):
    """Run on the old output, and call `stop` in place of one write, sync or rename."""
    shutil.rmtree("out", ignore_errors=True)
    shutil.copytree("old.out", "out")
    steps = itertools.count()

    def guarded(function):
        return lambda *arguments: stop() if next(steps) == step else function(*arguments)

    class Writer(io.FileIO):
        write = guarded(io.FileIO.write)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(outputs, "open", Writer, raising=False)
        for owner, name in (os, "replace"), (os, "fsync"), (tempfile.SpooledTemporaryFile, "write"):
            patch.setattr(owner, name, guarded(getattr(owner, name)))
        return main(command)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "disk full"), KeyboardInterrupt()])
def test_a_failure_leaves_the_old_result(command, error, capsys):
    def fail():
        raise type(error)(*error.args)

    step = 0
    while status := stopped(command, step, fail):
        assert contents("out") == contents("old.out")
        expected = (1, "disk full\n") if error.args else (130, "interrupted\n")
        assert (status, capsys.readouterr().err.split(": ")[-1]) == expected
        step += 1
    assert step > 4
    assert contents("out") == contents("new.out")


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_leaves_the_old_result_once_it_is_opened(command):
    for step in itertools.count():
        if not (child := os.fork()):
            try:
                os._exit(stopped(command, step, lambda: os.kill(os.getpid(), signal.SIGKILL)))
            finally:
                os._exit(1)
        if not (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])):
            break
        assert status == -signal.SIGKILL
        if os.path.isdir("out/model"):
            (PhraseIndex.open if "index" in command else TextLM.load)("out/model")
        assert contents("out", hidden=False) == contents("old.out")
    assert step > 4


@posix
@pytest.mark.skipif("MUTANT_UNDER_TEST" in os.environ, reason="a subprocess sees no mutant")
def test_signals_and_closed_pipes_give_no_traceback(tinyllm, write):
    def start(command):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        arguments = [sys.executable, "-m", "tinyllm", *command.split()]
        # A shell starts background jobs with Ctrl-C ignored, and that is inherited.
        heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
        return subprocess.Popen(arguments, preexec_fn=heed, **pipes)

    before = tinyllm.train(write("a", ["a line"] * 50_000))
    for stop in signal.SIGINT, signal.SIGTERM:
        with start("lm train ngram --n 2 --train - --out m") as process:
            process.stdin.write(b"text " * 1_000_000)  # returns only once it is being counted
            process.send_signal(stop)
            assert (process.communicate()[1], process.returncode) == (
                b"tinyllm: interrupted\n",
                130,
            )
        assert tinyllm.files("m") == before
    with start("lm score --model m --data a") as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 1)
