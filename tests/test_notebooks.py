import re

import nbformat
import pytest
from nbclient import NotebookClient

from oxinb.paths import bundled

pytestmark = pytest.mark.slow

DOWNLOADS, MOVING = "09-does-it-still-say-the-same", "10-should-i-move"
NOTEBOOKS = sorted(bundled("notebooks").glob("*.ipynb"))


def execute(path, folder):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=500, resources={"metadata": {"path": str(folder)}}).execute()
    for output in (each for cell in notebook.cells for each in cell.get("outputs", ())):
        output.get("data", {}).pop("image/svg+xml", None)  # its footer is cut into lines
    return str([cell.get("outputs") for cell in notebook.cells])


def live_origins(shown):
    """The provenance of each result that was measured just now."""
    return re.findall(r"live \d{4}-.*?· oxinb \d", shown)


@pytest.mark.directml
@pytest.mark.parametrize(
    "path", [each for each in NOTEBOOKS if each.stem not in (DOWNLOADS, MOVING)], ids=lambda path: path.stem
)
def test_with_directml(path, tmp_path):
    shown = execute(path, tmp_path)
    assert any("driver" in each for each in live_origins(shown)) and "DirectML needs Windows" not in shown


def test_with_the_other_runtimes(tmp_path, windowsml, webgpu):
    shown = execute(bundled("notebooks") / f"{MOVING}.ipynb", tmp_path)
    assert any("Windows ML" in each and "WebGPU" in each for each in live_origins(shown)) and "not set up" not in shown


def test_the_downloaded_models_hear_and_see(tmp_path, no_directml):
    """On the CPU, because Whisper takes minutes on a software adapter."""
    shown = execute(bundled("notebooks") / f"{DOWNLOADS}.ipynb", tmp_path)
    assert len(live_origins(shown)) >= 3 and "walk in the park" in shown and "at 320x160, BGR" in shown


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_offline_and_without_directml_it_runs_to_the_end_and_claims_nothing(path, tmp_path, no_directml, monkeypatch):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path), "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": ""}
    for name, value in offline.items():
        monkeypatch.setenv(name, value)
    shown = execute(path, tmp_path)
    assert path.stem != DOWNLOADS or ("recorded 20" in shown and "from step 1" in shown and not live_origins(shown))
    assert "(observed)" not in shown or "recorded" in shown
    assert not any("driver" in each for each in live_origins(shown)) and "observed placement · live" not in shown
    assert "DirectML was not tested" in shown or path.stem != "01-tour"
