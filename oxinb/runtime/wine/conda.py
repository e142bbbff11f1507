"""bubblewrap and the Windows Python, from conda-forge, and the wheels for that Python."""

from pathlib import Path

from oxinb.runtime.installers import create_environment, install_wheels
from oxinb.runtime.wine import recipe
from oxinb.runtime.wine.tools import Report


def install_sandbox(folder: Path, report: Report) -> None:
    report("fetching from conda-forge")
    create_environment(folder / "sandbox", recipe.SANDBOX_PACKAGES, "linux-64", folder / "downloads")


def install_python(folder: Path, report: Report) -> None:
    report("fetching from conda-forge")
    python, downloads = folder / "python", folder / "downloads"
    create_environment(python, [f"python={recipe.PYTHON_VERSION}"], "win-64", downloads)
    for debug_symbols in list(python.rglob("*.pdb")):
        debug_symbols.unlink()
    install_wheels(recipe.WHEELS, python / "Lib/site-packages", downloads, report, windows_python=recipe.PYTHON_VERSION)
