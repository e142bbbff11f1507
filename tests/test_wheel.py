"""The built wheel, away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
USE = """
import oxinb, oxinb.cli, oxinb.widgets.explorer, oxinb.widgets.operator_browser
assert "site" in oxinb.__file__
oxinb.cli.main(["lab", "notebooks", "--copy-only"])
oxinb.place("sample:cnn", target="basic").report("report.html")
print(len(oxinb.operators("Conv2D")) > 0, oxinb.load_run("recorded:magika-sweep").model)
"""


def test_it_brings_its_notebooks_data_and_assets(tmp_path):
    site = tmp_path / "site"
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, ROOT], check=True)
    environment = {**os.environ, "PYTHONPATH": str(site)}
    used = subprocess.run([sys.executable, "-c", USE], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert used.stdout.endswith("True magika\n"), used.stderr
    copied, own = ({each.name for each in folder.glob("notebooks/*.ipynb")} for folder in (tmp_path, ROOT))
    assert copied == own
