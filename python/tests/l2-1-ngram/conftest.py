"""Run the graded tests on the dicts alone, and again with the accelerator doing all that it can.

A learner's own `ngram.py` has no accelerator, so it is tested once, as it is.
"""

import pytest

from tinyllm.lm import ngram

WAYS = ["dicts", "accelerator"] if getattr(ngram, "accelerator", None) else ["as it is"]


@pytest.fixture(autouse=True, params=WAYS)
def implementation(request, monkeypatch):
    if request.param == "dicts":
        monkeypatch.setattr(ngram, "accelerator", None)
    if request.param == "accelerator":
        monkeypatch.setattr(ngram.accelerator, "MAX_DICT_SYMBOLS", 0)
