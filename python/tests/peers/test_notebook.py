from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[3] / "course/notebooks/ngram.ipynb"


@pytest.mark.parametrize("run", [False, True])
def test_the_notebook_shows_its_plots_and_tables_as_committed_and_when_run(run):
    notebook = nbformat.read(NOTEBOOK, 4)
    if run:
        NotebookClient(notebook, timeout=120).execute()
    shown = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", [])]
    assert sum("image/png" in data for data in shown) == 3
    assert sum("text/html" in data for data in shown) == 4
    assert "0.611111" in shown[0]["text/html"]
