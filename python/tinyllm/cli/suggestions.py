"""Name the command or the flag that a mistyped command line was meant to have."""

from argparse import ArgumentParser, _SubParsersAction
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

Words = tuple[str, ...]


def commands_of(
    parser: ArgumentParser, words: Words = ()
) -> Iterator[tuple[Words, ArgumentParser]]:
    """Every command that can be run, by its words after `tinyllm`, with its parser."""
    groups = [action for action in parser._actions if isinstance(action, _SubParsersAction)]
    if not groups:
        yield words, parser
    for group in groups:
        for name, inner in group.choices.items():
            yield from commands_of(inner, (*words, name))


def suggestion(parser: ArgumentParser, argv: Sequence[str]) -> str | None:
    """Advice for a command line that could not be parsed, if a close command or flag exists."""
    typed = tuple(takewhile(lambda word: not word.startswith("-"), argv))
    commands = dict(commands_of(parser))
    for words, command in commands.items():
        if typed[: len(words)] == words:
            return _flag_meant(command, argv)
    by_name = {name: words for words in commands for name in words if name != "lm"}
    for word in typed:
        if name := _closest(word, by_name):
            return f"Did you mean `tinyllm {' '.join(by_name[name])}`?"
    return None


def _flag_meant(command: ArgumentParser, argv: Sequence[str]) -> str | None:
    flags = list(command._option_string_actions)
    for typed in (word.partition("=")[0] for word in argv if word.startswith("--")):
        is_known = any(flag.startswith(typed) for flag in flags)  # argparse takes abbreviations
        if not is_known and (flag := _closest(typed, flags)):
            return f"There is no {typed}. Did you mean {flag}?"
    return None


def _closest(typed: str, names: Iterable[str]) -> str | None:
    from difflib import get_close_matches  # slow to import, and only a mistake needs it

    return next(iter(get_close_matches(typed, names, n=1, cutoff=0.75)), None)
