"""The commands and their flags. Each names the function that runs it."""

import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Sequence
from typing import Any

from tinyllm.cli import flags
from tinyllm.cli.flags import Once, discount, number, order, prompt, share
from tinyllm.cli.suggestions import suggestion
from tinyllm.version import __version__

TRAIN = "tinyllm lm train ngram --n 4 --train train.txt --out model"
TRAIN_WORDS = "tinyllm lm train ngram --n 3 --tokenizer words --train train.txt --out words"
INDEX = "tinyllm lm index --train train.txt --out index"
FILES = "F.binary (also .bin, .klm) for KenLM's probing format, F.arpa[.gz], or - for stdout"
EVAL = "tinyllm eval --model model --data held-out.txt"


def _add_train(lm: Any) -> None:
    parser = group(lm, "train", "count a text, as in: lm train ngram", TRAIN)
    add_commands(parser, {"kinds of model": [_add_ngram]})


def _add_ngram(train: Any) -> None:
    parser = command(
        train,
        "ngram",
        "model_commands.train",
        "count a Kneser-Ney n-gram model",
        TRAIN,
        TRAIN_WORDS,
    )
    add = parser.add_argument
    add("--n", required=True, type=order, help="the order, from 1 to 64")
    flags.add_files(parser, "--train")
    add("--out", required=True, metavar="DIR|F", help=f"a model directory, or {FILES}")
    flags.add_prune(parser)
    add("--discount", type=discount, default="modified", metavar="D", help="modified, or in (0, 1]")
    flags.add_tokenizer(parser)
    flags.add_limits(parser)
    flags.add_budget(parser)


def _add_eval(top: Any) -> None:
    parser = command(
        top, "eval", "text_commands.evaluate", "the perplexity of a whole corpus", EVAL
    )
    flags.add_model(parser)
    flags.add_files(parser, "--data")
    what = "subwords: score each plain file as one sequence, not each line"
    parser.add_argument("--whole-files", action="store_true", help=what)


def _add_score(lm: Any) -> None:
    example = "tinyllm lm score --model model --data held-out.txt"
    parser = command(lm, "score", "text_commands.score", "score each line or record", example)
    flags.add_model(parser)
    flags.add_files(parser, "--data")
    parser.add_argument("--per-token", action="store_true", help="add each token's NLL and order")
    flags.add_id_field(parser)


def _add_info(lm: Any) -> None:
    parser = command(
        lm, "info", "model_commands.info", "describe a model", "tinyllm lm info --model model"
    )
    flags.add_model(parser)


def _add_compile(lm: Any) -> None:
    example = "tinyllm lm compile --model model --out compiled"
    parser = command(
        lm,
        "compile",
        "model_commands.compile_model",
        "precompute tables that open quickly",
        example,
    )
    flags.add_model(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="the directory to write")
    what = "round values to 2 to 16 bits and pack the grams; 8 gives a fifth to a seventh the size"
    parser.add_argument("--quantize", type=number(int, 2, 16), metavar="BITS", help=what)
    flags.add_refining(parser)
    flags.add_budget(parser)


def _add_export(lm: Any) -> None:
    examples = TRAIN_WORDS, "tinyllm lm export --model words --out words.arpa.gz"
    parser = command(
        lm, "export", "model_commands.export", "write a model as ARPA or a KenLM binary", *examples
    )
    flags.add_model(parser)
    parser.add_argument("--out", required=True, metavar="F", help=FILES)
    parser.add_argument("--ids", action="store_true", help="name the tokens by their numbers")
    flags.add_refining(parser)
    flags.add_budget(parser)


def _add_merge(lm: Any) -> None:
    examples = (
        "tinyllm lm train ngram --n 4 --train held-out.txt --out more",
        "tinyllm lm merge model more --out both",
    )
    parser = command(
        lm, "merge", "model_commands.merge_models", "add up the counts of trained models", *examples
    )
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--out", required=True, metavar="DIR", help="the model directory to write")
    flags.add_budget(parser)
    flags.add_verify(parser)


def _add_mix(lm: Any) -> None:
    examples = (
        "tinyllm lm train ngram --n 4 --train held-out.txt --out domain",
        "tinyllm lm mix model domain --weights 3 1 --out mixed",
    )
    parser = command(lm, "mix", "model_commands.mix", "blend models into one", *examples)
    add = parser.add_argument
    how = parser.add_mutually_exclusive_group(required=True)
    add("models", nargs="+", metavar="MODEL")
    flags.add_tune(how, "learn the weights from this held-out text")
    how.add_argument(
        "--weights", nargs="+", type=flags.positive, metavar="W", help="one for each model"
    )
    what = "linear (default) has fixed weights; bayes also weighs each model by the history"
    add("--method", choices=["linear", "bayes"], default="linear", help=what)
    add("--out", required=True, metavar="DIR|F", help=f"a compiled model, or {FILES}")
    add("--ids", action="store_true", help="in a file, name the tokens by their numbers")
    flags.add_files(parser)
    flags.add_opening(parser)


def _add_counts(lm: Any) -> None:
    examples = TRAIN_WORDS, "tinyllm lm counts --model words --n 2 --top 20"
    parser = command(lm, "counts", "model_commands.counts", "grams and their counts", *examples)
    flags.add_model(parser)
    parser.add_argument("--n", required=True, type=order, metavar="K", help="the grams' order")
    what = "only the N most frequent (default: all)"
    parser.add_argument("--top", type=number(int, 1), metavar="N", help=what)


def _add_predict(lm: Any) -> None:
    examples = TRAIN_WORDS, 'tinyllm lm predict --model words --prompt "one of the" --top 5'
    parser = command(lm, "predict", "text_commands.predict", "the likeliest next tokens", *examples)
    flags.add_model(parser)
    parser.add_argument("--prompt", type=prompt, default="", metavar="T", help="the text so far")
    parser.add_argument("--top", type=number(int, 1), default=10, metavar="K", help="default: 10")
    what = "complete a word that begins like this"
    parser.add_argument("--starts-with", type=prompt, default="", metavar="T", help=what)


def _add_generate(top: Any) -> None:
    example = 'tinyllm generate --model model --prompt "Once" --max-tokens 200 --top-p 0.9'
    parser = command(top, "generate", "text_commands.generate", "continue a prompt", example)
    flags.add_model(parser)
    add = parser.add_argument
    how = parser.add_mutually_exclusive_group().add_argument
    add("--prompt", type=prompt, default="", metavar="T", help="the text so far")
    add("--max-tokens", type=number(int, 0), default=16, metavar="N", help="default: 16")
    how("--greedy", action="store_true", help="always take the likeliest token")
    how("--temperature", type=number(float, 0), default=1.0, metavar="T", help="default: 1")
    add("--top-k", type=number(int, 1), metavar="K", help="draw from the K likeliest tokens")
    add("--top-p", type=share, default=1.0, metavar="P", help="or from the fewest that sum to P")
    add("--seed", type=number(int, 0), default=0, help="default: 0")
    add("--out", metavar="F", help="also write the last line here")


def _add_filter(lm: Any) -> None:
    start = "tinyllm lm filter --model model --data held-out.jsonl --out"
    examples = f"{start} kept.jsonl --max-ppl 8", f"{start} best/ --keep 10%"
    parser = command(
        lm,
        "filter",
        "text_commands.filter_documents",
        "keep, label or annotate by perplexity",
        *examples,
    )
    flags.add_model(parser)
    flags.add_files(parser, "--data")
    add = parser.add_argument
    ppl = number(float, 0)
    rank = number(float, -1e300)
    add("--out", required=True, metavar="F", help="a file, - for stdout, or DIR/ for a file each")
    add("--rejected", metavar="F", help="write the rest here, malformed records included")
    add("--max-ppl", type=ppl, metavar="P", help="reject above this perplexity")
    add("--min-ppl", type=ppl, metavar="P", help="reject below this perplexity")
    add("--keep", type=flags.percentage, metavar="SHARE", help="keep the best share, such as 10%%")
    add("--minus", metavar="GENERAL", help="rank by cross-entropy less that of this model")
    add("--buckets", action="store_true", help="label as head, middle or tail, by thirds")
    add("--cutoffs", nargs=2, type=rank, metavar=("A", "B"), help="label by earlier cut-offs")
    add("--max-oov", type=number(float, 0, 1), metavar="S", help="unknown words (default: 0.5)")
    add("--prefix", help="put this before the names of the fields that records gain")
    flags.add_scheduler(parser)


def _add_compare(lm: Any) -> None:
    example = "tinyllm lm compare --train train.txt --data held-out.txt --n 1 2 3 4"
    parser = command(
        lm,
        "compare",
        "model_commands.compare_estimators",
        "perplexity of several estimators, by order",
        example,
    )
    flags.add_files(parser, "--train", "--data")
    add = parser.add_argument
    add("--n", nargs="+", type=order, default=[1, 2, 3, 4], help="the orders (default: 1 2 3 4)")
    add(
        "--delta", type=number(float, 1e-100, 1e100), default=1.0, help="for add-delta (default: 1)"
    )
    flags.add_tune(parser, "add four more estimators, two of which learn from this text")
    add("--discount", type=share, default=0.75, metavar="D", help="the fixed one (default: 0.75)")
    flags.add_tokenizer(parser)
    flags.add_limits(parser)


def _add_index(lm: Any) -> None:
    parser = command(lm, "index", "phrase_commands.index", "index every phrase of a corpus", INDEX)
    add = parser.add_argument
    flags.add_files(parser, "--train")
    add("--out", required=True, metavar="DIR", help="the directory to write")
    what = "letters (default: no case or punctuation), words (exact), or another of lm train's"
    add("--tokenizer", default="letters", metavar="T", help=what)
    how = parser.add_mutually_exclusive_group().add_argument
    how("--lines", action="store_true", help="each line of a plain file is a document")
    how("--whole-files", action="store_true", help="each plain file is a document (the default)")
    flags.add_cleaning(parser)
    flags.add_memory(parser)


def _add_find(lm: Any) -> None:
    examples = INDEX, 'tinyllm lm find --index index --phrase "one of the"'
    parser = command(
        lm, "find", "phrase_commands.find", "count a phrase, and show where it is", *examples
    )
    add = parser.add_argument
    flags.add_index(parser)
    add("--phrase", required=True, type=prompt, metavar="P", help="text; for token files, ids")
    add("--limit", type=number(int, 0), default=10, metavar="N", help="places (default: 10)")
    add("--around", type=number(int, 0), default=8, metavar="N", help="tokens beside (default: 8)")
    add("--top", type=number(int, 1), default=10, metavar="K", help="next tokens (default: 10)")


def _add_overlap(lm: Any) -> None:
    start = "tinyllm lm overlap --index index --data held-out.jsonl"
    examples = INDEX, f"{start} --matched", f"{start} --out clean.jsonl --rejected dirty.jsonl"
    parser = command(
        lm,
        "overlap",
        "phrase_commands.overlap",
        "find or remove texts that hold copied passages",
        *examples,
    )
    flags.add_index(parser)
    flags.add_files(parser, "--data")
    what = "how many tokens in a row make a match (default: 13)"
    add = parser.add_argument
    add("--length", type=number(int, 1), default=13, metavar="N", help=what)
    add("--whole-files", action="store_true", help="judge each plain file, and not each line")
    add("--matched", action="store_true", help="print only the documents that match")
    flags.add_id_field(parser)
    add("--out", metavar="F", help="write the documents that do not match: a file, -, or DIR/")
    add("--rejected", metavar="F", help="write the rest here, each record with what it matched")


def _add_lm(top: Any) -> None:
    groups: dict[str, list[Callable[[Any], None]]] = {
        "make a model": [_add_train, _add_merge, _add_mix],
        "make it small, fast or portable": [_add_compile, _add_export],
        "use it (see also tinyllm eval and tinyllm generate)": [
            _add_score,
            _add_predict,
            _add_filter,
        ],
        "look inside": [_add_info, _add_counts, _add_compare],
        "search a corpus for phrases of any length": [_add_index, _add_find, _add_overlap],
    }
    add_commands(group(top, "lm", "train, inspect and use n-gram models", TRAIN), groups)


def new_parser() -> ArgumentParser:
    summary = "N-gram language models. The last line of every command's output is JSON."
    parser = ArgumentParser(prog="tinyllm", **described(summary, [TRAIN, EVAL]))
    parser.add_argument("--version", action="version", version=f"tinyllm-ngram {__version__}")
    add_commands(parser, {"commands": [_add_lm, _add_eval, _add_generate]})
    return parser


def parse(argv: Sequence[str] | None) -> Namespace:
    """The parsed command line. After a usage error, it says what was probably meant, and exits."""
    parser = new_parser()
    try:
        return parser.parse_args(argv)
    except SystemExit as stop:
        if stop.code and (advice := suggestion(parser, sys.argv[1:] if argv is None else argv)):
            print(advice, file=sys.stderr)
        raise


# Commands within commands, and their help.


def described(summary: str, examples: Sequence[str]) -> dict[str, Any]:
    """The arguments that give a parser its summary and its examples."""
    epilog = "examples:\n" + "".join(f"  {example}\n" for example in examples)
    return {
        "description": summary,
        "epilog": epilog,
        "formatter_class": RawDescriptionHelpFormatter,
    }


def group(parent: Any, name: str, summary: str, *examples: str) -> ArgumentParser:
    """Add a command that has commands of its own."""
    parser: ArgumentParser = parent.add_parser(name, **described(summary, examples))
    return parser


def add_commands(parser: ArgumentParser, groups: dict[str, list[Callable[[Any], None]]]) -> None:
    """Add commands, which the help lists under these headings. argparse cannot do that itself."""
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
    """Add a command. `run` names the module and the function that carry it out."""
    parser = group(parent, name, summary, *examples)
    parser.register("action", None, Once)
    parser.set_defaults(run=run, parser=parser)
    parser.add_argument(
        "--threads", type=number(int, 1), metavar="N", help="use at most N cores (default: all)"
    )
    return parser
