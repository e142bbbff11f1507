import re

import nbformat
import pytest
from nbclient import NotebookClient

from oxinb.paths import bundled

pytestmark = pytest.mark.slow

NOTEBOOKS = sorted(bundled("notebooks").glob("*.ipynb"))


def execute(path, folder):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": str(folder)}}).execute()
    return str([cell.get("outputs") for cell in notebook.cells])


def live_origins(shown):
    """The provenance of each result that was measured just now."""
    return re.findall(r"live \d{4}-.*?· oxinb \d", shown)


@pytest.mark.directml
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_with_directml(path, tmp_path):
    shown = execute(path, tmp_path)
    assert any("driver" in each for each in live_origins(shown)) and "DirectML needs Windows" not in shown


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_without_directml_it_runs_to_the_end_and_claims_nothing(path, tmp_path, no_directml):
    shown = execute(path, tmp_path)
    assert "(observed)" not in shown or "recorded" in shown
    assert not any("driver" in each for each in live_origins(shown)) and "observed placement · live" not in shown
    assert "DirectML was not tested" in shown or path.stem != "01-tour"
