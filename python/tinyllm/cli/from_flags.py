"""Turn the flags that several commands share into the library's objects."""

import json
from argparse import Namespace

from tinyllm.cli.output import Progress, Result
from tinyllm.common.printing import strict_json
from tinyllm.files.errors import blame
from tinyllm.files.inputs import File
from tinyllm.files.records import Records
from tinyllm.text import Corpus, TextLM
from tinyllm.text.loading import LoadOptions
from tinyllm.text.tokenizer.base import Options, Tokenizer
from tinyllm.text.tokenizer.by_name import new_tokenizer


def corpus_of(paths: list[str], args: Namespace, progress: Progress) -> Corpus:
    """The corpus of these paths, which reports its reading to `progress`."""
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


def load_options_of(args: Namespace) -> LoadOptions:
    return LoadOptions(args.verify, args.tokenizer, args.lowercase, args.strip_punctuation)


def loaded(args: Namespace, progress: Progress, then: str) -> TextLM:
    """The model of `--model`. `then` names the stage that follows the loading."""
    progress.stage("loading the model")
    model = TextLM.load(args.model, **load_options_of(args)._asdict())
    progress.stage(then)
    return model


def settings_of(model: TextLM) -> Result:
    """The fields by which a command's last line says which model it used."""
    return {"n": model.lm.n, "vocab_size": model.lm.vocab_size, "tokenizer": model.tokenizer.name}


def check_ids(corpus: Corpus, id_field: str | None) -> list[str]:
    """Refuse `--id-field` for plain lines. Returns the fields to read besides the text."""
    for file in corpus.files:
        if id_field is not None and not file.fields:
            raise ValueError(f"{file.path}: plain lines have no `id_field=`; records do")
    return [] if id_field is None else [id_field]


def places_of(corpus: Corpus, file: File, records: Records, id_field: str | None) -> list[str]:
    """For each document, the fields of JSON that say where it is: its file, line and id."""
    whose = f'"file": {json.dumps(file.path)}, ' if len(corpus.files) > 1 else ""
    places = [f'{whose}"line": {line}' for line in records.numbers]
    if id_field is None:
        return places
    with blame(file.path):
        ids = map(strict_json, records.values(id_field))
        return [f'{place}, "id": {value}' for place, value in zip(places, ids)]
