"""Commands within commands, and their help."""

from __future__ import annotations

from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Callable, Sequence
from typing import Any

from tinyllm.cli.flags import Once, number


def described(summary: str, examples: Sequence[str]) -> dict[str, Any]:
    epilog = "examples:\n" + "".join(f"  {example}\n" for example in examples)
    return {
        "description": summary,
        "epilog": epilog,
        "formatter_class": RawDescriptionHelpFormatter,
    }


def group(parent: Any, name: str, summary: str, *examples: str) -> ArgumentParser:
    parser: ArgumentParser = parent.add_parser(name, **described(summary, examples))
    return parser


def add_commands(parser: ArgumentParser, groups: dict[str, list[Callable[[Any], None]]]) -> None:
    """In the help they are listed under these headings, which argparse cannot do by itself."""
    commands = parser.add_subparsers(required=True, metavar="COMMAND", help="one of those above")
    lines = [parser.description or ""]
    for heading, adders in groups.items():
        lines += ["", f"{heading}:"]
        for add in adders:
            add(commands)
            name, added = list(commands.choices.items())[-1]
            lines.append(f"  {name:10}{(added.description or '').splitlines()[0]}")
    parser.description = "\n".join(lines)


def command(parent: Any, name: str, run: str, summary: str, *examples: str) -> ArgumentParser:
    parser = group(parent, name, summary, *examples)
    parser.register("action", None, Once)
    parser.set_defaults(run=run, parser=parser)
    parser.add_argument(
        "--threads", type=number(int, 1), metavar="N", help="use at most N cores (default: all)"
    )
    return parser
