"""What reaches a pipe, a file or a terminal, whatever the system's encoding."""

import io
import sys

import pytest

from tinyllm.cli.main import main
from tinyllm.text import TextLM


class Terminal(io.BytesIO):
    def isatty(self):
        return True


@pytest.fixture
def printed(monkeypatch):
    def run(command, device, encoding):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", io.TextIOWrapper(device, encoding, newline="\n"))
            assert main(command.split()) == 0
            return device.getvalue()

    return run


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
@pytest.mark.parametrize("command", ["lm counts --n 1", "lm predict"])
def test_a_pipe_gets_utf8(command, encoding, printed):
    TextLM.train(["café猫"], 2).save("m")
    assert "café猫".encode() in printed(f"{command} --model m", io.BytesIO(), encoding)


def test_a_terminal_keeps_its_encoding(printed):
    TextLM.train(["café猫"], 2).save("m")
    assert b"caf\xe9\\u732b\t1\n" in printed("lm counts --n 1 --model m", Terminal(), "cp1252")


def test_a_words_control_characters_are_escaped_only_on_a_terminal(printed):
    TextLM.train(["é\x1b[2J"], 2).save("m")
    command = "lm counts --n 1 --model m"
    assert "é\\x1b[2J\t1\n".encode() in printed(command, Terminal(), "utf-8")
    assert "é\x1b[2J\t1\n".encode() in printed(command, io.BytesIO(), "utf-8")
