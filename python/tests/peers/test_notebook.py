from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[3] / "course/notebooks/ngram.ipynb"


def test_the_notebook_runs_and_shows_its_plots_and_tables():
    notebook = NotebookClient(nbformat.read(NOTEBOOK, 4), timeout=120).execute()
    shown = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", [])]
    assert sum("image/png" in data for data in shown) == 2
    assert sum("text/html" in data for data in shown) == 4
    assert "0.611111" in shown[0]["text/html"]
