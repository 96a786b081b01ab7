"""The kinds of value that flags take, and the flags that several commands share."""

import math
import re
from argparse import (
    Action,
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    Namespace,
)
from collections.abc import Callable
from typing import Any

from tinyllm.common.memory import parse_size


def number(kind: type, low: float, high: float = math.inf) -> Callable[[str], Any]:
    """A parser of numbers of this kind, within these limits."""

    def parse_number(text: str) -> Any:
        try:
            if low <= (value := kind(text)) <= high and value < math.inf:
                return value
        except ValueError:
            pass
        what = "an integer" if kind is int else "a number"
        limits = f"from {low} to {high}" if high < math.inf else f"of at least {low}"
        raise ArgumentTypeError(f"{text!r} is not {what} {limits}")

    return parse_number


def positive(text: str, high: float = math.inf) -> float:
    if (value := float(number(float, 0, high)(text))) == 0:
        raise ArgumentTypeError(f"{text!r} is not above 0")
    return value


def share(text: str) -> float:
    return positive(text, 1)


def percentage(text: str) -> float:
    try:
        return share(str(float(text[:-1]) / 100) if text.endswith("%") else text)
    except ArgumentTypeError, ValueError:
        raise ArgumentTypeError(f"{text!r} is no share such as 10% or 0.1") from None


def discount(text: str) -> str | float:
    try:
        return text if text == "modified" else share(text)
    except ArgumentTypeError:
        raise ArgumentTypeError(f"{text!r} is neither 'modified' nor in (0, 1]") from None


def count_limit(text: str) -> int:
    if 0 < number(float, 0)(text) < 1:
        raise ArgumentTypeError(
            f"it takes counts, such as 0 1 1. For a threshold, pass --prune-entropy {text} to "
            f"lm export or lm compile"
        )
    return int(number(int, 0)(text))


def size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def prompt(text: str) -> str:
    """Text from the command line. Under an ASCII locale, Python gives its bytes as surrogates."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


order = number(int, 1, 64)


class Once(Action):
    """Store a value. By default argparse would let a second one replace it without a word."""

    def __call__(
        self, parser: ArgumentParser, args: Namespace, values: Any, flag: str | None = None
    ) -> None:
        given = vars(args).setdefault("given", set())
        if self.dest in given:
            parser.error(f"{flag} is given twice")
        given.add(self.dest)
        setattr(args, self.dest, values)


def with_flags(message: str) -> str:
    """An error of the library, with flags in place of Python's arguments such as `verify=False`."""

    def flag(found: re.Match[str]) -> str:
        name, value = found[1].replace("_", "-"), found[2].strip('"')
        if value == "False":
            return f"--no-{name}"
        return f"--{name}" if value in ("", "True") else f"--{name} {value}"

    return re.sub(r'`([a-z_]+)=(|True|False|"\w+")`', flag, message)


def add_model(parser: ArgumentParser) -> None:
    what = "a model directory, a .safetensors file, ARPA, or a KenLM binary"
    parser.add_argument("--model", required=True, metavar="M", help=what)
    add_opening(parser)


def add_opening(parser: ArgumentParser) -> None:
    what = "for a file that lacks one: a name, a tokenizer.json or .model, or a model directory"
    parser.add_argument("--tokenizer", metavar="T", help=what)
    parser.add_argument(
        "--lowercase", action="store_true", help="for such a file: lower-case the text"
    )
    parser.add_argument(
        "--strip-punctuation", action="store_true", help="for such a file: delete it"
    )
    add_verify(parser)


def add_verify(parser: ArgumentParser) -> None:
    what = "check the files against their checksums first (the default)"
    parser.add_argument("--verify", action=BooleanOptionalAction, default=True, help=what)


def add_files(parser: ArgumentParser, *flags: str) -> None:
    what = "text, JSON Lines, Parquet, CSV or token files, or folders or patterns; - is stdin"
    for flag in flags:
        parser.add_argument(flag, required=True, nargs="+", action="extend", metavar="F", help=what)
    what = "read records, with the text in this field, such as meta.text; repeat it for more"
    parser.add_argument("--field", action="append", help=what)
    what = "read plain text, even if it is named or looks like records"
    parser.add_argument("--plain", action="store_true", help=what)
    parser.add_argument("--encoding", help="the files' encoding (default: UTF-8)")


def add_tokenizer(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--tokenizer",
        default="bytes",
        metavar="T",
        help="bytes (default), words, verbatim (as KenLM), letters, chars, or a file of subwords",
    )
    add("--lines", action="store_true", help="bytes, subwords: each line is a sequence")
    add("--whole-files", action="store_true", help="subwords: each plain file is a sequence")
    add("--eos", metavar="NAME", help="subwords: the end token (default: guessed)")
    add_cleaning(parser)
    add(
        "--vocab-size",
        type=number(int, 1, 1 << 26),
        metavar="V",
        help="if token files state none; or to pad that of subwords",
    )


def add_cleaning(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--lowercase", action="store_true", help="lower-case the text, now and in every query")
    add(
        "--strip-punctuation",
        action="store_true",
        help="delete punctuation, now and in every query",
    )


def add_index(parser: ArgumentParser) -> None:
    parser.add_argument("--index", required=True, metavar="DIR", help="as lm index wrote it")
    add_verify(parser)


def add_id_field(parser: ArgumentParser) -> None:
    parser.add_argument("--id-field", metavar="NAME", help='copy this field of a record, as "id"')


def add_memory(parser: ArgumentParser) -> None:
    what = "such as 1G (default: half of the machine)"
    parser.add_argument("--memory", type=size, metavar="SIZE", help=what)


def add_budget(parser: ArgumentParser) -> None:
    add_memory(parser)
    parser.add_argument(
        "--temp-dir", metavar="D", help="for temporary files (default: beside the output)"
    )
    add_scheduler(parser)


def add_scheduler(parser: ArgumentParser) -> None:
    what = "share the work among the workers of this Dask scheduler"
    parser.add_argument("--scheduler", metavar="ADDRESS", help=what)


def add_limits(parser: ArgumentParser) -> None:
    add, count = parser.add_argument, number(int, 1)
    add("--vocab", metavar="F", help="know only the first word of each line; others are <unk>")
    add("--max-vocab", type=count, metavar="N", help="know only the N most frequent words")
    add("--min-count", type=count, metavar="N", help="know only words seen at least N times")


def add_tune(parser: Any, what: str) -> None:
    parser.add_argument("--tune", nargs="+", action="extend", metavar="DEV", help=what)


def add_prune(parser: Any) -> None:
    what = "drop k-grams seen at most as often as the k-th number; the last repeats"
    parser.add_argument("--prune", nargs="+", type=count_limit, metavar="COUNT", help=what)


def add_refining(parser: ArgumentParser) -> None:
    add_tune(parser, "choose the discounts that suit this held-out text best")
    add_files(parser)
    rules = parser.add_mutually_exclusive_group()
    add_prune(rules)
    add = rules.add_argument
    what = "drop grams that change the perplexity by a share below T, as SRILM's -prune does"
    add("--prune-entropy", type=share, metavar="T", help=what)
    what = "keep the N grams that matter most, as an ARPA header counts them"
    add("--max-grams", type=number(int, 1), metavar="N", help=what)
