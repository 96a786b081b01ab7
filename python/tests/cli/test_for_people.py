"""What a person sees: summaries on a terminal, suggestions, and the examples in the help."""

import json
import re
import shlex
import sys

import pytest

from tinyllm.cli.parser import TRAIN, new_parser
from tinyllm.cli.suggestions import commands_of

COMMANDS = {" ".join(words): parser for words, parser in commands_of(new_parser())}


@pytest.fixture
def demo_files(prose, write):
    write("train.txt", [*prose[:20], "one of the boats"])
    write("held-out.txt", prose[20:])
    write("held-out.jsonl", [json.dumps({"text": line}) for line in prose[20:]])


@pytest.fixture
def on_a_terminal(tinyllm, monkeypatch):
    """Run a command, and return what it says before its last line, and that line."""

    def run(command):
        monkeypatch.delenv("NO_COLOR", raising=False)
        monkeypatch.setenv("TERM", "xterm")
        with monkeypatch.context() as patch:
            patch.setattr(sys.stdout, "isatty", lambda: True)
            assert tinyllm._run(shlex.split(command), b"") == 0
        *said, last = tinyllm.out.splitlines()
        return "\n".join(said), json.loads(re.fullmatch(r"\x1b\[2m(.*)\x1b\[0m", last)[1])

    return run


@pytest.mark.parametrize("name", COMMANDS)
def test_each_example_in_the_help_runs_and_speaks(name, demo_files, on_a_terminal, tinyllm):
    tinyllm(TRAIN.removeprefix("tinyllm "))
    examples = re.findall(r"^  tinyllm (.*)$", COMMANDS[name].format_help(), re.MULTILINE)
    assert examples[-1].startswith(name)
    for example in examples:
        said, result = on_a_terminal(example)
        assert said and tinyllm(shlex.split(example)) == result
    if name == "lm predict":
        assert result["top"][0]["token"] == "boats"


def test_a_terminal_gets_words_and_a_pipe_only_json(on_a_terminal, tinyllm, write):
    train = f"lm train ngram --n 2 --tokenizer words --train {write('t.txt', ['a b'])} --out m"
    assert on_a_terminal(train)[0] == (
        "Trained a 2-gram of words (--tokenizer words) on 3 tokens.\n"
        "Wrote 6 grams, with a vocabulary of 4, to m"
    )
    tinyllm(train)
    assert tinyllm.lines == []
    # Each of the three tokens has p = 1/2 + 1/2 * 7/24.
    said, _ = on_a_terminal("eval --model m --data t.txt")
    assert said == f"Perplexity {48 / 31:.2f} per word, over 3 tokens. Lower is better."
    assert on_a_terminal("generate --model m --prompt a --greedy")[0] == "a b"


def test_generated_text_keeps_its_lines_but_cannot_steer_the_terminal(
    on_a_terminal, tinyllm, write
):
    tinyllm.train(write("t.txt", "x\x1b[2Jy\nz"))
    said, _ = on_a_terminal("generate --model m --prompt x --greedy --max-tokens 7")
    assert said == "x\\x1b[2Jy\nz"


def test_no_color_is_heeded(tinyllm, write, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    tinyllm.train(write("t.txt", "a"))
    assert "\x1b" not in tinyllm.out and tinyllm.lines[0].startswith("Trained a 3-gram of bytes")


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("lm train --n 3 --train t --out m", "Did you mean `tinyllm lm train ngram`?"),
        ("train", "Did you mean `tinyllm lm train ngram`?"),
        ("lm eval --model m", "Did you mean `tinyllm eval`?"),
        ("lm genrate", "Did you mean `tinyllm generate`?"),
        ("score --model m", "Did you mean `tinyllm lm score`?"),
        ("lm train ngram --n 3 --train t --out m --tokeniser words", "Did you mean --tokenizer?"),
        ("eval --modle=m --data t", "There is no --modle. Did you mean --model?"),
    ],
)
def test_a_mistyped_command_or_flag_is_named(typed, advice, tinyllm):
    assert tinyllm.fails(typed, status=2).endswith(advice + "\n")


@pytest.mark.parametrize("typed", ["lm", "zebra", "eval --mod m", "eval --model m --data t --xyz"])
def test_nothing_is_suggested_without_a_close_match(typed, tinyllm):
    assert "Did you mean" not in tinyllm.fails(typed, status=2)
