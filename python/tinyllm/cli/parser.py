"""The commands and their flags. Each names the function of `commands` that runs it."""

from __future__ import annotations

import math
import re
from argparse import (
    Action,
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    Namespace,
    RawDescriptionHelpFormatter,
)
from collections.abc import Callable, Sequence
from typing import Any

from tinyllm.memory import parse_size
from tinyllm.version import __version__

TRAIN = "tinyllm lm train ngram --n 4 --train train.txt --out model"
EVAL = "tinyllm eval --model model --data held-out.txt"


def number(kind: type, low: float, high: float = math.inf) -> Callable[[str], Any]:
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


def share(text: str) -> float:
    if (value := float(number(float, 0, 1)(text))) == 0:
        raise ArgumentTypeError(f"{text!r} is not above 0")
    return value


def discount(text: str) -> str | float:
    try:
        return text if text == "modified" else share(text)
    except ArgumentTypeError:
        raise ArgumentTypeError(f"{text!r} is neither 'modified' nor in (0, 1]") from None


def size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def prompt(text: str) -> str:
    """Under an ASCII locale, Python hands over the bytes of UTF-8 as surrogates."""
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
    """The library's errors name Python's arguments, as in `verify=False`. Make flags of them."""

    def flag(found: re.Match[str]) -> str:
        name, value = found[1].replace("_", "-"), found[2].strip('"')
        if value == "False":
            return f"--no-{name}"
        return f"--{name}" if value in ("", "True") else f"--{name} {value}"

    return re.sub(r'`([a-z_]+)=(|True|False|"\w+")`', flag, message)


def _described(summary: str, examples: Sequence[str]) -> dict[str, Any]:
    epilog = "examples:\n" + "".join(f"  {example}\n" for example in examples)
    return {
        "description": summary,
        "epilog": epilog,
        "formatter_class": RawDescriptionHelpFormatter,
    }


def _group(parent: Any, name: str, summary: str, *examples: str) -> Any:
    parser = parent.add_parser(name, help=summary, **_described(summary, examples))
    return parser.add_subparsers(required=True, metavar="COMMAND")


def _command(parent: Any, name: str, run: str, summary: str, *examples: str) -> ArgumentParser:
    parser: ArgumentParser = parent.add_parser(name, help=summary, **_described(summary, examples))
    parser.register("action", None, Once)
    parser.set_defaults(run=run, parser=parser)
    parser.add_argument(
        "--threads", type=number(int, 1), metavar="N", help="use at most N cores (default: all)"
    )
    return parser


def _model(parser: ArgumentParser) -> None:
    what = "a trained or compiled model directory, a .safetensors file, or ARPA"
    parser.add_argument("--model", required=True, metavar="M", help=what)
    what = "for a file that cannot hold its tokenizer: a tokenizer.json, or a model directory"
    parser.add_argument("--tokenizer", metavar="T", help=what)
    _verify(parser)


def _verify(parser: ArgumentParser) -> None:
    what = "check the model's files against their checksums first (the default)"
    parser.add_argument("--verify", action=BooleanOptionalAction, default=True, help=what)


def _files(parser: ArgumentParser, *flags: str) -> None:
    what = "text, JSON Lines or token files (.bin), perhaps .gz, .bz2 or .xz; - is stdin"
    for flag in flags:
        parser.add_argument(flag, required=True, nargs="+", action="extend", metavar="F", help=what)
    parser.add_argument("--field", help="read JSON Lines, with the text in this field")
    parser.add_argument("--encoding", help="the files' encoding (default: UTF-8)")


def _tokenizer(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--tokenizer",
        default="bytes",
        metavar="T",
        help="bytes (default), words, verbatim (as KenLM), chars, or a tokenizer.json",
    )
    add("--lines", action="store_true", help="bytes, tokenizer.json: each line is a sequence")
    add("--whole-files", action="store_true", help="tokenizer.json: each plain file is a sequence")
    add("--eos", metavar="NAME", help="tokenizer.json: the end token (default: guessed)")
    add("--lowercase", action="store_true", help="lower-case the text, now and when scoring")
    add("--strip-punctuation", action="store_true", help="delete punctuation, likewise")
    add(
        "--vocab-size",
        type=number(int, 1, 1 << 26),
        metavar="V",
        help="if token files state none; or to pad a tokenizer.json",
    )


def _budget(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--memory", type=size, metavar="SIZE", help="such as 1G (default: half of the machine)")
    add("--temp-dir", metavar="D", help="for sorted runs (default: beside the model)")


def _scheduler(parser: ArgumentParser) -> None:
    what = "share the files among the workers of this Dask scheduler"
    parser.add_argument("--scheduler", metavar="ADDRESS", help=what)


def _prune(parser: ArgumentParser) -> None:
    what = "drop k-grams seen at most as often as the k-th number; the last repeats"
    parser.add_argument("--prune", nargs="+", type=number(int, 0), metavar="COUNT", help=what)


def _add_train(lm: Any) -> None:
    words = "tinyllm lm train ngram --n 5 --tokenizer words --train a.txt b.jsonl.gz --out model"
    train = _group(lm, "train", "train a model", TRAIN)
    parser = _command(train, "ngram", "train", "count a Kneser-Ney n-gram model", TRAIN, words)
    add = parser.add_argument
    add("--n", required=True, type=order, help="the order, from 1 to 64")
    _files(parser, "--train")
    add("--out", required=True, metavar="DIR", help="the model directory to write")
    add("--discount", type=discount, default="modified", metavar="D", help="modified, or in (0, 1]")
    _tokenizer(parser)
    _budget(parser)
    _scheduler(parser)


def _add_eval(top: Any) -> None:
    parser = _command(top, "eval", "evaluate", "the perplexity of a whole corpus", EVAL)
    _model(parser)
    _files(parser, "--data")


def _add_score(lm: Any) -> None:
    example = "tinyllm lm score --model model --data sentences.txt --per-token"
    parser = _command(lm, "score", "score", "score each line or record", example)
    _model(parser)
    _files(parser, "--data")
    parser.add_argument("--per-token", action="store_true", help="add each token's NLL and order")


def _add_info(lm: Any) -> None:
    parser = _command(lm, "info", "info", "describe a model", "tinyllm lm info --model model")
    _model(parser)


def _add_compile(lm: Any) -> None:
    example = "tinyllm lm compile --model model --out compiled"
    parser = _command(
        lm, "compile", "compile_model", "precompute tables that open quickly", example
    )
    _model(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="the directory to write")
    what = "round values to 2 to 16 bits and pack the grams; 8 makes it about an eighth the size"
    parser.add_argument("--quantize", type=number(int, 2, 16), metavar="BITS", help=what)
    _prune(parser)


def _add_export(lm: Any) -> None:
    example = "tinyllm lm export --model model --out model.arpa.gz"
    parser = _command(lm, "export", "export", "write a model as ARPA", example)
    _model(parser)
    parser.add_argument(
        "--out", required=True, metavar="F", help="F.arpa or F.arpa.gz; - is stdout"
    )
    parser.add_argument("--ids", action="store_true", help="name the tokens by their numbers")
    _prune(parser)


def _add_merge(lm: Any) -> None:
    example = "tinyllm lm merge old-model new-text-model --out model"
    parser = _command(lm, "merge", "merge_models", "add up the counts of trained models", example)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--out", required=True, metavar="DIR", help="the model directory to write")
    _budget(parser)
    _verify(parser)


def _add_predict(lm: Any) -> None:
    example = 'tinyllm lm predict --model model --prompt "one of the" --top 5'
    parser = _command(lm, "predict", "predict", "the likeliest next tokens", example)
    _model(parser)
    parser.add_argument("--prompt", type=prompt, default="", metavar="T", help="the text so far")
    parser.add_argument("--top", type=number(int, 1), default=10, metavar="K", help="default: 10")


def _add_generate(top: Any) -> None:
    example = 'tinyllm generate --model model --prompt "Once" --max-tokens 200 --top-p 0.9'
    parser = _command(top, "generate", "generate", "continue a prompt", example)
    _model(parser)
    add, how = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("--prompt", type=prompt, default="", metavar="T", help="the text so far")
    add("--max-tokens", type=number(int, 0), default=16, metavar="N", help="default: 16")
    how("--greedy", action="store_true", help="always take the likeliest token")
    how("--temperature", type=number(float, 0), default=1.0, metavar="T", help="default: 1")
    add("--top-k", type=number(int, 1), metavar="K", help="draw from the K likeliest tokens")
    add("--top-p", type=share, default=1.0, metavar="P", help="or from the fewest that sum to P")
    add("--seed", type=number(int, 0), default=0, help="default: 0")
    add("--out", metavar="F", help="also write the last line here")


def _add_filter(lm: Any) -> None:
    start = "tinyllm lm filter --model model --data web.jsonl.gz --out"
    examples = f"{start} kept.jsonl --max-ppl 500", f"{start} labelled/ --buckets"
    parser = _command(lm, "filter", "filter_documents", "keep or label by perplexity", *examples)
    _model(parser)
    _files(parser, "--data")
    add, ppl = parser.add_argument, number(float, 0)
    add("--out", required=True, metavar="F", help="a file, - for stdout, or DIR/ for a file each")
    add("--rejected", metavar="F", help="likewise, for the rest; it also takes malformed records")
    add("--max-ppl", type=ppl, metavar="P", help="reject above this perplexity")
    add("--min-ppl", type=ppl, metavar="P", help="reject below this perplexity")
    add("--buckets", action="store_true", help="label as head, middle or tail, by thirds")
    add("--cutoffs", nargs=2, type=ppl, metavar=("A", "B"), help="label by earlier cut-offs")
    add("--max-oov", type=number(float, 0, 1), metavar="S", help="unknown words (default: 0.5)")
    add("--prefix", help="put this before the names of the fields ppl, oov and bucket")
    _scheduler(parser)


def _add_compare(lm: Any) -> None:
    example = "tinyllm lm compare --train train.txt --data held-out.txt --n 1 2 3 4"
    parser = _command(lm, "compare", "compare_estimators", "four estimators, by order", example)
    _files(parser, "--train", "--data")
    add = parser.add_argument
    add("--n", nargs="+", type=order, default=[1, 2, 3, 4], help="the orders (default: 1 2 3 4)")
    add(
        "--delta", type=number(float, 1e-100, 1e100), default=1.0, help="for add-delta (default: 1)"
    )
    add("--discount", type=share, default=0.75, metavar="D", help="the fixed one (default: 0.75)")
    _tokenizer(parser)


def parse(argv: Sequence[str] | None) -> Namespace:
    summary = "N-gram language models. The last line of every command's output is JSON."
    parser = ArgumentParser(prog="tinyllm", **_described(summary, [TRAIN, EVAL]))
    parser.add_argument("--version", action="version", version=f"tinyllm-ngram {__version__}")
    top = parser.add_subparsers(required=True, metavar="COMMAND")
    lm = _group(top, "lm", "train, inspect and use n-gram models", TRAIN)
    for add in _add_train, _add_score, _add_predict, _add_filter, _add_compare:
        add(lm)
    for add in _add_info, _add_compile, _add_export, _add_merge:
        add(lm)
    _add_eval(top)
    _add_generate(top)
    args = parser.parse_args(argv)
    if args.run == "filter_documents" and not (
        args.buckets or args.cutoffs or (args.max_ppl, args.min_ppl) != (None, None)
    ):
        args.parser.error("say what to do: --max-ppl, --min-ppl, --buckets or --cutoffs")
    return args
