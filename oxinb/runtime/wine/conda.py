"""bubblewrap and the Windows Python, from conda-forge, and the wheels for that Python."""

import asyncio
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import rattler
import uv

from oxinb.errors import OxinbError
from oxinb.runtime.wine import recipe
from oxinb.runtime.wine.tools import Report, emptied, run


def install_sandbox(folder: Path, report: Report) -> None:
    report("fetching from conda-forge")
    _create(folder / "sandbox", recipe.SANDBOX_PACKAGES, "linux-64", folder / "downloads/conda")


def install_python(folder: Path, report: Report) -> None:
    report("fetching from conda-forge")
    python = folder / "python"
    _create(python, [f"python={recipe.PYTHON_VERSION}"], "win-64", folder / "downloads/conda")
    for debug_symbols in list(python.rglob("*.pdb")):
        debug_symbols.unlink()
    command: list[str | Path] = [uv.find_uv_bin(), "pip", "install", "--python", sys.executable]
    command += ["--python-platform", "windows", "--python-version", recipe.PYTHON_VERSION]
    command += ["--target", python / "Lib/site-packages", "--cache-dir", folder / "downloads/uv"]
    # The wheel's other dependencies serve its model tools, which the worker never imports.
    command += ["--only-binary", ":all:", "--no-deps", *recipe.WHEELS]
    run(command, report, cwd=folder, env={"UV_NATIVE_TLS": "true", **os.environ})


def _create(prefix: Path, specs: Sequence[str], system: Literal["linux-64", "win-64"], cache: Path) -> None:
    async def solve_and_install() -> None:
        records = await rattler.solve(
            [os.environ.get("OXINB_CONDA_FORGE") or "conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=cache / "index"),
            platforms=[system, "noarch"],
            virtual_packages=rattler.VirtualPackage.detect() if system == "linux-64" else [],
        )
        await rattler.install(
            records,
            emptied(prefix),
            cache_dir=cache / "packages",
            platform=rattler.Subdir(system),
            execute_link_scripts=False,
            show_progress=False,
        )

    try:
        asyncio.run(solve_and_install())
    except Exception as error:  # rattler's errors have no base class of their own
        raise OxinbError(f"{', '.join(specs)} could not be fetched from conda-forge: {error}") from error
