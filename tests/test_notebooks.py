import nbclient
import nbformat
import pytest

from tests.support.paths import PROJECT_ROOT

NOTEBOOKS = sorted((PROJECT_ROOT / "notebooks").glob("*.ipynb"))


def count_images(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", []))
    return sum("image/png" in output.get("data", {}) for output in outputs)


@pytest.mark.system
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws_its_figures(path, tmp_path):
    notebook = nbformat.read(path, 4)
    saved_count = count_images(notebook)
    nbclient.execute(notebook, cwd=tmp_path)
    assert count_images(notebook) == saved_count > 0
