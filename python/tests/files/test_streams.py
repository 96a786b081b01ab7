"""Standard output as an output file, and a terminal that hangs up."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tinyllm.text import Corpus, TextLM
from tinyllm.text.filter import Rules, filter_corpus

pytestmark = [
    pytest.mark.skipif(os.name != "posix", reason="needs /dev/stdout and signals"),
    pytest.mark.skipif("MUTANT_UNDER_TEST" in os.environ, reason="a subprocess sees no mutant"),
]
TINYLLM = [sys.executable, "-m", "tinyllm"]
WRITERS = {
    "kept": "lm filter --model m --data a.txt --buckets --out",
    "rejected": "lm filter --model m --data a.txt --max-ppl 1 --out none --rejected",
    "export": "lm export --model m --out",
    "generate": "generate --model m --out",
}


@pytest.fixture(autouse=True)
def model(in_a_scratch_folder, prose, write):
    model = TextLM.train(Corpus(write("a.txt", prose)), 2)
    model.save("m")
    return model


def run(command, stdout=subprocess.PIPE):
    return subprocess.run([*TINYLLM, *command.split()], stdout=stdout, stderr=subprocess.PIPE)


@pytest.mark.parametrize("name", ["-", "/dev/stdout"])
@pytest.mark.parametrize("writer", WRITERS)
def test_a_pipe_gets_only_the_output_and_stderr_the_summary(writer, name, tinyllm):
    summary = tinyllm(f"{WRITERS[writer]} expected")
    before = set(os.listdir())
    done = run(f"{WRITERS[writer]} {name}")
    assert (done.returncode, done.stdout) == (0, Path("expected").read_bytes())
    assert json.loads(done.stderr) | {"out": None} == summary | {"out": None}
    assert set(os.listdir()) == before


@pytest.mark.parametrize("writer", ["kept", "export"])
def test_a_redirected_stdout_is_appended_to(writer, tinyllm, write):
    tinyllm(f"{WRITERS[writer]} expected")
    write("log.txt", "earlier\n")
    before = set(os.listdir())
    with open("log.txt", "ab") as log:
        for name in "/dev/stdout", "/dev/fd/1", "-":
            assert run(f"{WRITERS[writer]} {name}", log).returncode == 0
            assert set(os.listdir()) == before
    assert Path("log.txt").read_bytes() == b"earlier\n" + Path("expected").read_bytes() * 3


def test_a_dash_is_stdout_in_python_too(model, capfd):
    for out in "expected", "-":
        model.export(out)
    assert capfd.readouterr().out == Path("expected").read_text()
    for out in "expected", "-":
        filter_corpus(model, Corpus("a.txt"), out, Rules(buckets=True))
    assert capfd.readouterr().out == Path("expected").read_text()
    assert not Path("-").exists()


@pytest.mark.parametrize(
    "command", ["lm train ngram --n 2 --train a.txt", "lm compile --model m", "lm merge m m"]
)
def test_a_model_directory_cannot_go_to_stdout(command):
    done = run(f"{command} --out -")
    assert (done.returncode in (1, 2), done.stdout) == (True, b"")
    assert b"Traceback" not in done.stderr
    assert sorted(os.listdir()) == ["a.txt", "m"]


def hung_up(command, disposition):
    """The exit code and stderr of a command that gets SIGHUP while it reads its input."""
    with subprocess.Popen(
        [*TINYLLM, *command.split()],
        preexec_fn=lambda: signal.signal(signal.SIGHUP, disposition),
        **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
    ) as process:
        process.stdin.write(b"some more text\n" * 100_000)  # returns only once it is being read
        process.send_signal(signal.SIGHUP)
        stderr = process.communicate()[1]
    return process.returncode, stderr


@pytest.mark.parametrize(
    "command",
    ["lm train ngram --n 2 --train - --out m", "lm filter --model m --data - --buckets --out kept"],
)
def test_a_hangup_leaves_nothing_behind(command):
    def everything():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    before = everything()
    assert hung_up(command, signal.SIG_DFL) == (130, b"tinyllm: interrupted\n")
    assert everything() == before


def test_a_hangup_stays_ignored_under_nohup():
    assert hung_up("lm train ngram --n 2 --train - --out new", signal.SIG_IGN) == (0, b"")
    assert TextLM.load("new").generate("x", 1, temperature=0) == "t"
