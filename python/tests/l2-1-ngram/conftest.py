"""Run the graded tests on the dicts alone, and again with the accelerator doing all that it can."""

import pytest

from tinyllm.lm import ngram


@pytest.fixture(autouse=True, params=["module", "accelerator"])
def implementation(request, monkeypatch):
    if request.param == "module":
        monkeypatch.setattr(ngram, "accelerator", None, raising=False)
    elif getattr(ngram, "accelerator", None):
        monkeypatch.setattr(ngram, "MAX_DICT_SYMBOLS", 0)
    else:
        pytest.skip("this ngram.py has no accelerator")
