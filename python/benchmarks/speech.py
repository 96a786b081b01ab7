"""Simulated speech, for decoding with pyctcdecode through either `kenlm` module."""

import importlib
import re
import string
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any
from unittest import mock

import numpy as np

LABELS = [" ", *string.ascii_lowercase, ""]  # the last is CTC's blank


def spoken(lines: list[str]) -> list[str]:
    found = (re.findall(r"[a-z]+", line.lower())[:12] for line in lines)
    return [" ".join(words) for words in found if len(words) > 3]


def acoustic_scores(sentences: list[str]) -> list[np.ndarray]:
    """Each letter and then a blank, in enough noise that about one letter in twenty is misheard."""
    rng, found = np.random.default_rng(0), []
    for sentence in sentences:
        logits = rng.normal(0, 1.5, (2 * len(sentence), len(LABELS)))
        logits[::2][np.arange(len(sentence)), list(map(LABELS.index, sentence))] += 6.5
        logits[1::2, -1] += 12
        found.append(logits)
    return found


def decoder(kenlm: ModuleType, path: str | None, words: Sequence[str]) -> Any:
    """From a fresh import of pyctcdecode, which finds this module under the name `kenlm`."""
    with mock.patch.dict(sys.modules, kenlm=kenlm):
        return importlib.import_module("pyctcdecode").build_ctcdecoder(LABELS, path, words)
