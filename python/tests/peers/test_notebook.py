"""The notebook runs, teaches in dicts, and tells the truth about its pitfall."""

import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[3]


@pytest.fixture
def notebook():
    return nbformat.read(ROOT / "course/notebooks/ngram.ipynb", 4)


def printed(cell):
    return "".join(out.get("text", "") for out in cell.outputs)


def check_shown(notebook):
    shown = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", [])]
    tables = [data["text/html"] for data in shown if "text/html" in data]
    assert sum("image/png" in data for data in shown) == 2
    assert len(tables) == 3 and "0.611111" in tables[0]


def test_it_is_committed_with_its_plots_and_tables(notebook):
    check_shown(notebook)


def test_it_runs_in_dicts_and_its_pitfall_changes_the_number(notebook, monkeypatch):
    shutil.copytree(ROOT / "python/tinyllm", "tree/tinyllm")
    monkeypatch.setenv("PYTHONPATH", str(Path("tree").resolve()))
    (asking,) = [cell for cell in notebook.cells if "importlib.reload" in cell.source]
    reader = [
        "print({type(each._model).__name__ for each in (lm, bytes_lm, modified, loaded)})",
        "from pathlib import Path\nfile = Path('tree/tinyllm/lm/kneser_ney.py')\n"
        "file.write_text(file.read_text().replace('if continuation is None:', 'if True:'))",
        asking.source,
    ]
    notebook.cells += map(nbformat.v4.new_code_cell, reader)
    NotebookClient(notebook, timeout=120).execute()

    check_shown(notebook)
    assert printed(notebook.cells[-3]) == "{'Estimate'}\n"
    told = "".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    for cell, p in (asking, 1 / 18), (notebook.cells[-1], 4 / 33):
        assert printed(cell) == f"p(b | b) = {p:.4f}\n"
        assert printed(cell).strip() in told
