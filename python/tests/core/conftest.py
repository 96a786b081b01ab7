import importlib.util
import re
from pathlib import Path

import pytest
from tinyllm import parallel, symbols
from tinyllm.count import runs
from tinyllm.lm import ngram, tables, trie


@pytest.fixture
def exact():
    """The oracle's class, which works in fractions."""
    paths = (folder / "course/oracle/L2.1/kn_golden.py" for folder in Path(__file__).parents)
    spec = importlib.util.spec_from_file_location("kn_golden", next(filter(Path.exists, paths)))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.ExactKneserNey


@pytest.fixture
def as_if_large(monkeypatch):
    """Call it to shrink every block, so that a few tokens take the paths of millions."""

    def shrink():
        for module in parallel, symbols, tables:
            monkeypatch.setattr(module, "BLOCK", 16)
        monkeypatch.setattr(ngram, "MAX_DICT_TOKENS", 0)
        monkeypatch.setattr(symbols, "SHORT", 8)
        monkeypatch.setattr(runs, "RUN_ROWS", 16)
        monkeypatch.setattr(runs, "MERGE_ROWS", 12)
        monkeypatch.setattr(runs, "GROWTH", 3)
        monkeypatch.setattr(trie, "DENSE_SLOTS", 0)

    return shrink


@pytest.fixture(params=["dicts", "arrays"])
def counter(request, as_if_large):
    if request.param == "arrays":
        as_if_large()


@pytest.fixture
def fitted():
    def fit(sequences, *settings):
        lm = ngram.NGramLM(*settings)
        lm.fit(sequences)
        return lm

    return fit


@pytest.fixture
def saved(tmp_path):
    def save(lm):
        lm.save(tmp_path / "saved.safetensors")
        return (tmp_path / "saved.safetensors").read_bytes()

    return save


def pytest_make_parametrize_id(val):
    """Short and plain, because mutmut cannot select a test whose id needs escaping."""
    return re.sub(r"\W+", "_", ascii(val)[:30]).strip("_") if isinstance(val, str | bytes) else None
