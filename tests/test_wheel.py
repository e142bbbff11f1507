"""oxinb as pip installs it, away from the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import unavailable
from tests.test_notebooks import execute, live_origins

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet"]
USE = """
import oxinb, oxinb.cli, oxinb.widgets.explorer, oxinb.widgets.operator_browser
assert "site" in oxinb.__file__
oxinb.cli.main(["lab", "notebooks", "--copy-only"])
oxinb.place("sample:cnn", target="basic").report("report.html")
print(len(oxinb.operators("Conv2D")) > 0, oxinb.load_run("recorded:magika-sweep").model)
"""


def wheel(folder):
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def git_url(folder):
    if not (ROOT / ".git").exists():
        unavailable("Needs a git checkout.")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_install_brings_its_notebooks_and_data_and_runs_the_tour(source, tmp_path, monkeypatch):
    site = tmp_path / "site"
    subprocess.run([*PIP, "install", "--no-deps", "--target", site, source(tmp_path)], check=True)
    monkeypatch.setenv("PYTHONPATH", str(site))
    used = subprocess.run([sys.executable, "-c", USE], cwd=tmp_path, capture_output=True, text=True)
    assert used.stdout.endswith("True magika\n"), used.stderr
    copied, own = ({each.name for each in folder.glob("notebooks/*.ipynb")} for folder in (tmp_path, ROOT))
    assert copied == own
    assert live_origins(execute(tmp_path / "notebooks" / "01-tour.ipynb", tmp_path / "notebooks"))
