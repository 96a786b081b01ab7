"""From shared flags to the library's objects."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from tinyllm.cli.output import Progress
from tinyllm.text import Corpus, TextLM
from tinyllm.text.choosing import new_tokenizer
from tinyllm.text.limits import Limits
from tinyllm.text.loading import Preparing
from tinyllm.text.tokenizer import Options, Tokenizer

Result = dict[str, Any]  # what a command returns, for the last line


def corpus_of(paths: list[str], args: Namespace, progress: Progress) -> Corpus:
    inputs = [path for name in ("train", "data", "tune") for path in vars(args).get(name) or ()]
    if [*inputs, vars(args).get("vocab")].count("-") > 1:
        raise ValueError("standard input can be read only once, but `-` is given twice")
    corpus = Corpus(*paths, field=args.field, encoding=args.encoding, plain=args.plain)
    for file in corpus.files:
        file.on_read = progress.on_read
    return corpus


def tokenizer_of(args: Namespace, corpus: Corpus) -> Tokenizer:
    options = Options(args.lowercase, args.strip_punctuation, args.lines, args.whole_files)
    return new_tokenizer(args.tokenizer, options, corpus, args.vocab_size, args.eos)


def preparing(args: Namespace) -> Preparing:
    return Preparing(args.tokenizer, args.lowercase, args.strip_punctuation)


def loaded(args: Namespace, progress: Progress, then: str) -> TextLM:
    progress.stage("loading the model")
    model = TextLM.load(args.model, verify=args.verify, **preparing(args)._asdict())
    progress.stage(then)
    return model


def settings_of(model: TextLM) -> Result:
    return {"n": model.lm.n, "vocab_size": model.lm.vocab_size, "tokenizer": model.tokenizer.name}


def limits_of(args: Namespace) -> Limits:
    vocab = None
    if args.vocab is not None:
        vocab = Corpus(args.vocab, encoding=args.encoding, plain=args.plain)
    return Limits(vocab, args.max_vocab, args.min_count)
