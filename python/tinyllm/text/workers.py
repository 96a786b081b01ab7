"""How the filter's tasks get the model: in this process, or once in each worker."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from tinyllm.files.errors import StrPath
from tinyllm.text.judge import unknown_word_cost
from tinyllm.text.loading import tokenizer_paths
from tinyllm.text.model import TextLM

Opener = Callable[[], tuple[TextLM, float]]  # the model, and its `unknown_word_cost`

_opening = threading.Lock()


def opener_of(
    model: TextLM | StrPath, verify: bool, tokenizer: StrPath | None, *, shared: bool
) -> Opener:
    if not shared:
        if not isinstance(model, TextLM):
            model = TextLM.load(model, verify=verify, tokenizer=tokenizer)
        opened = model, unknown_word_cost(model)
        return lambda: opened
    if isinstance(model, TextLM):
        raise ValueError("workers open the model themselves: save it, and pass its path")
    if tokenizer and tokenizer_paths(tokenizer):
        tokenizer = os.path.abspath(tokenizer)
    return partial(_open_once, os.path.abspath(model), verify, tokenizer, os.urandom(8))


def _open_once(path: str, verify: bool, tokenizer: Any, job: bytes) -> tuple[TextLM, float]:
    with _opening:  # however many threads the worker has
        return _open(path, verify, tokenizer, job)


@lru_cache(maxsize=1)
def _open(path: str, verify: bool, tokenizer: Any, job: bytes) -> tuple[TextLM, float]:
    """`job` is only for the cache: a later job may find another model at the same path."""
    return opener_of(path, verify, tokenizer, shared=False)()
