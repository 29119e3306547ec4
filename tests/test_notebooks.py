"""Every notebook runs from top to bottom, and is stored with its figures."""

from pathlib import Path

import pytest

pyplot = pytest.importorskip("matplotlib.pyplot")

nbformat = pytest.importorskip("nbformat")

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))


@pytest.mark.parametrize("file", NOTEBOOKS, ids=lambda file: file.stem)
@pytest.mark.thorough
def test_a_notebook_runs_and_holds_its_figures(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.switch_backend("agg")
    namespace, drawn, stored = {}, 0, 0
    for cell in nbformat.read(file, as_version=4).cells:
        if cell.cell_type == "code":
            exec(cell.source, namespace)
            drawn += len(pyplot.get_fignums())
            stored += sum("image/png" in output.get("data", {}) for output in cell.outputs)
            pyplot.close("all")
    assert drawn == stored > 0
