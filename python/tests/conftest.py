"""Fixtures import the package only when used, so the graded tests can run without the toolkit."""

import importlib.util
import io
import json
import random
import re
import struct
import sys
from itertools import groupby
from pathlib import Path

import numpy as np
import pytest

COURSE = next(filter(Path.exists, (folder / "course" for folder in Path(__file__).parents)))


@pytest.fixture
def course():
    return COURSE


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def prose():
    """25 lines of text."""
    return (COURSE / "fixtures/L2.1/corpus.txt").read_text().splitlines()


@pytest.fixture
def exact():
    """The oracle's class, which works in fractions."""
    spec = importlib.util.spec_from_file_location("kn_golden", COURSE / "oracle/L2.1/kn_golden.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.ExactKneserNey


@pytest.fixture
def as_if_large(monkeypatch):
    """Call it to shrink every block, so that a few tokens take the paths of millions."""

    def shrink():
        for name, value in {
            "arrays.accelerator.MAX_DICT_SYMBOLS": 0,
            "parallel.BLOCK": 16,
            "arrays.symbols.BLOCK": 16,
            "arrays.symbols.SHORT": 8,
            "arrays.tables.BLOCK": 16,
            "arrays.tables.SHORT": 20,
            "arrays.counting.RUN_ROWS": 16,
            "arrays.counting.MERGE_ROWS": 12,
            "arrays.counting.GROWTH": 3,
            "arrays.perfect_hash.FILL_SLOTS": 256,
            "arrays.trie.DIRECT_SLOTS": 300,
        }.items():
            monkeypatch.setattr(f"tinyllm.{name}", value)

    return shrink


@pytest.fixture(params=["dicts", "arrays"])
def storage(request, as_if_large, monkeypatch):
    if request.param == "arrays":
        as_if_large()
    else:
        monkeypatch.setattr("tinyllm.arrays.accelerator.MAX_DICT_SYMBOLS", sys.maxsize)


@pytest.fixture
def fitted():
    from tinyllm.lm.ngram import NGramLM

    def fit(sequences, *settings):
        lm = NGramLM(*settings)
        lm.fit(sequences)
        return lm

    return fit


@pytest.fixture
def babble():
    """Seeded lines of words with Zipf's frequencies, in which each word favours a few others."""

    def lines(seed, count, letters="abcdefghijkl"):
        rng, found = random.Random(seed), []
        for _ in range(count):
            ranks = [0]
            for _ in range(rng.randint(1, 9)):
                step = rng.choices(
                    range(len(letters)), [1 / r**2 for r in range(1, len(letters) + 1)]
                )
                ranks.append((3 * ranks[-1] + 1 + step[0]) % len(letters))
            found.append(" ".join(letters[rank] for rank in ranks[1:]))
        return found

    return lines


@pytest.fixture
def sums_to_one():
    """Check a TextLM after every history of up to n - 1 symbols that these lines hold."""

    def check(model, lines):
        for line in lines:
            ids = [-1, *model.ids(line)]
            for stop in range(len(ids) + 1):
                for start in range(max(stop - model.lm.n + 1, 0), stop + 1):
                    p = model.tables.distribution(ids[start:stop])
                    assert p.min() > 0
                    assert p.sum() == pytest.approx(1, abs=1e-11)

    return check


@pytest.fixture
def listed():
    """The grams of a TextLM's ARPA file, once their number is known to be the header's."""

    def grams(model, **how):
        model.export("listed.arpa", **how)
        text = Path("listed.arpa").read_text("utf-8")
        found = {tuple(row.split("\t")[1].split(" ")) for row in text.split("\n") if "\t" in row}
        assert len(found) == sum(map(int, re.findall(r"^ngram \d+=(\d+)$", text, re.MULTILINE)))
        return found

    return grams


@pytest.fixture
def saved(tmp_path):
    def save(lm):
        lm.save(tmp_path / "saved.safetensors")
        return (tmp_path / "saved.safetensors").read_bytes()

    return save


@pytest.fixture(params=["whole", "in chunks"])
def chunking(request, monkeypatch):
    """Also run with tiny chunks, so that short texts take the paths of long ones."""
    if request.param == "in chunks":
        for name, value in {
            "files.inputs.CHUNK": 24,
            "files.inputs.MAX_DOCUMENTS": 3,
            "text.vocabulary.MIN_BYTES": 0,
            "text.scoring.BLOCK": 50,
            "formats.arpa.reader.BLOCK_BYTES": 70,
            "formats.arpa.writer.BLOCK_LINES": 7,
        }.items():
            monkeypatch.setattr(f"tinyllm.{name}", value)


@pytest.fixture
def write():
    def write_file(name, content):
        if isinstance(content, list):
            content = "".join(line + "\n" for line in content)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    return write_file


@pytest.fixture
def write_tokens(write):
    def write_token_file(name, ids, vocab_size):
        header = struct.pack("<4i", 20240520, 1, len(ids), vocab_size).ljust(1024, b"\0")
        return write(name, header + np.array(list(ids), "<u2").tobytes())

    return write_token_file


@pytest.fixture
def close():
    """`approx` of a result, some of whose values are None."""
    return lambda result, rel: {
        key: pytest.approx(value, rel=rel, abs=0) if isinstance(value, float) else value
        for key, value in result.items()
    }


@pytest.fixture
def spilling(monkeypatch):
    """Call it to make a budget so tight that a few lines are counted in many runs on disk."""

    from tinyllm.common.memory import Budget

    def tighten():
        monkeypatch.setattr(Budget, "sortable", lambda *_: 40)
        monkeypatch.setattr(Budget, "spool", 100)

    return tighten


@pytest.fixture
def on_disk(monkeypatch):
    """Call it to have no model fit its budget, and be estimated in shards of so many grams."""

    def cut(rows):
        monkeypatch.setattr("tinyllm.text.converting.needed", lambda *_: sys.maxsize)
        monkeypatch.setattr("tinyllm.common.memory.SHARD_ROWS", rows)

    return cut


class Tinyllm:
    """Runs commands in this process."""

    def __init__(self, capsys, monkeypatch):
        self._capsys, self._monkeypatch = capsys, monkeypatch

    def _run(self, command, stdin):
        from tinyllm.cli.main import main

        self._monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        try:
            status = main(command.split() if isinstance(command, str) else command)
        except SystemExit as stop:
            status = stop.code
        self.out, self.err = self._capsys.readouterr()
        return status

    def __call__(self, command, stdin=b""):
        """The last line of a command that succeeds."""
        assert (self._run(command, stdin), self.err) == (0, "")
        *self.lines, last = self.out.splitlines()
        assert json.dumps(json.loads(last), allow_nan=False) == last
        return json.loads(last)

    def rows(self, command, stdin=b""):
        self.last = self(command, stdin)
        return [json.loads(line, parse_constant=pytest.fail) for line in self.lines]

    def fails(self, command, stdin=b"", status=1):
        assert self._run(command, stdin) == status
        return self.err

    def train(self, arguments, out="m", n=3, stdin=b""):
        """The files of the model directory."""
        self.last = self(f"lm train ngram --n {n} --out {out} --train {arguments}", stdin)
        return self.files(out)

    def train_fails(self, arguments, stdin=b""):
        reason = self.fails(f"lm train ngram --n 2 --out never --train {arguments}", stdin)
        assert not Path("never").exists()
        return reason

    def files(self, folder):
        return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


@pytest.fixture
def tinyllm(capsys, monkeypatch):
    return Tinyllm(capsys, monkeypatch)


def pytest_make_parametrize_id(val):
    """Short and plain, because mutmut cannot select a test whose id needs escaping."""
    return re.sub(r"\W+", "_", ascii(val)[:30]).strip("_") if isinstance(val, str | bytes) else None


def pytest_addoption(parser):
    parser.addoption("--sample", type=int, help="run at most this many cases of each test")


def pytest_collection_modifyitems(config, items):
    """With `--sample`, keep cases that are spread evenly among those of each test."""
    if most := config.getoption("sample", None):
        cases = (list(group) for _, group in groupby(items, lambda item: item.function))
        items[:] = [item for group in cases for item in group[:: -(-len(group) // most)]]
