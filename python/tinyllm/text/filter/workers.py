"""How the filter's tasks get their models: in this process, or once in each worker."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import lru_cache, partial

from tinyllm.files.errors import StrPath
from tinyllm.text.filter.judge import Judge
from tinyllm.text.loading import Preparing, preparations, tokenizer_paths
from tinyllm.text.model import TextLM

Models = tuple[TextLM | StrPath, ...]  # the one to judge by, and perhaps a general one

_opening = threading.Lock()


def opener_of(models: Models, verify: bool, how: Preparing, *, shared: bool) -> Callable[[], Judge]:
    """`how` is for the models that are files, if any is."""
    if not shared:
        ways = preparations(models, how)
        judge = Judge(*(_loaded(model, verify, way) for model, way in zip(models, ways)))
        return lambda: judge
    paths = tuple(os.path.abspath(model) for model in models if not isinstance(model, TextLM))
    if len(paths) < len(models):
        raise ValueError("workers open the model themselves: save it, and pass its path")
    if tokenizer_paths(how.tokenizer):
        how = how._replace(tokenizer=os.path.abspath(how.tokenizer))
    return partial(_open_once, paths, verify, how, os.urandom(8))


def _loaded(model: TextLM | StrPath, verify: bool, how: Preparing) -> TextLM:
    return (
        model if isinstance(model, TextLM) else TextLM.load(model, verify=verify, **how._asdict())
    )


def _open_once(paths: tuple[str, ...], verify: bool, how: Preparing, job: bytes) -> Judge:
    with _opening:  # however many threads the worker has
        return _open(paths, verify, how, job)


@lru_cache(maxsize=1)
def _open(paths: tuple[str, ...], verify: bool, how: Preparing, job: bytes) -> Judge:
    """`job` is only for the cache: a later job may find another model at the same path."""
    return opener_of(paths, verify, how, shared=False)()
