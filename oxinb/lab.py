"""`oxinb lab`: the notebooks in a folder of the user's, opened in JupyterLab."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from oxinb.paths import atomic_write, bundled

TOUR = "01-tour.ipynb"


def copy_notebooks(folder: Path) -> list[str]:
    """Copy the notebooks that `folder` lacks, and return their names. Those that are there may hold edits."""
    notebooks = sorted(bundled("notebooks").glob("*.ipynb"))
    missing = [each for each in notebooks if not os.path.lexists(folder / each.name)]
    for notebook in missing:
        with atomic_write(folder / notebook.name) as partial:
            shutil.copyfile(notebook, partial)
    return [notebook.name for notebook in missing]


def open_lab(folder: Path, jupyter_options: Sequence[str]) -> None:
    from jupyterlab.labapp import LabApp

    where = [f"--ServerApp.root_dir={folder.absolute()}", f"--LabApp.default_url=/lab/tree/{TOUR}"]
    LabApp.launch_instance([*where, *jupyter_options])  # type: ignore[no-untyped-call]
