"""What each command's result says to a person. A terminal gets this before the line of JSON.

Commands that print a table as they go, such as `lm info`, need no summary.
"""

from argparse import Namespace
from collections.abc import Callable

from tinyllm.cli.output import Result
from tinyllm.common.printing import visible

SUBWORDS = "tokenizer.json", "sentencepiece", "pieces"
UNITS = {"bytes": "byte", "chars": "character", "words": "word", "verbatim": "word"}
REASONS = {
    "out_of_range": "for their perplexity",
    "unknown": "for too many unknown words",
    "not_best": "as not among the best",
}


def summary_of(args: Namespace, result: Result) -> str:
    """The lines for a person, with nothing in them that a terminal would obey. It may be empty."""
    summarise = _SUMMARIES.get(args.run.partition(".")[2])
    lines = summarise(args, result).split("\n") if summarise else []
    return "".join(visible(line) + "\n" for line in lines)


def _unit(result: Result) -> str:
    """What one token of the model is."""
    return "subword" if result["tokenizer"] in SUBWORDS else UNITS.get(result["tokenizer"], "token")


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _model(result: Result) -> str:
    return f"{result['n']}-gram of {_unit(result)}s"


def _train(args: Namespace, result: Result) -> str:
    lines = [
        f"Trained a {_model(result)} (--tokenizer {args.tokenizer}) on "
        f"{_counted(result['tokens'], 'token')}.",
        _saved(args, result),
    ]
    if "unk_share" in result:
        lines.append(f"{result['unk_share']:.1%} of the text is now <unk>.")
    return "\n".join(lines)


def _saved(args: Namespace, result: Result) -> str:
    wrote = (
        f"Wrote {_counted(sum(result['grams']), 'gram')}, with a vocabulary of "
        f"{result['vocab_size']:,}, to {args.out}"
    )
    if "open_with" not in result:
        return wrote
    if result["open_with"] is None:
        return f"{wrote}\nThat file takes only text that is already split into its own tokens."
    return f"{wrote}\nThat file cannot say how text is prepared. Open it with {result['open_with']}"


def _merge(args: Namespace, result: Result) -> str:
    return f"Added up {_counted(len(args.models), 'model')}.\n{_saved(args, result)}"


def _mix(args: Namespace, result: Result) -> str:
    weights = ", ".join(f"{name} {w:.1%}" for name, w in zip(args.models, result["weights"]))
    lines = [f"Mixed {weights}."]
    if result["ppl"] is not None:
        lines.append(
            f"Perplexity on the text to tune on: {result['ppl']:,.2f}. "
            f"The best model alone has {min(result['part_ppl']):,.2f}."
        )
    return "\n".join([*lines, _saved(args, result)])


def _evaluate(args: Namespace, result: Result) -> str:
    lines = [
        f"Perplexity {result['ppl']:,.2f} per {_unit(result)}, over "
        f"{_counted(result['tokens'], 'token')}. Lower is better."
    ]
    if result["bpb"] is not None:
        lines.append(f"That is {result['bpb']:.3f} bits per byte.")
    if result["oov"]:
        lines.append(
            f"{result['oov'] / result['tokens']:.1%} of the tokens are unknown. "
            f"Without them, the perplexity is {result['ppl_known']:,.2f}."
        )
    return "\n".join(lines)


def _score(args: Namespace, result: Result) -> str:
    documents = _counted(result["documents"], "document")
    return f"Scored {documents}. Together, their perplexity is {result['ppl']:,.2f}."


def _generate(args: Namespace, result: Result) -> str:
    joins_words = _unit(result) in ("word", "token") and args.prompt and result["text"]
    return (
        f"{args.prompt.rstrip()} {result['text']}" if joins_words else args.prompt + result["text"]
    )


def _filter(args: Namespace, result: Result) -> str:
    lines = [
        f"Kept {result['kept']:,} of {_counted(result['documents'], 'document')}, in {args.out}"
    ]
    if reasons := [f"{n:,} {REASONS.get(why, why)}" for why, n in result["reasons"].items() if n]:
        lines.append(f"Rejected: {', '.join(reasons)}.")
    return "\n".join(lines)


def _index(args: Namespace, result: Result) -> str:
    tokens = _counted(result["tokens"], "token")
    return (
        f"Indexed {tokens} (--tokenizer {result['tokenizer']}), in {args.out}\n{_ignores(result)}"
    )


def _ignores(result: Result) -> str:
    ignored = result["ignores"]
    return f"Matching ignores {', '.join(ignored)}." if ignored else "Case and punctuation count."


def _find(args: Namespace, result: Result) -> str:
    return f"The phrase occurs {_counted(result['count'], 'time')}. {_ignores(result)}"


def _overlap(args: Namespace, result: Result) -> str:
    lines = [
        f"{result['matched']:,} of {_counted(result['documents'], 'document')} share "
        f"{result['length']} tokens in a row with the index. {result['clean']:,} do not, and "
        f"{result['too_short']:,} are too short to tell.",
        _ignores(result),
    ]
    if args.out is not None:
        lines += [
            f"Kept {_counted(result['kept'], 'document')}, in {args.out}",
            f"{result['index_too_short']:,} of the index's "
            f"{_counted(result['index_documents'], 'document')} are too short to be found.",
        ]
    return "\n".join(lines)


_SUMMARIES: dict[str, Callable[[Namespace, Result], str]] = {
    "train": _train,
    "merge_models": _merge,
    "mix": _mix,
    "compile_model": _saved,
    "export": _saved,
    "evaluate": _evaluate,
    "score": _score,
    "generate": _generate,
    "filter_documents": _filter,
    "index": _index,
    "find": _find,
    "overlap": _overlap,
}
